"""Which answer counts as a row's likeliest, also for a model that leans to one side."""

import numpy as np

from relprobe.analysis.verdicts import ONE_SIDED_SHARE
from relprobe.arrays import Array
from relprobe.scoring.scores import AnsweredRows
from relprobe.scoring.targets import DISTRIBUTION

# Without its lean, a constant prediction is only rounding error, which must not choose the answer.
_DECIMALS = 9


def is_one_sided(rows: AnsweredRows) -> bool:
    """Whether one answer nearly always wins. Answers that are labels have no lean to remove."""
    if rows.target is not DISTRIBUTION:
        return False
    top_share = np.bincount(rows.likeliest).max() / len(rows)
    are_labels = (rows.probs.max(axis=1) == 1).all()
    return bool(top_share >= ONE_SIDED_SHARE and not are_labels)


def log_of(probs: Array) -> Array:
    with np.errstate(divide="ignore"):
        return np.asarray(np.log(probs))


def centred_likeliest(log_probs: Array, training_log_probs: Array) -> Array:
    """Each row's likeliest answer after subtracting the training rows' mean log-probabilities.

    An answer with a probability of 0, such as a missing option, is left out of the mean.
    """
    is_possible = np.isfinite(training_log_probs)
    totals = np.where(is_possible, training_log_probs, 0).sum(axis=0)
    lean = totals / np.maximum(is_possible.sum(axis=0), 1)
    centred = np.round(log_probs - lean, _DECIMALS)
    return np.asarray(centred.argmax(axis=1))
