"""Compares the batched passes with a plain forward pass, before any response is stored."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from hglib.errors import HglibError, InputError
from hglib.extract import SelfCheck, decode, teacher_forcing, tokens
from hglib.extract.batch import Batch
from hglib.extract.identity import find_user_hooks
from hglib.extract.kernels import use_grouped_attention
from hglib.extract.model import Model, record_states
from hglib.extract.traces import NOT_FINITE_MESSAGE, Trace

TEXT = "The capital of France is Paris, and the capital of Italy is Rome."
PROMPT_LENGTHS, RESPONSE_LENGTH = (5, 3), 2  # the prompts share a prefix, and one gets padding
# On SmolLM2, rounding gives errors of 1e-6, 0.02 and 0.1; a wrong mask gives 0.2 to 0.6.
FLOAT32_TOLERANCE, HALF_PRECISION_TOLERANCE, QUANTISED_TOLERANCE = 0.01, 0.15, 0.4


def run_self_check(model: Model, tokenizer: Any, layer_indices: Sequence[int]) -> SelfCheck:
    """Raise `InputError` if a batched pass differs from the plain one by more than rounding."""
    ids = tokens.encode_text(tokenizer, TEXT, add_special_tokens=True)
    prompts = [ids[:length] for length in PROMPT_LENGTHS]
    response = ids[PROMPT_LENGTHS[1] :][:RESPONSE_LENGTH]
    other_response = ids[-RESPONSE_LENGTH:]
    architecture = type(model.network).__name__
    try:
        expected = _run_plain_pass(model, prompts[1], response, layer_indices)
        actual = _run_batched_passes(model, prompts, [other_response, response], layer_indices)
    except HglibError, torch.OutOfMemoryError:
        raise
    except Exception as error:
        raise InputError(f"self-check of {architecture} failed: {error!r}") from error

    tolerance = FLOAT32_TOLERANCE if model.dtype == torch.float32 else HALF_PRECISION_TOLERANCE
    if getattr(model.network, "is_quantized", False):
        tolerance = QUANTISED_TOLERANCE  # quantised activations depend on the rest of the batch
    errors = {name: _compute_errors(*output, *expected) for name, output in actual.items()}
    for name, (state_error, logprob_error) in errors.items():
        if not (state_error <= tolerance and logprob_error <= tolerance):
            cause = "hglib does not support this architecture or attention implementation"
            if hooks := find_user_hooks(model.network):
                cause = f"the hook on {hooks[0][0]!r} must treat all rows and positions alike"
            raise InputError(
                f"self-check of {architecture} failed: {name} differs from a "
                f"plain forward pass by {state_error:.2g} in the states and {logprob_error:.2g} "
                f"in the log-probabilities (relative; tolerance {tolerance}); {cause}"
            )
    state_errors, logprob_errors = zip(*errors.values(), strict=True)
    return {
        "state_error": max(state_errors),
        "logprob_error": max(logprob_errors),
        "tolerance": tolerance,
        "checksum": model.checksum,
    }


def _run_batched_passes(
    model: Model, prompts: list[list[int]], responses: list[list[int]], layer_indices: Sequence[int]
) -> dict[str, tuple[Trace, Tensor]]:
    """Return each pass's trace and prompt states for the last response to the last prompt."""
    outputs = {}
    with use_grouped_attention(model.network, enabled=model.max_packed_length > 0):
        batch = Batch(model, prompts, len(responses), RESPONSE_LENGTH, layer_indices)
        select_tokens = decode.make_replayer(responses * len(prompts), max_step_count=1)
        trace = decode.decode_batch(batch, select_tokens, [])[-1]
        outputs["decoding with a cache"] = trace, batch.prompt_states[-1].cpu()
        if model.network.get_output_embeddings() is not None:
            sequences = list(zip(prompts, responses, strict=True))
            replayed = teacher_forcing.replay(model, sequences, layer_indices, [])[-1]
            outputs["replay"] = replayed.trace, replayed.prompt_states
    return outputs


def _run_plain_pass(
    model: Model, prompt: list[int], response: list[int], layer_indices: Sequence[int]
) -> tuple[Tensor, Tensor]:
    """Return the log-probabilities before each response token, and the states from there on."""
    input_ids = torch.tensor([prompt + response], device=model.device)
    positions = slice(len(prompt) - 1, None)
    with record_states(model, layer_indices, positions) as get_states:
        logits = model.network(input_ids=input_ids, use_cache=False).logits
    logprobs = logits[0, positions][:-1].float().log_softmax(dim=1).cpu()
    states = get_states(input_ids[:, positions])[0].float().cpu()
    if logprobs.isnan().any() or not states.isfinite().all():
        raise HglibError(NOT_FINITE_MESSAGE)
    return logprobs, states


def _compute_errors(
    trace: Trace, prompt_states: Tensor, logprobs: Tensor, states: Tensor
) -> tuple[float, float]:
    """Return mean relative errors; that of the log-probabilities is relative to their spread."""
    differences = torch.cat([prompt_states[None], trace.states]).float() - states
    state_errors = differences.norm(dim=2) / states.norm(dim=2).clamp(min=1e-12)
    chosen = logprobs.gather(1, trace.token_ids[:, None])
    expected = torch.cat([chosen, logprobs.topk(trace.top_logprobs.shape[1]).values], dim=1)
    actual = torch.cat([trace.logprobs[:, None], trace.top_logprobs], dim=1)
    spread = logprobs[logprobs > -1e4].std().clamp(min=1e-6)  # some models mask tokens out
    logprob_errors = (actual - expected).nan_to_num(nan=0).abs().mean(dim=0) / spread
    return max(state_errors.mean(dim=0).tolist(), default=0.0), logprob_errors.max().item()
