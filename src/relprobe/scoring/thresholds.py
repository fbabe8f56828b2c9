"""Thresholds for a false-positive rate, from the scores of negatives that the probe has not seen.

A threshold lies just above the (k + 1)-th highest of n scores. If new negatives are drawn like
those n, the share of them above it is at most a Beta(k + 1, n − k) variable, whatever the probe is.
"""

from math import ceil, floor, log
from typing import NamedTuple

import numpy as np

from relprobe.arrays import Array

# Equal texts get scores that differ by rounding, depending on their batches. A threshold is this
# far above the score that sets it, in log-odds, so that no copy of that text is flagged.
_TIE_MARGIN = 1e-3
_DECIMALS = 9  # Rounding to these keeps floating-point error from moving a floor or a ceiling.


class Threshold(NamedTuple):
    value: float | None
    """Scores above it are flagged. It is `None` if the negatives are too few."""
    negatives_needed: int


def _leaving_above(scores: Array, n_above: int) -> float | None:
    if n_above < 0:
        return None
    return float(np.sort(scores)[-n_above - 1]) + _TIE_MARGIN


def typical_group_size(groups: Array) -> int:
    """The size of a row's group, averaged over the rows and rounded."""
    _, sizes = np.unique(groups, return_counts=True)
    return round(float(np.average(sizes, weights=sizes)))


def on_average(negative_scores: Array, rate: float, group_size: int = 1) -> Threshold:
    """The lowest threshold whose expected rate, (k + m) / (n + m), is at most `rate`.

    m is the `group_size`. The rows of a group may score alike, so a new group counts as m rows.
    """
    n_with_new_group = len(negative_scores) + group_size
    n_above = floor(round(rate * n_with_new_group, _DECIMALS)) - group_size
    negatives_needed = ceil(round(group_size / rate, _DECIMALS)) - group_size
    return Threshold(_leaving_above(negative_scores, n_above), negatives_needed)


def with_confidence(negative_scores: Array, rate: float, risk: float) -> Threshold:
    """The lowest threshold whose rate exceeds `rate` with a probability of at most `risk`.

    That probability is P(Binomial(n, rate) ≤ k), as in Clopper and Pearson's bound.
    """
    from scipy.stats import binom

    n = len(negative_scores)
    n_above = int((binom.cdf(np.arange(n), n, rate) <= risk).sum()) - 1
    negatives_needed = ceil(log(risk) / log(1 - rate))
    return Threshold(_leaving_above(negative_scores, n_above), negatives_needed)
