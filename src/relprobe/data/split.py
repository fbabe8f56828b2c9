"""Seeded, stratified choices of rows that keep groups whole."""

import numpy as np
import polars as pl

from relprobe.arrays import Array
from relprobe.errors import InputError

TEST_SHARE = 0.2
VALIDATION_SHARE = 0.2  # of the training part
MIN_TEST_GROUPS = 3
_MIN_TRAINING_GROUPS = 2  # among the validation rows, and among the other training rows


def choose(groups: Array, strata: Array, share: float, rng: np.random.Generator) -> Array:
    """A mask that marks about `share` of each stratum's rows, a whole group at a time.

    A stratum's rounding error is carried to the next, so tiny strata still add up to the share.
    """
    _, first_rows, group_of_row, group_sizes = np.unique(
        groups, return_index=True, return_inverse=True, return_counts=True
    )
    n_groups = len(group_sizes)
    shuffled_strata = rng.permutation(strata.max() + 1)
    # A mixed group counts with the stratum of its first row.
    group_strata = shuffled_strata[strata[first_rows]]
    # The groups are visited stratum by stratum, and in random order within each stratum.
    order = np.lexsort((rng.permutation(n_groups), group_strata))
    quotas = (share * np.bincount(group_strata, group_sizes)).tolist()

    is_chosen = np.zeros(n_groups, bool)
    rows_needed = 0.0
    current_stratum = -1
    for group, size, stratum in zip(
        order.tolist(), group_sizes[order].tolist(), group_strata[order].tolist(), strict=True
    ):
        if stratum != current_stratum:
            current_stratum = stratum
            rows_needed += quotas[stratum]
        if size < 2 * rows_needed:  # Taking the group comes nearer to the quota than leaving it.
            is_chosen[group] = True
            rows_needed -= size
    return np.asarray(is_chosen[group_of_row])


def codes(column: pl.Series) -> Array:
    """Numbers from 1 for a column's values in sorted order, and 0 for null."""
    return column.rank("dense").fill_null(0).to_numpy().astype(np.int64)


def classes(texts: pl.DataFrame) -> Array:
    """Each row's class as a number. These are the strata of a sample or a split."""
    if "stratum" in texts:
        return texts["stratum"].to_numpy()
    return codes(texts.get_column("class_number", default=texts["label"]))


def seen_in_training(texts: pl.DataFrame) -> pl.Series:
    """A mask of the test rows of a given split whose text or group also occurs in another part."""
    if "given" not in texts:
        return pl.zeros(len(texts), pl.Boolean, eager=True)
    is_test = pl.col("given") == "test"
    group_is_in_training = (~is_test).any().over("group")
    return texts.select(is_test & group_is_in_training).to_series()


def split(texts: pl.DataFrame, seed: int) -> pl.DataFrame:
    """The texts with the columns `split` and `validation`.

    `split` is `train` or `test`, or `seen` for a given test row that no score may count.
    `validation` marks the training rows on which every choice is made.
    """
    rng = np.random.default_rng(seed)
    if "given" in texts:
        return _given_split(texts, rng)
    is_test = choose(texts["group"].to_numpy(), classes(texts), TEST_SHARE, rng)
    return _with_split_columns(texts, is_test, rng)


def _given_split(texts: pl.DataFrame, rng: np.random.Generator) -> pl.DataFrame:
    is_test = (texts["given"] == "test").to_numpy()
    is_validation = (texts["given"] == "validation").to_numpy()
    if not is_test.any() or (is_test | is_validation).all():
        raise InputError(
            "The given split needs `train` rows and `test` rows. If the only held-out rows are "
            "called `dev` or `validation`, give their file `split: test`."
        )
    is_seen = seen_in_training(texts)
    if is_seen.any():
        n_unseen_groups = texts.filter(is_test & ~is_seen.to_numpy())["group"].n_unique()
        if n_unseen_groups < MIN_TEST_GROUPS:
            raise InputError(
                f"{is_seen.sum():,} of the {is_test.sum():,} given test rows have a text or "
                "`group` that also occurs in training, which leaves too few to test on."
            )
    given_validation = is_validation if is_validation.any() else None
    table = _with_split_columns(texts, is_test, rng, is_validation=given_validation)
    return table.with_columns(split=pl.when(is_seen).then(pl.lit("seen")).otherwise("split"))


