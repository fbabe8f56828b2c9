"""A probe's predictions, with the ties that exact arithmetic would give them."""

import numpy as np

from relprobe import probes
from relprobe.analysis.per_head import AttentionHead
from relprobe.arrays import Array
from relprobe.scoring.targets import PREDICTS_NUMBERS

_ROUNDING_ERROR = 2e-6  # This is float32's rounding error for logits of about 10.


def predictions(kind: str, weights: probes.Weights, features: Array) -> Array:
    """The log-probabilities, rows × answers, or the numbers. Every score is computed from these."""
    if head := AttentionHead.read_by(weights):
        features = head.columns(features)
    predicted = probes.kind(kind).predict(weights, features)
    if PREDICTS_NUMBERS in weights:  # Numbers can have any unit, so no spread is too small.
        return predicted[_first_equal_rows(features)]
    return with_exact_ties(predicted, features)


def with_exact_ties(log_probs: Array, features: Array) -> Array:
    """The same prediction for equal rows, and for all rows if the probe ignores its input.

    How a matrix product rounds a row depends on the row's position, and AUROC would rank that
    noise.
    """
    if len(log_probs) and np.allclose(log_probs, log_probs[0], rtol=0, atol=_ROUNDING_ERROR):
        return np.tile(log_probs[0], (len(log_probs), 1))
    return log_probs[_first_equal_rows(features)]


def _first_equal_rows(features: Array) -> list[int]:
    """For each row, the index of the first row that equals it."""
    first_index: dict[object, int] = {}
    indices = []
    for index, row in enumerate(features):
        key = row.tobytes() if isinstance(row, np.ndarray) else row
        first_index.setdefault(key, index)
        indices.append(first_index[key])
    return indices
