"""Checks and timings on a GPU, with Qwen2.5-7B's shape and random weights. It needs no network.

python -m benchmarks.gpu          the weights take 15 GB, on the GPU and in a temporary directory
python -m benchmarks.gpu --tiny   the same steps on a tiny shape, which a CPU can run

It fails if a check does. A timing that misses its target is only reported.
"""

import argparse
import sys
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path
from string import ascii_letters
from typing import NamedTuple

import numpy as np
import pandas as pd
import tokenizers
import torch
import transformers

import hglib as hg
from benchmarks import analysis, fits
from benchmarks.extraction import generate_then_replay, replay_batched, replay_singly
from benchmarks.measure import timed
from hglib.config.generation import GenerationConfig
from hglib.extract.checkpoint import open_checkpoint
from hglib.extract.model import load_model
from hglib.tensors import resolve_device

DEVICE = resolve_device("auto")


class Workload(NamedTuple):
    shape: dict
    prompt_count: int
    max_prompt_tokens: int
    max_new_tokens: int
    long_response_tokens: int
    peer_batch_sizes: tuple[int, ...]
    matrix_size: int  # of the square matrix that measures the device's limits
    study: tuple[int, dict]  # its number of groups, and its protocol


QWEN_7B = {"hidden_size": 3584, "intermediate_size": 18944, "num_hidden_layers": 28}
QWEN_7B |= {"num_attention_heads": 28, "num_key_value_heads": 4, "vocab_size": 152064}
TINY_SHAPE = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 4}
TINY_SHAPE |= {"num_attention_heads": 4, "num_key_value_heads": 2, "vocab_size": 512}
FULL = Workload(QWEN_7B, 256, 200, 128, 1024, (64, 128), 16384, (400, {}))
TINY = Workload(TINY_SHAPE, 8, 12, 4, 8, (2,), 128, (40, {"repetitions": 1, "controls": False}))

STEPS = ("precisions", "fits", "generation", "peers", "long", "analysis")
PRECISIONS = {
    "8-bit": {"dtype": "8bit"},
    "float32 tail": {"dtype": "bfloat16", "float32_tail": True},
    "bfloat16": {"dtype": "bfloat16"},  # last, so that it stays loaded for the timings
}
MAX_RELATIVE_ERROR = 0.2  # the wrong token's state has several times this error
MAX_AUROC_DIFFERENCE = 0.002


def save_model(directory, shape):
    """It reads bytes and writes words. One token in 64 ends a response, so lengths are uneven."""
    vocab_size = shape["vocab_size"]
    strings = ["<|endoftext|>", *sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())]
    strings += [f"Ġw{token}" for token in range(len(strings), vocab_size)]
    vocabulary = {string: token for token, string in enumerate(strings)}
    transformers.Qwen2Tokenizer(vocab=vocabulary, merges=[]).save_pretrained(directory)
    config = transformers.Qwen2Config(**shape)
    torch.manual_seed(0)
    with DEVICE:
        network = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    network.generation_config.update(pad_token_id=0, eos_token_id=list(range(0, vocab_size, 64)))
    network.save_pretrained(directory)


