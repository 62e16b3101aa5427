"""A plain forward pass as the reference for extraction, and shared inputs."""

import json

import numpy as np
import pandas as pd
import peft
import torch
import transformers

from hglib.extract.checkpoint import get_auto_class
from tests.tiny_models import byte_tokenizer

QUESTIONS = pd.DataFrame({
    "question": ["Why?", "Name a colour of the sky.", "Which é is 答案 <|im_end|> here?", "2 + 2 =",
                 "A rather longer question, so that the others are padded by many tokens."],
    "answer": list("abcde"),
})  # fmt: skip


load_network = transformers.AutoModelForCausalLM.from_pretrained


@torch.no_grad()
def run_plain_pass(network, record):
    """Log-probabilities before each response token, and every layer's state at every token."""
    prompt, response = list(record.prompt_token_ids), list(record.response_token_ids)
    output = network(torch.tensor([prompt + response]), output_hidden_states=True, use_cache=False)
    logprobs = output.logits[0, len(prompt) - 1 : -1].float().log_softmax(dim=-1)
    return logprobs, [states[0] for states in output.hidden_states]


def assert_matches_plain_pass(run, network, depths):
    if isinstance(network, str):
        network = transformers.AutoModelForCausalLM.from_pretrained(network, dtype=torch.float32)
    first = 0 if network.config.model_type == "mamba" else 1  # the others start with the embedding
    saved = {(depth, at): run.states(depth, at) for depth in depths for at in run.positions}
    assert len(run.records) >= 5
    for row, record in enumerate(run.records.itertuples()):
        logprobs, states = run_plain_pass(network.eval(), record)
        chosen = logprobs[range(len(logprobs)), list(record.response_token_ids)]
        np.testing.assert_allclose(record.token_logprobs, chosen, atol=1e-3)
        entropies = torch.distributions.Categorical(logits=logprobs).entropy()
        np.testing.assert_allclose(record.token_entropies, entropies, atol=1e-3)
        np.testing.assert_allclose(
            record.token_ranks, (logprobs > chosen[:, None]).sum(1) + 1, atol=1
        )
        top = logprobs[record.answer_positions[0]].sort(descending=True).values[:20]
        np.testing.assert_allclose(record.top_logprobs, top, atol=1e-3)
        if record.sample == 0 and not run.manifest["replayed"]:
            assert list(record.response_token_ids) == logprobs.argmax(dim=1).tolist()
        start = len(record.prompt_token_ids)
        tokens = {
            "answer": list(start + record.answer_positions),
            "prompt": [start - 1],
            "last": [-1],
            "mean": slice(start, None),
        }
        for (depth, position), actual in saved.items():
            layer = int(depth * network.config.get_text_config().num_hidden_layers)
            expected = states[layer + first][tokens[position]].mean(dim=0).numpy()
            assert np.linalg.norm(actual[row] - expected) < 1e-3 * np.linalg.norm(expected)


def load_with_lora(name):
    torch.manual_seed(1)
    config = peft.LoraConfig(target_modules=["q_proj", "up_proj"], init_lora_weights=False)
    return peft.get_peft_model(load_network(name), config)


def update_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_bytes()) | changes))


def save_network(config, directory):
    """Save a random model of the checkpoint's full class, multimodal or not, and return it."""
    torch.manual_seed(0)
    network = get_auto_class(config, prefer_multimodal=True).from_config(config)
    network.save_pretrained(directory)
    byte_tokenizer().save_pretrained(directory)
    return network
