"""The weak property: a linear SVM of the model's likeliest answer."""

import warnings

import numpy as np

from relprobe import metrics
from relprobe.arrays import Array
from relprobe.config import Method
from relprobe.config.values import Positive
from relprobe.probes import Fit, Training, _linear

COSTS = (1e-3, 1e-2, 1e-1, 1.0)
_NEVER = -1e9  # the score of an answer that is the likeliest on no training row


class Settings(Method):
    """A one-against-the-rest linear SVM on standardised features. It has no KL."""

    has_kl = False

    cost: Positive | None = None
    """scikit-learn's `C`. If absent, it is chosen on the validation rows by F1(LLM)."""


def _train(
    features: Array, answers: Array, k: int, cost: float, seed: int
) -> tuple[Array, Array, bool]:
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.svm import LinearSVC

    weight, bias = np.zeros((features.shape[1], k)), np.full(k, _NEVER)
    seen = np.unique(answers)
    bias[seen] = 0
    if len(seen) == 1:
        return weight, bias, True
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        svm = LinearSVC(C=cost, random_state=seed % 2**32).fit(features, answers)
    scored = seen[1:] if len(seen) == 2 else seen  # Two classes share one decision function.
    weight[:, scored], bias[scored] = svm.coef_.T, svm.intercept_
    return weight, bias, bool(svm.n_iter_ < svm.max_iter)


def fit(training: Training, settings: Settings) -> Fit:
    features, scaling = _linear.standardise(training.features)
    answers, k, n_fit = training.probs.argmax(axis=1), training.probs.shape[1], training.n_fit

    def validation_f1(cost: float) -> float:
        weight, bias, _ = _train(features[:n_fit], answers[:n_fit], k, cost, training.seed)
        predicted = (features[n_fit:] @ weight + bias).argmax(axis=1)
        return metrics.value(metrics.macro_f1(answers[n_fit:], predicted), len(predicted))

    cost = settings.cost or max(COSTS, key=validation_f1)
    weight, bias, converged = _train(features, answers, k, cost, training.seed)
    return Fit(scaling.raw(weight, bias), {"cost": cost, "converged": converged})


predict = _linear.predict