def folds(texts: pl.DataFrame, count: int, seed: int) -> list[pl.DataFrame]:
    """`count` splits for cross-validation, whose test parts together hold each row once.

    With five folds, the first is the split that `split` gives.
    """
    rng = np.random.default_rng(seed)
    groups = texts["group"].to_numpy()
    strata = classes(texts)
    unsplit = texts.drop("split", "validation", strict=False)
    is_untested = np.ones(len(texts), bool)
    splits = []
    for folds_left in range(count, 0, -1):
        is_test = is_untested.copy()
        if folds_left > 1:
            share = 1 / folds_left
            is_test[is_untested] = choose(groups[is_untested], strata[is_untested], share, rng)
        is_untested &= ~is_test
        splits.append(_with_split_columns(unsplit, is_test, rng, min_test_groups=1))
    return splits


def with_threshold_rows(contexts: pl.DataFrame) -> pl.DataFrame:
    """The contexts with the split `threshold` for their validation rows, and others in their place.

    A probe is refitted on its validation rows, and is then too sure of them to set a threshold.
    So it is of a given validation row whose group has a training row, which stays in training.
    """
    is_fitted = (pl.col("split") == "train") & ~pl.col("validation")
    is_threshold = pl.col("validation") & ~is_fitted.any().over("group")
    part = pl.when(is_threshold).then(pl.lit("threshold")).otherwise("split")
    contexts = contexts.with_columns(split=part)
    is_train = (contexts["split"] == "train").to_numpy()
    if not is_train.any():
        return contexts
    groups = contexts["group"].to_numpy()[is_train]
    is_validation = np.zeros_like(is_train)
    # The split is random already, so this draw needs no seed of its own.
    rng = np.random.default_rng(0)
    is_validation[is_train] = choose(groups, classes(contexts)[is_train], VALIDATION_SHARE, rng)
    if not 0 < is_validation.sum() < is_train.sum():
        raise InputError(
            f"With `positive`, {len(np.unique(groups)):,} groups of rows are left to fit on, too "
            "few or too uneven to split. Add more distinct texts, or name a finer `group`."
        )
    return contexts.with_columns(validation=pl.Series(is_validation))


def _with_split_columns(
    texts: pl.DataFrame,
    is_test: Array,
    rng: np.random.Generator,
    is_validation: Array | None = None,
    min_test_groups: int = MIN_TEST_GROUPS,
) -> pl.DataFrame:
    """The texts with `split` and `validation`. Without `is_validation`, those rows are drawn."""
    groups = texts["group"].to_numpy()
    strata = classes(texts)
    is_train = ~is_test
    if is_validation is None:
        is_validation = np.zeros_like(is_test)
        is_validation[is_train] = choose(groups[is_train], strata[is_train], VALIDATION_SHARE, rng)

    def n_groups(is_in_part: Array) -> int:
        return len(np.unique(groups[is_in_part]))

    if (
        n_groups(is_test) < min_test_groups
        or n_groups(is_validation) < _MIN_TRAINING_GROUPS
        or n_groups(is_train & ~is_validation) < _MIN_TRAINING_GROUPS
    ):
        raise InputError(
            f"The {len(texts):,} rows form {len(np.unique(groups)):,} groups, too few or too "
            "uneven to split. Equal texts, and rows with one value of `group`, stay together: "
            "add more distinct texts, or name a finer `group`."
        )
    part = pl.when(pl.Series(is_test)).then(pl.lit("test")).otherwise(pl.lit("train"))
    leading_columns = ("id", "text", "label")
    return texts.select(
        pl.selectors.by_name(leading_columns, require_all=False),
        part.alias("split"),
        pl.Series("validation", is_validation),
        pl.exclude(leading_columns),
    )
