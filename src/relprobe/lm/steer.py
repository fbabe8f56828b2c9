"""Steering: push the residual stream towards another answer, and count the answers that follow."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from relprobe import metrics
from relprobe.arrays import Array
from relprobe.lm.answers import Edit, Scorer
from relprobe.lm.batch import progress
from relprobe.scores import Answered

KEPT_MASS = 0.5  # A strength that keeps less of the label mass has broken the model.


class Asked(NamedTuple):
    """Rows with their prompts, and the positions in each that an intervention changes."""

    rows: Answered
    prompts: list[list[int]]
    spans: list[range]


class _Aims(NamedTuple):
    answers: Array
    """For each row, the answer aimed at: a random one of the others that the model gives."""
    pushes: dict[str, Array]
    """By the ending of its metrics' names, each direction, as long as the difference of means."""


def _aims(
    rows: Answered, weight: Array, means: dict[int, Array], rng: np.random.Generator
) -> _Aims:
    own = rows.likeliest
    aimed = np.array([rng.choice([other for other in means if other != answer]) for answer in own])
    # An answer that the model gives on no training row has no mean: the centre stands in.
    centre = np.mean(list(means.values()), axis=0)
    between = np.array([means[a] - means.get(o, centre) for a, o in zip(aimed, own, strict=True)])
    directions = {
        "": (weight[:, aimed] - weight[:, own]).T,
        "_means": between,
        "_random": rng.standard_normal(between.shape),
    }
    length = np.linalg.norm(between, axis=1, keepdims=True)
    return _Aims(
        aimed,
        {
            end: vectors * length / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-30)
            for end, vectors in directions.items()
        },
    )


def pushed(scorer: Scorer, asked: Asked, layer: int, pushes: Array) -> tuple[Array, Array]:
    """The answers and label mass when each row's push is added within its span."""
    vectors = torch.from_numpy(pushes.astype(np.float32))
    return scorer(asked.prompts, Edit(layer, asked.spans, lambda h, rows: h + vectors[rows]))


def steer(
    scorer: Scorer,
    layer: int,
    weight: Array,
    means: dict[int, Array],
    tuning: Asked,
    test: Asked,
    strengths: Sequence[float],
    seed: int,
    title: str | None = None,
) -> dict[str, Any]:
    """`weight` is the probe's, width × answers; `means` holds each answer's mean representation."""
    rng, strengths = np.random.default_rng(seed), sorted(strengths)
    on_tuning, on_test = (_aims(asked.rows, weight, means, rng) for asked in (tuning, test))
    bar = progress(title, 4 * len(strengths) + 1, "pass")

    def trial(asked: Asked, pushes: Array) -> tuple[Array, Array]:
        bar.update()
        return pushed(scorer, asked, layer, pushes)

    def merit(strength: float) -> tuple[bool, float]:
        probs, mass = trial(tuning, strength * on_tuning.pushes[""])
        whole = bool(mass.mean() >= KEPT_MASS * tuning.rows.label_mass.mean())
        return whole, float((probs.argmax(axis=1) == on_tuning.answers).mean()) * whole

    def point(strength: float, outcomes: dict[str, tuple[Array, Array]]) -> dict[str, Any]:
        statistics = {}
        for end, (probs, mass) in outcomes.items():
            statistics[f"flip_rate{end}"] = metrics.mean(probs.argmax(axis=1) == on_test.answers)
            statistics[f"label_mass{end}"] = metrics.mean(mass)
        gain = metrics.difference(statistics["flip_rate"], statistics["flip_rate_random"])
        found = metrics.estimates(statistics | {"flip_gain": gain}, test.rows.groups)
        return {"strength": strength} | found

    with bar:
        chosen = max(strengths, key=merit)  # the weakest of equals
        unsteered = trial(test, 0 * on_test.pushes[""])
        curve = [point(0, dict.fromkeys(on_test.pushes, unsteered))] + [
            point(s, {end: trial(test, s * push) for end, push in on_test.pushes.items()})
            for s in strengths
        ]
    return curve[1 + strengths.index(chosen)] | {
        "label_mass_unsteered": curve[0]["label_mass"],
        "drift_at_zero": float(np.abs(unsteered[0] - test.rows.probs).max()),
        "curve": curve,
    }
