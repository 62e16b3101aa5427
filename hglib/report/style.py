"""The matplotlib style. Series differ in marker shape and fill, so they read in greyscale."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from warnings import catch_warnings, filterwarnings

import matplotlib.style
from cycler import cycler
from matplotlib.figure import Figure

INK, BLUE, GREY, RUST = "#1c2024", "#1f5fa8", "#7b848d", "#b4532a"
MARKER_STYLES: list[dict[str, Any]] = [
    {"marker": "o", "color": INK, "markerfacecolor": "white"},
    {"marker": "s", "color": BLUE},
    {"marker": "^", "color": GREY},
    {"marker": "D", "color": RUST},
]
FIGURE_WIDTH = 7.2  # inches: two columns of a paper
STYLE: dict[Any, Any] = {
    "font.size": 8.5, "axes.titlesize": 9, "axes.titlelocation": "left", "legend.frameon": False,
    "axes.spines.top": False, "axes.spines.right": False, "lines.markersize": 5,
    "lines.linewidth": 1.2, "axes.formatter.useoffset": False, "pdf.fonttype": 42,
    "figure.figsize": (FIGURE_WIDTH, 2.8), "figure.constrained_layout.use": True, "figure.dpi": 110,
    "axes.prop_cycle": cycler(color=[GREY, BLUE, RUST, INK]),
    "text.parse_math": False,  # a `$` in a name is not mathematics
}  # fmt: skip


@contextmanager
def use_style() -> Iterator[None]:
    with matplotlib.style.context(["default", STYLE]), catch_warnings():
        filterwarnings("ignore", "Glyph .* missing")
        yield


@use_style()
def render_figure(figure: Figure, file_format: str, dpi: int = 170) -> bytes:
    file = io.BytesIO()
    metadata = {"CreationDate": None} if file_format == "pdf" else None  # for reproducible bytes
    figure.savefig(file, format=file_format, dpi=dpi, metadata=metadata, bbox_inches="tight")
    return file.getvalue()


class _InlineFigure(Figure):
    """Displays in a notebook without pyplot, which would retain it or open a window."""

    def _repr_png_(self) -> bytes:
        return render_figure(self, "png", STYLE["figure.dpi"])


def create_figure(height: float) -> Figure:
    return _InlineFigure(figsize=(FIGURE_WIDTH, height))


def mark_simulated(figure: Figure) -> None:
    figure.text(1, 1, "Simulated data", ha="right", va="bottom", color=GREY, size=8)
