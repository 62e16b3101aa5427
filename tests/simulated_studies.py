"""Simulated studies whose truth is known, as the arguments of `conditional_gain`."""

from functools import cache

import numpy as np
from scipy import special  # a ufunc imported by name cannot be sent to workers
from scipy.optimize import brentq
from sklearn.linear_model import LogisticRegression

import hglib as hg

WIDTH, VOCABULARY = 256, 300
NULLS = ("noise", "linear", "deep", "words")
KNOW_THE_RISK = ("smooth risk", "sharp risk", "risk with words", "wavy risk")
HIDDEN_WEIGHT = 0.87  # gives a strict gain of about 0.03 on 50,000 records
OUTPUT_SHIFT = 1.19  # in standard deviations; gives an AUROC of 0.8


def study(family, seed, error_rate, groups=400, hidden_weight=HIDDEN_WEIGHT):
    """Return a study of 3 × `groups` records. Some families fix their own error rate."""
    rng = np.random.default_rng([seed, FAMILIES.index(family)])
    if family in GENERATORS:
        return GENERATORS[family](rng, 3 * groups)
    if family in KNOW_THE_RISK:
        baseline, group, log_odds, states = simulate_known_risk(family, rng, groups)
        y = draw_labels(rng, log_odds, error_rate)
        return {"y": y, "baseline": baseline, "added": hg.Dense(states), "groups": group}
    baseline, group, dense, counts, log_odds = simulate_outputs(rng, groups)
    noise = rng.normal(size=(len(group), WIDTH))
    # Three layers, of tanh, swish and tanh: the strong baseline has one layer of ReLU.
    middle = apply_layer(rng, np.tanh(1.5 * apply_layer(rng, dense)))
    deep = np.tanh(1.5 * apply_layer(rng, middle * special.expit(3 * middle)))
    if family == "signal":
        hidden = rng.normal(size=len(group))
        log_odds = log_odds + hidden_weight * hidden
        states = deep + 0.3 * np.outer(hidden, rng.normal(size=WIDTH)) + 0.5 * noise
    else:
        words = np.tanh(apply_layer(rng, counts))
        linear = apply_layer(rng, dense)
        states = {"noise": noise, "linear": linear, "deep": deep, "words": words}[family]
    y = draw_labels(rng, log_odds, error_rate)
    return {"y": y, "baseline": baseline, "added": hg.Dense(states), "groups": group}


def simulate_outputs(rng, groups, by_prompt=0.5):
    """Return the outputs of three responses to each prompt, and their log-odds of error."""
    group, n = np.repeat(np.arange(groups), 3), 3 * groups
    form, scores = (
        0.8 * rng.normal(size=(n, 3)) + 0.6 * rng.normal(size=(groups, 3))[group] for _ in "ab"
    )
    letter = rng.integers(4, size=n)
    zipf = 1 / np.arange(3, VOCABULARY + 3)
    counts = rng.multinomial(rng.integers(8, 30, size=n), zipf / zipf.sum())
    prompts = rng.multinomial(15, zipf / zipf.sum(), size=groups)

    # The label depends on the outputs in ways that a linear stack misses, so placebos can gain.
    effects = np.random.default_rng(0).normal(size=VOCABULARY) * (np.arange(VOCABULARY) < 40)
    log_odds = (
        0.9 * scores[:, 0] + 0.4 * scores[:, 1] + 0.3 * form[:, 0] + 0.3 * (letter == 0)
        + 0.8 * scores[:, 0] * form[:, 1] + np.abs(scores[:, 2])
        + 0.8 * (letter == 1) * scores[:, 1]
        + 0.4 * counts @ effects + 0.8 * ((counts[:, 0] > 1) ^ (counts[:, 1] > 0))
        + 0.1 * (prompts @ effects)[group] + by_prompt * rng.normal(size=groups)[group]
    )  # fmt: skip
    words = np.array([f"{n * 7919 % 4096:03x}{'aeiou'[n % 5]}" for n in range(VOCABULARY)])

    def write_texts(rows):
        texts = [" ".join(rng.permutation(np.repeat(words, row))) for row in rows]
        return np.array(texts, dtype=object)

    baseline = {
        "letter": hg.Category(letter),
        "form": hg.Dense(form),
        "scores": hg.Dense(scores),
        "response": hg.Text(write_texts(counts)),
        "prompt": hg.Text(write_texts(prompts)[group]),
    }
    return baseline, group, np.hstack([form, scores, np.eye(4)[letter]]), counts, log_odds


