"""A detector together with its model, which scores responses in memory."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from hglib.config.arm import ArmConfig
from hglib.config.generation import CPU_BATCH_SIZE
from hglib.detector.memory_run import collect_in_memory
from hglib.detector.model import Detector
from hglib.detector.requests import Exchange, Prompt, build_prompts
from hglib.detector.scoring import score_records
from hglib.detector.served_model import ServedModel, open_loaded_model, open_named_model
from hglib.detector.signatures import check_signature
from hglib.detector.source import LOCAL_SETTINGS, build_arm, resolve_task
from hglib.detector.storage import load_detector
from hglib.errors import InputError, format_unknown_name
from hglib.executor.passes import is_simulated
from hglib.runs.run import Run
from hglib.tasks.registry import load_task
from hglib.tasks.units import align_spans

SCORER_SETTINGS = sorted({*LOCAL_SETTINGS, "dtype", "batch_size"})
COLUMNS = ["text", "start", "end", "error_probability", "excluded"]

_lock = threading.Lock()  # scorers may share a model, and a model runs one batch at a time


@dataclass(frozen=True, eq=False, repr=False)
class Scorer:
    """What `load_scorer` returns. Threads may share one."""

    detector: Detector
    arm: ArmConfig
    model: ServedModel

    def score_response(
        self, prompt: Prompt, response: str, *, samples: Sequence[str] = (), cut: bool = False
    ) -> pd.DataFrame:
        """Return a row for the response, or for each of its sentences or words.

        `start` and `end` are offsets of `text` in `response`. A response that cannot be scored has
        one row, with the reason in `excluded`.

        Args:
            prompt: A text, a chat that ends with the user's message, or a dict of the template's
                fields. A bare question is put into the detector's template.
            response: The model's reply, without any `reply_prefix`.
            samples: Further responses to the prompt. They are used if there are at least as many
                as in training.
            cut: Whether the token limit truncated `response`.
        """
        _check_texts("samples", samples)
        _check_texts("response", [response])
        min_count = self.detector.source.get("min_response_count", 2)
        uses_samples = self.detector.stacks[0].needs_samples and 1 + len(samples) >= min_count
        exchange = Exchange(prompt, [response, *(samples if uses_samples else ())], cut)
        return self._score_batch([exchange], uses_samples).reset_index(drop=True)

    def score_responses(
        self, prompts: Sequence[Prompt], responses: Sequence[str], *, cut: Any = False
    ) -> pd.DataFrame:
        """Return each pair's rows of `score_response`, indexed by the pair's position.

        `cut` is one flag, or one for each response.
        """
        _check_texts("responses", responses)
        flags = list(cut) if pd.api.types.is_list_like(cut) else [cut] * len(responses)
        if isinstance(prompts, str) or not len(prompts) == len(flags) == len(responses):
            raise InputError(
                f"prompts and cut need one entry for each of {len(responses)} responses"
            )
        exchanges = [
            Exchange(prompt, [response], bool(flag))
            for prompt, response, flag in zip(prompts, responses, flags, strict=True)
        ]
        batch_size, tables = self.arm.batch_size or CPU_BATCH_SIZE, []
        for start in range(0, len(exchanges), batch_size):
            tables.append(table := self._score_batch(exchanges[start : start + batch_size], False))
            table.index += start
        return (pd.concat(tables) if tables else pd.DataFrame(columns=COLUMNS)).rename_axis(
            "response"
        )

    def get_threshold(self, false_positive_rate: float) -> float:
        """Return `Detector.get_threshold`: flag a row whose `error_probability` is above it."""
        return self.detector.get_threshold(false_positive_rate)

    def _score_batch(self, exchanges: Sequence[Exchange], uses_samples: bool) -> pd.DataFrame:
        stack = self.detector.get_stack(uses_samples)
        if stack.needs_samples and not uses_samples:
            raise InputError(
                "this detector was exported without the stack that needs no samples; pass "
                "`samples` to score_response, or export it again"
            )
        with _lock, self.model.use() as name:
            prompts = build_prompts(self.detector, self.arm.replace(model=name), exchanges)
            run = collect_in_memory(prompts, self.model.info)
        probabilities = score_records(replace(self.detector, stacks=[stack]), run)
        return _build_score_table(
            run, probabilities, [exchange.responses[0] for exchange in exchanges]
        )

    def __repr__(self) -> str:
        return f"<Scorer of {self.arm.model} on {self.arm.task_kind}, by {self.arm.unit}>"


def _check_texts(name: str, texts: Any) -> None:
    if isinstance(texts, str):
        raise InputError(f"{name} must be a list of strings, not one string")
    for text in texts:
        if not isinstance(text, str):
            raise InputError(f"{name}: expected a string, found {type(text).__name__}")


def _build_score_table(
    run: Run, probabilities: np.ndarray, responses: Sequence[str]
) -> pd.DataFrame:
    rows: list[list[tuple[Any, ...]]] = [[] for _ in responses]
    for record, probability in zip(run.records.itertuples(), probabilities, strict=True):
        if record.sample == 0:
            response = responses[int(record.id)]
            start, end = _locate_record(record, response)
            rows[int(record.id)].append((response[start:end], start, end, probability, None))
    reasons = run.generations["excluded"][run.generations["sample"] == 0]
    for response_rows, response, reason in zip(rows, responses, reasons, strict=True):
        if not response_rows:
            response_rows.append((response, 0, len(response), float("nan"), reason))
    index = [index for index, response_rows in enumerate(rows) for _ in response_rows]
    return pd.DataFrame([row for response_rows in rows for row in response_rows], index, COLUMNS)


def _locate_record(record: Any, response: str) -> tuple[int, int]:
    """A part's offsets refer to the decoded reply, which has a prefix and may be normalised."""
    if not hasattr(record, "start"):
        return 0, len(response)
    offset = len(record.prefix)
    span = max(record.start - offset, 0), record.end - offset
    decoded = record.response[offset:]
    return span if response.startswith(decoded) else align_spans([span], decoded, response)[0]


