"""What a study's notebooks have saved, joined over its arms."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from pathlib import Path

import pandas as pd

from hglib.config.arm import ArmConfig
from hglib.errors import NotEstimable
from hglib.features.registry import list_available_signals
from hglib.report.cards import Card
from hglib.report.exhibits import Part, Plot, Section, Table
from hglib.report.notebook_page import ExecutedNotebook
from hglib.report.page import Report
from hglib.stats.result import Result
from hglib.study import description, freeze, plan
from hglib.study.description import get_arm_cells, get_arm_label
from hglib.study.run_card import add_analysis_setup, build_card
from hglib.study.saved_analysis import SavedAnalysis
from hglib.study.workspace import Workspace


@dataclass(frozen=True, repr=False)
class StudyResults:
    workspace: Workspace

    @cached_property
    def analyses(self) -> list[tuple[ArmConfig, SavedAnalysis]]:
        """By arm, in the plan's order, followed by those that the plan does not have."""
        analyses = []
        for arm in self.workspace.study.arms:
            owner = self.workspace.get_owner(arm)
            saved = owner.load_analyses(arm)
            order = dict.fromkeys([*plan.get_planned_results(owner.study, arm), *saved])
            analyses += [(arm, saved[name]) for name in order if name in saved]
        return analyses

    def results(self, *analyses: str) -> dict[tuple[str, str, str], Result | NotEstimable]:
        """Comparisons by (model, task, condition); "path" finds "path-A" as the condition "A"."""
        return {
            (arm.model_name, arm.task_name, condition): analysis.result
            for arm, condition, analysis in self._select_analyses(analyses)
            if analysis.result is not None
        }

    def notebooks(self, *analyses: str) -> list[str]:
        """The names of the executed notebooks that saved `analyses`."""
        selected = (analysis for _, _, analysis in self._select_analyses(analyses))
        return list(dict.fromkeys(name for a in selected for name in self._get_notebook_names(a)))

    def parts(self, *analyses: str) -> list[Part]:
        """Their sentences and plots, arm by arm; then their tables, each joined over the arms."""
        parts: list[Part] = []
        tables_by_name = defaultdict[str, list[Table]](list)
        captions_by_name = defaultdict[str, dict[str, str]](dict)
        not_estimable_rows = []
        for arm, _, analysis in self._select_analyses(analyses):
            notebooks, arm_cells = self._get_notebook_names(analysis), get_arm_cells(arm)
            if isinstance(analysis.result, NotEstimable) and not analysis.parts:
                not_estimable_rows.append(
                    {**arm_cells, "Note": f"not estimable: {analysis.result}"}
                )
            for part in analysis.parts:
                if isinstance(part, str):
                    parts.append(f"{get_arm_label(arm)}: {part}")
                elif isinstance(part, Plot):
                    name = f"{part.name}.{arm.model_name}.{arm.task_name}"
                    parts.append(replace(part, name=name, notebooks=notebooks))
                else:
                    frame = pd.DataFrame(arm_cells, index=part.frame.index).join(
                        part.frame.drop(columns=list(arm_cells), errors="ignore")
                    )
                    captions_by_name[part.name][get_arm_label(arm)] = part.caption
                    tables_by_name[part.name].append(
                        replace(part, frame=frame, notebooks=notebooks)
                    )
        notes = pd.DataFrame(not_estimable_rows).drop_duplicates()
        for name, tables in tables_by_name.items():
            frame = pd.concat([*(table.frame for table in tables), notes], ignore_index=True)
            notebooks = list(dict.fromkeys(chain.from_iterable(t.notebooks for t in tables)))
            caption = _join_captions(captions_by_name[name])
            parts.append(replace(tables[0], caption=caption, frame=frame, notebooks=notebooks))
        if not_estimable_rows and not tables_by_name:
            caption = "What could not be estimated."
            parts.append(Table(f"{analyses[0]}_not_estimable", caption, notes))
        return parts

    def standing(self) -> Table:
        """Which results are confirmatory."""
        return description.build_standing_table(self.workspace, self.analyses)

    def described(self) -> dict[str, Table | Plot]:
        """The exhibits that come from the study's settings, by name."""
        names = [analysis.name for _, analysis in self.analyses]
        return description.build_exhibits(self.workspace, names)

    def describe_signals(self) -> list[str]:
        """Return a sentence for each further output-side signal that an arm holds."""
        runs = map(self.workspace.get_run, self.workspace.study.arms)
        signals = (signal for run in runs for signal in list_available_signals(run, "output"))
        return list(
            dict.fromkeys(f"“{s.title}” is {s.description}." for s in signals if s.description)
        )

    def write_report(self, parts: Mapping[str, Sequence[Part | None]]) -> Path:
        """Write the cards, a section for each title in `parts`, and one for all that they omit."""
        sections = [Section(title, section_parts) for title, section_parts in parts.items()]
        used_names = {exhibit.name for section in sections for exhibit in section.exhibits}
        omitted = {
            part.name: part
            for name in dict.fromkeys(analysis.name for _, analysis in self.analyses)
            for part in self.parts(name)
            if not isinstance(part, str)
            and part.name not in used_names
            and not part.name.endswith("_not_estimable")
        }
        study = self.workspace.study
        report = Report(
            study.title,
            list(self._build_cards()),
            [*sections, Section("Other results", list(omitted.values()))],
            study.protocol.label_name,
            notebooks=self._executed_notebooks,
        )
        return report.write(self.workspace.directory)

    def _select_analyses(
        self, names: Sequence[str]
    ) -> Iterator[tuple[ArmConfig, str, SavedAnalysis]]:
        """Yield the analyses called `name` or `name-condition`, with the condition."""
        for arm, analysis in self.analyses:
            for name in names:
                if f"{analysis.name}-".startswith(f"{name}-"):
                    yield arm, analysis.name.removeprefix(f"{name}-"), analysis

    @cached_property
    def _executed_notebooks(self) -> dict[str, ExecutedNotebook]:
        notebooks = {}
        for arm, analysis in self.analyses:
            name = analysis.origin.notebook if analysis.origin else None
            path = self.workspace.get_owner(arm).directory / "notebooks" / f"{name}.ipynb"
            if name and path.exists():
                condition = name.partition(f".{arm.model_name}.{arm.task_name}.")[2]
                details = ", ".join(filter(None, [name.partition("_")[0], condition]))
                label = f"{get_arm_label(arm)} (notebook {details})"
                notebooks[name] = ExecutedNotebook(path, label)
        return notebooks

    def _get_notebook_names(self, analysis: SavedAnalysis) -> list[str]:
        name = analysis.origin.notebook if analysis.origin else None
        return [name] if name and name in self._executed_notebooks else []

    def _list_arm_parts(self, arm: ArmConfig, *names: str) -> list[Part]:
        analyses = (analysis for other, _, analysis in self._select_analyses(names) if other is arm)
        return [part for analysis in analyses for part in analysis.parts]

    def _build_cards(self) -> Iterator[Card]:
        """A card's cautions are the sentences saved by 03, 04 and 11, and the arm's standing."""
        label_name = self.workspace.study.protocol.label_name
        for arm, _, main in self._select_analyses([plan.MAIN_RESULT]):
            if main.result is None:
                continue
            parts = self._list_arm_parts(arm, "accounting", "controls", main.name)
            notes = [part for part in parts if isinstance(part, str)]
            findings = [p for p in self._list_arm_parts(arm, "leaderboard") if isinstance(p, str)]
            findings += [check for part in parts if (check := _describe_controls(part))]
            standing = freeze.get_standing(self.workspace.get_owner(arm), arm, main)
            if standing == freeze.CONFIRMATORY:
                findings.append(f"This is confirmatory: {freeze.CONDITION}.")
            else:
                notes.append(f"{standing.capitalize()}. {freeze.DEFINITION}")
            run = self.workspace.get_run(arm)
            card = build_card(run, get_arm_label(arm), main.result, notes, label_name)
            card = add_analysis_setup(card, run)
            notebook = next(iter(self._get_notebook_names(main)), None)
            yield replace(card, findings=findings, notebook=notebook)

    def __repr__(self) -> str:
        names: dict[str, list[str]] = {arm.id: [] for arm in self.workspace.study.arms}
        for arm, analysis in self.analyses:
            names[arm.id].append(analysis.name)
        return "\n".join(f"{arm}: {', '.join(names[arm]) or 'nothing saved'}" for arm in names)


def _join_captions(captions: Mapping[str, str]) -> str:
    """Keep the sentences that all arms share. Any other follows, after its arm's label."""
    sentences = {label: re.split(r"(?<=\.) ", caption) for label, caption in captions.items()}
    first, *others = sentences.values()
    shared = [sentence for sentence in first if all(sentence in other for other in others)]
    specific = {
        label: " ".join(sentence for sentence in arm_sentences if sentence not in shared)
        for label, arm_sentences in sentences.items()
    }
    return " ".join([*shared, *(f"{label}: {text}" for label, text in specific.items() if text)])


def _describe_controls(part: Part) -> str | None:
    """Return a sentence if `part` is the table of controls, and no control block gained."""
    if not isinstance(part, Table) or part.name != "controls":
        return None
    rows = part.frame[part.frame["Added block"] != "real states"]
    if (rows.filter(["95% low", "Strict low"]) > 0).any(axis=None):
        return None
    return "Noise, shuffled states and a placebo computed from the outputs gained nothing."
