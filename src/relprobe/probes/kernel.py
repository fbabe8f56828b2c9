"""KL-RP on a Gaussian kernel's features: a non-linear probe with one optimum and no schedule."""

from typing import NamedTuple

import numpy as np

from relprobe.arrays import Array
from relprobe.config import Method
from relprobe.config.values import Count
from relprobe.probes import Fit, Training, Weights, _linear, klrp
from relprobe.probes._design import Basis, basis_of
from relprobe.probes._path import PENALTIES, fit_path

_KERNEL_PENALTIES = tuple(penalty / 1_000 for penalty in PENALTIES)
_MIN_EIGENVALUE = 1e-4


class Settings(Method):
    """A non-linear probe: the objective of `klrp` with a Gaussian kernel on standardised features.

    Verdicts use it to ask whether a linear probe is enough.
    """

    predicts = ("answers", "numbers")
    validates = True
    passes = 2_000
    uses = (klrp.Settings,)

    landmarks: Count = 1_000
    """The kernel is measured against at most this many training rows."""


def _similarities(weights: Weights, features: Array) -> Array:
    """The kernel between each row and each landmark.

    Squared distances are in units of their mean, so there is no bandwidth to choose.
    """
    points = (features - weights["mean"]) * weights["scale"]
    landmarks = weights["landmarks"]
    squared_norms = np.square(points).sum(axis=1)[:, None] + np.square(landmarks).sum(axis=1)
    n_varying_features = max(np.count_nonzero(weights["scale"]), 1)
    return np.asarray(np.exp((points @ landmarks.T - squared_norms / 2) / n_varying_features))


class _Embedding(NamedTuple):
    """The training rows in the kernel's feature space. It does not depend on their targets."""

    weights: Weights
    whitening: Array
    centre: Array
    basis: Basis


def _embed(training: Training, n_landmarks: int) -> _Embedding:
    features, scaling = _linear.standardise(training.features)
    rng = np.random.default_rng(training.seed)
    landmark_rows = rng.permutation(len(features))[:n_landmarks]
    weights = scaling._asdict() | {"landmarks": features[landmark_rows]}
    similarities = _similarities(weights, training.features).astype(np.float64)

    # These are Nyström features. Their dot products are the kernel, so the penalty is its norm.
    eigenvalues, eigenvectors = np.linalg.eigh(similarities[landmark_rows])
    is_kept = eigenvalues > _MIN_EIGENVALUE
    whitening = eigenvectors[:, is_kept] / np.sqrt(eigenvalues[is_kept])
    centre = similarities.mean(axis=0)
    basis = basis_of(((similarities - centre) @ whitening).astype(np.float32), training.n_fit)
    return _Embedding(weights, whitening, centre, basis)


def _embeddings(training: Training) -> dict[tuple[int, int], _Embedding]:
    """The cache of the embeddings of these features, by seed and number of landmarks."""
    return {}


def fit(training: Training, settings: Settings) -> Fit:
    embeddings = training.shared(_embeddings)
    key = (training.seed, settings.landmarks)
    if key not in embeddings:
        embeddings[key] = _embed(training, settings.landmarks)
    weights, whitening, centre, basis = embeddings[key]

    path = fit_path(basis, training, _KERNEL_PENALTIES)
    dual = whitening @ path.parameters[:-1]
    bias = path.parameters[-1] - centre @ dual
    return Fit(weights | {"dual": dual, "bias": bias} | training.target.marks, path.notes)


def predict(weights: Weights, features: Array) -> Array:
    affine = weights | {"weight": weights["dual"]}
    return _linear.predict(affine, _similarities(weights, features))