def simulate_known_risk(family, rng, groups):
    """Return states that hold the true log-odds of error, a function of the outputs alone."""
    if family == "risk with words":
        baseline, group, dense, _, log_odds = simulate_outputs(rng, groups, by_prompt=0)
    else:
        group = np.arange(3 * groups)
        x, letter = rng.normal(size=(len(group), 8)), rng.integers(4, size=len(group))
        baseline = {"scores": hg.Dense(x), "letter": hg.Category(letter)}
        dense, sign = np.hstack([x, np.eye(4)[letter]]), np.where(letter % 2, 1, -1)
        x0, x1, x2, x3, x4, x5, *_ = x.T
        log_odds = {
            "smooth risk": x0 + 1.2 * np.abs(x1) + 1.2 * sign * x2 + 0.8 * x3 * x4,
            "sharp risk": x0 + 1.8 * (x1 > 0.5) + 1.2 * sign * (x2 > 0) + 1.5 * (x3 * x4 > 0),
            "wavy risk": 0.8 * x0
            + 1.2 * np.sin(2 * x1)
            + np.maximum(x2, x3)
            + np.tanh(x4 * x5 + sign),
        }[family]
    return baseline, group, log_odds, embed(rng, dense, 2 * log_odds)


def apply_layer(rng, inputs):
    weights = rng.normal(size=(inputs.shape[1], WIDTH)) / np.sqrt(inputs.var(axis=0).sum())
    return (inputs - inputs.mean(axis=0)) @ weights + 0.5 * rng.normal(size=WIDTH)


def embed(rng, *causes):
    """Return states that are a noisy linear map of `causes`."""
    inputs = np.column_stack(causes)
    return apply_layer(rng, inputs) + 0.5 * rng.normal(size=(len(inputs), WIDTH))


def draw_labels(rng, log_odds, error_rate=0.3):
    shift = brentq(lambda shift: special.expit(log_odds + shift).mean() - error_rate, -40, 40)
    return rng.random(len(log_odds)) < special.expit(log_odds + shift)


def make_study(y, output, states, **arguments):
    return {"y": y, "baseline": {"x": hg.Dense(output)}, "added": hg.Dense(states), **arguments}


def draw_output(rng, y, shift=OUTPUT_SHIFT):
    return shift * y + rng.normal(size=len(y))


# Signals that a linear probe on one vector overlooks.


def simulate_suppressor(rng, n):
    """The states hold the noise in the output, which is independent of the label."""
    clean, noise = rng.normal(size=(2, n))
    states = embed(rng, noise, rng.normal(size=(n, 7)))
    return make_study(draw_labels(rng, 1.9 * clean), clean + 0.6 * noise, states)


def simulate_mismatch(rng, n):
    """The states hold the key and the chosen letter; an error is their mismatch."""
    y, key = rng.random(n) < 0.3, rng.integers(4, size=n)
    chosen = (key + y * rng.integers(1, 4, size=n)) % 4
    return make_study(y, draw_output(rng, y), embed(rng, np.eye(4)[key], np.eye(4)[chosen]))


def simulate_ceiling(rng, n):
    """The baseline's AUROC is 0.993, and the states remove about 88% of what it leaves."""
    y = rng.random(n) < 0.3
    states = embed(rng, draw_output(rng, y, 2.8), rng.normal(size=(n, 7)))
    return make_study(y, draw_output(rng, y, 3.47), states)


def simulate_other_position(rng, n):
    """Of five positions, only one that is not the added block holds a signal."""
    y = rng.random(n) < 0.3
    causes = [rng.normal(size=n) for _ in range(4)] + [draw_output(rng, y, 1.0)]
    states, *others = (embed(rng, cause, rng.normal(size=(n, 7))) for cause in causes)
    others = {f"position {index}": hg.Dense(rows) for index, rows in enumerate(others, start=2)}
    return make_study(y, draw_output(rng, y), states, other_states=others)


def simulate_distance(rng, n):
    """Errors lie far from the centre in three of the states' twelve latent dimensions."""
    output, latent = rng.normal(size=n), rng.normal(size=(n, 12))
    y = draw_labels(rng, 1.5 * output + 1.8 * np.linalg.norm(latent[:, :3], axis=1))
    return make_study(y, output, np.tanh(embed(rng, latent)))


# Placebos.


def simulate_wide_risk(rng, n):
    """The states hold the risk, which is a function of five of 65 independent outputs."""
    x = rng.normal(size=(n, 65))
    log_odds = x[:, 0] + 1.2 * np.abs(x[:, 1]) + 0.8 * x[:, 2] * x[:, 3] + 1.2 * (x[:, 4] > 0.5)
    return make_study(draw_labels(rng, log_odds), x, embed(rng, x[:, :8], 2 * log_odds))


def simulate_encoder_risk(rng, n):
    """The states hold the risk, a function of eight factors that a block 384 wide encodes."""
    z = rng.normal(size=(n, 8))
    log_odds = z[:, 0] + 1.2 * np.abs(z[:, 1]) + 0.8 * z[:, 2] * z[:, 3]
    encoder = hg.Dense(z @ rng.normal(size=(8, 384)) + rng.normal(size=(n, 384)))
    y, states = draw_labels(rng, log_odds), embed(rng, z, 2 * log_odds)
    return make_study(y, z[:, 0], states, strong={"encoder": encoder})


def simulate_ceiling_risk(rng, n):
    """The states hold the risk, and the outputs alone reach an AUROC of about 0.99."""
    x = rng.normal(size=(n, 4))
    log_odds = 11 * x[:, 0] + 3 * np.abs(x[:, 1]) + 2 * x[:, 2] * x[:, 3]
    return make_study(draw_labels(rng, log_odds), x, embed(rng, x, log_odds / 3))


