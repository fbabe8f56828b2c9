"""The full relational map: ridge regression from f(s) to the prompt's final representation."""

from collections.abc import Iterator, Sequence

import numpy as np

from relprobe.arrays import Array
from relprobe.config import Method
from relprobe.config.values import Positive
from relprobe.probes import Fit, Training, _linear, _relational
from relprobe.scoring.head import Head
from relprobe.scoring.metrics import kl_rows

PENALTIES = tuple(10 ** (exponent / 2) for exponent in range(8, -9, -1))


class Settings(Method):
    """The map that LRE estimates, fitted by ridge regression on standardised features."""

    needs = ("activations", "finals")
    version = 3
    version_key = "ridge.Settings"
    is_linear = True
    validates = True
    passes = 20_000

    penalty: Positive | None = None
    """λ in `mean ‖z − W f − b‖² + λ ‖W‖²`. If absent, it is chosen on validation rows by KL."""


def _validation_kls(
    training: Training, features: Array, penalties: Sequence[float]
) -> Iterator[float]:
    """The validation KL at each penalty, from one decomposition of the fitting rows."""
    n_fit = training.n_fit
    origin = features[:n_fit].mean(axis=0)
    offset = training.extra["finals"][:n_fit].mean(axis=0)
    fitting = features[:n_fit] - origin
    validation = features[n_fit:] - origin
    targets = training.extra["finals"][:n_fit] - offset
    if n_fit < features.shape[1]:  # The Gram matrix of the rows is then the smaller one.
        gram = _relational.gram_of(fitting.T)
        validation = validation.astype(gram.dtype) @ fitting.T
    else:
        gram = _relational.gram_of(fitting)
        targets = fitting.T.astype(gram.dtype) @ targets
    eigenvalues, eigenvectors = _relational.eigenpairs(gram)
    rotated_validation = validation @ eigenvectors
    rotated_targets = eigenvectors.T @ targets
    head = Head.among(training.extra)
    for penalty in penalties:
        shrinkage = 1 / (eigenvalues.clip(0) + n_fit * penalty)
        log_probs = head((rotated_validation * shrinkage) @ rotated_targets + offset)
        yield float(kl_rows(training.probs[n_fit:], log_probs).mean())


def _solve(features: Array, targets: Array, penalty: float) -> tuple[Array, Array]:
    """The map between centred rows, and the Gram matrix of the values that it fits."""
    from scipy.linalg import cho_factor, cho_solve

    n_rows, width = features.shape
    precise = features.astype(np.float64)
    gram = precise @ precise.T if n_rows < width else precise.T @ precise
    gram[np.diag_indices_from(gram)] += n_rows * penalty
    factor = cho_factor(gram, overwrite_a=True)
    if n_rows < width:
        weights = (precise.T @ cho_solve(factor, targets)).astype(np.float32)
        return weights, _relational.gram_of(features @ weights)
    del precise
    covariance = features.T @ targets
    weights = cho_solve(factor, covariance).astype(np.float32)
    # By the normal equations, XᵀX W is XᵀZ − nλW.
    fitted_covariance = covariance - n_rows * penalty * weights
    return weights, _relational.for_decomposition(weights.T) @ fitted_covariance


def fit(training: Training, settings: Settings) -> Fit:
    features, scaling = _linear.standardise(training.features)
    candidates = (settings.penalty,) if settings.penalty else PENALTIES
    validation_kls = list(_validation_kls(training, features, candidates))
    penalty = candidates[int(np.argmin(validation_kls))]

    finals = training.extra["finals"]
    offset = finals.mean(axis=0)
    standardised_map, fitted_gram = _solve(features, finals - offset, penalty)
    raw_map = scaling.scale[:, None] * standardised_map
    head = Head.among(training.extra)
    full_rank = min(features.shape)

    def by_rank(test_features: Array) -> Iterator[tuple[int, Array]]:
        """Reduced-rank regression keeps the directions in which the fitted values vary most."""
        directions = _relational.leading_eigenvectors(fitted_gram)
        mapped = (test_features - scaling.mean) @ raw_map
        n_directions = min(len(features), len(offset))
        for rank, images in _relational.truncations(head, offset, mapped, directions, n_directions):
            yield rank, images.log_probs()

    weights = {"origin": scaling.mean, "map": raw_map, "offset": offset} | head.arrays()
    notes = {"penalty": penalty, "validation_kl": min(validation_kls), "rank": full_rank}
    return Fit(weights, notes, by_rank)


predict = _relational.predict
