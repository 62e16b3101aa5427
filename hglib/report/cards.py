"""A report's first screen has one card per arm: the verdict, and the reasons to doubt it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from hglib.errors import NotEstimable
from hglib.report.formats import typeset_minus_signs
from hglib.stats.result import Result

HEADLINES = {
    "adds": "the states add",
    "negligible": "any gain is negligible",
    "inconclusive": "inconclusive",
    None: "no verdict, since the controls are off",
}


class Example(NamedTuple):
    question: str
    response: str
    outcome: str  # its label, in words


@dataclass(frozen=True)
class Card:
    name: str
    result: Result | NotEstimable
    task_description: str = ""
    example: Example | None = None
    notes: Sequence[str] = ()  # cautions beyond the result's own
    findings: Sequence[str] = ()
    setup: str = ""  # the model and the data, which open the methods paragraph
    is_simulated: bool = False
    notebook: str | None = None  # the executed notebook that saved the result

    @property
    def headline(self) -> str:
        if isinstance(self.result, NotEstimable):
            return "not estimable"
        return HEADLINES[self.result.verdict]

    @property
    def answer(self) -> str:
        result = self.result
        if isinstance(result, NotEstimable):
            return f"The reason: {result}."
        baseline = "strong" if result.strict_gain else "declared"
        gain = (result.strict_gain or result.gain).in_words()
        return typeset_minus_signs(
            f"Over the {baseline} baseline, AUROC changes by {gain}, on {result.n:,} records with "
            f"{result.errors:,} {result.label_name}s."
        )

    @property
    def rule(self) -> str:
        """The condition of the verdict, or those of both verdicts if it is inconclusive."""
        result = self.result
        if isinstance(result, NotEstimable) or result.verdict is None:
            return ""
        conditions = {
            "adds": f"The states “add” if all of that interval is above {result.floor or 0:.2g}.",
            "negligible": f"“Negligible” needs a gain of {result.margin:.2g} to be ruled out.",
        }
        return conditions.get(result.verdict, " ".join(conditions.values()))

    @property
    def cautions(self) -> list[str]:
        cautions = list(self.notes)
        if isinstance(self.result, Result):
            cautions += self.result.cautions()
            if not (precision := self.result.precision).sufficient:
                cautions.append(
                    f"The declared gain's interval is {precision.width:.2f} wide: its size is "
                    "uncertain."
                )
        return [typeset_minus_signs(caution) for caution in cautions]

    @property
    def methods(self) -> str | None:
        if isinstance(self.result, NotEstimable):
            return None
        return typeset_minus_signs(f"{self.setup} {self.result.methods()}".strip())
