"""Conversions between text and token ids."""

import pytest
import tokenizers
import transformers
from hypothesis import given
from hypothesis import strategies as st

from hglib.extract import tokens
from tests.tiny_models import byte_tokenizer

BYTE_TOKENIZER = byte_tokenizer()


def make_sentencepiece_tokenizer():
    """Llama 2's recipe: a space is put before every text, and unknown characters become bytes."""
    pieces = [*(f"<0x{byte:02X}>" for byte in range(256)), *"▁CWE-79a", "▁a"]
    vocabulary = {piece: n for n, piece in enumerate(pieces)}
    tokenizer = tokenizers.Tokenizer(
        tokenizers.models.BPE(vocabulary, [("▁", "a")], byte_fallback=True)
    )
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace(
        prepend_scheme="first", split=False
    )
    steps = tokenizers.decoders
    tokenizer.decoder = steps.Sequence(
        [steps.Replace("▁", " "), steps.ByteFallback(), steps.Fuse(), steps.Strip(" ", 1, 0)]
    )
    return transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer)


@pytest.mark.parametrize(
    "tokenizer", [BYTE_TOKENIZER, make_sentencepiece_tokenizer()], ids=["bytes", "pieces"]
)
@given(st.text("a79 \n答é🛡", max_size=12), st.sampled_from(["CWE-", "答答答", "a\n"]))
def test_replayed_text_decodes_to_itself(tokenizer, text, prompt):
    before = tokens.encode_text(tokenizer, prompt)
    ids = tokens.encode_continuation(tokenizer, before, text)
    assert "".join(tokens.decode_pieces(tokenizer, before, ids)) == text


def test_an_invalid_byte_corrupts_only_itself():
    tokenizer = make_sentencepiece_tokenizer()
    ids = tokenizer.convert_tokens_to_ids(["<0x0A>", "<0xE2>", "▁a", "7"])
    assert tokens.decode_pieces(tokenizer, ids[-1:], ids) == ["\n", "", "\ufffd a", "7"]


@pytest.mark.parametrize(
    "tokenizer", [BYTE_TOKENIZER, make_sentencepiece_tokenizer()], ids=["bytes", "pieces"]
)
@given(st.data())
def test_cached_pieces_equal_those_of_incremental_decoding(tokenizer, data):
    frequent_ids = tokens.encode_text(tokenizer, "a  a7\n")
    token = st.sampled_from(frequent_ids) | st.integers(0, len(tokenizer) - 1)
    context_ids, ids = (
        frequent_ids[: data.draw(st.integers(1, 4))],
        data.draw(st.lists(token, max_size=5)),
    )
    expected = list(map(tokens.make_detokenizer(tokenizer, context_ids), ids))
    assert tokens.decode_pieces(tokenizer, context_ids, ids) == expected
