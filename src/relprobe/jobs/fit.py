"""The jobs that make a cell from stored answers and activations. None imports a model."""

import logging
from pathlib import Path

import numpy as np

from relprobe import cells, probes, store
from relprobe.cells import Cell
from relprobe.config import Method
from relprobe.errors import InputError
from relprobe.head import Head
from relprobe.jobs import Spec, question_of
from relprobe.rows import Rows
from relprobe.scores import LOW_MASS, model_scores, probe_scores

log = logging.getLogger(__name__)


def llm(spec: Spec) -> None:
    rows = Rows(question_of(spec), cells.TEXTS)
    if (mass := rows.all.label_mass.mean()) < LOW_MASS:
        log.warning(
            "%s: the answers get %.2g%% of the model's probability. `snakemake preflight` shows "
            "what it would rather say.",
            rows.question,
            100 * mass,
        )
    store.write_json(cells.LLM.format(**spec), model_scores(rows.all), rows.provenance)


def _extra(rows: Rows, settings: Method, spec: Spec) -> probes.Weights:
    question = rows.question
    if "jacobians" in settings.needs:
        own = {name: f"{name}_{spec['layer']}" for name in ("jacobian", "offset")}
        names = [*own.values(), "sample_ids", *(f"head_{field}" for field in Head._fields)]
        arrays = store.read_arrays(spec["jacobians"], names)[0]
        return arrays | {name: arrays[stored] for name, stored in own.items()}
    if "finals" in settings.needs:
        finals = store.read_vectors([Path(question.path(cells.FINALS))], "final", rows.train.ids)
        return store.read_arrays(question.path(cells.HEAD))[0] | {"finals": finals}
    return {}


def _device(name: str) -> str | None:
    if name == "cpu":
        return None
    import torch

    if not torch.cuda.is_available():
        raise InputError("`fit_device` is cuda, but PyTorch finds no GPU here.")
    return name


def cell(spec: Spec) -> None:
    layer = int(spec["layer"]) if "layer" in spec else None
    cell, kind = (
        Cell(question_of(spec), spec["method"], layer),
        probes.kind(spec["settings"]["kind"]),
    )
    settings, rows = kind.Settings(**spec["settings"]), Rows(cell.question)
    train, test = rows.train, rows.test
    train_features, test_features = (
        rows.texts(part) if layer is None else rows.representations(part, layer)
        for part in (train, test)
    )
    training = probes.Training(
        features=train_features,
        probs=train.probs,
        labels=train.labels,
        n_fit=rows.n_fit,
        seed=spec["seed"],
        device=_device(spec.get("device", "cpu")),
        extra=_extra(rows, settings, spec),
    )
    fit = kind.fit(training, settings)
    if not fit.notes.get("converged", True):
        log.warning("%s did not converge.", cell.target)

    def scored(weights: probes.Weights) -> store.Record:
        return probe_scores(test, kind.predict(weights, test_features), rows.log_constant, has_kl)

    has_kl, predicted = settings.has_kl, kind.predict(fit.weights, test_features)
    if np.isnan(predicted).any():
        raise InputError(
            f"The fit of {cell.target} diverged. Check the settings of `{cell.method}`."
        )
    values = scored(fit.weights) | {"n_train": len(train), "n_test": len(test)} | fit.notes
    if fit.by_rank:
        values["by_rank"] = [{"rank": rank} | scored(weights) for rank, weights in fit.by_rank()]

    provenance = (
        rows.provenance | {key: spec[key] for key in ("seed", "settings")} | {"layer": layer}
    )
    outcome = {"test_ids": test.ids, "test_log_probs": predicted}
    store.write_arrays(cell.probe, fit.weights | outcome, provenance)
    store.write_json(cell.target, values, provenance)
