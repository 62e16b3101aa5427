"""The report's card for one run."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from hglib.errors import NotEstimable
from hglib.executor.passes import is_simulated
from hglib.extract import get_layer_index
from hglib.labels.audit import audit_labels
from hglib.report.cards import Card, Example
from hglib.runs.ladder import list_untried_signals
from hglib.runs.run import Run
from hglib.stats.result import Result


def build_card(
    run: Run, name: str, result: Result | NotEstimable, notes: Sequence[str], label_name: str
) -> Card:
    arm, notes = run.arm, [*notes, *_list_caveats(run)]
    adds = isinstance(result, Result) and result.verdict == "adds"
    if adds and (untried_signals := list_untried_signals(run)):
        notes.append(f"Not tried, and perhaps as good: {'; '.join(untried_signals)}.")
    description = run.task_definition.describe(arm)
    if label_name != "error":  # the task's own sentence defines an error
        description = f"Each record of the task {run.task} is labelled “{label_name}” or not."
    if arm.name:
        description += f" The model is {Path(run.model).name}."
    return Card(
        name,
        result,
        description,
        _get_example(run, label_name),
        notes,
        setup=_describe_setup(run),
        is_simulated=is_simulated(run.model),
    )


def add_analysis_setup(card: Card, run: Run) -> Card:
    """Extend the methods paragraph of a result on the run's own labels, blocks and states."""
    if not isinstance(card.result, Result):
        return card
    audit, model = audit_labels(run), run.metadata.model
    layer = get_layer_index(card.result.protocol["depth"], model["blocks"])
    blocks = "; ".join(map(", ".join, run.task_definition.block_contents.items()))
    sentences = [
        card.setup,
        audit.rule,
        audit.review,
        f"The output-side blocks held: {blocks}.",
        f"The hidden states were the mean over the answer's tokens at layer {layer} of "
        f"{model['blocks']}, counted from 0.",
    ]
    return replace(card, setup=" ".join(filter(None, sentences)))


def _get_example(run: Run, label_name: str) -> Example | None:
    if run.records.empty or "error" not in run.records:
        return None
    record = run.records.iloc[0]
    negative = "correct" if label_name == "error" else f"no {label_name}"
    outcome = f"labelled: {label_name if record['error'] else negative}"
    if "key" in record and not run.task_definition.answers_are_identifiers:
        outcome += f"; the key is {record['key']}"
    return Example(record["question"], record["text"], outcome)


def _list_caveats(run: Run) -> Iterator[str]:
    arm, reductions = run.arm, []
    if arm.recorded:
        yield "Recorded: these responses and states ship with hglib. Only the analysis ran here."
    if arm.limit:
        reductions.append(f"a seeded sample of at most {arm.limit:,} prompts")
    if arm.max_description:
        reductions.append(f"descriptions cut to {arm.max_description} characters")
    if arm.reply_prefix and not run.metadata.replayed:
        reductions.append(f"replies of at most {arm.max_new_tokens} tokens after a given start")
    if reductions:
        yield f"Cut down: {', '.join(reductions)}."
    if arm.generator:
        yield _describe_writer(run)
    elif run.metadata.replayed:
        yield (
            "The responses were written elsewhere. The states are this model's as a reader, and "
            "are the writer's only if it is the same model."
        )


def _describe_writer(run: Run) -> str:
    scores = "The endpoint gave no log-probabilities, so B4 holds the reader's."
    if "writer_logprobs" in run.generations:
        scores = "B4 holds the writer's log-probabilities."
    return (
        f"{run.arm.generator} wrote the responses, through an endpoint, and {Path(run.model).name} "
        f"read them: the hidden states are the reader's. {scores}"
    )


def _describe_setup(run: Run) -> str:
    """Return the sentences of a methods paragraph that identify the model and the data."""
    manifest, settings = run.metadata, run.metadata.settings
    model_name = Path(run.model).name if Path(run.model).is_absolute() else run.model
    model = f"{model_name} (revision {manifest.model['revision']}, in {manifest.model['dtype']})"
    files = [f"{name} (SHA-256 {digest[:12]})" for name, digest in manifest.sources.items()]
    data = ", ".join([*manifest.catalogs, *files]) or "a table in memory"
    prompts = f"{run.generations['id'].nunique():,} prompts from {data}"
    if manifest.replayed:
        replay = f"We replayed responses to {prompts} through {model}."
        return f"{replay} {_describe_writer(run)}" if run.arm.generator else replay
    sampling = (
        f" and {settings.samples} sampled ones (temperature {settings.temperature:g}, top-p "
        f"{settings.top_p:g}, seed {settings.seed})"
    )
    return (
        f"We ran {model} on {prompts}, and generated for each one greedy response"
        f"{sampling if settings.samples else ''}, of at most {settings.max_new_tokens} tokens."
    )
