"""The paper's recipe for KL-RP: raw features, no penalty, and Adam for a fixed number of epochs."""

import numpy as np

from relprobe.arrays import log_softmax, namespace, to_device, to_numpy
from relprobe.config import Method
from relprobe.config.values import Count, Positive
from relprobe.probes import Fit, Training, _linear, random

_DECAY, _SQUARE_DECAY, _EPSILON = 0.9, 0.999, 1e-8  # PyTorch's defaults


class Settings(Method):
    """The paper's recipe: a linear layer on raw features, trained with Adam."""

    uses_gpu = True

    learning_rate: Positive = 1e-4
    """Adam's step size."""
    epochs: Count = 100
    """Passes over the training part."""
    batch_size: Count = 32
    """Rows in a step."""
    permute: bool = False
    """Permute the representations against their targets, for the null."""

    @property
    def is_null(self) -> bool:
        return self.permute


def fit(training: Training, settings: Settings) -> Fit:
    if settings.permute:
        training = random.permuted(training)
    (rows, width), device = training.features.shape, training.device
    rng = np.random.default_rng(training.seed)
    # As `torch.nn.Linear` starts. The bias is the last row.
    start = rng.uniform(-1, 1, (width + 1, training.probs.shape[1])) / np.sqrt(width)
    parameters, features, probs = (
        to_device(np.asarray(array, np.float32), device)
        for array in (start, training.features, training.probs)
    )
    xp = namespace(parameters)
    gradient, average, squares = (xp.zeros_like(parameters) for _ in range(3))
    steps = 0
    for _ in range(settings.epochs):
        order = to_device(rng.permutation(rows), device)
        for first in range(0, rows, settings.batch_size):
            batch = order[first : first + settings.batch_size]
            inputs = features[batch]
            predicted = xp.exp(log_softmax(inputs @ parameters[:-1] + parameters[-1]))
            residual = (predicted - probs[batch]) / len(batch)
            gradient[:-1], gradient[-1] = inputs.T @ residual, residual.sum(axis=0)

            steps += 1
            average += (1 - _DECAY) * (gradient - average)
            squares += (1 - _SQUARE_DECAY) * (gradient * gradient - squares)
            spread = xp.sqrt(squares / (1 - _SQUARE_DECAY**steps)) + _EPSILON
            parameters -= settings.learning_rate / (1 - _DECAY**steps) * average / spread
    fitted = to_numpy(parameters)
    return Fit({"weight": fitted[:-1], "bias": fitted[-1]})


predict = _linear.predict
