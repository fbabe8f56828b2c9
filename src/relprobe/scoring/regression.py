"""The metrics for numbers. Each is the mean over the columns, as in scikit-learn."""

from collections.abc import Sequence

import numpy as np

from relprobe.arrays import Array
from relprobe.scoring import metrics
from relprobe.scoring.statistic import Margins, Statistic


def r2(values: Array, predicted: Array) -> Statistic:
    """The coefficient of determination of one column. It is undefined if that does not vary."""
    deviation = values.std() or 1
    standardised = (values - values.mean()) / deviation
    squared_error = metrics.mean(np.square((values - predicted) / deviation))
    mean = metrics.mean(standardised)
    mean_square = metrics.mean(np.square(standardised))
    variance = Statistic(lambda weights: mean_square(weights) - np.square(mean(weights)))
    unexplained = metrics.quotient(squared_error, variance)
    statistic = Statistic(lambda weights: 1 - unexplained(weights), highest=1)
    return metrics.diluted(statistic, len(values), len(values), worst=0, best=1)


def _mean_of(statistics: Sequence[Statistic]) -> Statistic:
    def compute(weights: Array) -> Array:
        return np.asarray(np.mean([statistic(weights) for statistic in statistics], axis=0))

    def unseen_margins(n_unseen: float) -> Margins:
        margins = [statistic.unseen_margins(n_unseen) for statistic in statistics]
        return Margins(*np.mean(margins, axis=0))

    return Statistic(compute, statistics[0].lowest, statistics[0].highest, unseen_margins)


def statistics(values: Array, predicted: Array) -> dict[str, Statistic | None]:
    """R², Spearman's rank correlation and the mean absolute error, for rows × columns."""
    if not len(values):
        return dict.fromkeys(["r2", "rank_correlation", "mae"])
    columns = list(zip(values.T, predicted.T, strict=True))
    return {
        "r2": _mean_of([r2(*column) for column in columns]),
        "rank_correlation": _mean_of([metrics.rank_correlation(*column) for column in columns]),
        "mae": metrics.mean(np.abs(values - predicted).mean(axis=1), lowest=0),
    }
