"""`relprobe.probe_features`: the analysis of `relprobe.probe`, on the user's own vectors."""

import hashlib
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from relprobe.api.analysis import QUESTION, STUDY, Analysis, LayerVectors, Plan
from relprobe.api.arguments import census_warnings, numbers_of, probe_for, rows_of, wording_of
from relprobe.api.result import Result
from relprobe.arrays import Array
from relprobe.config import Config, Dataset, Method, Paraphrase, load_config, validated
from relprobe.data import coerce
from relprobe.data.answer_keys import answers_from_data, check_labels_have_answers
from relprobe.data.rows import Rows
from relprobe.data.split import split
from relprobe.data.texts import ReadRows, texts_from
from relprobe.errors import InputError, look_up
from relprobe.plan import catalogue
from relprobe.scoring.scores import Answered, Scored, mass_warning
from relprobe.storage.paths import Cell

_SUM_TOLERANCE = 1e-2


def probe_features(
    features: Mapping[int, Any],
    *,
    labels: Any = None,
    probs: Any = None,
    numbers: Any = None,
    answers: Any = None,
    ordered: bool = False,
    positive: Any = None,
    texts: Any = None,
    groups: Any = None,
    methods: Sequence[str] | Mapping[str, Mapping[str, Any]] | None = None,
    per_head: bool = False,
    folds: int | None = None,
    seed: int = 0,
    strip: bool = True,
) -> Result:
    """Can a linear probe on these vectors predict the `probs`, the `numbers` or else the `labels`?

    `features` maps each layer's number to an array or a tensor of rows × width or, with `per_head`,
    of rows × heads × a head's width. `answers` names the columns of `probs`.
    """
    by_layer, heads = _vectors_of(features, per_head)
    n_rows = len(next(iter(by_layer.values())))
    if probs is not None and numbers is not None:
        raise InputError("Give `probs` or `numbers`, not both.")
    columns = {} if numbers is None else numbers_of(numbers)
    _check_lengths(n_rows, labels=labels, texts=texts, groups=groups)
    for column in columns.values():
        _check_lengths(n_rows, numbers=column)
    judged, methods = probe_for(numbers, methods)
    config = _config(methods, folds, seed)
    plan = _plan(config, judged, list(by_layer), per_head, has_texts=texts is not None)

    # Without texts, equal vectors stay on one side of every split, as equal texts would.
    row_keys = _row_digests(by_layer) if texts is None else texts
    input_rows = rows_of(row_keys, labels, groups, columns, strip)
    without_limits = Dataset.model_validate({"files": ["features"]})
    table, census = texts_from(ReadRows(input_rows), without_limits)
    table = split(table, plan.seed)
    if texts is None:
        table = table.with_columns(text=pl.lit(""))

    wording = wording_of({"answers": answers, "ordered": ordered, "positive": positive})
    if probs is not None:
        rows = _rows_with_probs(table, _probs_of(probs, n_rows), wording)
    elif numbers is not None:
        rows = _rows_from_data(table, wording | {"from": "numbers", "columns": list(columns)})
    elif labels is not None:
        rows = _rows_from_data(table, wording | {"from": "labels"})
    else:
        raise InputError("Give the probes something to predict: `labels`, `probs` or `numbers`.")

    for name, method in plan.methods.items():
        if rows.target.name not in method.predicts:
            raise InputError(f"`{name}` does not predict {rows.target.name}.")
    if columns and (n_left_out := len(table) - len(rows.all)):
        warnings.warn(f"{n_left_out:,} rows lack a number, and are left out.", stacklevel=2)

    if len(table) < n_rows:
        kept = table["id"].to_numpy()
        by_layer = {layer: matrix[kept] for layer, matrix in by_layer.items()}
    vectors = LayerVectors(rows, by_layer, heads)
    analysis = Analysis(plan, rows, dict.fromkeys(plan.methods, vectors))
    analysis.run()
    for warning in census_warnings(census) + mass_warning("`probs`", analysis.model_scores):
        warnings.warn(warning, stacklevel=2)
    return Result(analysis)


def _vectors_of(features: Any, per_head: bool) -> tuple[dict[int, Array], dict[int, int]]:
    """Each layer's vectors as a float32 matrix, in ascending order, and its number of heads."""
    layers = coerce.plain(list(features)) if isinstance(features, Mapping) else []
    if not layers or not all(type(layer) is int and layer >= 0 for layer in layers):
        raise InputError(
            "`features` must map layers, numbered from 0, to their vectors, as in `{8: vectors}`."
        )
    by_layer = {}
    heads = {}
    for layer, values in sorted(zip(layers, features.values(), strict=True)):
        name = f"features[{layer}]"
        shape = tuple(getattr(values, "shape", ()))
        if per_head:
            if len(shape) != 3:
                raise InputError(f"With `per_head`, `{name}` must be rows × heads × width.")
            n_rows, heads[layer], head_width = shape
            values = values.reshape(n_rows, heads[layer] * head_width)
        elif len(shape) == 3:
            raise InputError(
                f"`{name}` has the shape {shape}, and must be rows × width. Choose or pool the "
                "tokens first or, if the second axis holds attention heads, pass `per_head=True`."
            )
        by_layer[layer] = coerce.matrix(name, values, np.float32)
        if not by_layer[layer].size:
            raise InputError(f"`{name}` is empty.")
    row_counts = {layer: len(matrix) for layer, matrix in by_layer.items()}
    if len(set(row_counts.values())) > 1:
        raise InputError(f"The layers of `features` differ in their numbers of rows: {row_counts}.")
    return by_layer, heads


