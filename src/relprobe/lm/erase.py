"""Erasure: remove what is linearly readable about the answer, and see how far the answers move."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from concept_erasure import LeaceEraser

from relprobe import metrics
from relprobe.arrays import Array
from relprobe.lm.activations import streams_at_end
from relprobe.lm.answers import Edit, Scorer
from relprobe.lm.model import LanguageModel
from relprobe.lm.steer import Asked

Eraser = Callable[[Array], Array]


def in_prompt(model: LanguageModel, asked: Asked, layer: int) -> Array:
    """The representations that erasure meets: at the context's last token, inside the prompt.

    They are f_l(s) where the prompt starts with the context.
    """
    found = np.empty((len(asked.prompts), model.width), np.float32)
    upto = [prompt[: span.stop] for prompt, span in zip(asked.prompts, asked.spans, strict=True)]
    for rows, vectors in streams_at_end(model, upto, [layer]):
        found[rows] = vectors[:, 0]
    return found


def erasers(features: Array, probs: Array, seed: int) -> tuple[dict[str, Eraser], int]:
    """LEACE of the model's answers, and the removal of a random subspace of its rank; and the rank.

    With no covariance left between features and answers, the constant is the best linear probe.
    """
    free = probs[:, 1:]  # The first column follows from the others.
    inputs, concept = (torch.from_numpy(np.asarray(a, np.float64)) for a in (features, free))
    centre, width = inputs.mean(dim=0), inputs.shape[1]
    if not (inputs - centre).any() or not concept.std(dim=0).any():
        return {"": lambda vectors: vectors, "_random": lambda vectors: vectors}, 0
    # The package's threshold is absolute, so answers that vary little are scaled up. Its bound on
    # the trace mixes in a projection that erases less than all, and is left off.
    concept = concept / concept.std(dim=0).max()
    leace = LeaceEraser.fit(inputs, concept, svd_tol=1e-5, constrain_cov_trace=False)
    rank = int((leace.proj_right.norm(dim=1) > 0).sum())
    basis = np.linalg.qr(np.random.default_rng(seed).standard_normal((width, rank)))[0]
    random = LeaceEraser(torch.from_numpy(basis), torch.from_numpy(basis.T), centre)

    def on_arrays(eraser: Any) -> Eraser:
        return lambda vectors: np.asarray(eraser(torch.from_numpy(vectors).double()), np.float32)

    return {"": on_arrays(leace), "_random": on_arrays(random)}, rank


def movement(scorer: Scorer, layer: int, erasing: dict[str, Eraser], test: Asked) -> dict[str, Any]:
    """How far the answers move under each eraser, named by the ending of its metrics."""
    statistics = {}
    for end, erase in erasing.items():

        def change(stream: torch.Tensor, _: torch.Tensor, erase: Eraser = erase) -> torch.Tensor:
            return torch.from_numpy(erase(stream.numpy()))

        probs, mass = scorer(test.prompts, Edit(layer, test.spans, change))
        moved = metrics.kl_rows(test.rows.probs, np.log(np.maximum(probs, 1e-300)))
        statistics[f"kl_moved{end}"] = metrics.mean(moved)
        statistics[f"change_rate{end}"] = metrics.mean(probs.argmax(axis=1) != test.rows.likeliest)
        statistics[f"label_mass{end}"] = metrics.mean(mass)
    gain = metrics.difference(statistics["kl_moved"], statistics["kl_moved_random"])
    return metrics.estimates(statistics | {"kl_moved_gain": gain}, test.rows.groups)
