"""Erasure: remove what is linearly readable about the answer, and see how far the answers move."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from relprobe.arrays import Array
from relprobe.config import Display, Intervention
from relprobe.probes import Training, klrp
from relprobe.scoring import metrics
from relprobe.scoring.scores import probe_statistics

if TYPE_CHECKING:
    from relprobe.interventions._trial import Trial

Eraser = Callable[[Array], Array]

_SVD_TOLERANCE = 1e-5
_MIN_PROBABILITY = 1e-300  # This keeps logarithms finite.


class Settings(Intervention):
    """Remove, with LEACE, what can be read linearly about the model's answer."""

    version = 3
    version_key = "erase.Settings"
    uses = (klrp.Settings,)
    display = Display(
        name="erasure",
        title="Erasure with LEACE, beside a random move of the same length",
        columns=(
            "rank",
            "displacement",
            "kl_moved",
            "kl_moved_random",
            "change_rate",
            "change_rate_random",
            "kl_explained_before",
            "kl_explained_after",
            "note",
        ),
        curves=("kl_moved", "change_rate"),
        lines={"LEACE": "", "random move": "_random"},
    )


def erasers(features: Array, probs: Array, seed: int) -> tuple[dict[str, Eraser], int]:
    """LEACE of the model's answers, a control that moves each vector as far, and their rank.

    The erasers are keyed by the suffix of their metrics' names. With no covariance left between
    features and answers, the constant is the best linear probe.
    """
    import torch
    from concept_erasure import LeaceEraser

    inputs = torch.from_numpy(np.asarray(features, np.float64))
    # The first column of the probabilities follows from the others.
    concept = torch.from_numpy(np.asarray(probs[:, 1:], np.float64))
    centre = inputs.mean(dim=0)
    if not (inputs - centre).any() or not concept.std(dim=0).any():
        return {"": lambda vectors: vectors, "_random": lambda vectors: vectors}, 0
    # The package's threshold is absolute, so answers that vary little are scaled up. Its bound on
    # the trace mixes in a projection that erases incompletely, so the bound is turned off.
    concept = concept / concept.std(dim=0).max()
    leace = LeaceEraser.fit(inputs, concept, svd_tol=_SVD_TOLERANCE, constrain_cov_trace=False)
    rank = int((leace.proj_right.norm(dim=1) > 0).sum())
    control = LeaceEraser(_randomly_rotated(leace, rank, seed), leace.proj_right, centre)

    def on_arrays(eraser: Any) -> Eraser:
        return lambda vectors: np.asarray(eraser(torch.from_numpy(vectors).double()), np.float32)

    return {"": on_arrays(leace), "_random": on_arrays(control)}, rank


def _randomly_rotated(leace: Any, rank: int, seed: int) -> Any:
    """LEACE's `proj_left`, rotated from the subspace of its moves into a random subspace.

    The rotation is the smallest one. Any other would depend on the signs that a machine's SVD
    happens to give.
    """
    import torch

    moves = leace.proj_left @ leace.proj_right @ leace.proj_right.T
    leace_basis = torch.linalg.svd(moves, full_matrices=False).U[:, :rank]
    width = len(leace_basis)
    noise = np.random.default_rng(seed).standard_normal((width, rank))
    random_basis = torch.from_numpy(np.linalg.qr(noise)[0])
    left, _, right = torch.linalg.svd(random_basis.T @ leace_basis)
    return random_basis @ left @ right @ leace_basis.T @ leace.proj_left


def run(trial: "Trial", settings: Settings) -> dict[str, Any]:
    rows = trial.rows
    train_vectors = trial.in_prompt(rows.train)
    test_vectors = trial.in_prompt(rows.test)
    full_erasers, rank = erasers(train_vectors, rows.train.probs, trial.seed)

    # On its own rows LEACE leaves nothing by construction. So a second eraser is fitted on half of
    # the training groups, and the fresh probes on the other half.
    for_probe = _alternate_groups(rows.train.groups, rows.n_fit)
    half_erasers, _ = erasers(train_vectors[~for_probe], rows.train.probs[~for_probe], trial.seed)
    probe_rows = rows.train[for_probe]
    n_fit = int(for_probe[: rows.n_fit].sum())

    def kl_explained(erase: Eraser) -> metrics.Statistic | None:
        """The test score of a fresh probe on the erased vectors."""
        training = Training(
            erase(train_vectors[for_probe]), probe_rows.probs, probe_rows.labels, n_fit
        )
        weights = klrp.fit(training, klrp.Settings(kind="klrp")).weights
        predicted = klrp.predict(weights, erase(test_vectors))
        return probe_statistics(rows.test, predicted, rows.constant)["kl_explained"]

    effects: dict[str, metrics.Statistic] = {}
    for suffix, erase in full_erasers.items():
        for name, statistic in _effects_of(erase, trial, test_vectors).items():
            effects[name + suffix] = statistic
    effects["kl_moved_gain"] = metrics.difference(effects["kl_moved"], effects["kl_moved_random"])

    probe_scores = {"kl_explained_before": kl_explained(erase=np.asarray)}
    for suffix, erase in half_erasers.items():
        probe_scores[f"kl_explained_after{suffix}"] = kl_explained(erase)
    return metrics.estimates(effects | probe_scores, rows.test.groups) | {"rank": rank}


def _alternate_groups(groups: Array, n_fit: int) -> Array:
    """A mask of every second group, among the first `n_fit` rows and among the validation rows."""
    mask = np.empty(len(groups), bool)
    for part in (slice(n_fit), slice(n_fit, None)):
        _, group_numbers = np.unique(groups[part], return_inverse=True)
        mask[part] = group_numbers % 2 == 0
    return mask


def _effects_of(erase: Eraser, trial: "Trial", test_vectors: Array) -> dict[str, metrics.Statistic]:
    """How far an eraser moves the model's answers, and the vectors, of the test rows."""
    test = trial.rows.test
    probs, label_mass = trial.ask(test, lambda vectors, _: erase(vectors))
    log_probs = np.log(np.maximum(probs, _MIN_PROBABILITY))
    displacements = np.linalg.norm(erase(test_vectors) - test_vectors, axis=1)
    return {
        "kl_moved": metrics.mean(metrics.kl_rows(test.probs, log_probs), lowest=0),
        "change_rate": metrics.mean(probs.argmax(axis=1) != test.likeliest),
        "label_mass": metrics.mean(label_mass, lowest=0, highest=1),
        "displacement": metrics.mean(displacements, lowest=0),
    }
