"""When is the answer settled? What a probe explains before the reply, and at points along it."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from relprobe import probes
from relprobe.analysis.fit_cell import Layer, training_of
from relprobe.analysis.predictions import predictions
from relprobe.analysis.verdicts.crossfit import fold_splits
from relprobe.config import Method
from relprobe.config.queries import REPLY_FIELD
from relprobe.data.context import FIELD
from relprobe.data.replies import SHARES_OF_REPLY
from relprobe.data.rows import Rows
from relprobe.probes import Features, klrp, lexical
from relprobe.scoring import metrics

_KLRP = klrp.Settings(kind="klrp")
_LEXICAL = lexical.Settings(kind="lexical")


class _Fold:
    """One method on one split. It keeps the features that did best on the validation rows."""

    def __init__(self, rows: Rows, method: Method, seed: int) -> None:
        self._rows = rows
        self._method = method
        self._seed = seed
        self._validation_kl = np.inf
        self.converged = True

    def try_features(self, features: Features, layer: int | None = None) -> None:
        kind = self._method.kind
        fit = probes.kind(kind).fit(training_of(self._rows, features, self._seed), self._method)
        self.converged &= fit.notes.get("converged", True)
        if fit.notes["validation_kl"] < self._validation_kl:
            self._validation_kl = fit.notes["validation_kl"]
            self.layer = layer
            test = self._rows.test
            log_probs = predictions(kind, fit.weights, features(test.ids))
            self.kl = metrics.kl_rows(test.probs, log_probs)


def _point(
    rows: Rows,
    features: Callable[[int], Features],
    layers: Sequence[int],
    folds: int | None,
    seed: int,
    fields: Sequence[str],
) -> dict[str, Any]:
    """The cross-validated scores of the probe, and of n-grams of all that the model has read."""
    splits = fold_splits(rows, folds, seed)
    probe_folds = [_Fold(split, _KLRP, seed) for split in splits]
    for layer in layers:
        vectors = Layer(features(layer), rows.all.ids)
        for fold in probe_folds:
            fold.try_features(vectors, layer)

    field_columns = [pl.selectors.by_name(FIELD + name) for name in (*fields, REPLY_FIELD)]
    texts = rows.table.select(pl.concat_str("text", *field_columns, separator="\n")).to_series()
    word_folds = [_Fold(split, _LEXICAL, seed) for split in splits]
    for fold in word_folds:
        fold.try_features(lambda ids: texts.gather(rows.places(ids)).to_numpy())

    kl_constant = np.concatenate(
        [metrics.kl_rows(split.test.probs, split.log_constant) for split in splits]
    )
    statistics = {
        name: metrics.explained(np.concatenate([fold.kl for fold in all_folds]), kl_constant)
        for name, all_folds in (("explained", probe_folds), ("words_explained", word_folds))
    }
    groups = np.concatenate([split.test.groups for split in splits])
    return metrics.estimates(statistics, groups, cross_validated=True) | {
        "n_tested": len(groups),
        "fold_layers": " ".join(str(fold.layer) for fold in probe_folds),
        "converged": all(fold.converged for fold in (*probe_folds, *word_folds)),
    }


def settling_curve(
    rows_at: Callable[[float], Rows],
    features: Callable[[float, int], Features],
    layers: Sequence[int],
    folds: int | None = None,
    seed: int = 0,
    fields: Sequence[str] = (),
) -> list[dict[str, Any]]:
    """A record for each of `SHARES_OF_REPLY`. Every point predicts each reply's own outcome.

    `features` takes a share and a layer. `fields` are those that the prompt shows.
    """
    points = []
    for share in SHARES_OF_REPLY:
        features_at_share = partial(features, share)
        scores = _point(rows_at(share), features_at_share, layers, folds, seed, fields)
        points.append({"share_of_reply": float(share)} | scores)
    return points
