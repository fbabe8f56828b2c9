"""Does a probe carry over to another paraphrase or data set with the same labels?"""

from typing import Any

import numpy as np
import polars as pl

from relprobe.arrays import Array
from relprobe.config.values import fold
from relprobe.data.rows import Rows
from relprobe.scoring.detection import CURVE_RATES, Detector, detection_scores, scores_at


def share_labels(source: Rows, target: Rows) -> bool:
    if source.target.name != target.target.name:
        return False
    return set(map(fold, source.labels)) == set(map(fold, target.labels))


class Unseen:
    """The predictions of the source's probe for the target's test groups that it has not seen."""

    def __init__(self, source: Rows, target: Rows, predicted: Array) -> None:
        """`predicted` holds the predictions for all of the target's test rows."""
        is_unseen = ~_in_training_group(source, target)
        source_columns = {fold(label): column for column, label in enumerate(source.labels)}
        self._in_target_order = [source_columns[fold(label)] for label in target.labels]
        self._source = source
        self._target = target
        self._test = target.test[is_unseen]
        self._predicted = predicted[is_unseen][:, self._in_target_order]

    def scores(self, has_kl: bool = True, detector: Detector | None = None) -> dict[str, Any]:
        """The control is the target's constant predictor, or the source's if it is not split."""
        target = self._target
        test = self._test
        if len(target.train):
            constant = target.constant
        else:
            constant = self._source.constant[self._in_target_order]
        scores = target.target.scores(test, self._predicted, constant, has_kl, target.ratings)
        if detector:
            scores |= detection_scores(self._reordered(detector), test, self._predicted, target.all)
        return scores | {"n_test": len(test), "n_seen": len(target.test) - len(test)}

    def recall_curve(self, detector: Detector) -> list[dict[str, Any]]:
        detector = self._reordered(detector)
        return [
            {"rate": rate}
            | scores_at(rate, detector, self._test, self._predicted, self._target.all)
            for rate in CURVE_RATES
        ]

    def _reordered(self, detector: Detector) -> Detector:
        return detector._replace(positive=self._in_target_order.index(detector.positive))


def _in_training_group(source: Rows, target: Rows) -> Array:
    """For each of the target's test rows, whether its group trained the probe or set a threshold.

    A group counts as seen if any of its texts was, or its value in the `group` column. Within one
    data set the split has already kept the groups apart.
    """
    if source.whole_table.equals(target.whole_table):
        return np.zeros(len(target.test), bool)
    source_train = source.table.filter(pl.col("split").is_in(["train", "threshold"]))
    target_test = target.table.filter(split="test")
    is_seen = pl.lit(False)
    for column in ("text", "group_value"):
        if column in source_train and column in target_test:
            is_trained_on = pl.col(column).is_in(source_train[column].implode())
            is_seen |= is_trained_on & (pl.col(column) != "")
    by_group = target_test.with_columns(seen=is_seen).select(pl.col("seen").any().over("group"))
    return by_group["seen"].to_numpy()
