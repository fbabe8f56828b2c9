"""An affine map to the final representation, read through the model's own norm and head."""

from collections.abc import Iterator

import numpy as np

from relprobe.arrays import Array, log_softmax
from relprobe.probes import Weights
from relprobe.scoring.head import Head

_MAX_FLOAT64_SIDE = 2_048


def ranks(full_rank: int) -> list[int]:
    """The powers of two below `full_rank`."""
    n_powers = max(full_rank - 1, 0).bit_length()
    return [2**power for power in range(n_powers)]


def for_decomposition(matrix: Array) -> Array:
    """The matrix in the type in which its Gram matrix is decomposed.

    A Gram matrix has the square of the condition number, so that is float64 unless it is too slow.
    """
    is_small = min(matrix.shape) <= _MAX_FLOAT64_SIDE
    return matrix.astype(np.float64 if is_small else np.float32, copy=False)


def gram_of(matrix: Array) -> Array:
    matrix = for_decomposition(matrix)
    return np.asarray(matrix.T @ matrix)


def leading_eigenvectors(gram: Array) -> Array:
    """The eigenvectors of a symmetric matrix as columns, from the largest eigenvalue down."""
    _, eigenvectors = eigenpairs(gram)
    return np.ascontiguousarray(eigenvectors[:, ::-1], np.float32)


def eigenpairs(gram: Array) -> tuple[Array, Array]:
    """The eigenvalues, in ascending order, and the eigenvectors. NumPy would use float64."""
    from scipy.linalg import eigh

    eigenvalues, eigenvectors = eigh(gram, driver="evd")
    return eigenvalues, eigenvectors


class Images:
    """Mapped rows m, reduced to what the head needs to read  β m + offset  for any β.

    The rows are `coordinates @ directions.T`, for orthonormal directions, and are never formed.
    Without `directions`, the coordinates are the rows.
    """

    def __init__(
        self, head: Head, offset: Array, coordinates: Array, directions: Array | None = None
    ) -> None:
        self._head = head
        self._width = len(offset)
        offset = offset.astype(np.float64)
        rows = head.rows.astype(np.float64)
        if head.centred:
            offset = offset - offset.mean()
            rows = rows - rows.mean(axis=0)
        self._offset_products = offset @ rows
        self._offset_square = offset @ offset

        vectors = np.column_stack([rows, offset, np.ones_like(offset)])
        if directions is not None:
            vectors = directions.T @ vectors
        coordinates = coordinates.astype(np.float64)
        products = coordinates @ vectors
        self._products = products[:, :-2]
        self._products_with_offset = products[:, -2]
        self._squares = np.einsum("ij,ij->i", coordinates, coordinates)
        if head.centred:
            self._squares -= np.square(products[:, -1]) / self._width

    def log_probs(self, beta: float = 1) -> Array:
        cross_terms = 2 * beta * self._products_with_offset
        squares = beta**2 * self._squares + cross_terms + self._offset_square
        products = beta * self._products + self._offset_products
        return np.asarray(log_softmax(self._head.logits_from(products, squares / self._width)))


def truncations(
    head: Head, offset: Array, mapped: Array, directions: Array, full_rank: int
) -> Iterator[tuple[int, Images]]:
    """For each of `ranks`, the mapped rows after projection onto that many leading directions."""
    lower_ranks = ranks(full_rank)
    coordinates = mapped @ directions[:, : max(lower_ranks, default=0)]
    for rank in lower_ranks:
        yield rank, Images(head, offset, coordinates[:, :rank], directions[:, :rank])


def calibrated(weights: Weights, log_probs: Array) -> Array:
    if "calibration_scale" not in weights:
        return log_probs
    scaled = weights["calibration_scale"] * log_probs + weights["calibration_bias"]
    return np.asarray(log_softmax(scaled))


def predict(weights: Weights, features: Array) -> Array:
    mapped = (features - weights["origin"]) @ weights["map"]
    head = Head.among(weights)
    return calibrated(weights, head(mapped + weights["offset"]))
