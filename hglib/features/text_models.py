"""Signals from small external models that read the output: semantic entropy, and embeddings."""

from itertools import permutations

import numpy as np
from scipy.special import entr

from hglib.config.arm import ArmConfig
from hglib.data.groups import components
from hglib.features import extras
from hglib.features.base import ArraySignal, get_answer_texts
from hglib.labels.labeled_run import LabeledRun
from hglib.tasks.prompts import Prompts
lazy from hglib.extract import encoders


class SemanticEntropy(ArraySignal):
    """The entropy of a prompt's responses over clusters that entail each other."""

    name = "semantic_entropy"
    setting = "nli_model"
    title = "semantic entropy"
    description = "the spread of a prompt's sampled responses over distinct meanings"
    caveat = "semantic entropy, the spread of its samples over meanings"
    direction = 1
    cost = "samples, NLI model"
    requirement = "samples"
    is_published = True

    def list_models(self, arm: ArmConfig) -> list[str]:
        return [str(arm.nli_model)]

    def check_inputs(self, prompts: Prompts) -> None:
        encoders.check_encoder(str(prompts.arm.nli_model), entailment=True)

    def is_applicable(self, run: LabeledRun) -> bool:
        """Among options, the agreement features already give the distribution over meanings."""
        return not run.task_definition.is_multiple_choice

    def is_available(self, run: LabeledRun) -> bool:
        return self.is_requested(run.arm) and bool(run.generations["sample"].any())

    def compute_values(self, run: LabeledRun) -> tuple[np.ndarray, float]:
        rows = run.generations[run.generations["answers"].map(len) > 0].copy()
        rows["claim"] = rows["question"] + " " + get_answer_texts(run, rows)
        claims_by_prompt = rows.groupby("id")["claim"].unique()
        pairs = [pair for claims in claims_by_prompt for pair in permutations(claims, 2)]
        model = str(run.arm.nli_model)
        predictions, seconds = extras.open_cache(run.folder, self.name).map_cached(
            lambda new: encoders.predict_entailment(model, new, run.arm.device), pairs, model
        )
        entails = dict(zip(pairs, predictions, strict=True))
        equivalents = {claim: [claim] for claim in rows["claim"]}
        for premise, hypothesis in pairs:
            if entails[premise, hypothesis] and entails[hypothesis, premise]:
                equivalents[premise].append(hypothesis)
        features = {}
        for prompt_id, responses in rows.groupby("id"):
            clusters = components([equivalents[claim] for claim in responses["claim"]])
            likelihoods = np.exp(responses["token_logprobs"].map(np.mean).to_numpy(float))
            counts, weights = np.bincount(clusters), np.bincount(clusters, likelihoods)
            entropies = [entr(mass / mass.sum()).sum() for mass in (counts, weights)]
            for sample, cluster in zip(responses["sample"], clusters, strict=True):
                features[prompt_id, sample] = *entropies, counts[cluster] / len(responses)
        response_ids = zip(run.records["id"], run.records["sample"], strict=True)
        return np.array([features[key] for key in response_ids], dtype=np.float32), seconds

    def get_version(self, run: LabeledRun) -> None:
        """A study's digest holds `nli_model` itself."""


class SentenceEncoder(ArraySignal):
    """Embeddings of the question and of the response, and their product."""

    name = setting = "encoder"
    title = "sentence encoder"
    description = "a separate model's embeddings of the question and the response"
    caveat = "a sentence encoder"
    cost = "encoder model"

    def list_models(self, arm: ArmConfig) -> list[str]:
        return [str(arm.encoder)]

    def check_inputs(self, prompts: Prompts) -> None:
        encoders.check_encoder(str(prompts.arm.encoder), entailment=False)

    def compute_values(self, run: LabeledRun) -> tuple[np.ndarray, float]:
        texts = [*run.records["question"], *get_answer_texts(run, run.records)]
        model = str(run.arm.encoder)
        embeddings, seconds = extras.open_cache(run.folder, self.name).map_cached(
            lambda new: encoders.embed_texts(model, new, run.arm.device), texts, model
        )
        questions, answers = np.split(embeddings, 2)
        return np.hstack([questions, answers, questions * answers]), seconds

    def get_version(self, run: LabeledRun) -> None:
        """A study's digest holds `encoder` itself."""
