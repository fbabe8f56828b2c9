"""LRE (Hernandez et al. 2024): z ≈ β W h + b, with W and b from the model's own Jacobians."""

from collections.abc import Iterator

import numpy as np

from relprobe import metrics
from relprobe.arrays import Array
from relprobe.config import Method
from relprobe.config.values import Count
from relprobe.head import Head
from relprobe.probes import Fit, Training, Weights, _relational

BETAS = tuple(step / 4 for step in range(41))
_TUNING_ROWS = 2_000


class Settings(Method):
    """The linear relational embedding. It needs a plain paraphrase that starts with the context."""

    needs = ("activations", "jacobians")

    samples: Count = 8
    """The number of training contexts whose Jacobians are averaged."""
    rank: Count | None = None
    """Truncate `W` to this rank."""


def _tuned(training: Training, jacobian: Array) -> tuple[Weights, float]:
    """The weights at the β with the best F1(LLM) on training rows, KL breaking ties."""
    head, offset = Head.among(training.extra), training.extra["offset"]
    probs = training.probs[-_TUNING_ROWS:]
    moves = training.features[-_TUNING_ROWS:] @ jacobian.T

    def merit(beta: float) -> tuple[float, float]:
        log_probs = head(beta * moves + offset)
        f1 = metrics.macro_f1(probs.argmax(axis=1), log_probs.argmax(axis=1))
        return metrics.value(f1, len(probs)), -float(metrics.kl_rows(probs, log_probs).mean())

    beta = max(BETAS, key=merit)
    weights = {"origin": np.zeros_like(offset), "map": beta * jacobian.T, "offset": offset}
    return weights | head.arrays(), beta


def fit(training: Training, settings: Settings) -> Fit:
    jacobian = training.extra["jacobian"]
    left, sizes, right = np.linalg.svd(jacobian)

    def truncated(rank: int) -> Array:
        return np.asarray((left[:, :rank] * sizes[:rank]) @ right[:rank])

    def by_rank() -> Iterator[tuple[int, Weights]]:
        for rank in _relational.ranks(full):
            yield rank, _tuned(training, truncated(rank))[0]

    full = min(settings.rank or len(sizes), len(sizes))
    weights, beta = _tuned(training, truncated(full) if full < len(sizes) else jacobian)
    notes = {"beta": beta, "rank": full, "sample_ids": training.extra["sample_ids"].tolist()}
    return Fit(weights, notes, by_rank)


predict = _relational.predict
