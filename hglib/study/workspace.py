"""A study's directory: its settings, its runs, and the analyses saved so far."""

import glob
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from hglib import store
from hglib.config.arm import ArmConfig
from hglib.config.protocol import AnalysisConfig
from hglib.config.study import StudyConfig, migrate_protocol
from hglib.errors import CorruptFileError, InputError, NotEstimable, format_unknown_name
from hglib.features.registry import list_signal_versions
from hglib.report.exhibits import Part, check_name
from hglib.runs.run import Run, load_run
from hglib.stats.result import Result
from hglib.study.saved_analysis import Origin, SavedAnalysis, read_analysis

UNKNOWN_TIME = "(an unknown time)"  # sorts before every timestamp
FORMAT_1_MARGIN = 0.01
FORMAT_1_PROTOCOL_KEYS = {
    "tuning", "controls", "seed", "depth", "outer_folds", "inner_folds", "repetitions", "c_grid",
    "meta_c", "min_df", "max_features", "n_boot", "tolerance", "max_width", "margin", "precision",
    "min_components", "max_component_share", "min_stratum", "contrast_gate", "false_alarm_rates",
    "slow_repetitions",
}  # fmt: skip


@dataclass(frozen=True, repr=False)
class Workspace:
    directory: Path
    study: StudyConfig
    members: Sequence[Workspace] = ()  # the studies that hold the arms, if this one joins them
    runs: dict[str, Run] = field(default_factory=dict)  # by arm id, so that each is read once
    _protocol_digests: dict[str, str] = field(default_factory=dict, init=False)

    def get_arm(self, arm_id: str | None = None, task: str | None = None) -> ArmConfig:
        """Return the arm `arm_id`; by default the first on `task`, or else the first."""
        arms = {arm.id: arm for arm in self.study.arms}
        if arm_id is None:
            return next((arm for arm in arms.values() if arm.task == task), self.study.arms[0])
        if arm_id not in arms:
            raise InputError(format_unknown_name("arm", arm_id, arms))
        return arms[arm_id]

    def get_owner(self, arm: ArmConfig) -> Workspace:
        """Return the study whose directory holds the arm's run, results and freeze."""
        return next((member for member in self.members if arm in member.study.arms), self)

    def get_run(self, arm: ArmConfig) -> Run:
        if arm.id not in self.runs:
            self.runs[arm.id] = load_run(get_run_directory(self.get_owner(arm).directory, arm))
        return self.runs[arm.id]

    def compute_protocol_digest(self, arm: ArmConfig) -> str:
        if arm.id not in self._protocol_digests:
            digest = store.compute_digest(
                _serialize_for_digest(self.study.protocol),
                (arm.p_true, arm.nli_model, arm.encoder),  # as format 1 hashed them
                *list_signal_versions(self.get_run(arm)),
            )
            self._protocol_digests[arm.id] = digest
        return self._protocol_digests[arm.id]

    def compute_result_digest(self, arm: ArmConfig) -> str:
        """Hash all that the arm's results depend on. One saved under another digest is stale."""
        return store.compute_digest(self.get_run(arm).digest, self.compute_protocol_digest(arm))

    def get_result_path(self, arm: ArmConfig, name: str) -> Path:
        return self.directory / "results" / f"{arm.model_name}.{arm.task_name}.{name}.json"

    def save_analysis(
        self,
        arm: ArmConfig,
        name: str,
        items: Sequence[Result | NotEstimable | Part],
        origin: Origin | None,
    ) -> None:
        check_name(name)
        results = [item for item in items if isinstance(item, Result | NotEstimable)]
        parts = [item for item in items if isinstance(item, Part)]
        if len(results) > 1 or len(results) + len(parts) < len(items):
            raise InputError("save takes at most one result, and hg.Table, hg.Plot and sentences")
        digest, result = self.compute_result_digest(arm), next(iter(results), None)
        analysis = SavedAnalysis(arm.id, name, digest, origin, result, parts)
        analysis.write(self.get_result_path(arm, name))

    def load_analyses(self, arm: ArmConfig) -> dict[str, SavedAnalysis]:
        """Return the arm's saved analyses by name, without stale ones."""
        pattern = glob.escape(f"{arm.model_name}.{arm.task_name}.") + "*.json"
        analyses = map(read_analysis, sorted((self.directory / "results").glob(pattern)))
        current = (arm.id, self.compute_result_digest(arm))
        return {a.name: a for a in analyses if (a.arm_id, a.input_digest) == current}

    def get_unblinding_time(self, arm: ArmConfig) -> str | None:
        """Return when the arm's labels were first read, even if its run has grown since."""
        stems = (f"{arm.model_name}.{arm.task_name}", self.get_run(arm).metadata.digest[:16])
        times = []
        for path in self.directory.glob("unblinded/*.json"):
            try:
                record = store.read_json(path)
                times += [record["time"]] if record["arm"] == arm.id else []
            except CorruptFileError, InputError, KeyError:
                # A corrupt record still shows that labels were read, perhaps before any freeze.
                times += [UNKNOWN_TIME] if path.stem in stems else []
        return min(times, default=None)

    def write_settings(self) -> None:
        content: dict[str, Any] = {"study": self.study.model_dump(mode="json")}
        if (device := self.study.protocol.device) != "auto":
            content["study"]["protocol"]["device"] = device  # `model_dump` omits it
        if self.members:
            content["members"] = [
                os.path.relpath(member.directory.resolve(), self.directory.resolve())
                for member in self.members
            ]
        store.write_json(self.directory / "study.json", content)

    def __repr__(self) -> str:
        return f"<{self.study.title}: {', '.join(arm.id for arm in self.study.arms)}>"


