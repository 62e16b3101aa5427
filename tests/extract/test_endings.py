"""Where a response ends."""

import numpy as np
import pytest

import hglib as hg
from hglib.config.generation import GenerationConfig
from hglib.extract import Request, SuppliedResponse, backend, endings, tokens
from tests.tiny_models import byte_tokenizer

BYTE_TOKENIZER = byte_tokenizer()


@pytest.fixture(scope="module")
def respond(tiny):
    name = tiny()

    def run(*supplied, **settings):
        settings = GenerationConfig(model=name, dtype="float32", **settings)
        return next(
            backend.generate_responses(settings, [Request("a", "Why?", supplied=supplied)], ())
        )

    return run


@pytest.mark.parametrize("limit", [12, 70], ids=["lanes", "rows"])
def test_generation_ends_before_a_stop_string(respond, limit):
    unstopped = respond(max_new_tokens=limit)
    texts = ["".join(response.pieces) for response in unstopped]
    stop = [text[3:5] for text in texts if len(text) > 6][:2]
    stopped = respond(max_new_tokens=limit, stop=stop)
    assert ["".join(item.pieces) for item in stopped] == [
        endings.truncate_at_stop(t, stop) for t in texts
    ]
    shorter = [
        (a, b) for a, b in zip(unstopped, stopped, strict=True) if a.token_ids != b.token_ids
    ]
    assert len(shorter) >= 2
    for long, short in shorter:
        assert not short.cut
        np.testing.assert_allclose(short.states, long.states[: len(short.token_ids)], atol=1e-4)


def test_supplied_responses_end_at_an_end_token_or_a_stop_string(respond):
    def encode(text):
        return tokens.encode_markup(BYTE_TOKENIZER, text)

    responses = respond(
        SuppliedResponse("PARIS\nQ: MORE", cut=True),
        SuppliedResponse("PARIS<|im_end|><|im_end|>"),
        SuppliedResponse(encode("PARIS\nQ: MORE"), cut=True, text="PARIS"),
        SuppliedResponse(encode("PARIS<|im_end|><|im_end|>"), text=" PARIS"),
        stop="\nQ:",
    )
    assert {("".join(item.pieces), item.cut) for item in responses} == {("PARIS", False)}
    with pytest.raises(hg.InputError, match=r"text 'PARIS'.*to 'ROME'"):
        respond(SuppliedResponse(encode("ROME"), text="PARIS"))


@pytest.mark.parametrize(
    ("pieces", "expected"),
    [(["A", " Q", ":"], 1), (["A", ".Q", ":"], 2), (["A", " ", "Q:"], 2), (["Q:"], 0)],
)
def test_a_token_that_runs_into_the_stop_string(pieces, expected):
    assert endings.count_tokens_before_stop(pieces, ["Q:"]) == expected
