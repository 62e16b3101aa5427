"""Judges: a user's function, a local model or an endpoint. Each verdict is stored as it arrives."""

import sys
from collections.abc import Callable, Sequence
from itertools import batched
from pathlib import Path

from hglib import store
from hglib.config.arm import ArmConfig
from hglib.config.endpoint import Endpoint
from hglib.config.generation import CPU_BATCH_SIZE, GenerationConfig
from hglib.errors import HglibError, InputError
from hglib.executor import remote
from hglib.executor.journal import Journal
from hglib.executor.manifest import GenerationSpec
from hglib.executor.passes import get_backend
from hglib.extract import Request, SuppliedResponse
from hglib.extract.endpoint import ChatRequest, Reply
from hglib.labels.function_identity import identify_function
from hglib.labels.judge_prompts import find_verdict, format_grading_prompt
from hglib.progress import track_progress
from hglib.tasks import Item
from hglib.tasks.user_file import load_definitions

Judge = Callable[[Item], bool]

VERDICTS_FILE = "verdicts.jsonl"
JUDGE_PARAMETERS = frozendict(temperature=0, max_completion_tokens=2048)  # room to reason
_MIN_REPLIES_TO_REFUSE = 10
_POSITIONAL_FIELDS = ("id", "group")  # they can change with the order of the questions


def load_judge(arm: ArmConfig) -> Judge | None:
    if arm.judge is None:
        return None
    path, _, name = arm.judge.rpartition(":")
    if not path:
        raise InputError(f"judge must read FILE.py:FUNCTION, not {arm.judge!r}")
    return load_definitions(path, name)[name]


def identify_judges(arm: ArmConfig) -> list[object]:
    """Return the settings and the file that the labels of the arm's judges depend on."""
    path, _, name = (arm.judge or "").rpartition(":")
    file = [store.compute_file_digest(Path(path)), name] if Path(path).is_file() else None
    model = arm.judge_model
    return [file, remote.identify_endpoint(model) if isinstance(model, Endpoint) else model]


def check_judges(arm: ArmConfig) -> None:
    """Raise if a judge's file or model cannot be loaded. It reads no weights and sends nothing."""
    load_judge(arm)
    if arm.judge_model is not None and arm.judge is not None:
        raise InputError("judge_model cannot be combined with judge")
    if isinstance(arm.judge_model, str):
        _describe_judge_model(arm.replace(device="auto"))  # its GPU may be on another machine


def judge_with_function(
    judge: Judge, records: Sequence[Item], shared: Item, directory: Path
) -> list[bool]:
    """Call `judge` on each record, with the `shared` fields, that has no stored verdict of it."""
    journal, identity = Journal(directory / VERDICTS_FILE), identify_function(judge)
    # An input that a call changes, such as a counter, a cache or a log file, is not an edit.
    mutated_names = set(journal.entries.get(identity.code_digest, ()))

    def compute_judge_digest() -> str:
        inputs = {n: d for n, d in identity.input_digests.items() if n not in mutated_names}
        return store.compute_digest(identity.code_digest, inputs, dict(shared))

    judge_digest, stored_digests = compute_judge_digest(), set(journal.entries)
    verdicts, call_count, reused_count = [], 0, 0
    for record in track_progress(records, "judge"):
        content = {name: record[name] for name in record if name not in _POSITIONAL_FIELDS}
        digest = store.compute_digest(judge_digest, content)
        reused_count += digest in stored_digests
        if digest not in journal.entries:
            verdict = _call_judge(judge, {**shared, **record})
            if (call_count := call_count + 1) == 1:
                changes = identity.input_digests.items() ^ identify_function(judge)[1].items()
                if new_names := {name for name, _ in changes} - mutated_names:
                    mutated_names |= new_names
                    journal.append(identity.code_digest, sorted(mutated_names))
                    judge_digest = compute_judge_digest()
                    digest = store.compute_digest(judge_digest, content)
            journal.append(digest, verdict)
        verdicts.append(journal.entries[digest])
    if reused_count:
        print(f"judge: reused {reused_count:,} verdicts from {journal.path}", file=sys.stderr)
    return verdicts


def _call_judge(judge: Judge, record: Item) -> bool:
    verdict = judge({**record, "answer": record["answers"][0]})
    if verdict not in (True, False):
        raise InputError(f"the judge must return True or False, not {verdict!r}")
    return bool(verdict)


def judge_with_model(records: Sequence[Item], arm: ArmConfig, directory: Path) -> list[bool | None]:
    """Return whether `arm.judge_model` finds each record an error; None if it gives no verdict."""
    prompts = [format_grading_prompt(record) for record in records]
    if not isinstance(arm.judge_model, Endpoint):
        return _judge_with_local_model(prompts, arm, directory)
    requests = [ChatRequest([{"role": "user", "content": p}], JUDGE_PARAMETERS) for p in prompts]
    replies = remote.fetch_replies(arm.judge_model, requests, directory)
    return [verdict and verdict[0] for verdict in parse_verdicts(replies, arm.judge_model)]


def parse_verdicts(replies: Sequence[Reply], endpoint: Endpoint) -> list[tuple[bool, int] | None]:
    """Return `find_verdict` of each reply. Raise if most have none."""
    verdicts = [find_verdict(reply["text"]) for reply in replies]
    if len(verdicts) >= _MIN_REPLIES_TO_REFUSE and verdicts.count(None) > len(verdicts) / 2:
        example = replies[verdicts.index(None)]
        raise HglibError(
            f"{verdicts.count(None):,} of the {len(verdicts):,} replies of the judge {endpoint} "
            f"say neither Yes nor No, such as {example.get('excluded', example['text'][:200])!r}. "
            "Choose another model, or raise max_completion_tokens in the endpoint's `extra_body`"
        )
    return verdicts


def _judge_with_local_model(
    prompts: Sequence[str], arm: ArmConfig, directory: Path
) -> list[bool | None]:
    """The verdict is the likelier of Yes and No; None for a prompt that is too long."""
    spec, journal = _describe_judge_model(arm), Journal(directory / VERDICTS_FILE)
    settings = spec.pinned_settings
    digests = [store.compute_digest(spec.model["revision"], prompt) for prompt in prompts]
    requests = [
        Request(digest, prompt, supplied=(SuppliedResponse("Yes"),), direct=True)
        for digest, prompt in dict(zip(digests, prompts, strict=True)).items()
        if digest not in journal.entries
    ]
    batches = list(batched(requests, arm.batch_size or CPU_BATCH_SIZE, strict=False))
    for batch in track_progress(batches, "judge_model"):
        results = get_backend(settings).generate_responses(settings, batch, ("Yes", "No"))
        for request, responses in zip(batch, results, strict=True):
            journal.append(request.id, responses and bool(responses[0].watched[0].argmax()))
    return [journal.entries[digest] for digest in digests]


def _describe_judge_model(arm: ArmConfig) -> GenerationSpec:
    settings = GenerationConfig(model=str(arm.judge_model), device=arm.device, depths=())
    return GenerationSpec(settings=settings, model=get_backend(settings).describe_model(settings))
