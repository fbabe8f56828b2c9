"""For notebooks. `folder` is the working folder: the one that holds `results`."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from relprobe import cells, probes, receipts, store
from relprobe.arrays import Array
from relprobe.config import load_config
from relprobe.contexts.split import VALIDATION_SHARE, choose
from relprobe.contexts.texts import MIN_ROWS, cleaned
from relprobe.errors import InputError
from relprobe.plan import catalogue
from relprobe.plan.grid import look_up
from relprobe.plan.sources import folder_content

if TYPE_CHECKING:
    from relprobe.lm.model import LanguageModel

Folder = str | Path


def _built(folder: Folder, target: str | Path) -> Path:
    path = Path(folder, target)
    if not path.is_file():
        raise InputError(f"There is no {path}. Build it with `snakemake -j4 {target}`.")
    receipts.check_lineage(os.path.relpath(path, folder), folder)
    return path


def _parts(first: Path, contexts: Path, folder: Folder) -> list[Path]:
    return [_built(folder, os.path.relpath(part, folder)) for part in store.parts(first, contexts)]


def load_metrics(study: str, folder: Folder = ".") -> pl.DataFrame:
    """A study's cells, a row each."""
    return store.read_table(_built(folder, cells.METRICS.format(study=study)))


def load_activations(
    model: str, dataset: str, layer: int, folder: Folder = "."
) -> tuple[pl.DataFrame, Array]:
    """The contexts and, row by row, their representations at one layer."""
    first = _built(folder, cells.ACTIVATIONS.format(model=model, dataset=dataset, part=0))
    depth = store.read_provenance(first)["model"]["depth"]
    if layer not in range(depth + 1):
        raise InputError(f"There is no layer {layer}: `{model}` has layers 0 to {depth}.")
    source = _built(folder, cells.CONTEXTS.format(dataset=dataset))
    contexts, parts = store.read_table(source), _parts(first, source, folder)
    return contexts, store.read_vectors(parts, f"layer_{layer}", contexts["id"].to_numpy())


def load_answers(
    model: str, dataset: str, query: str, paraphrase: str, folder: Folder = "."
) -> tuple[list[str], Array]:
    """The labels, and the model's probability for each, in the order of the contexts."""
    question = cells.Question(model, dataset, query, paraphrase)
    first = _built(folder, question.path(cells.ANSWERS, part=0))
    labels = store.read_provenance(first)["labels"]
    parts = _parts(first, _built(folder, question.path(cells.TEXTS)), folder)
    answers = pl.concat(map(store.read_table, parts))
    return labels, np.column_stack([answers[f"p_{label}"] for label in labels])


@dataclass
class Probe:
    """A fitted probe."""

    kind: str
    weights: probes.Weights = field(repr=False)
    labels: list[str]
    """The answers, in the order of the predicted columns."""
    about: dict[str, Any] = field(repr=False)
    """A saved probe's provenance, or the notes of a fit on arrays."""
    folder: Path = field(default=Path(), repr=False)

    def predict(self, features: ArrayLike) -> Array:
        """Probabilities, rows × answers, from representations, rows × width."""
        if "activations" not in probes.kind(self.kind).Settings.needs:
            raise InputError(f"`{self.kind}` reads texts, not representations: use `apply`.")
        return self._probs(_matrix("features", features, np.float32))

    def apply(self, texts: Sequence[str]) -> pl.DataFrame:
        """`text`, the likeliest `answer` and `p_{label}`, for new texts. The model loads once."""
        if "model" not in self.about:
            raise InputError("This probe was fitted on arrays and knows no model: use `predict`.")
        given = pl.Series("text", [texts] if isinstance(texts, str) else list(texts), pl.String)
        text = cleaned(pl.col("text"), self.about["data"].get("strip", True))
        contexts = given.to_frame().select(text)["text"].fill_null("")
        if given.is_empty() or (contexts == "").any():
            raise InputError("Give at least one text, and no empty one.")
        if self.about["layer"] is None:
            probs = self._probs(contexts.to_numpy())
        else:
            from relprobe.lm.activations import representations

            chunks = representations(self._model, contexts.to_list(), [self.about["layer"]])
            probs = np.vstack([self._probs(chunk[:, 0]) for chunk in chunks])
        columns = {f"p_{label}": probs[:, i] for i, label in enumerate(self.labels)}
        answers = [self.labels[i] for i in probs.argmax(axis=1)]
        return pl.DataFrame({"text": given, "answer": answers, **columns})

    def _probs(self, features: Array) -> Array:
        return np.asarray(np.exp(probes.kind(self.kind).predict(self.weights, features)))

    @cached_property
    def _model(self) -> "LanguageModel":
        from relprobe.lm.load import Checkpoint

        model = self.about["model"]
        named = self.folder / cells.MODEL.format(model=model["name"])
        if model.get("content") and named.exists():  # The same weights may have moved since.
            model = model | {"source": store.read_json(named)["source"]}
        base = self._pinned(model["base"]) if "base" in model else None
        return Checkpoint(*self._pinned(model), model["precision"], base=base).model

    def _pinned(self, model: dict[str, Any]) -> tuple[str, str | None]:
        source, content = model["source"], model.get("content")
        if model["revision"]:
            return source, model["revision"]
        if content and folder_content(source, self.folder) != content:
            raise InputError(
                f"{source} does not hold the weights that this probe was fitted on. Put them "
                "back, or run snakemake to fit the probe again."
            )
        return str(self.folder / Path(source).expanduser()), None


