"""Extraction of 1 + 5 responses a prompt, with token statistics and states, against its peers.

hglib is timed from the questions to the saved run, at its default batch size. The peers get their
prompts sorted by length, keep their results in memory, and count with their best batch size.
"""

import argparse
import json
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import torch
import transformers

import hglib as hg
from benchmarks.measure import isolated, timed
from hglib.config.generation import GenerationConfig
from hglib.data.sources import locate
from hglib.extract.checkpoint import open_checkpoint

INSTRUCTIONS = (
    "In one word, what is this about?",
    "Name this weakness.",
    "Explain this.",
    "Give an example.",
)
WORKLOADS = {  # prompts, words in the longest, new tokens, the peers' batch sizes
    "short": (32, 220, 24, (4, 8, 16)),
    "uneven": (8, 100, 384, (2, 4, 8)),
}


def questions(count, max_word_count):
    words = " ".join(hg.read_catalog(locate("cwe-4.14"))["description"]).split()
    starts = np.random.default_rng(0).integers(len(words) - max_word_count, size=count)
    sizes = np.linspace(12, max_word_count, count).astype(int)
    texts = (
        " ".join(words[start : start + size]) for start, size in zip(starts, sizes, strict=True)
    )
    return pd.DataFrame(
        {"question": [f"{text}\n\n{INSTRUCTIONS[n % 4]}" for n, text in enumerate(texts)]}
    )


def time_hglib(model, table, tokens):
    with tempfile.TemporaryDirectory() as directory:
        options = {"task": "short", "template": "{question}", "max_new_tokens": tokens}
        return timed(hg.collect, directory, model=model, questions=table, **options)


@torch.inference_mode()
def generate_then_replay(network, tokenizer, prompts, tokens, batch, samples_separately=False):
    """`generate`, then a second pass for the log-probabilities, entropies and states."""
    sampling = {"do_sample": True, "temperature": 0.7, "top_p": 0.95, "top_k": 0}
    calls = [{"do_sample": False}]
    calls += [sampling] * 5 if samples_separately else [{**sampling, "num_return_sequences": 5}]
    greedy = []
    for start in range(0, len(prompts), batch):
        inputs = tokenizer(
            prompts[start : start + batch], padding=True, padding_side="left", return_tensors="pt"
        ).to(network.device)
        for options in calls:
            ids = network.generate(**inputs, **options, max_new_tokens=tokens)
            per_prompt = len(ids) // len(inputs.input_ids)
            replay_batched(network, ids, inputs.attention_mask.repeat_interleave(per_prompt, 0))
            greedy += [] if options["do_sample"] else ids[:, inputs.input_ids.shape[1] :].tolist()
    return greedy


@torch.inference_mode()
def replay_batched(network, ids, prompt_mask):
    """One pass over prompts that are padded on the left, each followed by its response."""
    layer, width = int(0.7 * network.config.num_hidden_layers) + 1, prompt_mask.shape[1]
    new, outputs = ids[:, width:], []
    mask = torch.cat([prompt_mask, torch.ones_like(new)], dim=1)
    output = network(
        ids,
        attention_mask=mask,
        position_ids=(mask.cumsum(1) - 1).clamp(min=0),
        use_cache=False,
        output_hidden_states=True,
        logits_to_keep=new.shape[1] + 1,
    )
    for logits, chosen, states in zip(output.logits, new, output.hidden_states[layer], strict=True):
        logprobs = logits[:-1].float().log_softmax(-1)
        entropies = -(logprobs.exp() * logprobs).sum(-1)
        outputs.append((logprobs.gather(1, chosen[:, None]), entropies, states[width:].float()))
    return outputs


def load_plain_network(run):
    """As transformers loads it, without hglib's packed weights."""
    model = run.manifest["model"]
    options = {"dtype": model["dtype"], "device_map": model["device"]}
    return transformers.AutoModelForCausalLM.from_pretrained(run.model, **options)


