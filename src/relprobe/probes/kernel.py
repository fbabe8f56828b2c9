"""KL-RP on a Gaussian kernel's features: a non-linear probe with one optimum and no schedule."""

import numpy as np

from relprobe.arrays import Array
from relprobe.config import Method
from relprobe.config.values import Count
from relprobe.probes import Fit, Training, Weights, _linear, klrp
from relprobe.probes._design import basis_of
from relprobe.probes._path import PENALTIES, fit_path


class Settings(Method):
    """A non-linear probe: the objective of `klrp` with a Gaussian kernel on standardised features.

    Verdicts use it to ask whether a linear probe is enough.
    """

    validates = True
    passes = 2_000
    uses = (klrp.Settings,)

    landmarks: Count = 1_000
    """The kernel is measured against at most this many training rows."""


def _similarities(weights: Weights, features: Array) -> Array:
    """Squared distances are in units of their mean, so no width needs choosing."""
    points, marks = (features - weights["mean"]) * weights["scale"], weights["landmarks"]
    squares = np.square(points).sum(axis=1)[:, None] + np.square(marks).sum(axis=1)
    unit = max(np.count_nonzero(weights["scale"]), 1)
    return np.asarray(np.exp((points @ marks.T - squares / 2) / unit))


def fit(training: Training, settings: Settings) -> Fit:
    features, scaling = _linear.standardise(training.features)
    chosen = np.random.default_rng(training.seed).permutation(len(features))[: settings.landmarks]
    weights = scaling._asdict() | {"landmarks": features[chosen]}
    similarities = _similarities(weights, training.features).astype(np.float64)
    # Nyström's features: their products are the kernel, so the penalty is the kernel's norm.
    values, turn = np.linalg.eigh(similarities[chosen])
    whitening = turn[:, values > 1e-4] / np.sqrt(values[values > 1e-4])
    centre = similarities.mean(axis=0)
    basis = basis_of(((similarities - centre) @ whitening).astype(np.float32), training.n_fit)
    path = fit_path(basis, training, [penalty / 1_000 for penalty in PENALTIES])
    weight = whitening @ path.parameters[:-1]
    affine = {"dual": weight, "bias": path.parameters[-1] - centre @ weight}
    return Fit(weights | affine, path.notes)


def predict(weights: Weights, features: Array) -> Array:
    affine = {"weight": weights["dual"], "bias": weights["bias"]}
    return _linear.predict(affine, _similarities(weights, features))
