"""A probe as a detector of one answer, and its recall at fixed false-positive rates."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import numpy as np

from relprobe.arrays import Array
from relprobe.scoring import metrics, thresholds
from relprobe.scoring.scores import AnsweredRows

RATES = {"1pct": 0.01, "5pct": 0.05}
"""The false-positive rates that cells report, by the suffix of their metrics."""
CURVE_RATES = (0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5)
DETECTOR_ARRAYS = ("positive", "negative_scores", "group_size")


def log_odds(log_probs: Array, positive: int) -> Array:
    """The score of each row. Unlike a probability, it does not saturate at 1."""
    return np.asarray(log_probs[:, positive] - log_probs[:, 1 - positive], np.float64)


class Detector(NamedTuple):
    """What a probe needs besides its weights to flag rows at any false-positive rate."""

    positive: int
    """The index of the answer to detect."""
    negative_scores: Array
    """The scores of the negatives among the validation rows, on which it was not fitted."""
    group_size: int = 1
    """How many of those negatives typically share a group, such as the replies to one text."""

    def threshold(self, rate: float) -> thresholds.Threshold:
        return thresholds.on_average(self.negative_scores, rate, self.group_size)

    def arrays(self) -> dict[str, Array]:
        """The fields as named arrays, to be stored with the weights."""
        return {name: np.asarray(getattr(self, name)) for name in DETECTOR_ARRAYS}

    @classmethod
    def among(cls, weights: Mapping[str, Array]) -> Self | None:
        """The detector that is stored with these weights, if their paraphrase had a `positive`."""
        if "positive" not in weights:
            return None
        positive = weights["positive"].item()
        return cls(positive, weights["negative_scores"], weights["group_size"].item())


def _has_labels(all_rows: AnsweredRows) -> bool:
    return bool((all_rows.labels >= 0).any())


def _classes(rows: AnsweredRows, all_rows: AnsweredRows) -> Array:
    """The rows' labels, with -1 for none. If the data set has none, the model's answers instead."""
    return rows.labels if _has_labels(all_rows) else rows.likeliest


def negatives_among(rows: AnsweredRows, positive: int, all_rows: AnsweredRows) -> AnsweredRows:
    """The negatives among `rows`, which are a part of the data set's `all_rows`."""
    return rows[_classes(rows, all_rows) == 1 - positive]


def scores_at(
    rate: float, detector: Detector, test: AnsweredRows, log_probs: Array, all_rows: AnsweredRows
) -> dict[str, Any]:
    """The threshold for a rate, and the recall and the rate (`fpr`) that it reaches on `test`.

    The intervals are those of this probe and threshold. `negatives_needed` is `None` unless the
    detector has too few negatives, in which case everything else is.
    """
    threshold = detector.threshold(rate)
    statistics: dict[str, metrics.Statistic | None] = dict.fromkeys(["recall", "fpr"])
    if threshold.value is not None:
        is_flagged = log_odds(log_probs, detector.positive) > threshold.value
        classes = _classes(test, all_rows)
        statistics["recall"] = metrics.mean(is_flagged, classes == detector.positive)
        statistics["fpr"] = metrics.mean(is_flagged, classes == 1 - detector.positive)
    return metrics.estimates(statistics, test.groups) | {
        "threshold": threshold.value,
        "negatives_needed": threshold.negatives_needed if threshold.value is None else None,
    }


def detection_scores(
    detector: Detector, test: AnsweredRows, log_probs: Array, all_rows: AnsweredRows
) -> dict[str, Any]:
    """The metrics at each of `RATES`, such as `recall_1pct_low`, and the rows behind them."""
    scores = {}
    for suffix, rate in RATES.items():
        at_rate = scores_at(rate, detector, test, log_probs, all_rows)
        for name, value in at_rate.items():
            end = next((end for end in ("_low", "_high") if name.endswith(end)), "")
            scores[f"{name.removesuffix(end)}_{suffix}{end}"] = value
    classes = _classes(test, all_rows)
    return scores | {
        "judged_by": "labels" if _has_labels(all_rows) else "model",
        "n_positives": int((classes == detector.positive).sum()),
        "n_negatives": int((classes == 1 - detector.positive).sum()),
        "n_threshold_negatives": len(detector.negative_scores),
    }
