"""Which rows a probe may answer, so that a share of all answers equals the model's own.

The model answers a uniform sample of the file, drawn without replacement. For any cut-off, the
number of sampled rows above it on which the probe is wrong is then hypergeometric, so an exact test
bounds that number in the whole file. Errors only grow as the cut-off falls. Testing cut-offs from
the top until one fails therefore needs no correction for their number, as in Learn then Test
(Angelopoulos et al. 2021). Nothing is assumed of the texts or of the probe.
"""

from math import ceil, floor, inf
from typing import NamedTuple

import numpy as np

from relprobe.arrays import Array

RISK = 0.05


class Promise(NamedTuple):
    cutoff: float
    """Rows whose margin is above it are left to the probe."""
    bound: float
    """With the confidence asked for, at least this share of the answers is the model's own."""


def sample_size(rows: int, agreement: float) -> int:
    """Enough to hold about 25 permitted errors, and 7 at least; but a fifth of a small file."""
    slack = max(1 - agreement, 1e-9)
    return min(rows, ceil(round(25 / slack, 6)), max(ceil(rows / 5), ceil(7 / slack)))


def margins(log_probs: Array) -> Array:
    """How far the likeliest answer leads. Unlike a probability, this does not saturate."""
    second, first = np.sort(log_probs, axis=1)[:, -2:].T
    return np.asarray(first - second)


def promise(
    margin: Array, is_wrong: Array, rows: int, agreement: float, risk: float = RISK
) -> Promise:
    """From the sample's margins, and where the probe differs from the model on it."""
    from scipy.stats import hypergeom

    def most_errors(seen: int) -> int:
        """The largest number in the file that so few in the sample do not rule out."""
        low, high = seen, rows
        while low < high:
            middle = (low + high + 1) // 2
            is_likely = hypergeom.cdf(seen, rows, middle, len(margin)) > risk
            low, high = (middle, high) if is_likely else (low, middle - 1)
        return low

    wrong, allowed = np.sort(margin[is_wrong])[::-1], floor(round((1 - agreement) * rows, 6))
    counts = np.arange(len(wrong) + 1)
    passing = int((hypergeom.cdf(counts, rows, allowed + 1, len(margin)) <= risk).sum())
    if not passing:
        return Promise(inf, 1.0)
    cutoff = float(wrong[passing - 1]) if passing <= len(wrong) else -inf
    return Promise(cutoff, 1 - most_errors(passing - 1) / rows)
