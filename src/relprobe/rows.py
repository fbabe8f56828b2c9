"""A question's contexts and the model's answers, joined and split."""

from collections.abc import Iterable
from functools import cached_property

import numpy as np
import polars as pl

from relprobe.arrays import Array
from relprobe.config import MAX_ANSWERS, Paraphrase
from relprobe.config.values import fold
from relprobe.errors import InputError, listing
from relprobe.metrics import log_mean
from relprobe.scores import AnsweredRows

MAX_ROWS_TIMES_ANSWERS = 100_000_000


def true_answers(contexts: pl.DataFrame, labels: Iterable[str]) -> pl.Series:
    """For each row, the index of its label among these, -1 without a label, or null if it is none.

    Where a file both names and numbers its classes, the labels may be either.
    """
    index = {fold(label): i for i, label in enumerate(labels)}
    found = [
        column.replace_strict(
            {value: index.get(fold(value)) for value in column.drop_nulls().unique()},
            default=-1,
            return_dtype=pl.Int64,
        )
        for column in contexts.select("^(label|class_number)$")
    ]
    return min(found, key=pl.Series.null_count)


def answers_for(paraphrase: Paraphrase, contexts: pl.DataFrame, dataset: str) -> dict[str, str]:
    """Each label's answer, if the paraphrase suits these contexts."""
    classes = contexts["label"].drop_nulls().unique().sort().to_list()
    answers = paraphrase.answers or {label: label for label in classes}
    missing = contexts["label"].filter(true_answers(contexts, answers).is_null()).unique().sort()
    if len(missing):
        raise InputError(
            f"`{dataset}` has labels without an answer: {listing(missing)}. The keys of `answers` "
            f"are {listing(answers)}. Add the missing ones, name those that mean no label in "
            "`unlabelled` or, if this query is not about the labels, leave `label` out."
        )
    if not 2 <= len(answers) <= MAX_ANSWERS:
        raise InputError(f"The labels give {len(answers):,} answers; 2 to {MAX_ANSWERS:,} work.")
    if len(answers) * len(contexts) > MAX_ROWS_TIMES_ANSWERS:
        raise InputError(
            f"{len(contexts):,} rows × {len(answers):,} answers are more than the "
            f"{MAX_ROWS_TIMES_ANSWERS:,} that a fit holds in memory: set a `limit` on `{dataset}`."
        )
    return answers


class Rows:
    """`table` holds the contexts and, for `train` and `test`, their split."""

    def __init__(self, table: pl.DataFrame, labels: list[str], probs: Array, mass: Array) -> None:
        self.table, self.labels, probs = table, labels, probs.astype(np.float64)
        self.all = AnsweredRows(
            ids=table["id"].to_numpy(),
            probs=probs / probs.sum(axis=1, keepdims=True),
            label_mass=mass,
            labels=true_answers(table, labels).to_numpy(),
            groups=table["group"].to_numpy(),
        )

    @cached_property
    def test(self) -> AnsweredRows:
        return self.all[(self.table["split"] == "test").to_numpy()]

    @cached_property
    def train(self) -> AnsweredRows:
        """The training part, with the validation rows last."""
        rows = np.flatnonzero((self.table["split"] == "train").to_numpy())
        return self.all[rows[np.argsort(self.table["validation"].to_numpy()[rows], kind="stable")]]

    @property
    def n_fit(self) -> int:
        return len(self.train) - int(self.table["validation"].sum())

    @cached_property
    def log_constant(self) -> Array:
        return log_mean(self.train.probs)

    def places(self, ids: Array) -> Array:
        """Where these rows stand in the table."""
        return np.searchsorted(self.all.ids, ids)

    def texts(self, rows: AnsweredRows) -> Array:
        return self.table["text"].gather(self.places(rows.ids)).to_numpy()
