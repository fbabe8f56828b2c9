"""A question's contexts and the model's answers, joined and split."""

from collections.abc import Collection
from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl

from relprobe.arrays import Array
from relprobe.config import Paraphrase
from relprobe.config.queries import positive_index
from relprobe.data.answer_keys import true_answers
from relprobe.data.context import contexts_of
from relprobe.data.split import with_threshold_rows
from relprobe.errors import InputError, listing
from relprobe.scoring.scores import Answered, AnsweredRows, Scored
from relprobe.scoring.targets import DISTRIBUTION, Numbers, Target


class _Answers(NamedTuple):
    """The arguments of `Rows` other than the table. They cover the rows without an answer too."""

    labels: list[str]
    values: Array
    mass: Array
    examples: Collection[str]
    ordered: bool
    token_mass: Array | None
    positive: str | None
    target: Target


def _as_numbers(labels: list[str]) -> Array | None:
    """The labels as numbers, or None if any of them is not a number."""
    try:
        return np.array(labels, np.float64)
    except ValueError:
        return None


def _without_testing(table: pl.DataFrame, examples: Collection[str]) -> pl.DataFrame:
    """The table with the split `example` for each test row in the group of a worked example."""
    group_has_example = pl.col("text").is_in(list(examples)).any().over("group")
    split = pl.when(group_has_example, split="test").then(pl.lit("example")).otherwise("split")
    return table.with_columns(split=split)


def _target_of(paraphrase: Paraphrase, values: Array) -> Target:
    if paraphrase.target == DISTRIBUTION.name:
        return DISTRIBUTION
    return Numbers(paraphrase.columns, values[Numbers.has_value(values)].std(axis=0))


class Rows:
    """The contexts of a question, with the model's answers.

    `table` holds the contexts and, if `train` and `test` are to be used, their split. Rows without
    an answer are left out of it, and kept in `whole_table`. The texts of `examples` have their
    answer in the prompt, so their groups are never tested. If there is a `positive` answer to
    detect, the split's validation rows are `for_thresholds`, and are not part of `train`.
    """

    def __init__(
        self,
        table: pl.DataFrame,
        labels: list[str],
        values: Array,
        mass: Array,
        examples: Collection[str] = (),
        ordered: bool = False,
        token_mass: Array | None = None,
        positive: str | None = None,
        target: Target = DISTRIBUTION,
    ) -> None:
        self._answers = _Answers(
            labels, values, mass, examples, ordered, token_mass, positive, target
        )
        self.target = target
        self.whole_table = table
        self.labels = labels
        self.positive = None if positive is None else positive_index(positive, labels)
        if positive is not None and "split" in table:
            table = with_threshold_rows(table)

        is_answered = target.has_value(values)
        self.token_mass = None if token_mass is None else token_mass[is_answered]
        table = table.filter(is_answered)
        values = values[is_answered].astype(np.float64)
        mass = mass[is_answered]
        if examples and "split" in table:
            table = _without_testing(table, examples)
        self.table = table

        self.ratings = _as_numbers(labels) if ordered else None
        if ordered and self.ratings is None:
            self.ratings = np.arange(len(labels), dtype=np.float64)
        # Numbers have no answers to match the labels with, so the labels are simply numbered.
        classes = labels if target is DISTRIBUTION else table["label"].drop_nulls().unique().sort()
        label_indexes = true_answers(table, classes)
        self.all = AnsweredRows(
            ids=table["id"].to_numpy(),
            values=target.normalised(values),
            label_mass=mass,
            labels=label_indexes.to_numpy(),
            groups=table["group"].to_numpy(),
            target=target,
        )

    @classmethod
    def as_asked(cls, table: pl.DataFrame, answered: Answered, paraphrase: Paraphrase) -> "Rows":
        """The contexts in `table`, with the answers that were given to this paraphrase."""
        asked, scored = answered
        labels = asked["labels"]
        examples = asked.get("paraphrase", {}).get("examples", ())
        example_texts = [example["context"] for example in examples]
        if paraphrase.ordered and not paraphrase.answers and _as_numbers(labels) is None:
            raise InputError(
                f"`ordered` cannot tell the order of the labels {listing(labels)}. "
                "List them from lowest to highest under `answers`."
            )
        token_mass = scored.token_mass if paraphrase.scoring == "sequence" else None
        rows = cls(
            table,
            labels,
            scored.probs,
            scored.mass,
            example_texts,
            paraphrase.ordered,
            token_mass,
            paraphrase.positive,
            _target_of(paraphrase, scored.probs),
        )
        if "split" in table:
            rows._check_no_part_is_empty()
        return rows

    def _check_no_part_is_empty(self) -> None:
        sizes = {
            "training": self.n_fit,
            "validation": len(self.train) - self.n_fit,
            "test": len(self.test),
        }
        for part, size in sizes.items():
            if not size:
                raise InputError(
                    f"No {part} row is left: each lacks its target, or is a worked example."
                )

    def split_as(self, table: pl.DataFrame) -> "Rows":
        """The same rows under another split of `whole_table`."""
        return Rows(table, *self._answers)

    def without(self, ids: list[int]) -> "Rows":
        """A copy in which the rows with these ids have no answer. The split stays the same."""
        is_kept = ~np.isin(self.whole_table["id"].to_numpy(), ids)
        values = np.where(is_kept[:, None], self._answers.values, self.target.missing)
        return Rows(self.whole_table, *self._answers._replace(values=values))

    def with_answers(self, ids: Array, scored: Scored) -> "Rows":
        """A copy in which the rows with these ids have the answers in `scored`."""
        probs = self._answers.values.copy()
        mass = self._answers.mass.copy()
        positions = np.searchsorted(self.whole_table["id"].to_numpy(), ids)
        probs[positions] = scored.probs
        mass[positions] = scored.mass
        return Rows(self.whole_table, *self._answers._replace(values=probs, mass=mass))

    @cached_property
    def test(self) -> AnsweredRows:
        return self.all[(self.table["split"] == "test").to_numpy()]

    @cached_property
    def train(self) -> AnsweredRows:
        """The training part, with the validation rows last."""
        positions = np.flatnonzero((self.table["split"] == "train").to_numpy())
        is_validation = self.table["validation"].to_numpy()[positions]
        return self.all[positions[np.argsort(is_validation, kind="stable")]]

    @cached_property
    def for_thresholds(self) -> AnsweredRows:
        return self.all[(self.table["split"] == "threshold").to_numpy()]

    @property
    def judged_mass(self) -> float:
        """The mean mass that shows whether the model answers at all."""
        mass = self.all.label_mass if self.token_mass is None else self.token_mass
        return float(mass.mean(dtype=np.float64))

    @property
    def n_fit(self) -> int:
        """The number of training rows that are not validation rows."""
        return len(self.train) - int(self.table["validation"].sum())

    @cached_property
    def constant(self) -> Array:
        """The baseline's prediction, from the mean of the training part."""
        return self.target.constant(self.train.values)

    def places(self, ids: Array) -> Array:
        """The positions in `table` of the rows with these ids."""
        return np.searchsorted(self.all.ids, ids)

    @property
    def has_texts(self) -> bool:
        """It is false for a user's own vectors that came without texts, which are then empty."""
        return bool((self.table["text"] != "").any())

    def texts(self, rows: AnsweredRows) -> Array:
        return self.table["text"].gather(self.places(rows.ids)).to_numpy()

    def contexts(self, rows: AnsweredRows) -> list[str]:
        return contexts_of(self.table[self.places(rows.ids)])
