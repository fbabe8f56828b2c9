"""A planted case for each verdict, with the probes really fitted."""

import numpy as np
import pytest
from planted import answered, fitted, training
from scipy.special import softmax

from relprobe.metrics import log_mean
from relprobe.scores import model_scores
from relprobe.verdicts import Predictions, evidence, judge


def verdict(layers, texts, probs, mass=0.5):
    """As the workflow does it: the layer by validation KL, then comparisons on the test part."""
    cut, rows = int(0.8 * len(probs)), answered(probs, mass=mass)

    def fit(kind, features):
        return fitted(kind, training(features[:cut], probs[:cut]))

    fits = [fit("klrp", features) for features in layers]
    best = int(np.argmin([found.notes["validation_kl"] for found, _ in fits]))
    constant = np.tile(log_mean(probs[:cut]), (len(probs) - cut, 1))
    predictions = Predictions(
        klrp=fits[best][1](layers[best][cut:]),
        random=fit("random", layers[best])[1](layers[best][cut:]),
        constant=constant,
        # Without texts, n-grams are as weak as they can be, which makes a false finding easiest.
        lexical=constant if texts is None else fit("lexical", texts)[1](texts[cut:]),
    )
    return judge(model_scores(rows), evidence(rows[cut:], predictions), best)[0]


RNG = np.random.default_rng(0)
FEATURES, UNRELATED = RNG.normal(size=(2, 800, 10)).astype(np.float32)
SIGNAL = FEATURES[:, 0].astype(np.float64)
WORDS = np.array([" ".join(RNG.choice(["ant", "bee", "cow", "dog"], 5)) for _ in SIGNAL], object)


def binary(logits):
    return softmax(np.column_stack([logits, 0 * logits]), axis=1)


@pytest.mark.parametrize(
    ("expected", "logits", "texts", "mass"),
    [
        ("strong", 3 * SIGNAL, WORDS, 0.5),
        ("strong", 0.4 * SIGNAL, WORDS, 0.5),  # CSS is 0.97, yet the answer follows the context.
        ("unanswered", 3 * SIGNAL, WORDS, 1e-4),
        ("collapsed", 4 + SIGNAL, WORDS, 0.5),
        ("collapsed", 0.01 * SIGNAL, WORDS, 0.5),
        ("none", 3 * RNG.normal(size=800), WORDS, 0.5),
        ("lexical", 2 * np.sign(SIGNAL), WORDS + np.where(SIGNAL > 0, " will", " was"), 0.5),
        ("weak", np.sign(SIGNAL) * RNG.exponential(1.5, 800), WORDS, 0.5),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_planted_case_gets_its_verdict(expected, logits, texts, mass):
    assert verdict([UNRELATED, FEATURES], texts, binary(logits), mass) == expected


def test_at_most_5_in_100_nulls_are_findings():
    found = []
    for seed in range(200):
        rng = np.random.default_rng(seed)
        layers = rng.normal(size=(4, 150, 12)).astype(np.float32)
        found.append(
            verdict(layers, None, softmax(2 * rng.normal(size=(150, 2 + seed % 3)), axis=1))
        )
    findings = found.count("weak") + found.count("strong")
    print(findings, "findings in 200 nulls")
    assert findings <= 10
    assert found.count("none") >= 190
