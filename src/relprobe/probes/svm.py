"""The weak property: a linear SVM of the model's likeliest answer.

The objective is that of scikit-learn's `LinearSVC`, solved for all answers at once.
"""

from collections.abc import Sequence

import numpy as np

from relprobe.arrays import Array
from relprobe.config import Method
from relprobe.config.values import Positive
from relprobe.probes import Fit, Training, _linear
from relprobe.probes._calibration import calibrate
from relprobe.probes._design import Design, Search
from relprobe.probes._solver import dot, final_tolerance, minimise
from relprobe.scoring import metrics

COSTS = (1e-6, 1e-5, 1e-4, 1e-3, 1e-2, 1e-1, 1.0)
_MIN_SCALE = 1e-3  # A scale of zero would lose the order of the scores.
_SEARCH_TOLERANCE = 1e-3
# The search ends once F1 is below its best by both this much and this many validation rows' worth.
_F1_MARGIN = 0.01
_F1_MARGIN_ROWS = 3


class Settings(Method):
    """A one-against-the-rest linear SVM on standardised features.

    Its probabilities are a softmax of its scores, at a temperature fitted on the validation rows.
    """

    version = 5
    version_key = "svm.Settings"
    is_linear = True

    cost: Positive | None = None
    """scikit-learn's `C`. If absent, it is chosen on the validation rows by F1(LLM)."""


class SquaredHinge:
    """The loss max(1 − sign · logit, 0)², summed over the answers."""

    penalises_bias = True  # liblinear does the same.

    def __init__(self, signs: Array) -> None:
        self._signs = signs

    def move_to(self, logits: Array) -> None:
        self._shortfall = np.maximum(1 - self._signs * logits, 0)
        self.residual = -2 * self._signs * self._shortfall

    def value(self) -> float:
        return dot(self._shortfall, self._shortfall) / len(self._signs)

    def curvature(self) -> Array:
        return np.diag(2 * (self._shortfall > 0).mean(axis=0) + 1 / len(self._signs))

    def curvature_along(self, logit_change: Array) -> float:
        return 2 * dot(logit_change * (self._shortfall > 0), logit_change) / len(logit_change)


def _tolerance_at(penalty: float, tolerance: float) -> float:
    """The solver's tolerance, which is a share of the objective, adjusted to the penalty.

    A large penalty lets the objective fall by only about 1 / penalty. A fixed tolerance would then
    accept weights of zero, although the answers depend on their direction however small they are.
    """
    return tolerance / max(penalty, 1)


def _centred_on_fitting_rows(search: Search) -> Search:
    """The search with an origin that the validation rows have no part in, as test rows have none.

    The bias is penalised, so the origin changes an SVM's scores.
    """
    mean = search.fitting.matrix.mean(axis=0, dtype=np.float64)
    return search._replace(
        fitting=Design(search.fitting.matrix, mean),
        validation=Design(search.validation.matrix, mean),
    )


def _choose_cost(
    search: Search, costs: Sequence[float], classes: Array, signs: Array, n_fit: int
) -> tuple[float, Array]:
    """The cost with the best F1 on the validation rows, and the parameters fitted at that cost."""
    parameters = np.zeros((search.fitting.matrix.shape[1] + 1, signs.shape[1]))
    best_parameters = parameters
    best_cost = costs[0]
    best_f1 = -1.0
    for cost in costs:
        loss = SquaredHinge(signs[:n_fit])
        penalty = 1 / (cost * n_fit)
        tolerance = _tolerance_at(penalty, _SEARCH_TOLERANCE)
        parameters = minimise(
            search.fitting, loss, penalty, parameters, search.spectrum, tolerance
        ).parameters
        predicted = search.validation.logits(parameters).argmax(axis=1)
        f1 = metrics.value(metrics.macro_f1(classes[n_fit:], predicted), len(predicted))
        if f1 >= best_f1:
            best_parameters = parameters
            best_cost = cost
            best_f1 = f1
        elif f1 < best_f1 - max(_F1_MARGIN, _F1_MARGIN_ROWS / len(predicted)):
            break  # Past the best, a larger cost only fits more noise, and more slowly.
    return best_cost, best_parameters


def _for_all_answers(scores: Array, is_seen: Array) -> Array:
    """The seen answers' columns less their mean, and zeros for the other answers."""
    spread = np.zeros((len(scores), len(is_seen)))
    spread[:, is_seen] = scores - scores.mean(axis=1, keepdims=True)
    return spread


def _calibration(scores: Array, probs: Array, is_seen: Array) -> tuple[float, Array]:
    """The scale of the scores, and each answer's bias, that give the least KL on held-out rows.

    Only the answers that are the likeliest on no training row get a bias. It is negative and the
    largest centred score is not, so the most probable answer is always the SVM's.
    """
    unseen = np.broadcast_to(-1.0 * ~is_seen, probs.shape)
    sources = np.stack([_for_all_answers(scores, is_seen), unseen])
    scales, _ = calibrate(sources, probs, base=np.zeros(len(is_seen)))
    score_scale, unseen_scale = np.maximum(scales, _MIN_SCALE)
    return float(score_scale), unseen_scale * unseen[0]


def fit(training: Training, settings: Settings) -> Fit:
    basis, scaling = training.shared(_linear.prepared)
    seen_answers, classes = np.unique(training.probs.argmax(axis=1), return_inverse=True)
    one_hot = classes[:, None] == np.arange(len(seen_answers))
    signs = 2.0 * one_hot - 1

    costs = [settings.cost] if settings.cost else COSTS
    search = _centred_on_fitting_rows(basis.search)
    cost, start = _choose_cost(search, costs, classes, signs, training.n_fit)
    penalty = 1 / (cost * len(signs))
    solution = minimise(
        basis.design,
        SquaredHinge(signs),
        penalty,
        start=search.to_basis(start),
        geometry=basis.spectrum,
        tolerance=_tolerance_at(penalty, final_tolerance(basis.design)),
    )

    is_seen = np.isin(np.arange(training.probs.shape[1]), seen_answers)
    # These scores are of the SVM that has not seen the validation rows.
    validation_scores = search.validation.logits(start)
    scale, unseen_bias = _calibration(validation_scores, training.probs[training.n_fit :], is_seen)
    weight = scale * _for_all_answers(basis.to_features(solution.parameters[:-1]), is_seen)
    bias = scale * _for_all_answers(solution.parameters[-1:], is_seen)[0] + unseen_bias
    notes = {"cost": cost, "temperature": 1 / scale, "converged": solution.converged}
    return Fit(scaling.raw(weight, bias), notes)


predict = _linear.predict