def get_run_directory(study_directory: Path, arm: ArmConfig) -> Path:
    return study_directory / "runs" / arm.id


def _serialize_for_digest(protocol: AnalysisConfig) -> dict[str, Any]:
    """Return the settings so that their defaults hash as in format 1, whose results stay valid."""
    values = protocol.model_dump(mode="json", exclude_defaults=True)
    if "margin" in values and values["margin"] == FORMAT_1_MARGIN:
        values["margin_is_explicit"] = True
    defaults = AnalysisConfig().model_dump(mode="json", include=FORMAT_1_PROTOCOL_KEYS)
    return defaults | {"margin": FORMAT_1_MARGIN} | values


def open_workspace(directory: str | Path) -> Workspace:
    directory = Path(directory).expanduser()
    if not (path := directory / "study.json").exists():
        raise InputError(f"{directory} has no study.json; `hglib run STUDY --out DIR` writes one")
    content = store.read_json(path)
    if "members" in content:
        return join_workspaces([directory / name for name in content["members"]], directory)
    if "study" not in content:
        raise CorruptFileError(f'{path} has no key "study"')
    settings = content["study"] | {"protocol": migrate_protocol(content["study"]["protocol"])}
    return Workspace(directory, StudyConfig.parse(**settings))


def join_workspaces(member_directories: Sequence[Path], directory: Path) -> Workspace:
    """Return a study, in `directory`, of all the arms of other studies."""
    opened = map(open_workspace, member_directories)
    members = [member for workspace in opened for member in workspace.members or [workspace]]
    protocol = members[0].study.protocol
    for member in members:
        # The report states one protocol, and corrects its p-values over all arms.
        differing = dict(member.study.protocol.model_dump().items() - protocol.model_dump().items())
        differing.pop("slow_repetitions", None)
        if differing:
            raise InputError(
                f"the protocol of {member.directory} differs from that of {members[0].directory} "
                f"in {', '.join(sorted(differing))}"
            )
    study = StudyConfig.parse(
        title="; ".join(dict.fromkeys(member.study.title for member in members)),
        arms=[arm for member in members for arm in member.study.arms],
        protocol=protocol,
    )
    return Workspace(directory, study, members)
