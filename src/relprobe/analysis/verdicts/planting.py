"""Targets that are linear or bent in given representations, and as peaked as given answers."""

import numpy as np

from relprobe.arrays import Array, log_softmax
from relprobe.probes._linear import standardise
from relprobe.scoring import metrics
from relprobe.scoring.targets import DISTRIBUTION, Target

_SCALE_RANGE = (1e-3, 50)
_HIDDEN_UNITS = 4
_BISECTION_STEPS = 12
_BIAS_STEPS = 6
_MAX_LOG_MEAN_ERROR = 3  # A step of the bias corrects at most this much.


def linear_targets(
    features: Array, values: Array, rng: np.random.Generator, target: Target = DISTRIBUTION
) -> Array:
    """Targets whose logits lie along random directions of the standardised features."""
    directions = rng.standard_normal((features.shape[1], values.shape[1]), np.float32)
    logits = standardise(features)[0] @ directions
    return as_peaked(logits, values) if target is DISTRIBUTION else _as_spread(logits, values)


def bent_targets(
    features: Array, values: Array, rng: np.random.Generator, target: Target = DISTRIBUTION
) -> Array:
    """Targets whose logits are half linear, by variance, and half from a random hidden layer.

    Its units take absolute values, so a linear probe can learn little of that half.
    """
    scaled, _ = standardise(features)
    width = features.shape[1]
    k = values.shape[1]
    linear_logits = scaled @ rng.standard_normal((width, k), np.float32)
    hidden = np.abs(scaled @ rng.standard_normal((width, _HIDDEN_UNITS), np.float32))
    bent_logits = hidden @ rng.standard_normal((_HIDDEN_UNITS, k), np.float32)
    if target is DISTRIBUTION:
        return as_peaked(_of_unit_variance(linear_logits) + _of_unit_variance(bent_logits), values)
    return _as_spread(standardise(linear_logits)[0] + standardise(bent_logits)[0], values)


def _as_spread(planted: Array, numbers: Array) -> Array:
    """The planted numbers, with the mean and the standard deviation of each column of `numbers`."""
    standardised = standardise(planted)[0].astype(np.float64)
    return np.asarray(standardised * numbers.std(axis=0) + numbers.mean(axis=0))


def _of_unit_variance(logits: Array) -> Array:
    """The logits, scaled so that the part of them that moves a softmax has a variance of 1."""
    logits = logits - logits.mean(axis=0)
    logits = logits - logits.mean(axis=1, keepdims=True)
    return np.asarray(logits / max(logits.std(), 1e-12))


def as_peaked(logits: Array, probs: Array) -> Array:
    """The softmax of the logits, scaled and shifted to resemble `probs`.

    It has the same mean as `probs`, and the same KL from that mean. The scale is found by bisection
    on its logarithm.
    """
    logits = (logits - logits.mean(axis=0)).astype(np.float64) / max(logits.std(), 1e-12)
    target_log_mean = metrics.log_mean(probs)
    target_kl = metrics.kl_rows(probs, target_log_mean).mean()
    low, high = np.log(_SCALE_RANGE)
    for _ in range(_BISECTION_STEPS):
        scale = np.exp((low + high) / 2)
        planted = _with_mean(logits, scale, target_log_mean)
        kl = metrics.kl_rows(planted, metrics.log_mean(planted)).mean()
        if kl < target_kl:
            low = np.log(scale)
        else:
            high = np.log(scale)
    return planted


def _with_mean(logits: Array, scale: float, target_log_mean: Array) -> Array:
    """The softmax of the scaled logits, with a bias that brings its mean close to the target."""
    step_size = max(1, scale / 3)
    bias = target_log_mean.copy()
    for _ in range(_BIAS_STEPS):
        planted = np.exp(log_softmax(scale * logits + bias))
        error = target_log_mean - metrics.log_mean(planted)
        bias += step_size * np.clip(error, -_MAX_LOG_MEAN_ERROR, _MAX_LOG_MEAN_ERROR)
    return np.asarray(planted)
