"""The predictor that ignores the context."""

import numpy as np

from relprobe.arrays import Array
from relprobe.config import Method
from relprobe.probes import Fit, Training, Weights


class Settings(Method):
    """The mean training answer. It has no layer."""

    needs = ()
    predicts = ("answers", "numbers")


def fit(training: Training, settings: Settings) -> Fit:
    return Fit({"bias": training.target.constant(training.values)} | training.target.marks)


def predict(weights: Weights, features: Array) -> Array:
    return np.tile(weights["bias"], (len(features), 1))
