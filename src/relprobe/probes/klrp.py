"""KL-RP: q = softmax(W f + b), minimising the mean of KL(p ‖ q), solved to convergence."""

from typing import ClassVar

from relprobe.config import Method
from relprobe.config.values import Positive
from relprobe.probes import Fit, Training, _linear
from relprobe.probes._path import fit_path


class Settings(Method):
    """The linear probe of the model's answers, on standardised features with an L2 penalty.

    For numbers, it is the same as `least-squares`.
    """

    predicts: ClassVar[tuple[str, ...]] = ("answers", "numbers")
    version = 3
    version_key = "klrp.Settings"
    uses_gpu = True
    is_linear = True
    validates = True

    penalty: Positive | None = None
    """λ in `mean KL + λ/2 ‖W‖²`. If absent, it is chosen on the validation rows."""


def fit(training: Training, settings: Settings) -> Fit:
    basis, scaling = training.shared(_linear.prepared)
    path = fit_path(basis, training, settings.penalty)
    weights = scaling.raw(path.parameters[:-1], path.parameters[-1])
    return Fit(weights | training.target.marks, path.notes)


predict = _linear.predict
