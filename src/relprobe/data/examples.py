"""Drawing a paraphrase's worked examples from the data set."""

import numpy as np
import polars as pl

from relprobe.config import Example, Paraphrase
from relprobe.config.values import fold
from relprobe.data.answer_keys import true_answers
from relprobe.data.context import contexts_of, fields_of
from relprobe.data.spellings import spellings_of
from relprobe.errors import InputError


def with_examples(paraphrase: Paraphrase, contexts: pl.DataFrame, labels: list[str]) -> Paraphrase:
    """The paraphrase with its `shots` replaced by that many examples from the contexts.

    The examples are balanced across the labels. In a given split, only training rows are drawn.
    With `generate`, an example's reply is its label's first spelling.
    """
    folded_labels = set(map(fold, labels))
    for example in paraphrase.examples:
        if fold(example.label) not in folded_labels and not paraphrase.generate:
            raise InputError(f"An example has the label `{example.label}`, which has no answer.")
    if not paraphrase.shots:
        return paraphrase
    shown_labels = labels
    if paraphrase.generate:
        labels = [label for label in contexts["label"].unique().sort() if spellings_of(label)]
        shown_labels = [spellings_of(label)[0] for label in labels]
    pool = contexts.filter(given="train") if "given" in contexts else contexts
    pool = pool.with_columns(answer=true_answers(pool, labels)).filter(pl.col("answer") >= 0)
    pool = pool.unique("text", keep="first", maintain_order=True)
    if len(pool) < 2 * paraphrase.shots:
        raise InputError(f"`shots` is {paraphrase.shots}, but only {len(pool)} rows have a label.")
    drawn = _balanced_sample(pool, paraphrase.shots)
    examples = [
        Example(context=context, label=shown_labels[answer], fields=dict(fields_of(context)))
        for context, answer in zip(contexts_of(drawn), drawn["answer"], strict=True)
    ]
    return paraphrase.model_copy(update={"examples": examples, "shots": 0})


def _balanced_sample(pool: pl.DataFrame, size: int) -> pl.DataFrame:
    """Random rows, taken from each `answer` in turn and then shuffled."""
    rng = np.random.default_rng(0)
    shuffled = pool[rng.permutation(len(pool))]
    rank_within_answer = pl.int_range(pl.len()).over("answer")
    sample = shuffled.sort(rank_within_answer, maintain_order=True)[:size]
    return sample[rng.permutation(len(sample))]