def make_questions(workload, count=None):
    rng, longest = np.random.default_rng(0), workload.max_prompt_tokens
    lengths = np.linspace(longest // 4, longest, count or workload.prompt_count).astype(int)
    return pd.DataFrame({"question": ["".join(rng.choice([*ascii_letters], n)) for n in lengths]})


def collect(directory, **settings):
    defaults = {"model": directory, "task": "long", "positions": "last", "dtype": "bfloat16"}
    return hg.collect(tempfile.mkdtemp(dir=directory), **defaults | settings)


def get_network(directory, **settings):
    return load_model(
        GenerationConfig(model=str(directory), **{"dtype": "bfloat16"} | settings)
    ).network


def measure_seconds(function, *arguments, **options):
    """Return the seconds until the device has finished, and the function's value."""

    def call_and_synchronize():
        value = function(*arguments, **options)
        torch.get_device_module(DEVICE).synchronize()
        return value

    return timed(call_and_synchronize)


def measure_device_seconds(function, *arguments, **options):
    """Return the total duration of the CUDA kernels that the function launches."""
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        measure_seconds(function, *arguments, **options)
    events = profile.profiler.kineto_results.events()
    return sum(event.duration_ns() for event in events if event.device_type().name == "CUDA") / 1e9


@torch.inference_mode()
def compare_with_plain_pass(run, network):
    """Return the last states' largest relative error, and the log-probabilities' mean error."""
    layer = int(0.7 * network.config.num_hidden_layers) + 1
    answered = run.generations[run.generations["answers"].map(len) > 0]
    state_errors, logprob_errors = [], []
    for row, stored in zip(answered.itertuples(), run.pooled(answered, 0.7, "last"), strict=True):
        start, response = len(row.prompt_token_ids), row.response_token_ids.tolist()
        ids = torch.tensor([[*row.prompt_token_ids, *response]], device=DEVICE, dtype=torch.long)
        output = network(ids, output_hidden_states=True, use_cache=False)
        state = output.hidden_states[layer][0, -1].float().cpu().numpy()
        state_errors.append(np.linalg.norm(stored - state) / np.linalg.norm(state))
        logprobs = output.logits[0, start - 1 : -1].float().log_softmax(dim=1).cpu().numpy()
        expected = logprobs[range(len(response)), response]
        logprob_errors.extend(abs(row.token_logprobs - expected) / logprobs.std(axis=1))
    return max(state_errors), np.mean(logprob_errors)


def check_extraction(directory, workload, precision):
    settings, questions = PRECISIONS[precision], make_questions(workload, 8)
    limit = min(workload.max_new_tokens, 16)
    generated = collect(directory, questions=questions, samples=1, max_new_tokens=limit, **settings)
    replayed = collect(directory, responses=generated.folder / "generations.parquet", **settings)
    results = []
    for name, run in {"generated": generated, "replayed": replayed}.items():
        errors = compare_with_plain_pass(run, get_network(directory, **settings))
        results.append(max(errors) < MAX_RELATIVE_ERROR)
        print(
            f"{precision}, {name}: state error {errors[0]:.4f}, log-probability error "
            f"{errors[1]:.4f}: {'passed' if results[-1] else 'FAILED'}"
        )
    return all(results)


def check_fits(workload):
    group_count, protocol = workload.study
    _, expected = fits.compute_figures(group_count, protocol | {"device": "cpu"})
    device, actual = fits.compute_figures(group_count, protocol)
    difference = np.abs(np.subtract(actual, expected)).max()
    outcome = "passed" if difference <= MAX_AUROC_DIFFERENCE else "FAILED"
    print(f"Gains and intervals, {device} against cpu: difference {difference:.5f}: {outcome}")
    return difference <= MAX_AUROC_DIFFERENCE


@cache
def measure_limits(matrix_size):
    """Return the operations and the bytes per second that the device reaches on a large matrix."""
    matrix = torch.randn(matrix_size, matrix_size, dtype=torch.bfloat16, device=DEVICE)
    product_seconds = min(measure_seconds(torch.matmul, matrix, matrix)[0] for _ in range(5))
    copy_seconds = min(measure_seconds(matrix.clone)[0] for _ in range(5))
    return 2 * matrix_size**3 / product_seconds, 2 * matrix.nbytes / copy_seconds


def count_weights(network):
    """Return the number of weights in the decoder layers, and in the output head."""
    layer_weights = sum(weight.numel() for weight in network.model.layers.parameters())
    return layer_weights, network.lm_head.weight.numel()


def time_collect(name, directory, workload, **settings):
    """Print the throughput up to the stored run, and its share of the device's limits."""
    seconds, run = measure_seconds(collect, directory, **settings)
    layer_weights, head_weights = count_weights(get_network(directory))
    token_count = run.generations["response_token_ids"].map(len).sum()
    prompt_token_count = run.generations.drop_duplicates("id")["prompt_token_ids"].map(len).sum()
    operations = 2 * (
        layer_weights * (prompt_token_count + token_count) + head_weights * token_count
    )
    utilisation = operations / measure_limits(workload.matrix_size)[0] / seconds
    print(
        f"{name}: {seconds:.1f} s for {token_count:,} response tokens, "
        f"{token_count / seconds:,.0f} a second; {utilisation:.0%} of the matrix-product limit"
    )
    if DEVICE.type == "cuda":
        idle_share = 1 - measure_device_seconds(collect, directory, **settings) / seconds
        print(f"  the GPU waits for the host {idle_share:.0%} of the time (target: 15%)")
    return seconds, run


def estimate_peer_seconds(function, items, batch_sizes):
    """Extrapolate from one batch of median items; return the best seconds and batch size."""
    estimates = []
    for size in batch_sizes:
        start = (len(items) - size) // 2
        with suppress(torch.OutOfMemoryError):
            seconds, _ = measure_seconds(function, items[start : start + size])
            estimates.append((seconds * len(items) / size, size))
    return min(estimates)


def time_continuous_batching(network, prompts, max_new_tokens):
    """Return the seconds and the token count for 6 samples a prompt, with no states."""
    sampling = {"do_sample": True, "temperature": 0.7, "top_p": 0.95, "top_k": 0}
    config = transformers.GenerationConfig(
        **sampling,
        max_new_tokens=max_new_tokens,
        eos_token_id=network.generation_config.eos_token_id,
        pad_token_id=0,
    )
    memory = {"num_blocks": 64, "max_batch_tokens": 256} if DEVICE.type == "cpu" else {}
    batching = transformers.ContinuousBatchingConfig(**memory, return_logprobs=True)
    inputs = [prompt for prompt in prompts for _ in range(6)]
    seconds, outputs = measure_seconds(network.generate_batch, inputs, config, batching)
    return seconds, sum(len(output.generated_tokens) for output in outputs.values())


def compare_generation(directory, workload, seconds, run):
    network, limit = get_network(directory), workload.max_new_tokens
    tokenizer = open_checkpoint(GenerationConfig(model=str(directory))).tokenizer
    prompts = list(make_questions(workload)["question"])

    def generate_batch(batch):
        return generate_then_replay(network, tokenizer, batch, limit, len(batch))

    peer_seconds, size = estimate_peer_seconds(generate_batch, prompts, workload.peer_batch_sizes)
    print(f"  {peer_seconds / seconds:.1f} times batched generate, at {size} prompts (target: 3)")
    peer_seconds, token_count = time_continuous_batching(
        network, tokenizer(prompts).input_ids, limit
    )
    speedup = (
        run.generations["response_token_ids"].map(len).sum() / seconds * peer_seconds / token_count
    )
    print(
        f"  {speedup:.1f} times continuous batching, which takes {peer_seconds:.1f} s for "
        f"{token_count:,} tokens (target: 1)"
    )


def compare_replay(directory, workload, seconds, run):
    network = get_network(directory)

    def pad_column(column, side):
        rows = [torch.tensor(ids, dtype=torch.long) for ids in column]
        return torch.nn.utils.rnn.pad_sequence(rows, True, padding_side=side).to(DEVICE)

    def replay_rows(rows):
        prompts = pad_column(rows["prompt_token_ids"], "left")
        ids = torch.cat([prompts, pad_column(rows["response_token_ids"], "right")], dim=1)
        return replay_batched(network, ids, (prompts != 0).long())

    sizes = workload.peer_batch_sizes
    peer_seconds, size = estimate_peer_seconds(replay_rows, run.generations, sizes)
    print(f"  {peer_seconds / seconds:.1f} times a batched forward pass, at {size} sequences")
    peer_seconds, _ = estimate_peer_seconds(
        lambda rows: replay_singly(network, rows), run.generations, sizes[:1]
    )
    print(f"  {peer_seconds / seconds:.1f} times one sequence at a time")


def time_generation_and_replay(directory, workload, with_peers):
    collect(directory, questions=make_questions(workload, 2), max_new_tokens=2)  # loads the model
    settings = {"questions": make_questions(workload), "max_new_tokens": workload.max_new_tokens}
    seconds, generated = time_collect("Generation", directory, workload, **settings)
    if with_peers:
        compare_generation(directory, workload, seconds, generated)
    path = generated.folder / "generations.parquet"
    seconds, replayed = time_collect("Replay (target: 60%)", directory, workload, responses=path)
    if with_peers:
        compare_replay(directory, workload, seconds, replayed)


def time_long_responses(directory, workload):
    """32 responses that all reach the token limit, from a copy of the model with one end token."""
    long_directory = Path(tempfile.mkdtemp(dir=directory))
    for path in filter(Path.is_file, directory.iterdir()):
        if path.name != "generation_config.json":
            (long_directory / path.name).symlink_to(path)
    settings = {"questions": make_questions(workload, 8), "samples": 3}
    collect(long_directory, max_new_tokens=2, **settings)  # loads the model
    step_count = workload.long_response_tokens
    seconds, _ = measure_seconds(collect, long_directory, max_new_tokens=step_count, **settings)
    weight_bytes = 2 * sum(count_weights(get_network(long_directory)))
    read_seconds = weight_bytes / measure_limits(workload.matrix_size)[1]
    print(
        f"32 responses of {step_count:,} tokens: {1000 * seconds / step_count:.1f} ms a step, "
        f"{seconds / step_count / read_seconds:.1f} times one read of the weights (target: 2)"
    )


def time_analysis(data_directory):
    y, baseline, states, groups = analysis.make_study(data_directory)
    protocols = {"the paper's tuning": {"tuning": "paper", "controls": False}, "defaults": {}}
    for name, protocol in protocols.items():
        seconds, _ = timed(hg.conditional_gain, y, baseline, states, groups=groups, **protocol)
        print(f"The analysis at the paper's size, {name}: {seconds:.1f} s (target: 5)")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tiny", action="store_true")
    parser.add_argument("--only", nargs="+", choices=STEPS, default=STEPS)
    parser.add_argument("--data", type=Path, help="for the analysis, as in benchmarks.analysis")
    options = parser.parse_args()
    workload = TINY if options.tiny else FULL
    if workload is FULL and DEVICE.type == "cpu":
        parser.error("PyTorch finds no GPU; --tiny runs on a CPU")
    operation_rate, byte_rate = measure_limits(workload.matrix_size)
    print(
        f"{torch.cuda.get_device_name() if DEVICE.type == 'cuda' else 'CPU'}, PyTorch "
        f"{torch.__version__}: {operation_rate / 1e12:.0f} TFLOP/s, {byte_rate / 1e12:.2f} TB/s"
    )
    results = [check_fits(workload)] if "fits" in options.only else []
    if options.data and "analysis" in options.only:
        time_analysis(options.data)
    with tempfile.TemporaryDirectory() as name:
        save_model(directory := Path(name), workload.shape)
        if "precisions" in options.only:
            results += [check_extraction(directory, workload, name) for name in PRECISIONS]
        if "generation" in options.only:
            time_generation_and_replay(directory, workload, "peers" in options.only)
        if "long" in options.only:
            time_long_responses(directory, workload)
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
