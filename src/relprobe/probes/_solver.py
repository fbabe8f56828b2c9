"""Minimise  mean KL(p ‖ softmax(X W + b)) + λ/2 ‖W‖²  by preconditioned L-BFGS.

The Hessian is close to C ⊗ A + λ, where C is the features' covariance and A the mean curvature of
the softmax. That is cheap to invert on C's top directions, and L-BFGS learns the rest. Logits are
linear in the step, so a line search needs no pass over X, and an iteration takes two.

Parameters are one array of (width + 1) × answers, with the bias as its last row.
"""

from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from relprobe.arrays import Array, log_softmax, namespace, to_device, to_numpy
from relprobe.metrics import kl_rows, log_mean

PENALTIES = tuple(10 ** (exponent / 2) for exponent in range(6, -13, -1))
PATH_TOLERANCE = 1e-4
FINAL_TOLERANCE = 1e-8
MAX_ITERATIONS = 20_000  # Fewer rows than features, at the least penalty, can take thousands.
_PAST_THE_BEST = 1.03  # The path ends once the validation KL is this many times its lowest.
_HISTORY = 10
_SKETCH_ROWS = 2_048


class Design:
    """Centred features in float32. Sparse ones are centred on the fly, through `mean`."""

    def __init__(self, matrix: Any, mean: Array | None = None) -> None:
        self.matrix, self.mean = matrix, mean

    def __getitem__(self, rows: slice) -> "Design":
        return Design(self.matrix[rows], self.mean)

    def times(self, weight: Any) -> Any:
        product = self.matrix @ _single(weight)
        return product if self.mean is None else product - self.mean @ weight

    def transposed_times(self, residual: Any) -> Any:
        product = self.matrix.T @ _single(residual)
        return product if self.mean is None else product - np.outer(self.mean, residual.sum(axis=0))

    def logits(self, parameters: Any) -> Any:
        return self.times(parameters[:-1]) + parameters[-1]


def _single(array: Any) -> Any:
    xp = namespace(array)
    return xp.asarray(array, dtype=xp.float32)


class Spectrum(NamedTuple):
    """The covariance, as its top directions and one variance for all the others."""

    directions: Any
    variances: Any
    rest: float

    def inverse(self, probs: Any, penalty: float) -> Callable[[Any], Any]:
        """Multiplication by the inverse of the approximate Hessian at these predictions."""
        xp = namespace(probs)
        curvature = (xp.diag(probs.sum(axis=0)) - probs.T @ probs) / len(probs)
        # The softmax ignores a shift of all logits. Without a bend there, rounding would be chased.
        bends, axes = xp.linalg.eigh(curvature + 1 / len(curvature))
        bends = xp.clip(bends, 1e-10, None)
        outside = 1 / (self.rest * bends + penalty)
        inside = 1 / (self.variances[:, None] * bends + penalty) - outside

        def apply(gradient: Any) -> Any:
            turned = gradient @ axes
            along = self.directions.T @ turned[:-1]
            turned[:-1] = turned[:-1] * outside + self.directions @ (along * inside)
            turned[-1] /= bends
            return turned @ axes.T

        return apply


