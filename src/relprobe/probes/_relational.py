"""An affine map to the final representation, read through the model's own norm and head."""

from collections.abc import Callable

import numpy as np

from relprobe.arrays import Array, log_softmax
from relprobe.head import Head
from relprobe.probes import Weights


def ranks(most: int) -> list[int]:
    """The powers of two below `most`."""
    return [2**power for power in range(max(most - 1, 0).bit_length())]


def _keeping_ties(function: Callable[[Array], Array], rows: Array) -> Array:
    """BLAS rounds a row by its place in the array, and AUROC would rank that noise."""
    seen: dict[bytes, int] = {}
    first = [seen.setdefault(row.tobytes(), at) for at, row in enumerate(rows)]
    return function(rows)[first]


def predict(weights: Weights, features: Array) -> Array:
    moves = _keeping_ties(lambda rows: (rows - weights["origin"]) @ weights["map"], features)
    log_probs = _keeping_ties(Head.among(weights).__call__, moves + weights["offset"])
    if "calibration_scale" not in weights:
        return log_probs
    scaled = weights["calibration_scale"] * log_probs + weights["calibration_bias"]
    return np.asarray(log_softmax(scaled))