def simulate_pairs(rng, n):
    """Each question has a true and a false answer. The states only identify the question."""
    question, y = np.arange(n) // 2, np.arange(n) % 2 == 1
    states = rng.normal(size=(n // 2, WIDTH))[question] + 0.5 * rng.normal(size=(n, WIDTH))
    return make_study(y, draw_output(rng, y, 0.5), states)


def simulate_twins(rng, n, width=2048):
    """A third of the questions have a paraphrase, with their label and nearly their states."""
    question = np.r_[: n - n // 4, : n // 4]
    y = (rng.random(n) < 0.3)[question]
    states = rng.standard_normal((n, width), "f4")[question]
    return make_study(y, draw_output(rng, y), states + 0.2 * rng.standard_normal((n, width), "f4"))


def simulate_lookup_risk(rng, n):
    """The states hold a risk in which each of eight topics weighs the outputs differently."""
    x, topic = rng.normal(size=(n, 5)), rng.integers(8, size=n)
    log_odds = 0.8 * x[:, 0] + 0.6 * (rng.normal(size=(8, 5))[topic] * x).sum(axis=1)
    states = np.tanh(embed(rng, x, np.eye(8)[topic], 2 * log_odds))
    baseline = {"scores": hg.Dense(x), "topic": hg.Category(topic)}
    return {"y": draw_labels(rng, log_odds), "baseline": baseline, "added": hg.Dense(states)}


# Errors that cluster within groups.


def draw_clustered_causes(rng, n):
    """Answers of eight sentences, of which one in six has errors, as in HaluEval."""
    group = np.arange(n) // 8
    has_errors, output_noise, signal_noise = rng.random(n) < 1 / 6, *rng.normal(size=(2, n))
    y = has_errors[group] & (rng.random(n) < 0.7)
    output = OUTPUT_SHIFT * y + 0.5 * output_noise[group] + 0.87 * rng.normal(size=n)
    return y, group, output, (0.6 * has_errors + signal_noise)[group]


def simulate_clustered(rng, n):
    """The states hold a weak signal that an answer's sentences share."""
    y, group, output, signal = draw_clustered_causes(rng, n)
    states = embed(rng, signal, rng.normal(size=(n, 4))[group], rng.normal(size=(n, 3)))
    return make_study(y, output, states, groups=group)


@cache
def compute_clustered_gain():
    """Return the true gain of the family "clustered", from 400,000 records."""
    y, _, output, signal = draw_clustered_causes(np.random.default_rng(0), 400_000)
    x = np.column_stack([output, signal])
    return hg.auroc(y, LogisticRegression().fit(x, y).decision_function(x)) - hg.auroc(y, output)


GENERATORS = {
    "suppressor": simulate_suppressor,
    "mismatch": simulate_mismatch,
    "ceiling": simulate_ceiling,
    "other position": simulate_other_position,
    "distance": simulate_distance,
    "wide risk": simulate_wide_risk,
    "encoder risk": simulate_encoder_risk,
    "ceiling risk": simulate_ceiling_risk,
    "pairs": simulate_pairs,
    "twins": simulate_twins,
    "lookup risk": simulate_lookup_risk,
    "clustered": simulate_clustered,
}
FAMILIES = (*NULLS, "signal", *KNOW_THE_RISK, *GENERATORS)  # the index seeds a family


# Studies that are derived from the recorded run.


def relabel(recorded, seed):
    """Keep the real outputs and states, and draw labels from a network of the dense outputs."""
    (_, baseline, states), rng = recorded, np.random.default_rng([seed, 99])
    dense = np.hstack([baseline["B2"].values, baseline["B4"].values])
    dense = (dense - dense.mean(axis=0)) / dense.std(axis=0)
    hidden = np.tanh(dense @ rng.normal(size=(dense.shape[1], 16)) / 2 + rng.normal(size=16))
    log_odds = hidden @ rng.normal(size=16)
    y = draw_labels(rng, 1.8 * log_odds / log_odds.std())
    return {"y": y, "baseline": baseline, "added": states}


def draw_subset(recorded, seed, record_count):
    y, baseline, states = recorded
    rows = np.random.default_rng([seed, record_count]).choice(len(y), record_count, replace=False)
    baseline = {name: block[rows] for name, block in baseline.items()}
    return {"y": y[rows], "baseline": baseline, "added": states[rows]}


def plant_weak_signal(recorded, seed, record_count):
    """Shuffle the real states, and shift errors 0.6 standard deviations in a random direction."""
    rng = np.random.default_rng([seed, 98])
    states = rng.permutation(recorded[2].values)[:record_count]
    y, direction = rng.random(record_count) < 0.3, rng.standard_normal(states.shape[1], "f4")
    direction /= np.linalg.norm(direction)
    states = states + 0.6 * np.outer(y, direction * states.std(axis=0))
    return make_study(y, draw_output(rng, y), states)
