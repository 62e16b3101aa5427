"""Where a response ends: at an end token, or before a stop string."""

import re
import unicodedata
from collections.abc import Callable, Collection, Sequence
from itertools import takewhile
from typing import Any

from hglib.errors import InputError
from hglib.extract import SuppliedResponse, tokens
from hglib.extract.templates import get_template


def truncate_at_stop(text: str, stop: Sequence[str]) -> str:
    return text[: min((text.index(string) for string in stop if string in text), default=len(text))]


def count_tokens_before_stop(pieces: Sequence[str], stop: Sequence[str]) -> int:
    """A token that overlaps the stop string is counted, unless it only adds whitespace."""
    text = "".join(pieces)
    remainder = truncate_at_stop(text, stop)
    if remainder == text:
        return len(pieces)
    count = 0
    while remainder and (remainder.strip() or len(pieces[count]) <= len(remainder)):
        remainder, count = remainder[len(pieces[count]) :], count + 1
    return count


def make_stop_checker(
    tokenizer: Any, prompt: list[int], stop: Sequence[str]
) -> Callable[[int], bool]:
    """Return a function that takes a response's next token, and tests for a stop string."""
    detokenize = tokens.make_detokenizer(tokenizer, prompt)
    window_length, window = max(map(len, stop)), ""

    def has_stopped(token: int) -> bool:
        nonlocal window
        window = window[-window_length:] + detokenize(token)
        return any(string in window for string in stop)

    return has_stopped


def find_terminator_ids(tokenizer: Any) -> tuple[list[int], list[int]]:
    """Return the added token that ends the template's turn, and those between it and the answer.

    The latter also end the reasoning, so they cannot end a response.
    """
    template = get_template(tokenizer, {})
    if template is None:
        return [], []
    closing = template.reasoning.closing if template.reasoning else ""
    closing_ids = tokens.encode_markup(tokenizer, closing)
    ids = tokens.encode_markup(tokenizer, template.terminator.lstrip())
    ids = list(takewhile(tokenizer.added_tokens_decoder.__contains__, ids))
    message_end_ids = list(takewhile(closing_ids.__contains__, ids))
    return ids[len(message_end_ids) :][:1], message_end_ids


def strip_message_end(ids: list[int], message_end_ids: Collection[int]) -> list[int]:
    trailing_count = len([*takewhile(message_end_ids.__contains__, reversed(ids))])
    return ids[: len(ids) - trailing_count]


def truncate_text(
    tokenizer: Any, text: str, end_token_ids: Collection[int], stop: Sequence[str]
) -> str:
    """Cut a supplied text before its trailing end tokens, or at its first stop string."""
    return truncate_at_stop(_strip_end_tokens(tokenizer, text, end_token_ids), stop)


def truncate_token_ids(
    tokenizer: Any,
    prompt: list[int],
    ids: list[int],
    end_token_ids: Collection[int],
    stop: Sequence[str],
) -> list[int]:
    """Cut supplied token ids at their first end token or stop string."""
    ids = ids[: min(map(ids.index, set(ids).intersection(end_token_ids)), default=len(ids))]
    if not stop:
        return ids
    return ids[: count_tokens_before_stop(tokens.decode_pieces(tokenizer, prompt, ids), stop)]


def _strip_end_tokens(tokenizer: Any, text: str, end_token_ids: Collection[int]) -> str:
    """Text decoded with its control tokens ends in an end token, and possibly in padding."""
    added_tokens = tokenizer.added_tokens_decoder
    ids = (*end_token_ids, tokenizer.pad_token_id)
    end_strings = {added_tokens[token].content for token in ids if token in added_tokens}
    if not end_strings:
        return text
    return re.sub(rf"(?:(?:{'|'.join(map(re.escape, end_strings))})\s*)+\Z", "", text)


def validate_token_ids(
    tokenizer: Any, request_id: str, prefix: str, response: SuppliedResponse, stop: Sequence[str]
) -> None:
    """Reject token ids that do not decode to the response's text, ignoring whitespace."""
    if response.text is None or isinstance(response.content, str):
        return

    def normalize(text: str) -> str:
        text = unicodedata.normalize("NFKC", truncate_at_stop(text, stop))
        return "".join(text.replace(tokens.REPLACEMENT_CHARACTER, "").split())

    texts = [tokenizer.decode(response.content, skip_special_tokens=skip) for skip in (True, False)]
    texts += [prefix + text for text in texts]
    # With separate reasoning, the text is only the end of what the token ids decode to.
    matches = str.__eq__ if response.reasoning is None else str.__contains__
    if not any(matches(normalize(text), normalize(response.text)) for text in texts):
        raise InputError(
            f"a response to prompt {request_id!r} has the text {response.text[:80]!r}, but this "
            f"model's tokenizer decodes its token ids to {texts[0][:80]!r}. Remove the columns of "
            "token ids if they are another model's; if they continue past a stop string, "
            "pass it as `stop`."
        )
