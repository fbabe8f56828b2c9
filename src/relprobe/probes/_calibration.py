"""A few weights on logits that are already given, fitted by KL."""

import numpy as np

from relprobe.arrays import Array, log_softmax


def calibrate(
    logits: Array, probs: Array, base: Array | None = None, most: float = np.inf
) -> tuple[Array, Array]:
    """Scales from 0 to `most`, and a bias for  softmax(Σ scale · logits + bias).

    `logits` is sources × rows × answers. A given `base` takes the place of the bias.
    """
    from scipy.optimize import minimize

    logits = logits - logits.mean(axis=2, keepdims=True)
    sizes = np.sqrt(np.square(logits).mean(axis=(1, 2))).clip(1e-12)
    logits, count = logits / sizes[:, None, None], len(logits)
    free = probs.shape[1] if base is None else 0

    def objective(values: Array) -> tuple[float, Array]:
        offset = values[count:] if base is None else base
        log_probs = log_softmax(np.tensordot(values[:count], logits, 1) + offset)
        residual = (np.exp(log_probs) - probs) / len(probs)
        slopes = np.r_[np.tensordot(logits, residual, 2), residual.sum(axis=0)[:free]]
        # The slight penalty keeps the scales finite where the answers are separable.
        loss = -float((probs * log_probs).sum()) / len(probs) + 1e-6 * float(values @ values)
        return loss, slopes + 2e-6 * values

    bounds: list[tuple[float | None, float | None]] = [(0, most * size) for size in sizes]
    bounds += [(None, None)] * free
    options = {"ftol": 1e-13, "gtol": 1e-9}
    found = minimize(objective, np.zeros(len(bounds)), jac=True, bounds=bounds, options=options).x
    return found[:count] / sizes, found[count:]