def compare_generation(name, options):
    count, max_word_count, tokens, batches = WORKLOADS[name]
    count, batches = options.prompts or count, options.batches or batches
    model, polygraph = options.model, options.polygraph
    table = questions(count, max_word_count)
    time_hglib(model, table[:1], 2)  # loads the model
    seconds, run = time_hglib(model, table, tokens)
    settings = GenerationConfig(model=model, dtype=run.manifest["model"]["dtype"])
    network, tokenizer = load_plain_network(run), open_checkpoint(settings).tokenizer
    first = run.generations.query("sample == 0").sort_values(
        "prompt_token_ids", key=lambda ids: ids.map(len)
    )
    prompts = [tokenizer.decode(ids) for ids in first["prompt_token_ids"]]
    sizes, lengths = (
        first["prompt_token_ids"].map(len),
        run.generations["response_token_ids"].map(len),
    )
    print(
        f"{name}: {count} prompts of {sizes.min()} to {sizes.max()} tokens; responses of "
        f"{lengths.min()} to {lengths.max()}, mean {lengths.mean():.0f}"
    )
    print(
        f"  hglib, {settings.dtype}: {seconds:.1f} s, {lengths.sum() / seconds:.0f} generated "
        "tokens a second",
        flush=True,
    )

    def time_polygraph(batch):
        job = {
            "prompts": prompts,
            "batch": batch,
            "tokens": tokens,
            "model": model,
            **run.manifest["model"],
        }
        command = [polygraph, "-P", Path(__file__).with_name("polygraph.py")]
        process = subprocess.run(
            command, input=json.dumps(job), text=True, stdout=subprocess.PIPE, check=True
        )
        return json.loads(process.stdout.splitlines()[-1])

    def time_generate(batch):
        return timed(generate_then_replay, network, tokenizer, prompts, tokens, batch)

    peers = {"generate": time_generate} | ({"lm-polygraph": time_polygraph} if polygraph else {})
    for peer in filter(peers.__contains__, options.peers):
        time_peer = peers[peer]
        results = {batch: time_peer(batch) for batch in batches}
        best, greedy = min(results.values())
        pairs = zip(first["response_token_ids"], greedy, strict=True)
        match_count = sum(
            list(chosen[:8]) == peer_ids[: len(chosen[:8])] for chosen, peer_ids in pairs
        )
        timings = ", ".join(
            f"{peer_seconds:.1f} s at {batch}" for batch, (peer_seconds, _) in results.items()
        )
        print(
            f"  {peer}: {best / seconds:.1f} times ({timings}); {match_count} of {count} greedy "
            "responses start with the same 8 tokens",
            flush=True,
        )
    if name == "short" and "unbatched" in options.peers:
        subset = prompts[4::8]
        peer_seconds = (
            timed(generate_then_replay, network, tokenizer, subset, tokens, 1, True)[0]
            * count
            / len(subset)
        )
        print(
            f"  unbatched: {peer_seconds / seconds:.1f} times "
            f"({peer_seconds:.0f} s, from {len(subset)} prompts)",
            flush=True,
        )


@torch.inference_mode()
def replay_singly(network, records):
    """A plain loop over single texts, for the same statistics and states."""
    layer, outputs = int(0.7 * network.config.num_hidden_layers) + 1, []
    for record in records.itertuples():
        prompt, response = list(record.prompt_token_ids), list(record.response_token_ids)
        ids = torch.tensor([prompt + response], device=network.device)
        output = network(ids, output_hidden_states=True, use_cache=False)
        logprobs = output.logits[0, len(prompt) - 1 : -1].float().log_softmax(-1)
        chosen = logprobs.gather(1, ids[0, len(prompt) :, None])
        entropies, ranks = -(logprobs.exp() * logprobs).sum(-1), (logprobs > chosen).sum(-1)
        states = output.hidden_states[layer][0, len(prompt) :].float()
        outputs.append((chosen, entropies, ranks, logprobs.topk(20).values, states))


def estimate_product_seconds(network, token_count, response_token_count):
    """Seconds for a replay's products with the weights, at this machine's best rate."""
    left, right = torch.randn(2, 2048, 2048).to(network.device, network.dtype)
    best = min(timed(lambda: (left @ right.T).sum().item())[0] for _ in range(10))
    layers = sum(weight.numel() for weight in network.get_decoder().layers.parameters())
    return (
        best
        / 2048**3
        * (token_count * layers + response_token_count * network.lm_head.weight.numel())
    )


def compare_replay(model, count):
    """Long answers that were written elsewhere."""
    answers = questions(count, 280)["question"].sample(frac=1, random_state=0)
    table = questions(count, 30).assign(response=answers.to_numpy(), error=False)

    def replay(rows):
        with tempfile.TemporaryDirectory() as directory:
            options = {"task": "short", "template": "{question}", "responses": rows}
            return timed(hg.collect, directory, model=model, **options)

    network = load_plain_network(replay(table[:1])[1])  # which also loads hglib's
    seconds, run = replay(table)
    replay_singly(network, run.generations[:1])
    plain = timed(replay_singly, network, run.generations)[0]
    response_token_count = run.generations["response_token_ids"].map(len).sum()
    token_count = run.generations["prompt_token_ids"].map(len).sum() + response_token_count
    product_seconds = estimate_product_seconds(network, token_count, response_token_count)
    print(
        f"replay: {count} answers, {token_count:,} tokens: {seconds:.1f} s, {plain / seconds:.2f} "
        f"times the speed of a plain loop over single texts ({plain:.1f} s), and "
        f"{product_seconds / seconds:.0%} of the matrix-product limit"
    )


def run_short_workload(model, count):
    time_hglib(model, questions(count, 220), 24)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--polygraph", help="the Python of an environment with lm-polygraph 0.7")
    parser.add_argument("--only", nargs="+", default=[*WORKLOADS, "replay", "memory"])
    parser.add_argument("--peers", nargs="+", default=["generate", "lm-polygraph", "unbatched"])
    parser.add_argument("--prompts", type=int, help="in place of each workload's own number")
    parser.add_argument("--batches", type=int, nargs="+", help="the peers' batch sizes")
    options = parser.parse_args()
    for name in filter(WORKLOADS.__contains__, options.only):
        compare_generation(name, options)
    if "replay" in options.only:
        compare_replay(options.model, options.prompts or 64)
    if "memory" in options.only:
        small, large = (
            isolated(run_short_workload, options.model, count)[0] for count in (32, 320)
        )
        print(
            f"Peak memory: {small:.2f} GB for 32 prompts, {large:.2f} GB for 320 "
            f"({large / small - 1:+.0%})"
        )


if __name__ == "__main__":
    main()
