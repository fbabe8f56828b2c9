"""KL-RP's objective, with its penalty chosen on the validation rows."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from relprobe.arrays import Array, to_device, to_numpy
from relprobe.probes import Training
from relprobe.probes._design import Basis
from relprobe.probes._hessian import ExactHessian, is_affordable
from relprobe.probes._losses import Divergence, SquaredError
from relprobe.probes._solver import Loss, Solution, final_tolerance, minimise
from relprobe.scoring.targets import Numbers

PENALTIES = tuple(10 ** (exponent / 2) for exponent in range(6, -13, -1))
PATH_TOLERANCE = 1e-3
_MIN_GAIN = 1e-12  # A smaller gain in validation KL is rounding error.
# The path ends once the validation KL is this many times its lowest value.
_MAX_KL_RATIO = 1.03
# It also ends once its gains have shrunk to this share of a reference KL.
_NEGLIGIBLE_GAIN_SHARE = 1e-3
# Small gains end it only after the KL has fallen below this share of the constant predictor's.
_PLATEAU_KL_SHARE = 0.9
# A small fit that takes more than this many iterations goes on with its exact Hessian.
_SLOW_ITERATIONS = 2_000
_MAX_EXACT_ITERATIONS = 500


_Penalties = float | Sequence[float] | None


class PenaltyPath(NamedTuple):
    """A penalised fit, with notes on how its penalty was chosen."""

    parameters: Array
    before_refit: Array
    """The parameters at the chosen penalty, fitted without the validation rows."""
    notes: dict[str, Any]


class _Choice(NamedTuple):
    """The fit on the path that has the lowest validation KL."""

    penalty: float | None
    """It is `None` if no fit is better than the constant predictor."""
    parameters: Any
    validation_kl: float


def fit_path(basis: Basis, training: Training, penalties: _Penalties) -> PenaltyPath:
    """Choose among the penalties, unless a single one is given, and refit on all training rows."""
    if isinstance(training.target, Numbers):
        return _fit_columns(basis, training, penalties)
    # The objective has no minimum unless each row sums to exactly 1.
    probs = training.target.normalised(training.values)
    return _fit(basis, replace(training, values=probs), Divergence, penalties)


def _fit_columns(basis: Basis, training: Training, penalties: _Penalties) -> PenaltyPath:
    """Fit each column of numbers alone and standardised, so that its unit changes nothing."""
    assert isinstance(training.target, Numbers)
    means = training.values.mean(axis=0)
    deviations = training.target.deviations
    standardised = (training.values - means) / deviations
    paths = [
        _fit(basis, replace(training, values=column, target=Numbers()), SquaredError, penalties)
        for column in np.hsplit(standardised, len(means))
    ]

    def in_units(columns: list[Array]) -> Array:
        parameters: Array = np.hstack(columns) * deviations
        parameters[-1] += means
        return parameters

    notes = {
        "penalties": [path.notes["penalty"] for path in paths],
        "validation_kl": float(np.mean([path.notes["validation_kl"] for path in paths])),
        "converged": all(path.notes["converged"] for path in paths),
        "iterations": sum(path.notes["iterations"] for path in paths),
    }
    return PenaltyPath(
        in_units([path.parameters for path in paths]),
        in_units([path.before_refit for path in paths]),
        notes,
    )


def _fit(
    basis: Basis, training: Training, loss_for: Callable[[Any], Loss], penalties: _Penalties
) -> PenaltyPath:
    targets = to_device(training.values, basis.device)
    choice = _choose_penalty(basis, training, loss_for(targets[: training.n_fit]), penalties)
    before_refit = basis.search.to_basis(choice.parameters)

    if choice.penalty is None:
        constant = basis.search.to_basis(_constant_predictor(basis, training, n_rows=None))
        solution = Solution(constant, converged=True, iterations=0)
    elif not training.refit:
        solution = Solution(before_refit, converged=True, iterations=0)
    else:
        solution = _refit(basis, loss_for(targets), choice.penalty, before_refit)
    notes = {
        "penalty": choice.penalty,
        "validation_kl": choice.validation_kl,
        "converged": solution.converged,
        "iterations": solution.iterations,
    }
    return PenaltyPath(
        _on_features(basis, solution.parameters), _on_features(basis, before_refit), notes
    )


def _refit(basis: Basis, loss: Loss, penalty: float, start: Any) -> Solution:
    """The fit on all training rows, to the final tolerance."""
    design = basis.design
    tolerance = final_tolerance(design)
    if not isinstance(loss, Divergence) or not is_affordable(design, n_answers=start.shape[1]):
        return minimise(design, loss, penalty, start, basis.spectrum, tolerance)
    first = minimise(design, loss, penalty, start, basis.spectrum, tolerance, _SLOW_ITERATIONS)
    if first.converged:
        return first
    hessian = ExactHessian(design, lambda: loss.probs)
    second = minimise(
        design, loss, penalty, first.parameters, hessian, tolerance, _MAX_EXACT_ITERATIONS
    )
    return second._replace(iterations=first.iterations + second.iterations)


def _choose_penalty(basis: Basis, training: Training, loss: Loss, penalties: _Penalties) -> _Choice:
    """Fit each penalty in turn on the fitting rows, until the validation KL stops improving.

    The path starts at the constant predictor, which has an infinite penalty, and each fit starts
    from the previous one. `loss` is that of the fitting rows.
    """
    search = basis.search
    target = training.target

    def validation_kl(parameters: Any) -> float:
        predicted = to_numpy(target.from_logits(search.validation.logits(parameters)))
        return float(target.kl_rows(training.values[training.n_fit :], predicted).mean())

    parameters = _constant_predictor(basis, training, training.n_fit)
    constant_kl = validation_kl(parameters)
    best = _Choice(None, parameters, constant_kl)
    if isinstance(penalties, float | int):
        # A single penalty is used even if the constant predictor is better.
        best = best._replace(validation_kl=np.inf)
        penalties = [penalties]

    previous_gain = 0.0
    for penalty in penalties or PENALTIES:
        parameters = minimise(
            search.fitting, loss, penalty, parameters, search.spectrum, PATH_TOLERANCE
        ).parameters
        kl = validation_kl(parameters)
        gain = best.validation_kl - kl
        if gain > _MIN_GAIN:
            best = _Choice(penalty, parameters, kl)

        reference_kl = constant_kl if basis.design.is_large else 5 * kl
        is_gain_negligible = 0 < gain < min(previous_gain, _NEGLIGIBLE_GAIN_SHARE * reference_kl)
        is_on_plateau = is_gain_negligible and kl < _PLATEAU_KL_SHARE * constant_kl
        is_past_the_best = kl > _MAX_KL_RATIO * best.validation_kl
        if is_on_plateau or is_past_the_best:
            break
        previous_gain = gain
    return best


def _constant_predictor(basis: Basis, training: Training, n_rows: int | None) -> Any:
    """The parameters, on the search's designs, that predict the mean of the first `n_rows`."""
    width = basis.search.fitting.matrix.shape[1]
    parameters = np.zeros((width + 1, training.values.shape[1]))
    parameters[-1] = training.target.constant(training.values[:n_rows])
    return to_device(parameters, basis.device)


def _on_features(basis: Basis, parameters: Any) -> Array:
    """Parameters on the basis's design, converted to NumPy parameters on the features."""
    parameters = to_numpy(parameters)
    return np.vstack([basis.to_features(parameters[:-1]), parameters[-1]])