def spectrum(design: Design, rank: int, device: str | None) -> Spectrum:
    """A randomised eigendecomposition, on evenly spaced rows. It sets the speed, not the result."""
    sample = design[:: -(-design.matrix.shape[0] // _SKETCH_ROWS)]
    rows, width = sample.matrix.shape
    noise = np.random.default_rng(0).standard_normal((rows, min(rank, rows, width)), np.float32)
    basis = _orthonormal(sample.transposed_times(to_device(noise, device)))
    # The Nyström form: with B = X Q orthonormal, Xᵀ B has the covariance's top eigenpairs.
    factor = sample.transposed_times(_orthonormal(sample.times(basis)))
    directions, variances = _principal(factor)
    variances = variances / rows
    return Spectrum(directions, variances, float(variances.min()) if len(variances) else 0)


def _principal(matrix: Any) -> tuple[Any, Any]:
    """Left singular vectors and squared singular values, less those that are rounding."""
    xp = namespace(matrix)
    matrix = xp.asarray(matrix, dtype=xp.float64)
    squares, turn = xp.linalg.eigh(matrix.T @ matrix)
    kept = squares > 1e-10 * squares[-1:].sum() + 1e-30
    return matrix @ (turn[:, kept] / xp.sqrt(squares[kept])), squares[kept]


def _orthonormal(matrix: Any) -> Any:
    return _principal(matrix)[0]


class Solution(NamedTuple):
    parameters: Any
    converged: bool
    iterations: int


def minimise(
    design: Design, targets: Any, penalty: float, start: Any, shape: Spectrum, tolerance: float
) -> Solution:
    """Stop when the quadratic model promises to lower the objective by under `tolerance` of it."""
    xp = namespace(targets)
    entropy = -float((targets * xp.log(xp.clip(targets, 1e-300, None))).sum()) / len(targets)
    parameters, logits = start, design.logits(start)
    log_probs = log_softmax(logits)
    history: deque[tuple[Any, Any, float]] = deque(maxlen=_HISTORY)
    step = previous = None
    for iteration in range(MAX_ITERATIONS):
        probs, weight = xp.exp(log_probs), parameters[:-1]
        residual = (probs - targets) / len(targets)
        gradient = xp.vstack(
            [design.transposed_times(residual) + penalty * weight, residual.sum(axis=0)[None]]
        )
        if step is not None and (bend := _dot(step, change := gradient - previous)) > 0:
            history.append((step, change, bend))
        if iteration % 5 == 0:
            inverse = shape.inverse(probs, penalty)
        direction = -_two_loops(gradient, history, inverse)

        kl = -_dot(targets, log_probs) / len(targets) - entropy
        objective = kl + penalty / 2 * _dot(weight, weight)
        slope = _dot(gradient, direction)
        if abs(slope) / 2 <= tolerance * objective + 1e-14:
            return Solution(parameters, True, iteration)

        moves = design.logits(direction)
        pull = penalty * _dot(weight, direction[:-1]) - _dot(targets, moves) / len(targets)
        stiffness = penalty * _dot(direction[:-1], direction[:-1])
        length, log_probs = _line_search(logits, moves, slope, pull, stiffness)
        step, previous = length * direction, gradient
        parameters, logits = parameters + step, logits + length * moves
    return Solution(parameters, False, MAX_ITERATIONS)


def _dot(first: Any, second: Any) -> float:
    return float(first.reshape(-1) @ second.reshape(-1))


def _two_loops(gradient: Any, history: deque[tuple[Any, Any, float]], inverse: Any) -> Any:
    shares = []
    for step, change, bend in reversed(history):
        shares.append(_dot(step, gradient) / bend)
        gradient = gradient - shares[-1] * change
    result = inverse(gradient)
    for (step, change, bend), share in zip(history, reversed(shares), strict=True):
        result += (share - _dot(change, result) / bend) * step
    return result


def _line_search(
    logits: Any, moves: Any, slope: float, pull: float, stiffness: float
) -> tuple[float, Any]:
    """Newton's method, kept inside a bracket, until the slope along the line has fallen by 80%."""
    xp = namespace(logits)
    low, high, proposal = 0.0, np.inf, 1.0
    for _ in range(50):
        length = proposal
        log_probs = log_softmax(logits + length * moves)
        weighted = xp.exp(log_probs) * moves
        means = weighted.sum(axis=1)
        first = float(means.mean()) + pull + length * stiffness
        if abs(first) <= 0.2 * abs(slope):
            break
        second = (_dot(weighted, moves) - _dot(means, means)) / len(moves) + stiffness
        low, high = (length, high) if first < 0 else (low, length)
        proposal = min(length - first / max(second, 1e-300), 10 * length)
        if not low < proposal < high:
            proposal = (low + high) / 2
    return length, log_probs


class Path(NamedTuple):
    """A penalised fit, with the choice that led to it."""

    parameters: Array
    before_refit: Array
    """The parameters at the chosen penalty before the validation rows were let in."""
    notes: dict[str, Any]


def fit_path(
    design: Design,
    probs: Array,
    n_fit: int,
    penalty: float | None = None,
    device: str | None = None,
    rank: int = 256,
) -> Path:
    """Choose the penalty on the rows from `n_fit` on, unless it is given, and refit on all rows.

    The path starts at the constant predictor, an infinite penalty, and each fit starts at the last.
    """
    probs = probs / probs.sum(axis=1, keepdims=True, dtype=np.float64)  # or there is no minimum
    targets, shape = to_device(probs, device), spectrum(design, rank, device)
    fitting, validation = design[:n_fit], design[n_fit:]

    def constant(rows: Array) -> Any:
        parameters = np.zeros((design.matrix.shape[1] + 1, probs.shape[1]))
        parameters[-1] = log_mean(rows)
        return to_device(parameters, device)

    def validation_kl(parameters: Any) -> float:
        log_probs = to_numpy(log_softmax(validation.logits(parameters)))
        return float(kl_rows(probs[n_fit:], log_probs).mean())

    best = current = constant(probs[:n_fit])
    lowest, chosen = validation_kl(best) if penalty is None else np.inf, None
    for candidate in PENALTIES if penalty is None else (penalty,):
        current = minimise(fitting, targets[:n_fit], candidate, current, shape, PATH_TOLERANCE)[0]
        kl = validation_kl(current)
        if kl < lowest - 1e-12:
            best, lowest, chosen = current, kl, candidate
        elif kl > _PAST_THE_BEST * lowest:
            break

    if chosen is None:
        solution = Solution(constant(probs), True, 0)
    else:
        solution = minimise(design, targets, chosen, best, shape, FINAL_TOLERANCE)
    notes = {
        "penalty": chosen,
        "validation_kl": lowest,
        "converged": solution.converged,
        "iterations": solution.iterations,
    }
    return Path(to_numpy(solution.parameters), to_numpy(best), notes)
