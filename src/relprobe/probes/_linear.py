"""Standardised features, and the softmax of an affine function of them."""

from typing import NamedTuple

import numpy as np

from relprobe.arrays import Array, log_softmax
from relprobe.probes import Training, Weights
from relprobe.probes._design import Basis, basis_of

_CHUNK = 256


class Scaling(NamedTuple):
    mean: Array
    scale: Array
    """1 / standard deviation, or 0 for a feature that varies by no more than rounding."""

    def raw(self, weight: Array, bias: Array) -> Weights:
        """The same function of the features as they came."""
        weight = (weight * self.scale[:, None]).astype(np.float32)
        return {"weight": weight, "bias": bias - self.mean.astype(np.float64) @ weight}


def standardise(features: Array) -> tuple[Array, Scaling]:
    mean = features.mean(axis=0, dtype=np.float64).astype(np.float32)
    centred = np.subtract(features, mean, dtype=np.float32)
    squares = np.zeros(len(mean))
    for start in range(0, len(centred), _CHUNK):
        chunk = centred[start : start + _CHUNK]
        squares += np.einsum("ij,ij->j", chunk, chunk)
    deviation = np.sqrt(squares / len(centred))
    varies = deviation > np.maximum(1e-5 * np.abs(mean), 1e-7 * deviation.max())
    scale = np.divide(1, deviation, out=np.zeros_like(deviation), where=varies).astype(np.float32)
    centred *= scale
    return centred, Scaling(mean, scale)


def prepared(training: Training) -> tuple[Basis, Scaling]:
    """For `Training.shared`."""
    features, scaling = standardise(training.features)
    return basis_of(features, training.n_fit, training.device), scaling


def affine(weights: Weights, features: Array) -> Array:
    """In float64: a feature with a large mean and a small variance would cancel in float32."""
    weight, rows = weights["weight"].astype(np.float64), range(0, len(features) or 1, _CHUNK)
    return np.vstack([features[at : at + _CHUNK] @ weight + weights["bias"] for at in rows])


def predict(weights: Weights, features: Array) -> Array:
    return np.asarray(log_softmax(affine(weights, features)))
