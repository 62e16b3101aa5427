"""Signals that the stored token statistics give at no cost."""

from collections.abc import Iterator

import numpy as np

from hglib.config.arm import ArmConfig
from hglib.extract import MIN_LOGPROB, TOP_LOGPROB_COUNT
from hglib.features import token_states
from hglib.features.base import Signal
from hglib.features.reducers import list_token_spans
from hglib.fit.token_sequence import TokenSequence
from hglib.labels.labeled_run import LabeledRun


class TopLogprobs(Signal):
    name = "top_logprobs"
    title = f"top {TOP_LOGPROB_COUNT} log-probabilities"
    description = "the largest log-probabilities at the answer's first token"
    caveat = f"the {title}"

    def is_requested(self, arm: ArmConfig) -> bool:
        return True

    def is_available(self, run: LabeledRun) -> bool:
        """Format 1 did not store them."""
        return self.name in run.records and bool(run.records[self.name].notna().all())

    def load_values(self, run: LabeledRun) -> np.ndarray:
        return np.stack(list(run.records[self.name])).clip(min=MIN_LOGPROB)


class TokenScore(Signal):
    """One number from the statistics of a record's tokens."""

    is_published = is_free = True

    def compute_score(self, logprobs: np.ndarray, entropies: np.ndarray) -> float:
        raise NotImplementedError

    def load_values(self, run: LabeledRun) -> np.ndarray:
        return np.array([[self.compute_score(*tokens.T)] for tokens in _iterate_statistics(run)])


class SequenceProbability(TokenScore):
    name = "sequence_probability"
    title = "sequence probability"
    description = "the log-probability of the whole response"
    direction = -1

    def compute_score(self, logprobs: np.ndarray, entropies: np.ndarray) -> float:
        return logprobs.sum()


class Perplexity(TokenScore):
    name = title = "perplexity"
    description = "minus the mean log-probability of the response's tokens"
    direction = 1

    def compute_score(self, logprobs: np.ndarray, entropies: np.ndarray) -> float:
        return -logprobs.mean()


class TokenEntropy(TokenScore):
    name = "token_entropy"
    title = "mean token entropy"
    description = "the mean entropy of the model's next-token distributions"
    direction = 1

    def compute_score(self, logprobs: np.ndarray, entropies: np.ndarray) -> float:
        return entropies.mean()


class PooledStatistics(Signal):
    """Where the states get the attention probe's learner, the outputs must get it too."""

    name = "token_statistics"
    title = "pooled token statistics"
    description = "a learnt weighting of each token's log-probability and entropy"

    def is_requested(self, arm: ArmConfig) -> bool:
        return token_states.is_requested(arm) or self.is_named(arm)

    def build_block(self, run: LabeledRun) -> TokenSequence:
        return TokenSequence([tokens.astype(np.float32) for tokens in _iterate_statistics(run)])


def _iterate_statistics(run: LabeledRun) -> Iterator[np.ndarray]:
    """Yield each record's (tokens, 2): log-probabilities, and entropies."""
    columns = run.records[["token_logprobs", "token_entropies"]].itertuples(index=False)
    for (logprobs, entropies), span in zip(columns, list_token_spans(run), strict=True):
        tokens = slice(*span)
        yield np.column_stack([logprobs[tokens].clip(min=MIN_LOGPROB), entropies[tokens]]).astype(
            float
        )
