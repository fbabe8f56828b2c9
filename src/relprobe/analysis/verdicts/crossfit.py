"""A verdict's evidence: each row's loss under a probe and its controls that never saw that row.

The layer, any head and every penalty are chosen inside each fold, on its own validation rows.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from math import ceil

import numpy as np

from relprobe.analysis.fit_cell import Layer
from relprobe.analysis.verdicts import UNANSWERED_MASS
from relprobe.analysis.verdicts.fold import Fold
from relprobe.analysis.verdicts.free_controls import free_evidence
from relprobe.analysis.verdicts.likeliest import is_one_sided
from relprobe.analysis.verdicts.stacking import stacking_gain
from relprobe.analysis.verdicts.stray import stray_ids
from relprobe.arrays import Array
from relprobe.config import Method
from relprobe.data.rows import Rows
from relprobe.data.split import folds as split_into_folds
from relprobe.probes import Features, Fit
from relprobe.scoring import metrics
from relprobe.scoring.scores import AnsweredRows

FOLDS = 5
LARGE_TEST_PART = 1_000  # A test part with this many groups needs no cross-validation.
_MIN_PLANTED_TARGETS = 6  # This counts those of all folds together.
_PREDICTORS = ("probe", "linear", "random", "kernel", "lexical", "label")

Evidence = dict[str, Array]
"""The arrays from which a verdict follows.

`ids`, `kl_*` and `answer_*` have an entry for each row, and `layers` and `converged` for each fold.
The columns of `*_by_layer` are the `tried_layers`, and those of `kl_learning` the `learning_rows`.
`explained` and `one_sided` are single values. `stray_ids` has the row that is left out, if any.
A probe of one attention head adds each fold's `heads`. Rows without texts have no `kl_lexical` and
no `kl_gain_words`. For numbers, the `answer_*` are empty.
"""


def fold_splits(rows: Rows, folds: int | None, seed: int) -> list[Rows]:
    """The rows under each fold's split into a training and a test part."""
    if folds is None:
        folds = 1 if len(set(rows.test.groups)) >= LARGE_TEST_PART else FOLDS
    is_split_given = "given" in rows.table
    if folds == 1 or is_split_given:
        return [rows]
    splits = map(rows.split_as, split_into_folds(rows.whole_table, folds, seed))
    return [split for split in splits if len(split.test)]


def cross_fit(
    rows: Rows,
    settings: Method,
    features: Callable[[int], Features],
    layers: Sequence[int],
    folds: int | None = None,
    seed: int = 0,
    cell_fit: Callable[[int], Fit] | None = None,
    fields: Sequence[str] = (),
    n_heads: Mapping[int, int] | None = None,
) -> Evidence:
    """The evidence for a verdict on the probe with these `settings`, by cross-validation.

    `cell_fit` gives the fit of a layer's cell. It is reused for a fold that has the cells' split.
    `fields` are those that the probe sees beside the text, which the n-grams must therefore see.
    `n_heads` gives each layer's number of attention heads, if the features are heads.
    """
    if rows.judged_mass < UNANSWERED_MASS:
        return _without_fits()
    left_out = stray_ids(rows.all)
    splits = fold_splits(rows.without(left_out), folds, seed)
    one_sided = is_one_sided(rows.all)
    all_folds = [Fold(split, settings, seed, one_sided) for split in splits]

    @lru_cache(1)
    def layer_at(layer: int) -> Layer:
        return Layer(features(layer), rows.all.ids, n_heads[layer] if n_heads else None)

    for layer in layers:
        for fold in all_folds:
            has_cells_split = np.array_equal(fold.rows.train.ids, rows.train.ids)
            stored_fit = cell_fit(layer) if cell_fit and has_cells_split else None
            fold.try_layer(layer, layer_at(layer), stored_fit)
    n_planted = ceil(_MIN_PLANTED_TARGETS / len(splits))
    by_fold = [fold.evaluate(layer_at(fold.layer), n_planted, fields) for fold in all_folds]
    joined = {name: np.concatenate([fold[name] for fold in by_fold]) for name in by_fold[0]}

    tested = rows.all[rows.places(joined["ids"])]
    evidence = _losses(joined, tested, _stacking_folds(splits, tested))
    evidence |= free_evidence(splits, joined, tested, _stacking_folds(splits, tested), seed)
    explained = metrics.explained(evidence["kl_probe"], evidence["kl_constant"])
    return evidence | {
        "explained": np.array(metrics.value(explained, len(tested))),
        "one_sided": np.array(one_sided),
        "stray_ids": np.array(left_out, np.int64),
        "tried_layers": np.array(layers),
        "learning_rows": joined["learning_rows"].reshape(len(splits), -1).mean(axis=0),
    }


def _without_fits() -> Evidence:
    """The evidence on a question that the model does not answer, in which no row is tested."""
    empty_names = ("kl_probe", "kl_constant", "tried_layers", "learning_rows")
    return dict.fromkeys(empty_names, np.empty(0)) | {
        "ids": np.empty(0, np.int64),
        "kl_learning": np.empty((0, 0)),
        "explained": np.array(np.nan),
    }


def _stacking_folds(splits: Sequence[Rows], tested: AnsweredRows) -> Array:
    """The fold of each tested row. A single test part is divided into folds by its groups."""
    if len(splits) == 1:
        _, group_index = np.unique(tested.groups, return_inverse=True)
        return group_index % FOLDS
    return np.repeat(np.arange(len(splits)), [len(split.test) for split in splits])


def _losses(joined: Evidence, tested: AnsweredRows, fold_of_row: Array) -> Evidence:
    """Replace the predictions, `output_*`, with their losses and the gains from stacking them."""
    target = tested.target
    evidence = {name: array for name, array in joined.items() if not name.startswith("output_")}
    for predictor in _PREDICTORS:
        if f"output_{predictor}" in joined:
            predicted = joined[f"output_{predictor}"]
            evidence[f"kl_{predictor}"] = target.kl_rows(tested.values, predicted)
    evidence["kl_constant"] = target.kl_to_explain(tested.values, joined["output_constant"])

    def gain(baseline: str, added: str, among: Array | None = None) -> Array:
        predictions = [joined[f"output_{name}"] for name in ("constant", baseline, added)]
        return stacking_gain(tested.values, predictions, fold_of_row, among, target)

    if "output_lexical" in joined:
        evidence["kl_gain_words"] = gain("lexical", "probe")
    bent_values = target.as_values(joined["output_bend_targets"])
    for_bend = [joined[f"output_bend_{name}"] for name in ("constant", "linear", "kernel")]
    return evidence | {
        "kl_gain_label": gain("label", "probe", among=tested.labels >= 0),
        "kl_gain_linear": gain("linear", "kernel"),
        "kl_gain_bend": stacking_gain(bent_values, for_bend, fold_of_row, target=target),
        "kl_bend_constant": target.kl_rows(bent_values, joined["output_bend_constant"]),
    }