def _check_lengths(n_rows: int, **columns: Any) -> None:
    for name, values in columns.items():
        if values is None:
            continue
        length = len(coerce.listed(name, values))
        if length != n_rows:
            raise InputError(f"`features` has {n_rows:,} rows, but there are {length:,} `{name}`.")


def _row_digests(by_layer: Mapping[int, Array]) -> list[str]:
    """For each row, a text that is equal for rows whose vectors are equal at every layer."""
    rows = zip(*by_layer.values(), strict=True)
    return [hashlib.sha256(np.concatenate(row).tobytes()).hexdigest() for row in rows]


def _config(methods: Any, folds: int | None, seed: int) -> Config:
    """A config that validates these arguments. Its study's model and data are never used."""
    if not isinstance(methods, str | Sequence | Mapping):
        raise InputError("`methods` must be a list of names.")
    definitions = dict(methods) if isinstance(methods, Mapping) else {}
    names = [methods] if isinstance(methods, str) else list(methods)
    study = {"extends": "quick", "methods": names, "folds": folds}
    additions = {"seed": seed, "methods": definitions, "studies": {STUDY: study}}
    return load_config((), coerce.plain(additions), catalogue.check_methods)


def _plan(config: Config, judged: str, layers: list[int], per_head: bool, has_texts: bool) -> Plan:
    study = config.studies[STUDY]
    controls = [judged, "random", "constant"]
    if has_texts:
        controls.append("lexical")
    methods = {
        name: _method(name, config, per_head, has_texts) for name in (*controls, *study.methods)
    }
    for name in controls:
        if methods[name].kind != name:
            raise InputError(f"methods.{name}: verdicts need it to be of kind `{name}`.")

    def cells_of(names: list[str]) -> list[Cell]:
        cells = []
        for name in names:
            if "activations" in methods[name].needs:
                cells += [Cell(QUESTION, name, layer) for layer in layers]
            else:
                cells.append(Cell(QUESTION, name, None))
        return cells

    return Plan(methods, cells_of(study.methods), cells_of(controls), study.folds, config.seed)


def _method(name: str, config: Config, per_head: bool, has_texts: bool) -> Method:
    """A method's settings. It raises an error unless the method can run on the user's vectors."""
    entry = look_up("method", name, config.methods)
    method = catalogue.settings(name, entry)
    if method.needs_model:
        raise InputError(f"`{name}` needs the model, and not only its vectors: use `probe`.")
    if method.reads != "last":
        raise InputError(f"`{name}` reads `{method.reads}`, but only `features` can be read here.")
    if method.per_head and not per_head:
        raise InputError(f"`{name}` needs the heads: pass `per_head=True`.")
    if method.kind == "lexical" and not has_texts:
        raise InputError(f"`{name}` needs the `texts`.")
    if per_head and "activations" in method.needs:
        return catalogue.settings(name, entry | {"per_head": True})
    return method


def _rows_from_data(table: pl.DataFrame, wording: dict[str, Any]) -> Rows:
    """The rows, with their labels or their numbers as the targets."""
    paraphrase = validated(Paraphrase, wording)
    answered = answers_from_data(paraphrase, table, table, "labels")
    return Rows.as_asked(table, answered, paraphrase)


def _probs_of(probs: Any, n_rows: int) -> Array:
    matrix = coerce.matrix("probs", probs, np.float64)
    if len(matrix) != n_rows:
        raise InputError(f"`features` has {n_rows:,} rows, but `probs` has {len(matrix):,}.")
    sums = matrix.sum(axis=1)
    is_valid = (matrix >= 0).all(axis=1) & (sums > 0) & (sums <= 1 + _SUM_TOLERANCE)
    if not is_valid.all():
        raise InputError(
            f"Row {is_valid.argmin()} of `probs` does not hold probabilities: none may be "
            "negative, and their sum must be above 0 and at most 1."
        )
    return matrix


def _rows_with_probs(table: pl.DataFrame, probs: Array, wording: dict[str, Any]) -> Rows:
    """The rows, with `probs` as the targets. A row's sum is its label mass."""
    n_columns = probs.shape[1]
    if n_columns < 2:
        raise InputError("`probs` needs a column for each answer, so at least two.")
    defaults = {"template": "{context}", "answers": list(range(n_columns))}
    paraphrase = validated(Paraphrase, defaults | wording)
    labels = list(paraphrase.answers or ())
    if len(labels) != n_columns:
        raise InputError(
            f"`probs` has {n_columns} columns, but there are {len(labels)} different `answers`."
        )
    check_labels_have_answers(table, labels, "labels")
    probs = probs[table["id"].to_numpy()]
    mass = probs.sum(axis=1).clip(max=1)
    answered = Answered({"labels": labels}, Scored(probs, mass, token_mass=mass))
    return Rows.as_asked(table, answered, paraphrase)
