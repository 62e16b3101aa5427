"""Published detectors that read the attention matrices. One replay gives all of them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from hglib.errors import InputError
from hglib.executor.passes import get_backend
from hglib.extract import AttentionSummary, ModelInfo
from hglib.features.array_cache import compute_key
from hglib.features.base import Signal
from hglib.features.reducers import Internals, Reducer, TokenizedResponse
from hglib.labels.labeled_run import LabeledRun
from hglib.tasks.prompts import Prompts

MIN_WEIGHT = 1e-12  # added before a logarithm or a division
EIGENVALUE_COUNT = 10  # per head
RAUQ_ALPHA = 0.2  # the weight of a token's own probability


class AttentionDetector(Signal):
    side = "states"
    cost = "1 replay"
    is_published = reads_attention = True

    def compute_features(
        self, attention: AttentionSummary, response: TokenizedResponse, start: int, end: int
    ) -> Any:
        """Return the features of the record that spans the response's tokens `start` to `end`."""
        raise NotImplementedError

    def check_inputs(self, prompts: Prompts) -> None:
        settings = prompts.arm.generation
        try:
            get_backend(settings).check_attention(settings)
        except InputError as error:
            raise InputError(
                f"detectors: {self.name} needs attention matrices, and {error}; "
                "list the other detectors by name"
            ) from None

    def list_reducers(self, depths: Sequence[float], model: ModelInfo) -> list[Reducer]:
        return [_RecordFeatures(self.name, detector=self)]

    def load_values(self, run: LabeledRun) -> np.ndarray:
        [(reducer, responses)] = self.plan_reductions(run).items()
        return np.concatenate(reducer.read_arrays(run, responses))


@dataclass(frozen=True, kw_only=True)
class _RecordFeatures(Reducer):
    detector: AttentionDetector

    def get_key(self, response: TokenizedResponse) -> str:
        return compute_key(response.key, response.part_spans)

    def reduce(self, response: TokenizedResponse, internals: Internals) -> np.ndarray:
        assert internals.attention is not None  # its `depth` is None
        rows = [
            np.ravel(self.detector.compute_features(internals.attention, response, *span))
            for span in response.record_spans
        ]
        return np.array(rows, dtype=np.float32)


def _get_scored_positions(response: TokenizedResponse, start: int, end: int) -> slice:
    """Return a part's own positions; for a whole response, those of the prompt too."""
    offset = len(response.prompt_ids)
    return slice(offset + start if response.part_spans else 0, offset + end)


class LookbackLens(AttentionDetector):
    """Each head's share of mean attention that goes to the prompt (Chuang et al. 2024)."""

    name = "lookback_lens"
    title = "Lookback Lens"
    description = "how much each attention head looks at the prompt, not at the response"

    def compute_features(
        self, attention: AttentionSummary, response: TokenizedResponse, start: int, end: int
    ) -> np.ndarray:
        prompt_length = len(response.prompt_ids)
        positions = slice(prompt_length + start, prompt_length + end)
        on_context = attention.to_prompt[..., positions] / prompt_length
        on_generated = attention.to_response[..., positions] / np.arange(start + 1, end + 1)
        return (on_context / (on_context + on_generated + MIN_WEIGHT)).mean(axis=-1)


class AttentionScore(AttentionDetector):
    """LLM-Check's mean log eigenvalue of the middle layer's attention (Sriramanan et al. 2024)."""

    name = "attention_score"
    title = "attention score"
    description = "how much the tokens attend to themselves in the middle layer"
    direction = -1

    def compute_features(
        self, attention: AttentionSummary, response: TokenizedResponse, start: int, end: int
    ) -> float:
        diagonals = attention.to_self[len(attention.to_self) // 2]
        eigenvalues = diagonals[:, _get_scored_positions(response, start, end)].astype(float)
        return np.log(eigenvalues + MIN_WEIGHT).mean(axis=1).sum()


class LaplacianEigenvalues(AttentionDetector):
    """The largest eigenvalues of each head's graph Laplacian (Binkowski et al. 2025)."""

    name = "lap_eigvals"
    title = "LapEigvals"
    description = "the largest eigenvalues of each attention head's graph Laplacian"

    def compute_features(
        self, attention: AttentionSummary, response: TokenizedResponse, start: int, end: int
    ) -> np.ndarray:
        """With fewer tokens than `EIGENVALUE_COUNT`, the smallest eigenvalue is repeated."""
        positions = _get_scored_positions(response, start, end)
        query_counts = np.arange(response.token_count, 0, -1, dtype=np.float32)[positions]
        degrees = attention.received[..., positions] / query_counts
        descending = np.sort(degrees - attention.to_self[..., positions])[..., ::-1]
        return descending.take(range(EIGENVALUE_COUNT), axis=-1, mode="clip")


class Rauq(AttentionDetector):
    """Probabilities, propagated by attention to the previous token (Vazhentsev et al. 2025)."""

    name = "rauq"
    title = "RAUQ"
    description = "token probabilities, weighted by attention to the previous token"
    direction = 1

    def compute_features(
        self, attention: AttentionSummary, response: TokenizedResponse, start: int, end: int
    ) -> float:
        layer_count, offset = len(attention.to_previous), len(response.prompt_ids)
        layers = slice(layer_count // 3, math.ceil(2 * layer_count / 3) + 1)
        weights = attention.to_previous[layers, :, offset + start + 1 : offset + end].astype(float)
        heads = weights.sum(axis=2).argmax(axis=1)
        log_weights = np.log(weights[np.arange(len(heads)), heads] + MIN_WEIGHT)
        logprobs = response.logprobs[start:end].astype(float)
        log_confidences = [np.full(len(heads), logprobs[0])]
        for logprob, log_weight in zip(logprobs[1:], log_weights.T, strict=True):
            propagated = math.log(1 - RAUQ_ALPHA) + log_weight + log_confidences[-1]
            log_confidences.append(np.logaddexp(math.log(RAUQ_ALPHA) + logprob, propagated))
        return 1 - np.mean(log_confidences, axis=0).min()
