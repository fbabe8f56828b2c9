"""Features as the solver takes them: their products, their spectrum, and the rows' own space."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from relprobe.arrays import Array, namespace, to_device

_SKETCH_ROWS = 2_048
_MOST_GRAM_ROWS = 2_048  # Beyond this, the decomposition takes longer than it saves.


class Design:
    """Centred features in float32. Sparse ones are centred on the fly, through `mean`."""

    def __init__(self, matrix: Any, mean: Array | None = None) -> None:
        self.matrix, self.mean = matrix, mean

    def __getitem__(self, rows: slice) -> "Design":
        return Design(self.matrix[rows], self.mean)

    @property
    def is_large(self) -> bool:
        """Whether an iteration costs enough to stop short of what only arithmetic could tell."""
        return bool(self.matrix.shape[0] * self.matrix.shape[1] >= 2_000_000)

    def times(self, weight: Any) -> Any:
        product = self.matrix @ _single(weight)
        return product if self.mean is None else product - self.mean @ weight

    def transposed_times(self, residual: Any) -> Any:
        if self.mean is None:
            return (_single(residual).T @ self.matrix).T  # BLAS is faster this way round.
        return self.matrix.T @ _single(residual) - np.outer(self.mean, residual.sum(axis=0))

    def logits(self, parameters: Any) -> Any:
        return _mirrored(self.times, parameters[:-1]) + parameters[-1]

    def gradient(self, residual: Any) -> Any:
        return _mirrored(self.transposed_times, residual)


def _single(array: Any) -> Any:
    xp = namespace(array)
    return xp.asarray(array, dtype=xp.float32)


def _mirrored(product: Callable[[Any], Any], columns: Any) -> Any:
    """With two answers each column is the other's negative, so a matrix-vector product does."""
    if columns.shape[1] != 2:
        return product(columns)
    first = product(columns[:, :1])
    return namespace(columns).hstack([first, -first])


class Spectrum(NamedTuple):
    """The covariance, as its top directions and one variance for all the others."""

    directions: Any
    """`None` where the features are themselves the principal components."""
    variances: Any
    rest: float = 0

    def inverse(self, curvature: Any, penalty: float) -> Callable[[Any], Any]:
        """Multiplication by the inverse of  covariance ⊗ curvature + penalty."""
        xp = namespace(curvature)
        bends, axes = xp.linalg.eigh(curvature)
        bends = xp.clip(bends, 1e-10, None)
        inside = 1 / (self.variances[:, None] * bends + penalty)
        outside = 1 / (self.rest * bends + penalty)

        def apply(gradient: Any) -> Any:
            turned = gradient @ axes
            if self.directions is None:
                turned[:-1] *= inside
            else:
                along = (self.directions.T @ turned[:-1]) * (inside - outside)
                turned[:-1] = turned[:-1] * outside + self.directions @ along
            turned[-1] /= bends
            return turned @ axes.T

        return apply


class Search(NamedTuple):
    """The rows of the fits that choose a penalty, with the spectrum of the fitting rows alone.

    Those fits stop early. A spectrum of all rows would leave them with weights along directions
    that only the validation rows have, and a small penalty would then look better than it is.
    """

    fitting: Design
    validation: Design
    spectrum: Spectrum
    widen: Callable[[Any], Any] = lambda parameters: parameters
    """From parameters on these designs to parameters on the basis's."""


class Basis(NamedTuple):
    """A design, and all that the fits on it share."""

    design: Design
    spectrum: Spectrum
    lift: Callable[[Array], Array]
    """From weights on this design to weights on the features."""
    search: Search
    device: str | None = None


def basis_of(features: Any, n_fit: int, device: str | None = None, rank: int = 256) -> Basis:
    """For centred dense features, or for sparse ones as they are."""
    is_dense = isinstance(features, np.ndarray)
    mean = None if is_dense else np.asarray(features.mean(axis=0), np.float64).ravel()
    rows, width = features.shape
    if rows <= min(width, _MOST_GRAM_ROWS) and device is None:
        return _in_row_space(Design(features, mean), n_fit)
    design = Design(to_device(features, device), mean)
    fitting = design[:n_fit]
    search = Search(fitting, design[n_fit:], _sketch(fitting, rank, device))
    return Basis(design, _sketch(design, rank, device), np.asarray, search, device)


def _in_row_space(design: Design, n_fit: int) -> Basis:
    """Penalised weights lie in the span of the rows, so its principal components lose nothing."""
    matrix = design.matrix.astype(np.float64)
    gram = matrix @ matrix.T
    gram = gram if design.mean is None else gram.toarray()
    gram = gram - gram.mean(axis=0) - gram.mean(axis=1, keepdims=True) + gram.mean()
    squares, turn = _eigenpairs(gram)
    components = Design((turn * np.sqrt(squares)).astype(np.float32))
    back = turn / np.sqrt(squares)
    return Basis(
        components,
        Spectrum(None, squares / len(gram)),
        lambda weight: np.asarray(design.transposed_times(back @ weight)),
        _in_space_of_first(components.matrix, n_fit),
    )


def _in_space_of_first(features: Array, n_fit: int) -> Search:
    mean = features[:n_fit].mean(axis=0, dtype=np.float64)
    centred = features - mean
    squares, turn = _eigenpairs(centred[:n_fit].T @ centred[:n_fit])

    def widen(parameters: Array) -> Array:
        weight = turn @ parameters[:-1]
        return np.vstack([weight, parameters[-1] - mean @ weight])

    components = Design((centred @ turn).astype(np.float32))
    return Search(components[:n_fit], components[n_fit:], Spectrum(None, squares / n_fit), widen)


def _sketch(design: Design, rank: int, device: str | None) -> Spectrum:
    """A randomised eigendecomposition, on evenly spaced rows. It sets the speed, not the result."""
    sample = design[:: -(-design.matrix.shape[0] // _SKETCH_ROWS)]
    rows, width = sample.matrix.shape
    noise = np.random.default_rng(0).standard_normal((rows, min(rank, rows, width)), np.float32)
    span = _principal(sample.transposed_times(to_device(noise, device)))[0]
    # The Nyström form: with B = X Q orthonormal, Xᵀ B has the covariance's top eigenpairs.
    directions, variances = _principal(sample.transposed_times(_principal(sample.times(span))[0]))
    variances = variances / rows
    return Spectrum(directions, variances, float(variances.min()) if len(variances) else 0)


def _eigenpairs(gram: Any) -> tuple[Any, Any]:
    """Less those that are rounding."""
    squares, turn = namespace(gram).linalg.eigh(gram)
    kept = squares > 1e-10 * squares[-1:].sum() + 1e-30
    return squares[kept], turn[:, kept]


def _principal(matrix: Any) -> tuple[Any, Any]:
    """Left singular vectors and squared singular values."""
    xp = namespace(matrix)
    matrix = xp.asarray(matrix, dtype=xp.float64)
    squares, turn = _eigenpairs(matrix.T @ matrix)
    return matrix @ (turn / xp.sqrt(squares)), squares
