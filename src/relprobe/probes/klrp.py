"""KL-RP: q = softmax(W f + b), minimising the mean of KL(p ‖ q), solved to convergence."""

from relprobe.arrays import to_device
from relprobe.config import Method
from relprobe.config.values import Positive
from relprobe.probes import Fit, Training, _linear
from relprobe.probes._solver import Design, fit_path


class Settings(Method):
    """The linear probe of the model's answers, on standardised features with an L2 penalty."""

    uses_gpu = True

    penalty: Positive | None = None
    """λ in `mean KL + λ/2 ‖W‖²`. If absent, it is chosen on the validation rows."""


def fit(training: Training, settings: Settings) -> Fit:
    features, scaling = _linear.standardise(training.features)
    design = Design(to_device(features, training.device))
    path = fit_path(design, training.probs, training.n_fit, settings.penalty, training.device)
    return Fit(scaling.raw(path.parameters[:-1], path.parameters[-1]), path.notes)


predict = _linear.predict
