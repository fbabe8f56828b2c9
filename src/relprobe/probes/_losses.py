"""Each target's loss, in the form that the solver minimises."""

from typing import Any

from relprobe.arrays import log_softmax, namespace
from relprobe.probes._solver import dot


class Divergence:
    """The loss KL(targets ‖ softmax(logits))."""

    penalises_bias = False

    def __init__(self, targets: Any) -> None:
        self._targets = targets
        self._xp = namespace(targets)
        self._entropy = -dot(targets, self._xp.log(self._xp.clip(targets, 1e-300, None)))

    def move_to(self, logits: Any) -> None:
        self._log_probs = log_softmax(logits)
        self.probs = self._xp.exp(self._log_probs)
        self.residual = self.probs - self._targets

    def value(self) -> float:
        cross_entropy = -dot(self._targets, self._log_probs)
        return (cross_entropy - self._entropy) / len(self._targets)

    def curvature(self) -> Any:
        probs = self.probs
        mean_hessian = (self._xp.diag(probs.sum(axis=0)) - probs.T @ probs) / len(probs)
        # The softmax ignores a shift of all logits, so the Hessian is singular in that direction.
        # Without some curvature there, the solver would amplify rounding errors.
        return mean_hessian + 1 / len(mean_hessian)

    def curvature_along(self, logit_change: Any) -> float:
        weighted_change = self.probs * logit_change
        mean_change = weighted_change.sum(axis=1)
        summed_variance = dot(weighted_change, logit_change) - dot(mean_change, mean_change)
        return summed_variance / len(logit_change)


class SquaredError:
    """The loss (logit − target)² / 2, for a single column of numbers."""

    penalises_bias = False

    def __init__(self, targets: Any) -> None:
        self._targets = targets

    def move_to(self, logits: Any) -> None:
        self.residual = logits - self._targets

    def value(self) -> float:
        return dot(self.residual, self.residual) / len(self.residual) / 2

    def curvature(self) -> Any:
        return namespace(self._targets).ones_like(self._targets[:1])

    def curvature_along(self, logit_change: Any) -> float:
        return dot(logit_change, logit_change) / len(logit_change)
