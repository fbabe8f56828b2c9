"""LRE (Hernandez et al. 2024): z ≈ β W h + b, with W and b from the model's own Jacobians."""

from collections.abc import Iterator
from typing import NamedTuple

from relprobe.arrays import Array
from relprobe.config.values import Count
from relprobe.probes import Fit, Training, Weights, _relational
from relprobe.probes._calibration import calibrate
from relprobe.probes._jacobians import JacobianMethod, weights_of
from relprobe.scoring import metrics
from relprobe.scoring.head import Head

BETAS = tuple(step / 4 for step in range(41))
_CALIBRATED_BETAS = (0.5, 1.0, 2.0, 4.0, 10.0)
_TUNING_ROWS = 2_000


class Settings(JacobianMethod):
    """The linear relational embedding: the model's own computation, linearised around a few
    contexts, with a fitted scale β.
    """

    version = 5
    version_key = "lre.Settings"
    passes = 8_000

    rank: Count | None = None
    """Truncate `W` to this rank."""
    calibrated: bool = False
    """Fit a scale and a bias on the logits, and choose β with them by KL instead of by F1."""


class _Tuning(NamedTuple):
    """A value of β, with the weights of any calibration that is fitted for it."""

    beta: float
    calibration: Weights


def _tuned_by_f1(images: _relational.Images, probs: Array) -> _Tuning:
    """The β with the best F1(LLM). KL breaks ties."""

    def f1_and_negative_kl(beta: float) -> tuple[float, float]:
        log_probs = images.log_probs(beta)
        f1 = metrics.macro_f1(probs.argmax(axis=1), log_probs.argmax(axis=1))
        kl = float(metrics.kl_rows(probs, log_probs).mean())
        return metrics.value(f1, len(probs)), -kl

    return _Tuning(max(BETAS, key=f1_and_negative_kl), calibration={})


def _tuned_by_kl(images: _relational.Images, probs: Array) -> _Tuning:
    """The β with the lowest KL after calibration, which is meant to give probabilities."""

    def calibrated_at(beta: float) -> _Tuning:
        scale, bias = calibrate(images.log_probs(beta)[None], probs)
        return _Tuning(beta, {"calibration_scale": scale, "calibration_bias": bias})

    def kl_of(tuning: _Tuning) -> float:
        return float(metrics.kl_rows(probs, _log_probs(images, tuning)).mean())

    return min(map(calibrated_at, _CALIBRATED_BETAS), key=kl_of)


def _log_probs(images: _relational.Images, tuning: _Tuning) -> Array:
    return _relational.calibrated(tuning.calibration, images.log_probs(tuning.beta))


def fit(training: Training, settings: Settings) -> Fit:
    jacobian = training.extra["jacobian"]
    head = Head.among(training.extra)
    offset = training.extra["offset"]
    # Truncating W projects its outputs onto its leading left singular vectors.
    directions = _relational.leading_eigenvectors(_relational.gram_of(jacobian.T))
    fitted_rank = min(settings.rank or len(jacobian), len(jacobian))
    if fitted_rank < len(jacobian):
        kept_directions = directions[:, :fitted_rank]
        jacobian = kept_directions @ (kept_directions.T @ jacobian)

    tune = _tuned_by_kl if settings.calibrated else _tuned_by_f1
    tuning_probs = training.probs[-_TUNING_ROWS:]
    tuning_mapped = training.features[-_TUNING_ROWS:] @ jacobian.T
    beta, calibration = tune(_relational.Images(head, offset, tuning_mapped), tuning_probs)

    def by_rank(features: Array) -> Iterator[tuple[int, Array]]:
        on_tuning_rows, on_given_rows = (
            _relational.truncations(head, offset, mapped, directions, fitted_rank)
            for mapped in (tuning_mapped, features @ jacobian.T)
        )
        for (rank, tuning_images), (_, images) in zip(on_tuning_rows, on_given_rows, strict=True):
            yield rank, _log_probs(images, tune(tuning_images, tuning_probs))

    notes = {
        "beta": beta,
        "rank": fitted_rank,
        "sample_ids": training.extra["sample_ids"].tolist(),
        "beta_at_cap": beta == BETAS[-1],
    }
    return Fit(weights_of(training.extra, jacobian, beta) | calibration, notes, by_rank)


predict = _relational.predict
