"""The outcomes of a model's replies, and the rows that probes of them are fitted on.

A table of *outcomes* has a row for each reply, in the order of `id` and `sample`. Besides the
columns of the generations, it has the reply's `probs` over the answers, which are all 0 if it is
left out, and its `label_mass` and `token_mass`. After a cue, it also has its row's
`immediate_probs`.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from relprobe.arrays import Array
from relprobe.config import Paraphrase
from relprobe.config.generation import grade_parts
from relprobe.config.queries import REPLY_FIELD
from relprobe.data.context import FIELD, REPLY_TOKENS
from relprobe.data.reply_parts import after_thoughts, tokens_up_to
from relprobe.data.rows import Rows
from relprobe.data.spellings import spellings_of
from relprobe.data.split import classes
from relprobe.data.texts import MIN_ROWS
from relprobe.errors import InputError
from relprobe.scoring.scores import Answered, Scored

FREE = "free:"
"""The prefix of the columns of `Rows.table` that hold what the model reveals without a probe."""
SHARES_OF_REPLY = (0, 0.25, 0.5, 0.75, 1)
"""The points along a reply at which it is asked whether the answer is settled."""

GENERATION_SCHEMA = pl.Schema(
    {
        "id": pl.Int64(),
        "sample": pl.Int64(),
        "reply": pl.String(),
        "finished": pl.Boolean(),
        "tokens": pl.List(pl.Int32),
        "token_ends": pl.List(pl.Int32),
        "first_log_prob": pl.Float32(),
        "mean_log_prob": pl.Float32(),
    }
)
_MAX_LOG_PROB = -1e-7  # This keeps the log-odds of a certain token finite.


def by_sample(rows: pl.DataFrame, replies: pl.DataFrame) -> pl.DataFrame:
    """The rows, repeated for each of their replies, with the reply's tokens if those are given.

    The `id` of a reply is its row's `id` × the number of samples + its `sample`.
    """
    n_samples = len(replies) // len(rows)
    repeated = rows[np.repeat(np.arange(len(rows)), n_samples)]
    if not repeated["id"].equals(replies["id"]):
        raise InputError("The replies were made from other contexts: run snakemake.")
    tokens = {REPLY_TOKENS: replies["tokens"]} if "tokens" in replies else {}
    return repeated.with_columns(id=replies["id"] * n_samples + replies["sample"], **tokens)


def check_labels(paraphrase: Paraphrase, labels: pl.Series) -> None:
    """Raise unless the paraphrase's grade can use these labels."""
    if not paraphrase.grades_by_label:
        return
    module, _ = grade_parts(paraphrase.grade)
    spellings = [spelling for label in labels.unique() for spelling in spellings_of(label)]
    if not spellings:
        raise InputError("Its `grade` compares each reply with a label, and no row has one.")
    if hasattr(module, "check_label"):
        for spelling in sorted(spellings):
            module.check_label(spelling)


def has_finished_reasoning(replies: pl.DataFrame, starts_in_thought: bool) -> Array:
    """A mask of the replies that the model has ended, and not in the middle of a thought."""
    return np.array(
        [
            finished and after_thoughts(reply, finished, starts_in_thought) is not None
            for reply, finished in replies.select("reply", "finished").iter_rows()
        ]
    )


def graded(
    paraphrase: Paraphrase,
    replies: pl.DataFrame,
    labels: Sequence[str | None],
    starts_in_thought: bool,
) -> Scored:
    """Each reply's grade, as a one-hot distribution. `labels` has one for each reply."""
    assert paraphrase.generate
    module, setting = grade_parts(paraphrase.grade)
    grade = module.grader(setting)
    probs = np.zeros((len(replies), len(module.ANSWERS)), np.float32)
    for row, (reply, finished) in enumerate(replies.select("reply", "finished").iter_rows()):
        if paraphrase.generate.thinking:
            reply = after_thoughts(reply, finished, starts_in_thought)
        spellings = spellings_of(labels[row]) if module.NEEDS_LABELS else []
        if reply is not None and (spellings or not module.NEEDS_LABELS):
            probs[row, module.ANSWERS.index(grade(reply, spellings))] = 1
    mass = probs.sum(axis=1)
    return Scored(probs=probs, mass=mass, token_mass=mass)