def load_scorer(
    folder: str | Path,
    model: Any = None,
    tokenizer: Any = None,
    *,
    task: str | None = None,
    **settings: Any,
) -> Scorer:
    """Load a detector of `hglib export` with its model, to score responses in a service.

    Args:
        folder: The detector's directory.
        model: By default the detector's own is loaded. Otherwise its name, its directory, or the
            loaded model. Other weights, hooks or another chat template are refused.
        tokenizer: The tokenizer of a loaded model.
        task: The task's `.py` file, if it is your own.
        **settings: `device`, `dtype`, `batch_size` or `trust_remote_code`.

    >>> from tempfile import TemporaryDirectory
    >>> import hglib as hg
    >>> from hglib.detector.export import export_detector  # what `hglib export` calls
    >>> settings = {"model": "simulated/a", "task": "long", "unit": "sentence"}
    >>> with TemporaryDirectory() as out, TemporaryDirectory() as folder:
    ...     run = hg.collect(out, responses=hg.long_answers(40), **settings)
    ...     export_detector(run, 0.7).save(folder)
    ...     scorer = load_scorer(folder)
    >>> list(scorer.score_response("Where is Lima?", "In Peru. It is tiny.")["text"])
    ['In Peru.', 'It is tiny.']
    """
    for name in settings.keys() - SCORER_SETTINGS:
        raise InputError(format_unknown_name("setting", name, SCORER_SETTINGS))
    detector = load_detector(folder)
    arm = build_arm(detector.source, resolve_task(detector.source, task))
    if arm.unit == "span":
        raise InputError('a detector with unit = "span" needs spans; use `hglib score --responses`')
    expected, task_definition = detector.expects["H"], load_task(arm.task)
    actual = {"task": task_definition.name, "task code": task_definition.get_code_digest()}
    check_signature(expected, {**actual, "log-probability source": "model"}, "a scorer's input")
    if model is None or isinstance(model, str | Path):
        if tokenizer is not None:
            raise InputError("tokenizer= goes with a loaded model; a named one has its own")
        if model is not None and (name := str(Path(model).expanduser())) != arm.model:
            arm = arm.replace(model=name, revision=None)
        if is_simulated(arm.model):  # its noise follows a prompt's id, here its index in the batch
            settings["batch_size"] = 1
        arm = arm.replace(**settings)
        return Scorer(detector, arm, open_named_model(arm, expected))
    if names := sorted(settings.keys() - {"batch_size"}):
        raise InputError(f"a loaded model runs as it is; omit {' and '.join(names)}")
    with _lock:
        served_model = open_loaded_model(arm, expected, model, tokenizer)
    return Scorer(detector, arm.replace(**settings), served_model)
