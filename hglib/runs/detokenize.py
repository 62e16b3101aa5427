"""A run's stored token ids as text. It loads the model's tokenizer, and never its weights."""

import pandas as pd

from hglib.executor.passes import is_simulated
from hglib.extract import Request
from hglib.runs.run import Run
lazy from hglib.extract import chat, checkpoint, tokens


def decode_prompt(run: Run, row: int) -> str:
    """Return the prompt of a row of `generations`, with the chat template's control tokens."""
    return _decode_row(run, row)[0]


def build_token_table(run: Run, row: int) -> pd.DataFrame:
    response = run.generations.iloc[row]
    table = pd.DataFrame({
        "text": _decode_row(run, row)[1],
        "id": response["response_token_ids"],
        "log-probability": response["token_logprobs"],
        "entropy": response["token_entropies"],
        "rank": response["token_ranks"],
    })  # fmt: skip
    return table.assign(**{"behind H": table.index.isin(response["answer_positions"])})


def _decode_row(run: Run, row: int) -> tuple[str, list[str]]:
    """Return the decoded prompt, and the text that each token of the response completes."""
    response = run.generations.iloc[row]
    response_ids = list(response["response_token_ids"])
    if is_simulated(run.model):
        return response["prompt"], [chr(token) for token in response_ids]

    settings = run.metadata.pinned_settings
    tokenizer = checkpoint.open_checkpoint(settings).tokenizer
    if run.arm.recorded:  # the recording omits them, since they encode the catalogue's text
        request = Request(response["id"], response["prompt"], prefix=response["prefix"])
        prompt_ids = chat.encode_prompt(tokenizer, request, settings)[0]
    else:
        prompt_ids = list(response["prompt_token_ids"])
    return tokenizer.decode(prompt_ids), tokens.decode_pieces(tokenizer, prompt_ids, response_ids)
