"""Detectors that are trained on hidden states."""

from collections.abc import Sequence

lazy from sklearn.base import BaseEstimator
lazy from sklearn.neural_network import MLPClassifier
lazy from sklearn.pipeline import make_pipeline
lazy from sklearn.preprocessing import StandardScaler

from hglib.config.arm import ArmConfig
from hglib.extract import ModelInfo
from hglib.features import token_states
from hglib.features.base import Signal
from hglib.features.reducers import Reducer
lazy from hglib.fit.mass_mean import MassMeanClassifier


class Probe(Signal):
    """A learner on the states that a run holds. The analysis chooses their depth."""

    side = "states"
    is_free = True
    reads_tokens = False  # otherwise it reads one state per record

    def make_learner(self) -> BaseEstimator | None:
        """Return its scikit-learn classifier, or None for the block's default learner."""
        return None


class LinearProbe(Probe):
    name = "linear_probe"
    title = "linear probe"
    description = "a logistic regression on the hidden states"


class Saplma(Probe):
    """The MLP of Azaria and Mitchell (2023)."""

    name = "saplma"
    title = "SAPLMA"
    description = "a small neural network on the hidden states"
    is_published = True

    def make_learner(self) -> BaseEstimator:
        """The paper trains for 5 epochs; this stops once the training loss has levelled off."""
        classifier = MLPClassifier((256, 128, 64), tol=0.02, n_iter_no_change=1)
        return make_pipeline(StandardScaler(), classifier)


class MassMean(Probe):
    """The probe of Marks and Tegmark (2024)."""

    name = "mass_mean"
    title = "mass-mean probe"
    description = "a projection of the hidden states on the difference of the class means"
    is_published = True

    def make_learner(self) -> BaseEstimator:
        return MassMeanClassifier()


class AttentionProbe(Probe):
    name = token_states.PROBE_NAME
    title = "attention probe"
    description = "a probe that learns which tokens' hidden states to weight"
    cost = "1 replay"
    is_published = reads_tokens = True
    is_free = False

    def is_requested(self, arm: ArmConfig) -> bool:
        return token_states.is_requested(arm)

    def list_reducers(self, depths: Sequence[float], model: ModelInfo) -> list[Reducer]:
        return token_states.list_reducers(depths, model)
