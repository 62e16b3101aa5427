"""Conversions between text and token ids."""

import re
from collections.abc import Callable, Sequence
from functools import cache, lru_cache, partial
from typing import Any

REPLACEMENT_CHARACTER = "\ufffd"  # what a partial UTF-8 sequence decodes to


def encode_text(tokenizer: Any, text: str, *, add_special_tokens: bool = False) -> list[int]:
    """Tokenise plain text: a literal `<|im_end|>` does not become the control token."""
    encoding = tokenizer(text, add_special_tokens=add_special_tokens, split_special_tokens=True)
    return encoding.input_ids


def encode_markup(tokenizer: Any, text: str) -> list[int]:
    """Tokenise a template's output, with its control tokens."""
    return tokenizer(text, add_special_tokens=False).input_ids


def encode_continuation(tokenizer: Any, context_ids: list[int], text: str) -> list[int]:
    """Tokenise text that follows `context_ids`, without SentencePiece's leading space."""
    ids = encode_text(tokenizer, text)
    if "".join(decode_pieces(tokenizer, context_ids, ids)) == text:
        return ids
    newline_ids, joined_ids = encode_text(tokenizer, "\n"), encode_text(tokenizer, "\n" + text)
    return joined_ids[len(newline_ids) :] if joined_ids[: len(newline_ids)] == newline_ids else ids


def encode_with_marks(
    tokenizer: Any, context_ids: list[int], text: str, marks: Sequence[str]
) -> list[int]:
    """Like `encode_continuation`, but the special tokens that occur in `marks` stay tokens."""
    ids_by_string = find_special_tokens(tokenizer, tuple(marks))
    if not ids_by_string:
        return encode_continuation(tokenizer, context_ids, text)
    ids: list[int] = []
    for part in filter(None, re.split(f"({'|'.join(map(re.escape, ids_by_string))})", text)):
        if part in ids_by_string:
            ids.append(ids_by_string[part])
        else:
            ids += encode_continuation(tokenizer, ids[-1:] or context_ids, part)
    return ids


@lru_cache(maxsize=8)
def find_special_tokens(tokenizer: Any, texts: tuple[str, ...]) -> dict[str, int]:
    """Return the ids of the special tokens in `texts`, by their strings."""
    added_tokens = tokenizer.added_tokens_decoder
    return {
        added_tokens[token].content: token
        for text in texts
        for token in encode_markup(tokenizer, text)
        if token in added_tokens and added_tokens[token].special
    }


def make_detokenizer(tokenizer: Any, context_ids: list[int]) -> Callable[[int], str]:
    """Return a function that takes the next token, and returns the text that it completes.

    Decoding each token alone would split characters, and lose SentencePiece's spaces.
    """
    previous_ids, pending_ids = context_ids, []
    decode = partial(tokenizer.backend_tokenizer.decode, skip_special_tokens=False)

    def detokenize(token: int) -> str:
        nonlocal previous_ids, pending_ids
        pending_ids.append(token)
        previous, extended = decode(previous_ids), decode(previous_ids + pending_ids)
        if extended == previous or extended.endswith(REPLACEMENT_CHARACTER):
            return ""
        # With byte fallback, an invalid byte also corrupts the valid characters before it.
        piece = extended[len(previous) :] if extended.startswith(previous) else decode(pending_ids)
        previous_ids, pending_ids = pending_ids, []
        return piece

    return detokenize


def decode_pieces(tokenizer: Any, context_ids: list[int], ids: list[int]) -> list[str]:
    """Return the text that each token completes; empty for a partial character."""
    # Most tokens decode alike in any context, which one decoding of the whole text confirms.
    pieces = list(map(_make_piece_lookup(tokenizer), ids))
    text = "".join(pieces)
    if REPLACEMENT_CHARACTER not in text:
        decode = partial(tokenizer.backend_tokenizer.decode, skip_special_tokens=False)
        if decode(context_ids + ids) == decode(context_ids) + text:
            return pieces
    return list(map(make_detokenizer(tokenizer, context_ids), ids))


@lru_cache(maxsize=4)
def _make_piece_lookup(tokenizer: Any) -> Callable[[int], str]:
    """Return a cached function from a token to the text that it adds after another token."""
    decode = partial(tokenizer.backend_tokenizer.decode, skip_special_tokens=False)
    return cache(lambda token: decode([token, token]).removeprefix(decode([token])))


@lru_cache(maxsize=4)
def find_word_token_ids(tokenizer: Any, words: Sequence[str]) -> list[list[int]]:
    """For each word, return the tokens that decode to it, ignoring case, spaces and punctuation."""
    ids_by_word: dict[str, list[int]] = {word.lower(): [] for word in words}
    single_tokens = [[token] for token in range(len(tokenizer) if words else 0)]
    for token, text in enumerate(tokenizer.backend_tokenizer.decode_batch(single_tokens)):
        if (word := text.strip(' \t\n()[]{}*.:,"`').lower()) in ids_by_word:
            ids_by_word[word].append(token)
    return [ids_by_word[word.lower()] or encode_text(tokenizer, word)[:1] for word in words]
