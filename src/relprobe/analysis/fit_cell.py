"""A cell: a method fitted on the training rows, and scored on the test rows."""

from typing import Any, NamedTuple

import numpy as np

from relprobe import probes
from relprobe.analysis.per_head import AttentionHead, fit_method
from relprobe.analysis.predictions import predictions, with_exact_ties
from relprobe.arrays import Array
from relprobe.config import Method
from relprobe.data.rows import Rows
from relprobe.errors import InputError
from relprobe.probes import Features
from relprobe.scoring.detection import Detector, detection_scores, log_odds, negatives_among
from relprobe.scoring.targets import DISTRIBUTION
from relprobe.scoring.thresholds import typical_group_size


class Layer:
    """One layer's representations, read once, with what the fits on the same rows can share."""

    def __init__(self, read: Features, ids: Array, n_heads: int | None = None) -> None:
        self.n_heads = n_heads
        self._ids = ids
        self._features = read(ids)
        self._cached_ids: bytes | None = None

    def __call__(self, ids: Array) -> Array:
        return self._features[np.searchsorted(self._ids, ids)]

    def of_head(self, head: AttentionHead) -> "Layer":
        return Layer(lambda _: head.columns(self._features), self._ids)

    def shared(self, ids: Array) -> tuple[Array, dict[str, Any]]:
        """The features of these rows, and the `Training.memory` for fits on them.

        Only the most recently requested rows are cached.
        """
        if self._cached_ids != ids.tobytes():
            self._cached_features = self(ids)
            self._memory: dict[str, Any] = {}
            self._cached_ids = ids.tobytes()
        return self._cached_features, self._memory


class FittedCell(NamedTuple):
    values: dict[str, Any]
    """The metrics, and the method's notes."""
    weights: probes.Weights
    test_predictions: Array
    agreement: float | None = None
    """The share of test rows on which the probe gives the model's likeliest answer."""


def training_of(
    rows: Rows,
    features: Features | None,
    seed: int = 0,
    device: str | None = None,
    extra: probes.Weights | None = None,
) -> probes.Training:
    """The training part as a method takes it. Without `features`, the method gets the texts."""
    train = rows.train
    memory: dict[str, Any] = {}
    if isinstance(features, Layer):
        inputs, memory = features.shared(train.ids)
    elif features:
        inputs = features(train.ids)
    else:
        inputs = rows.texts(train)
    return probes.Training(
        inputs,
        train.values,
        train.labels,
        rows.n_fit,
        seed,
        device,
        extra or {},
        memory=memory,
        n_test=len(rows.test),
        target=rows.target,
        n_heads=features.n_heads if isinstance(features, Layer) else None,
    )


def score_fit(
    rows: Rows, settings: Method, features: Features | None, fit: probes.Fit
) -> FittedCell:
    test = rows.test
    test_inputs = features(test.ids) if features else rows.texts(test)

    def scores_of(predicted: Array) -> dict[str, Any]:
        return rows.target.scores(test, predicted, rows.constant, settings.has_kl, rows.ratings)

    predicted = predictions(settings.kind, fit.weights, test_inputs)
    if np.isnan(predicted).any():
        raise InputError("The fit diverged. Check the method's settings.")
    values = scores_of(predicted) | {"n_train": len(rows.train), "n_test": len(test)} | fit.notes
    if fit.by_rank:
        values["by_rank"] = [
            {"rank": rank} | scores_of(with_exact_ties(truncated, test_inputs))
            for rank, truncated in fit.by_rank(test_inputs)
        ]
    if fit.by_head:
        values["by_head"] = [
            head_fit.notes | scores_of(predictions(settings.kind, head_fit.weights, test_inputs))
            for head_fit in fit.by_head
        ]
    agreement = None
    if rows.target is DISTRIBUTION:
        agreement = float((predicted.argmax(axis=1) == test.likeliest).mean())
    weights = fit.weights
    if rows.positive is not None:
        detector = _detector(rows, rows.positive, settings, features, weights)
        values |= detection_scores(detector, test, predicted, rows.all)
        weights = weights | detector.arrays()
    return FittedCell(values, weights, predicted, agreement)


def _detector(
    rows: Rows, positive: int, settings: Method, features: Features | None, weights: probes.Weights
) -> Detector:
    negatives = negatives_among(rows.for_thresholds, positive, rows.all)
    if not len(negatives):
        return Detector(positive, np.empty(0))
    inputs = features(negatives.ids) if features else rows.texts(negatives)
    scores = log_odds(predictions(settings.kind, weights, inputs), positive)
    return Detector(positive, scores, typical_group_size(negatives.groups))


def fit_cell(
    rows: Rows,
    settings: Method,
    features: Features | None,
    seed: int = 0,
    device: str | None = None,
    extra: probes.Weights | None = None,
) -> FittedCell:
    training = training_of(rows, features, seed, device, extra)
    return score_fit(rows, settings, features, fit_method(training, settings))
