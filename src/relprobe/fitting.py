"""A cell: a method fitted on the training rows, and scored on the test rows."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from relprobe import probes
from relprobe.arrays import Array
from relprobe.config import Method
from relprobe.errors import InputError
from relprobe.rows import Rows
from relprobe.scores import probe_scores

Features = Callable[[Array], Array]
"""From rows' ids to their representations at one layer."""


class FittedCell(NamedTuple):
    values: dict[str, Any]
    """The metrics, and the method's notes."""
    weights: probes.Weights
    test_log_probs: Array


def fit_cell(
    rows: Rows,
    settings: Method,
    features: Features | None,
    seed: int = 0,
    device: str | None = None,
    extra: probes.Weights | None = None,
) -> FittedCell:
    """Without `features`, the method is given the texts."""
    kind, train, test = probes.kind(settings.kind), rows.train, rows.test
    seen, unseen = (features(part.ids) if features else rows.texts(part) for part in (train, test))
    training = probes.Training(
        seen, train.probs, train.labels, rows.n_fit, seed, device, extra or {}
    )
    fit = kind.fit(training, settings)

    def scored(predicted: Array) -> dict[str, Any]:
        return probe_scores(test, predicted, rows.log_constant, settings.has_kl)

    predicted = kind.predict(fit.weights, unseen)
    if np.isnan(predicted).any():
        raise InputError("The fit diverged. Check the method's settings.")
    values = scored(predicted) | {"n_train": len(train), "n_test": len(test)} | fit.notes
    if fit.by_rank:
        values["by_rank"] = [
            {"rank": rank} | scored(kind.predict(weights, unseen))
            for rank, weights in fit.by_rank()
        ]
    return FittedCell(values, fit.weights, predicted)
