"""A probe's predictions, with the ties that exact arithmetic would give them."""

import numpy as np

from relprobe import probes
from relprobe.arrays import Array

_ROUNDING_ERROR = 2e-6  # This is float32's rounding error for logits of about 10.


def predictions(kind: str, weights: probes.Weights, features: Array) -> Array:
    """The log-probabilities, rows × answers. Every score is computed from these."""
    return with_exact_ties(probes.kind(kind).predict(weights, features), features)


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
