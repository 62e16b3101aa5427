"""Signals that question the model again. With a `generator`, the questions go to that endpoint."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from hglib import store
from hglib.errors import NotEstimable
from hglib.executor import remote, shards
from hglib.executor.passes import ModelPass
from hglib.executor.runner import Runner
from hglib.extract import Request
from hglib.extract.endpoint import TOO_LONG, Reply
from hglib.features.base import Cost, PassSignal
from hglib.labels.labeled_run import LabeledRun


class WriterPassSignal(PassSignal):
    """A pass with one greedy response per request, by whichever model wrote the run's responses.

    An endpoint's rows have `id`, `text`, `excluded`, `answers` and `watched_logprobs`.
    """

    def extract(self, run: LabeledRun, main_pass: ModelPass, runner: Runner) -> None:
        if (endpoint := run.arm.generator) is None:
            return super().extract(run, main_pass, runner)
        model_pass = self.build_pass(run, main_pass)
        # An endpoint cannot be made to skip its reasoning, so it needs the arm's token limit.
        token_limit = max(model_pass.settings.max_new_tokens, run.arm.max_new_tokens)
        settings = model_pass.settings.replace(max_new_tokens=token_limit)
        requests = [
            remote.build_chat_request(request.prompt, settings, watch=model_pass.watch)
            for request in model_pass.requests
        ]
        replies = remote.fetch_replies(endpoint, requests, run.folder)
        pairs = zip(model_pass.requests, replies, strict=True)
        content = {
            "run": run.metadata.digest,
            "cost": remote.sum_cost(replies, endpoint),
            "rows": [_build_row(model_pass, request, reply) for request, reply in pairs],
        }
        store.write_json(self._get_path(run), content)

    def read_rows(self, run: LabeledRun) -> pd.DataFrame:
        if run.arm.generator is None:
            return super().read_rows(run)
        rows = pd.DataFrame(self._read_content(run)["rows"])
        return rows.assign(watched_logprobs=rows["watched_logprobs"].map(np.array))

    def read_cost(self, run: LabeledRun) -> Cost:
        if run.arm.generator is None:
            return super().read_cost(run)
        return Cost(*self._read_content(run)["cost"])

    def get_version(self, run: LabeledRun) -> list[Any] | None:
        if run.arm.generator is None:
            return super().get_version(run)
        return [self.name, store.compute_digest(self._read_content(run)["rows"])]

    def _get_path(self, run: LabeledRun) -> Path:
        return run.folder / "extras" / f"{self.name}.generator.json"

    def _read_content(self, run: LabeledRun) -> dict[str, Any]:
        path = self._get_path(run)
        if path.exists() and (content := store.read_json(path))["run"] == run.metadata.digest:
            return content
        raise NotEstimable(f"the run was collected without {self.name}; run its command again")


def _build_row(model_pass: ModelPass, request: Request, reply: Reply) -> dict[str, Any]:
    parsed = model_pass.parse(reply["text"], request.context, reply.get("cut", False))
    mentions = [] if isinstance(parsed, str) else parsed
    watched: Any = []
    if mentions and model_pass.watch:
        watched = remote.compute_watched_logprobs(reply, model_pass.watch, mentions[0][1][0])
    excluded = parsed if isinstance(parsed, str) else ""
    return {
        "id": request.id,
        "text": reply["text"],
        "excluded": shards.TOO_LONG if reply.get("excluded") == TOO_LONG else excluded,
        "answers": [answer for answer, _ in mentions],
        "watched_logprobs": watched,
    }
