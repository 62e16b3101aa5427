"""Checks of an arm before extraction: every setting has an effect, and every input exists."""

from collections.abc import Collection, Iterator

from hglib.errors import InputError
from hglib.executor.passes import get_backend
from hglib.features.registry import list_requested_signals
from hglib.labels.generator import check_generator
from hglib.labels.judges import check_judges
from hglib.runs import example
from hglib.tasks.prompts import Prompts
from hglib.tasks.registry import TASKS

# These values turn a feature off, or leave the choice to hglib, so nothing ignores them.
_NEUTRAL_VALUES: tuple[object, ...] = (None, 0, "", (), {}, "auto", "response", "doubtful")


def find_ineffective_settings(prompts: Prompts) -> dict[str, str]:
    """Return, for each of the arm's settings that cannot affect its run, the reason."""
    return {
        name: reason
        for names, reason in _list_restrictions(prompts)
        for name in names
        if getattr(prompts.arm, name) not in _NEUTRAL_VALUES
    }


def _list_restrictions(prompts: Prompts) -> Iterator[tuple[Collection[str], str]]:
    arm, task = prompts.arm, prompts.task
    for other in TASKS.values():
        yield other.settings - task.settings, f'it is for the task "{other.name}"'
    if prompts.responses is not None:
        names = ["samples", "temperature", "top_p", "max_new_tokens", "ask_again", "generator"]
        yield [*names, *([] if arm.limit else ["seed"])], "`responses` are replayed, not generated"
        if not prompts.responses["id"].duplicated().any():
            yield ["nli_model"], "`responses` has one response per prompt"
        if "error" in prompts.responses:
            yield ["judge_model"], "`responses` come with labels, so none is doubtful"
    else:
        yield ["harness_filter"], "it is for `responses`"
        if arm.samples == 0:
            yield ["temperature", "top_p", "nli_model"], "`samples` is 0"
    if arm.judge_model is None:
        yield ["judge_scope"], "there is no `judge_model`"
    if arm.limit is None:
        yield ["limit_by"], "there is no `limit`"
    if "catalogs" not in prompts.shared:
        yield ["max_description"], "the questions do not come from a catalogue"
    if "options" not in prompts.items:
        yield ["key_format"], "the questions have no options"
    if arm.prompt_format != "chat":
        yield ["chat_template_kwargs"], f'`prompt_format` is "{arm.prompt_format}"'
    if arm.prompt_format == "rendered":
        yield ["system"], "the prompts are rendered already"


def refuse_ineffective_settings(prompts: Prompts, explicit_names: Collection[str]) -> None:
    """Raise if a setting that the user gave for this arm cannot affect its run."""
    ineffective = find_ineffective_settings(prompts)
    if problems := [
        f"`{name}` has no effect: {reason}"
        for name, reason in ineffective.items()
        if name in explicit_names
    ]:
        raise InputError(f"{prompts.arm.id}: {'; '.join(problems)}")


def check_inputs(prompts: Prompts, *, has_judge_function: bool = False) -> None:
    """Raise if the labelling rule, a judge or a signal cannot do its job. No weights are loaded."""
    if not has_judge_function:
        prompts.check_rule()
    check_generator(prompts)
    ineffective = find_ineffective_settings(prompts)
    check_judges(
        prompts.arm.replace(judge_model=None) if "judge_model" in ineffective else prompts.arm
    )
    for signal in list_requested_signals(prompts.arm):
        signal.check_inputs(prompts)


def check_model(prompts: Prompts) -> None:
    """Raise if the arm's own model cannot be loaded on this machine. No weights are loaded."""
    if prompts.arm.recorded:
        example.check_arm(prompts.arm)
    else:
        get_backend(prompts.arm.generation).describe_model(prompts.arm.generation)
