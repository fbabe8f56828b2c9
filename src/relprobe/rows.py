"""A question's stored contexts and answers, joined and split."""

from functools import cached_property

import numpy as np
import polars as pl

from relprobe import cells, store
from relprobe.arrays import Array
from relprobe.cells import Cell, Question
from relprobe.config.values import fold
from relprobe.errors import InputError
from relprobe.metrics import log_mean
from relprobe.scores import Answered


class Rows:
    """`contexts` names the table to join: with the split or, for `cells.TEXTS`, without."""

    def __init__(self, question: Question, contexts: str = cells.CONTEXTS) -> None:
        self.question, self._contexts = question, question.path(contexts)
        self.table = store.read_table(self._contexts)
        parts = store.parts(question.path(cells.ANSWERS, part=0), self._contexts)
        self.provenance = store.read_provenance(parts[0])
        self.labels: list[str] = self.provenance["labels"]
        answers = pl.concat(map(store.read_table, parts))

        probs = np.column_stack([answers[f"p_{label}"] for label in self.labels]).astype(np.float64)
        index = {fold(label): i for i, label in enumerate(self.labels)}
        known = {label: index[fold(label)] for label in self.table["label"].drop_nulls().unique()}
        labels = self.table["label"].replace_strict(known, default=-1, return_dtype=pl.Int64)
        self.all = Answered(
            ids=self.table["id"].to_numpy(),
            probs=probs / probs.sum(axis=1, keepdims=True),
            label_mass=answers["label_mass"].to_numpy(),
            labels=labels.to_numpy(),
            groups=self.table["group"].to_numpy(),
        )

    @cached_property
    def test(self) -> Answered:
        return self.all[(self.table["split"] == "test").to_numpy()]

    @cached_property
    def train(self) -> Answered:
        """The training part, with the validation rows last."""
        rows = np.flatnonzero((self.table["split"] == "train").to_numpy())
        return self.all[rows[np.argsort(self.table["validation"].to_numpy()[rows], kind="stable")]]

    @property
    def n_fit(self) -> int:
        return len(self.train) - int(self.table["validation"].sum())

    @cached_property
    def log_constant(self) -> Array:
        return log_mean(self.train.probs)

    def texts(self, rows: Answered) -> Array:
        return self.table["text"].gather(np.searchsorted(self.all.ids, rows.ids)).to_numpy()

    def representations(self, rows: Answered, layer: int) -> Array:
        parts = store.parts(self.question.path(cells.ACTIVATIONS, part=0), self._contexts)
        return store.read_vectors(parts, f"layer_{layer}", rows.ids)

    def predictions(self, cell: Cell) -> Array:
        """A fitted probe's stored log-probabilities for the test rows."""
        stored, _ = store.read_arrays(cell.probe, ["test_ids", "test_log_probs"])
        if not np.array_equal(stored["test_ids"], self.test.ids):
            raise InputError(f"{cell.target} was fitted on another split: delete it.")
        return stored["test_log_probs"].astype(np.float64)
