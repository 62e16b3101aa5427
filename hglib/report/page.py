"""Writing a report: the HTML page, its Markdown version, and a file per table and figure."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from importlib.metadata import version
from pathlib import Path

from hglib import outputs, store
from hglib.config import TITLE
from hglib.errors import CorruptFileError, InputError
from hglib.report import formats, notebook_page
from hglib.report.cards import Card
from hglib.report.comparisons import VIEWS, captioned
from hglib.report.exhibits import TEMPLATES, Plot, Section, Table, to_data_uri
from hglib.report.notebook_page import ExecutedNotebook
from hglib.report.plots import plot_results
from hglib.report.style import mark_simulated
from hglib.stats.result import Result

SIMULATED_NOTICE = "Simulated data: no language model was run."
INTRODUCTION = (
    "Do a language model's hidden states detect its {label}s any better than its output already "
    "does? AUROC is how often a record labelled “{label}” gets a higher score than one that is "
    "not: 0.5 is chance and 1 is perfect. The declared baseline combines the output's signals; the "
    "strong baseline also looks for interactions among them."
)
CITATION = (
    "To cite: The hglib developers, hglib, version {version}; and for the method, Xiaojun Ma and "
    "Xiaofei Wang, “Detecting Errors in Large Language Model Responses: The Incremental Predictive "
    "Value of Hidden States”, arXiv:2610.27455."
)
FILE_PREFIXES = ("report.", "tables/", "figures/", "pages/")
LEGACY_INDEX_FILE = ".report.json"


@dataclass(frozen=True)
class Report:
    """The cards and their summary are on the first screen; `sections` follow, collapsed."""

    title: str
    cards: Sequence[Card]
    sections: Sequence[Section]
    label_name: str = "error"
    notebooks: Mapping[str, ExecutedNotebook] = field(default_factory=dict)

    @property
    def is_simulated(self) -> bool:
        return any(card.is_simulated for card in self.cards)

    @property
    def introduction(self) -> list[str]:
        return [SIMULATED_NOTICE] * self.is_simulated + [INTRODUCTION.format(label=self.label_name)]

    @property
    def citation(self) -> str:
        return CITATION.format(version=version("hglib"))

    @cached_property
    def summary(self) -> Section:
        results = {card.name: card.result for card in self.cards}
        table = captioned("summary", results, "summary", ["Arm"])
        count_columns = ["n", f"{self.label_name.capitalize()}s", "Groups"]  # the cards have them
        table.frame = table.frame.drop(columns=count_columns, errors="ignore")
        table.notebooks = [card.notebook for card in self.cards if card.notebook]
        estimated = {name: result for name, result in results.items() if isinstance(result, Result)}
        caption = (
            f"Left: how well {self.label_name}s are detected. Right: what the states add, with 95% "
            "intervals."
        )
        plot = Plot("answer", caption, plot_results(estimated)) if estimated else None
        return Section("The answer", [plot, table])

    @cached_property
    def details(self) -> list[Section]:
        return [
            Section(
                title, [formats.typeset_minus_signs(p) if isinstance(p, str) else p for p in parts]
            )
            for title, parts in self.sections
            if Section(title, parts).exhibits
        ]

    @property
    def exhibits(self) -> list[Table | Plot]:
        return [part for section in (self.summary, *self.details) for part in section.exhibits]

    def write(self, directory: Path) -> Path:
        files = dict(self._render_exhibits())
        for name, notebook in self.notebooks.items():
            exhibits = [exhibit for exhibit in self.exhibits if name in exhibit.notebooks]
            if exhibits:
                files[f"pages/{name}.html"] = notebook_page.render_page(
                    notebook, exhibits, directory / "pages"
                )
        # A browser displays a linked local .tex file, but downloads a data URI.
        latex_uris = {
            Path(name).stem: to_data_uri("application/x-tex", str(content).encode())
            for name, content in files.items()
            if name.endswith(".tex")
        }
        template = TEMPLATES.get_template("page.html")
        files["report.html"] = template.render(report=self, latex_uris=latex_uris)
        files["report.md"] = "\n\n".join(filter(None, self._render_markdown())) + "\n"
        stale_files = dict.fromkeys(list_report_files(directory))  # deleted, unless rewritten
        outputs.write_outputs(directory, stale_files | files, _list_legacy_files(directory))
        (directory / LEGACY_INDEX_FILE).unlink(missing_ok=True)
        return directory / "report.html"

    def _get_caption(self, table: Table) -> str:
        """A table's own file can be read without the page's notice."""
        return f"{table.caption} {SIMULATED_NOTICE}" if self.is_simulated else table.caption

    def _render_exhibits(self) -> Iterator[tuple[str, str | bytes]]:
        for exhibit in self.exhibits:
            if isinstance(exhibit, Plot):
                if self.is_simulated and not isinstance(exhibit.figure, dict):
                    mark_simulated(exhibit.figure)
                for suffix, content in exhibit.files.items():
                    yield f"figures/{exhibit.name}.{suffix}", content
            elif not exhibit.quotes_data:
                stem, caption = f"tables/{exhibit.name}", self._get_caption(exhibit)
                yield f"{stem}.csv", formats.to_csv(exhibit.frame.convert_dtypes())
                yield f"{stem}.tex", exhibit.to_latex(caption)
                yield f"{stem}.md", formats.to_markdown(exhibit.frame, exhibit.heading + caption)

    def _render_markdown(self) -> Iterator[str]:
        """Yield paragraphs, without any text of the data sets, so that they can be published."""
        escape = formats.escape_markdown
        yield f"# {escape(self.title)}"
        yield from map(escape, self.introduction)
        for card in self.cards:
            text = " ".join([card.task_description, card.answer, card.rule, *card.findings])
            yield f"**{escape(card.name)}: {card.headline}.** {escape(text)}"
            yield "\n".join(f"- {escape(caution)}" for caution in card.cautions)
        for section in (self.summary, *self.details):
            if not all(isinstance(part, Table) and part.quotes_data for part in section.exhibits):
                yield from _render_markdown_section(section)
        yield "## Methods and citation"
        for card in self.cards:
            yield f"**{escape(card.name)}.** {escape(card.methods)}" if card.methods else ""
        yield escape(self.citation)


def _render_markdown_section(section: Section) -> Iterator[str]:
    escape = formats.escape_markdown
    yield f"## {escape(section.title)}"
    for part in filter(None, section.parts):
        if isinstance(part, str):
            yield escape(part)
        elif isinstance(part, Plot):
            yield f"![{escape(part.name)}](figures/{part.name}.png)"
            yield escape(part.heading + part.caption)
        elif not part.quotes_data:
            yield formats.to_markdown(part.frame, part.heading + part.caption).strip()


def check_single_report_directory(directory: Path) -> None:
    if (directory / "study.json").exists():
        raise InputError(f"{directory} holds a study, whose report this would replace")
    check_report_directory(directory, "result.json")


def write_single_report(card: Card, directory: Path) -> Path:
    """Write the report of one comparison, outside any study."""
    assert isinstance(card.result, Result)
    check_single_report_directory(directory)
    views = [view for view in VIEWS if view not in ("summary", "gain")]
    checks = Section("Checks", [captioned(view, {(): card.result}, view) for view in views])
    legacy_names = _list_legacy_files(directory)
    path = Report(TITLE, [card], [checks], card.result.label_name).write(directory)
    with outputs.replace_outputs(directory, ["result.json"], legacy_names):
        store.write_json(directory / "result.json", card.result.to_dict())
    return path


def check_report_directory(directory: Path, *other_names: str) -> None:
    names = ["report.html", "report.md", *other_names]
    outputs.check_outputs(directory, names, _list_legacy_files(directory))


def list_report_files(directory: Path) -> list[str]:
    """Return the files that the previous report in `directory` wrote."""
    names = {*outputs.list_outputs(directory), *_list_legacy_files(directory)}
    return sorted(name for name in names if name.startswith(FILE_PREFIXES))


def _list_legacy_files(directory: Path) -> list[str]:
    """hglib 0.1 listed a report's files without digests, and left `result.json` unlisted."""
    path = directory / LEGACY_INDEX_FILE
    try:
        return [*store.read_json(path)["files"], "result.json"] if path.exists() else []
    except CorruptFileError, InputError, KeyError:
        return [outputs.ANY_FILE]
