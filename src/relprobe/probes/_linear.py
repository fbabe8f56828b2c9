"""Standardised features, and predictions from an affine function of them."""

from typing import NamedTuple

import numpy as np

from relprobe.arrays import Array
from relprobe.probes import Training, Weights
from relprobe.probes._design import Basis, basis_of
from relprobe.scoring.targets import target_of

_CHUNK_ROWS = 256
# A standard deviation is rounding error if it is below either of these shares.
_ROUNDING_SHARE_OF_MEAN = 1e-5
_ROUNDING_SHARE_OF_LARGEST_DEVIATION = 1e-7


class Scaling(NamedTuple):
    mean: Array
    scale: Array
    """1 / standard deviation, or 0 for a feature that varies by no more than rounding."""

    def raw(self, weight: Array, bias: Array) -> Weights:
        """Convert a weight and a bias on standardised features to ones on the raw features."""
        weight = (weight * self.scale[:, None]).astype(np.float32)
        return {"weight": weight, "bias": bias - self.mean.astype(np.float64) @ weight}


def standardise(features: Array) -> tuple[Array, Scaling]:
    mean = features.mean(axis=0, dtype=np.float64).astype(np.float32)
    centred = np.subtract(features, mean, dtype=np.float32)
    sum_of_squares = np.zeros(len(mean))
    for start in range(0, len(centred), _CHUNK_ROWS):
        chunk = centred[start : start + _CHUNK_ROWS]
        sum_of_squares += np.einsum("ij,ij->j", chunk, chunk)
    deviation = np.sqrt(sum_of_squares / len(centred))
    rounding_error = np.maximum(
        _ROUNDING_SHARE_OF_MEAN * np.abs(mean),
        _ROUNDING_SHARE_OF_LARGEST_DEVIATION * deviation.max(),
    )
    varies = deviation > rounding_error
    scale = np.divide(1, deviation, out=np.zeros_like(deviation), where=varies).astype(np.float32)
    centred *= scale
    return centred, Scaling(mean, scale)


def prepared(training: Training) -> tuple[Basis, Scaling]:
    """The basis and scaling of the standardised features. Fits cache it with `Training.shared`."""
    features, scaling = standardise(training.features)
    return basis_of(features, training.n_fit, training.device), scaling


def affine(weights: Weights, features: Array) -> Array:
    """The logits  features @ weight + bias.

    They are in float64, because a feature with a large mean and a small variance would cancel in
    float32.
    """
    weight = weights["weight"].astype(np.float64)
    # Without rows there is one empty chunk, because `vstack` needs at least one array.
    starts = range(0, max(len(features), 1), _CHUNK_ROWS)
    chunks = (features[start : start + _CHUNK_ROWS] for start in starts)
    return np.vstack([chunk @ weight + weights["bias"] for chunk in chunks])


def predict(weights: Weights, features: Array) -> Array:
    return np.asarray(target_of(weights).from_logits(affine(weights, features)))
