"""`relprobe.fit_probe`: a shipped method, fitted on the user's own arrays."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from relprobe import probes
from relprobe.arrays import Array
from relprobe.config import Method, load_config
from relprobe.data import coerce
from relprobe.data.split import VALIDATION_SHARE, choose
from relprobe.data.texts import MIN_ROWS
from relprobe.errors import InputError, look_up
from relprobe.labelling.saved_probe import Probe
from relprobe.plan import catalogue

_SUM_TOLERANCE = 1e-2


def fit_probe(
    features: Any,
    probs: Any,
    method: str = "klrp",
    *,
    labels: Sequence[str] | None = None,
    groups: Any = None,
    seed: int = 0,
    **settings: Any,
) -> Probe:
    """Fit a shipped method on all the rows given: keep your test rows back.

    A fifth of the rows, in whole `groups`, are the validation rows. `settings` are the method's.
    """
    features = coerce.matrix("features", features, np.float32)
    probs = coerce.matrix("probs", probs, np.float64)
    _check_arrays(features, probs)
    n_rows, k = probs.shape
    if labels is not None:
        labels = coerce.listed("labels", labels)
        if len(labels) != k:
            raise InputError(f"`probs` has {k} columns, but there are {len(labels)} `labels`.")
    method_settings = _method_settings(method, settings)

    is_validation = _validation_rows(probs, groups, seed)
    validation_last = np.argsort(is_validation, kind="stable")
    probs = probs / probs.sum(axis=1, keepdims=True)
    training = probes.Training(
        features=features[validation_last],
        values=probs[validation_last],
        labels=np.full(n_rows, -1),
        n_fit=int((~is_validation).sum()),
        seed=seed,
    )
    fit = probes.kind(method_settings.kind).fit(training, method_settings)
    label_names = [str(label) for label in labels or range(k)]
    return Probe(method_settings.kind, fit.weights, label_names, fit.notes)


def _check_arrays(features: Array, probs: Array) -> None:
    if len(features) != len(probs) or len(probs) < MIN_ROWS:
        raise InputError(
            f"`features` and `probs` need the same number of rows, at least {MIN_ROWS}."
        )
    if probs.min() < 0 or not np.allclose(probs.sum(axis=1), 1, atol=_SUM_TOLERANCE):
        raise InputError(
            "Each row of `probs` must be a distribution: not negative, and summing to 1."
        )


def _method_settings(method: str, overrides: dict[str, Any]) -> Method:
    """The settings of a shipped method, which must need nothing but representations."""
    shipped_entry = look_up("method", method, load_config().methods)
    settings = catalogue.settings(method, shipped_entry | overrides)
    if settings.needs != ("activations",):
        raise InputError(f"`{method}` needs more than representations: build its cell instead.")
    if "answers" not in settings.predicts:
        raise InputError(f"`{method}` predicts numbers: pass them to `probe_features`.")
    if settings.per_head:
        raise InputError("`per_head` needs to know the heads: use `probe_features`.")
    return settings


def _validation_rows(probs: Array, groups: Any, seed: int) -> Array:
    """A mask of the rows that are set aside for validation, in whole groups."""
    if groups is None:
        group_of_row = np.arange(len(probs))
    else:
        group_of_row = np.array(coerce.listed("groups", groups, len(probs)))
    rng = np.random.default_rng(seed)
    is_validation = choose(group_of_row, probs.argmax(axis=1), VALIDATION_SHARE, rng)
    if not is_validation.any():
        raise InputError("There are too few `groups` to set some aside for validation.")
    return is_validation
