"""Minimise  mean loss(X W + b) + λ/2 ‖W‖²  by preconditioned L-BFGS.

The Hessian is close to C ⊗ A + λ, where C is the features' covariance and A the mean curvature of
the loss. That is cheap to invert on C's top directions, and L-BFGS learns the rest. Logits are
linear in the step, so a line search needs no pass over X, and an iteration takes two.

Parameters are one array of (width + 1) × answers, with the bias as its last row.
"""

from collections import deque
from typing import Any, NamedTuple, Protocol

import numpy as np

from relprobe.arrays import namespace
from relprobe.probes._design import Design, Spectrum

MAX_ITERATIONS = 20_000  # Fewer rows than features, at the least penalty, can take thousands.
_HISTORY = 10


class Loss(Protocol):
    """A mean over rows, at the logits that it was last given."""

    residual: Any
    """The derivative of each row's loss by its logits."""
    penalises_bias: bool

    def move_to(self, logits: Any) -> None: ...

    def value(self) -> float: ...

    def curvature(self) -> Any:
        """The mean second derivative, answers × answers."""

    def bend(self, moves: Any) -> float:
        """The second derivative along a change of the logits."""


class Solution(NamedTuple):
    parameters: Any
    converged: bool
    iterations: int


def minimise(
    design: Design, loss: Loss, penalty: float, start: Any, shape: Spectrum, tolerance: float
) -> Solution:
    """Stop when the quadratic model promises to lower the objective by under `tolerance` of it."""
    xp, penalised = namespace(start), slice(None if loss.penalises_bias else -1)
    parameters, logits = start, design.logits(start)
    loss.move_to(logits)
    history: deque[tuple[Any, Any, float]] = deque(maxlen=_HISTORY)
    step = previous = None
    for iteration in range(MAX_ITERATIONS):
        residual, weight = loss.residual / len(logits), parameters[penalised]
        gradient = xp.empty_like(parameters)
        gradient[:-1], gradient[-1] = design.gradient(residual), residual.sum(axis=0)
        gradient[penalised] += penalty * weight
        if step is not None and (bend := dot(step, change := gradient - previous)) > 0:
            history.append((step, change, bend))
        if iteration % 5 == 0:
            inverse = shape.inverse(loss.curvature(), penalty)
        direction = -_two_loops(gradient, history, inverse)
        objective = loss.value() + penalty / 2 * dot(weight, weight)
        slope = dot(gradient, direction)
        if abs(slope) / 2 <= tolerance * objective + 1e-14:
            return Solution(parameters, True, iteration)
        moves, along = design.logits(direction), direction[penalised]
        pull, stiffness = penalty * dot(weight, along), penalty * dot(along, along)
        length, logits = _line_search(loss, logits, moves, slope, pull, stiffness)
        step, previous = length * direction, gradient
        parameters = parameters + step
    return Solution(parameters, False, MAX_ITERATIONS)


def dot(first: Any, second: Any) -> float:
    return float(first.reshape(-1) @ second.reshape(-1))


def _two_loops(gradient: Any, history: deque[tuple[Any, Any, float]], inverse: Any) -> Any:
    shares = []
    for step, change, bend in reversed(history):
        shares.append(dot(step, gradient) / bend)
        gradient = gradient - shares[-1] * change
    result = inverse(gradient)
    for (step, change, bend), share in zip(history, reversed(shares), strict=True):
        result += (share - dot(change, result) / bend) * step
    return result


def _line_search(
    loss: Loss, logits: Any, moves: Any, slope: float, pull: float, stiffness: float
) -> tuple[float, Any]:
    """Newton's method, kept inside a bracket, until the slope along the line has fallen by 80%."""
    low, high, proposal = 0.0, np.inf, 1.0
    for _ in range(50):
        length = proposal
        loss.move_to(moved := logits + length * moves)
        first = dot(loss.residual, moves) / len(moves) + pull + length * stiffness
        if abs(first) <= 0.2 * abs(slope):
            break
        low, high = (length, high) if first < 0 else (low, length)
        proposal = min(length - first / max(loss.bend(moves) + stiffness, 1e-300), 10 * length)
        if not low < proposal < high:
            proposal = (low + high) / 2
    return length, moved


def final_tolerance(design: Design) -> float:
    """Both lie far below what another sample of rows would change."""
    return 1e-4 if design.is_large else 1e-8