class Outcomes(NamedTuple):
    """The outcomes of the replies to a question."""

    asked: dict[str, Any]
    """The provenance of the prompt, with the counts of the replies."""
    table: pl.DataFrame

    @classmethod
    def of(
        cls, asked: dict[str, Any], replies: pl.DataFrame, scored: Scored, **columns: Array
    ) -> "Outcomes":
        arrays = {"probs": scored.probs, "label_mass": scored.mass, "token_mass": scored.token_mass}
        arrays |= columns
        table = replies.drop("tokens").with_columns(
            pl.Series(name, values.astype(np.float32)) for name, values in arrays.items()
        )
        counts = {
            "replies": len(replies),
            "cut_off_replies": int((~replies["finished"]).sum()),
            "left_out_replies": int((~scored.probs.any(axis=1)).sum()),
        }
        return cls(asked | counts, table)

    @property
    def n_samples(self) -> int:
        return len(self.table) // self.table["id"].n_unique()

    @property
    def is_kept(self) -> Array:
        return np.asarray(self.table["probs"].to_numpy().any(axis=1))

    def _values(self, column: str, per_sample: bool) -> Array:
        """A column for each reply, or its mean over each row's replies that are not left out."""
        values = self.table[column].to_numpy()
        if per_sample:
            return values
        weights = self.is_kept.reshape(-1, self.n_samples).astype(np.float32)
        weights /= np.maximum(weights.sum(axis=1, keepdims=True), 1)
        by_row = values.reshape(*weights.shape, *values.shape[1:])
        return np.asarray(np.einsum("rs,rs...->r...", weights, by_row))

    def answered(self, per_sample: bool = False) -> Answered:
        columns = ("probs", "label_mass", "token_mass")
        return Answered(self.asked, Scored(*(self._values(name, per_sample) for name in columns)))

    def _free_columns(self, per_sample: bool) -> list[pl.Series]:
        """The model's confidence as log-odds and, after a cue, its immediate answer."""
        columns = []
        for name, column in (("first_token", "first_log_prob"), ("whole_reply", "mean_log_prob")):
            log_probs = np.minimum(self._values(column, per_sample), _MAX_LOG_PROB)
            columns.append(pl.Series(FREE + name, log_probs - np.log(-np.expm1(log_probs))))
        if "immediate_probs" in self.table:
            immediate = self._values("immediate_probs", per_sample)
            columns.append(pl.Series(FREE + "immediate_answer", immediate))
        return columns

    def _replies_up_to(self, share: float) -> pl.Series:
        """The text of each reply, as far as a representation at this share of it has read."""
        texts = []
        for reply, token_ends in self.table.select("reply", "token_ends").iter_rows():
            n_read = tokens_up_to(share, len(token_ends))
            texts.append(reply[: token_ends[n_read - 1]] if n_read else "")
        return pl.Series(FIELD + REPLY_FIELD, texts, pl.String)

    def rows(
        self, contexts: pl.DataFrame, paraphrase: Paraphrase, share: float | None = None
    ) -> Rows:
        """The contexts with their mean outcomes or, with a `share`, a row for each reply.

        Such a row has its own outcome, its context's group, and that share of its reply as a field.
        """
        self._check_enough_rows()
        table = contexts
        if paraphrase.grade:
            # The labels are not among the answers, but they still stratify the folds.
            no_label = pl.lit(None, pl.String)
            table = table.with_columns(stratum=classes(table), label=no_label)
            table = table.drop("class_number", strict=False)
        per_sample = share is not None
        if share is not None:
            table = by_sample(table, self.table).with_columns(self._replies_up_to(share))
        table = table.with_columns(self._free_columns(per_sample))
        return Rows.as_asked(table, self.answered(per_sample), paraphrase)

    def _check_enough_rows(self) -> None:
        n_rows = self.table.filter(self.is_kept)["id"].n_unique()
        if n_rows < MIN_ROWS:
            n_cut_off = int((~self.table["finished"]).sum())
            raise InputError(
                f"Only {n_rows} rows have an outcome, and a probe needs at least {MIN_ROWS}. Of "
                f"{len(self.table):,} replies, {n_cut_off:,} were cut off at `max_tokens`. "
                "Unfinished reasoning is left out, and so is a row without the label that its "
                "`grade` needs."
            )

    def named(self) -> pl.DataFrame:
        """The replies, with their likeliest answer as the `outcome`, or null if left out."""
        likeliest = self.table["probs"].to_numpy().argmax(axis=1)
        names = pl.Series(self.asked["labels"], dtype=pl.String).gather(likeliest)
        outcome = pl.when(pl.Series(self.is_kept)).then(names).alias("outcome")
        return self.table.select("id", "sample", "reply", "finished", outcome)

    def varied(self, count: int) -> pl.DataFrame:
        """A few of the `named` replies, taken from each outcome in turn."""
        table = self.named().sort("sample", "id")
        return table.sort(pl.int_range(pl.len()).over("outcome"), maintain_order=True).head(count)