def load_probe(target: str | Path, folder: Folder = ".") -> Probe:
    """The probe that was saved beside a cell, by the cell's target name."""
    weights, about = store.read_arrays(_built(folder, Path(target).with_suffix(".npz")))
    del weights["test_ids"], weights["test_log_probs"]
    return Probe(about["settings"]["kind"], weights, about["labels"], about, Path(folder).resolve())


def _matrix(name: str, values: ArrayLike, dtype: type) -> Array:
    matrix: Array = np.asarray(values, dtype)
    if matrix.ndim != 2 or not np.isfinite(matrix).all():
        raise InputError(
            f"`{name}` must be a matrix of finite numbers, with a row for each context."
        )
    return matrix


def fit_probe(
    features: ArrayLike,
    probs: ArrayLike,
    method: str = "klrp",
    *,
    labels: Sequence[str] | None = None,
    groups: ArrayLike | None = None,
    seed: int = 0,
    **settings: Any,
) -> Probe:
    """Fit a shipped method on all the rows given: keep your test rows back.

    A fifth of them, in whole `groups`, serve for the method's choices. `settings` are its own.
    """
    inputs, targets = _matrix("features", features, np.float32), _matrix("probs", probs, np.float64)
    rows, k = targets.shape
    if len(inputs) != rows or rows < MIN_ROWS:
        raise InputError(
            f"`features` and `probs` need the same number of rows, at least {MIN_ROWS}."
        )
    if targets.min() < 0 or not np.allclose(targets.sum(axis=1), 1, atol=1e-3):
        raise InputError(
            "Each row of `probs` must be a distribution: not negative, and summing to 1."
        )
    if labels is not None and len(labels) != k:
        raise InputError(f"`probs` has {k} columns, but there are {len(labels)} `labels`.")
    chosen = catalogue.settings(method, look_up("method", method, load_config().methods) | settings)
    if chosen.needs != ("activations",):
        raise InputError(f"`{method}` needs more than representations: build its cell instead.")

    member = np.arange(rows) if groups is None else np.asarray(groups)
    held = choose(member, targets.argmax(axis=1), VALIDATION_SHARE, np.random.default_rng(seed))
    if not held.any():
        raise InputError("The `groups` are too few to set some aside for validation.")
    order, targets = np.argsort(held, kind="stable"), targets / targets.sum(axis=1, keepdims=True)
    n_fit, unlabelled = int((~held).sum()), np.full(rows, -1)
    training = probes.Training(inputs[order], targets[order], unlabelled, n_fit, seed)
    fit = probes.kind(chosen.kind).fit(training, chosen)
    return Probe(chosen.kind, fit.weights, list(map(str, labels or range(k))), fit.notes)
