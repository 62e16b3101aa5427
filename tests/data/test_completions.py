import json

import pandas as pd
import pytest

from hglib.config.arm import ArmConfig
from hglib.data.responses import read_responses

TOKENS = [("Lis", -0.1), ("bon", -0.2)]
ENTRIES = [
    {"token": t, "logprob": p, "top_logprobs": [{"logprob": -3.0}, {"token": t, "logprob": p}]}
    for t, p in TOKENS
]
CHAT = {
    "object": "chat.completion",
    "choices": [
        {
            "message": {"role": "assistant", "content": "Lisbon", "reasoning": "Not Porto."},
            "logprobs": {"content": ENTRIES},
            "finish_reason": "stop",
        }
    ],
}
COMPLETION = {
    "choices": [
        {
            "text": "Lisbon",
            "finish_reason": "stop",
            "logprobs": {
                "tokens": ["Lis", "bon"],
                "token_logprobs": [-0.1, -0.2],
                "top_logprobs": [{"x": -3.0, t: p} for t, p in TOKENS],
            },
        }
    ]
}
RESPONSE = {
    "output": [
        {"type": "message", "phase": "commentary", "content": [{"text": "Not Porto."}]},
        {"type": "message", "content": [{"text": "Lisbon", "logprobs": ENTRIES}]},
    ]
}
MESSAGE = {
    "type": "message",
    "content": [{"type": "thinking", "thinking": "Not Porto."}, {"type": "text", "text": "Lisbon"}],
    "stop_reason": "end_turn",
}
VLLM = {
    "prompt": "<user>Capital?",
    "prompt_token_ids": [1, 2],
    "outputs": [
        {
            "text": "Lisbon",
            "token_ids": [7, 8],
            "logprobs": [
                {"3": {"logprob": -3.0}, str(token_id): {"logprob": p, "decoded_token": t}}
                for token_id, (t, p) in zip((7, 8), TOKENS, strict=True)
            ],
        }
    ],
}
LAYOUTS = {
    "row": lambda body: body,
    "cell": lambda body: {"response": body},
    "batch": lambda body: {"id": "r", "custom_id": "a", "response": {"body": body}, "error": None},
    "anthropic batch": lambda body: {"custom_id": "a", "result": {"message": body}},
}


def read_rows(tmp_path, rows, suffix=".jsonl"):
    path = tmp_path / f"log{suffix}"
    if suffix == ".parquet":
        pd.DataFrame(rows).to_parquet(path)
    else:
        path.write_text("\n".join(map(json.dumps, rows)))
    return read_responses(path, ArmConfig(model="m", task="short")).responses


@pytest.mark.parametrize("suffix", [".jsonl", ".parquet"])
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("body", [CHAT, COMPLETION, RESPONSE, MESSAGE], ids=range(4))
def test_response_objects(tmp_path, body, layout, suffix):
    [row] = read_rows(tmp_path, [LAYOUTS[layout](body)], suffix).to_dict("records")
    assert (row["response"], row["cut"], row["excluded"]) == ("Lisbon", False, None)
    assert row.get("reasoning") == (None if body is COMPLETION else "Not Porto.")
    if body is not MESSAGE:
        assert list(zip(row["writer_tokens"], row["writer_logprobs"], strict=True)) == TOKENS
        assert row["writer_top_logprobs"] == [[-0.1, -3.0], [-0.2, -3.0]]


def test_vllm_outputs(tmp_path):
    [row] = read_rows(tmp_path, [VLLM]).to_dict("records")
    assert (row["response"], row["response_text"]) == ([7, 8], "Lisbon")
    assert (row["prompt_token_ids"], row["rendered"]) == ([1, 2], True)
    assert list(zip(row["writer_tokens"], row["writer_logprobs"], strict=True)) == TOKENS


def test_unusable_results_are_excluded_with_their_reason(tmp_path):
    messages = [{"content": None, "refusal": "No."}, {"content": None, "tool_calls": [{"id": "1"}]}]
    bodies = [CHAT, *({"choices": [{"message": message}]} for message in messages), {"error": {}}]
    responses = read_rows(tmp_path, list(map(LAYOUTS["batch"], bodies)))
    assert list(responses["excluded"][1:]) == ["refused by the API", "tool call", "request failed"]
    assert list(responses["response"]) == ["Lisbon", "", "", ""]
    assert list(responses["writer_logprobs"]) == [[-0.1, -0.2], [], [], []]
