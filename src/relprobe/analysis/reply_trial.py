"""Trying a paraphrase that has `generate` on a few rows."""

import time
from collections import Counter
from typing import Any

import numpy as np
import polars as pl

from relprobe.analysis import replying
from relprobe.data.answer_keys import true_answers
from relprobe.data.context import contexts_of
from relprobe.data.replies import Outcomes, by_sample
from relprobe.lm.model import LanguageModel
from relprobe.lm.reply_prompt import ReplyPrompter

_SHOWN_REPLIES = 6


def try_replies(
    model: LanguageModel, prompter: ReplyPrompter, sample: pl.DataFrame, table: pl.DataFrame
) -> dict[str, Any]:
    """A summary of the replies to the sample, and the time that all of the `table` would take."""
    contexts = contexts_of(sample)
    start = time.perf_counter()
    replies = replying.generate(model, prompter, sample["id"].to_list(), contexts)
    written = time.perf_counter()
    for _ in replying.vectors_along_replies(model, prompter, by_sample(sample, replies)):
        pass
    read = time.perf_counter()
    outcomes = replying.outcomes_of(model, prompter, contexts, sample["label"].to_list(), replies)
    scored = time.perf_counter()

    scale = len(table) / len(sample)
    writing_seconds = (written - start) * _writing_scale(model, prompter, sample, table)
    answers = outcomes.table["probs"].to_numpy().argmax(axis=1)[outcomes.is_kept]
    summary = outcomes.asked | {
        "example": prompter.tokens.unescape(prompter.render(contexts[0])),
        "rows": len(sample),
        "given": dict(Counter(prompter.labels[answer] for answer in answers)),
        "shown_replies": _shown_replies(outcomes, sample),
        "all_rows": len(table),
        "writing_seconds": writing_seconds,
        "pass_seconds": (read - written) * scale,
        "seconds": writing_seconds + (scored - written) * scale,
    }
    if prompter.cue_prompter and len(answers):
        summary |= _scores_after_cue(outcomes, sample)
    return summary


def _writing_scale(
    model: LanguageModel, prompter: ReplyPrompter, sample: pl.DataFrame, table: pl.DataFrame
) -> float:
    """How many times as long the table's replies take as the sample's.

    On a GPU, a step takes about as long for a few rows as for a full batch.
    """
    if model.device.type == "cpu":
        return len(table) / len(sample)

    def n_batches(rows: pl.DataFrame) -> int:
        writer = replying.writer_for(model, prompter, rows["id"].to_list(), contexts_of(rows))
        return len(list(writer.batches()))

    return n_batches(table) / n_batches(sample)


def _scores_after_cue(outcomes: Outcomes, sample: pl.DataFrame) -> dict[str, Any]:
    kept = outcomes.table.filter(outcomes.is_kept)
    labels = true_answers(sample, outcomes.asked["labels"]).to_numpy()
    truth = labels.repeat(outcomes.n_samples)[outcomes.is_kept]
    scores: dict[str, Any] = {"label_mass": kept["label_mass"].mean()}
    if outcomes.asked["scoring"] == "sequence":
        scores["token_mass"] = kept["token_mass"].mean()
    if (truth >= 0).any():
        for name, column in (("accuracy", "probs"), ("immediate_accuracy", "immediate_probs")):
            is_right = kept[column].to_numpy().argmax(axis=1) == truth
            scores[name] = float(is_right[truth >= 0].mean())
    return scores


def _shown_replies(outcomes: Outcomes, sample: pl.DataFrame) -> list[dict[str, Any]]:
    shown = outcomes.varied(_SHOWN_REPLIES)
    rows = sample[np.searchsorted(sample["id"].to_numpy(), shown["id"].to_numpy())]
    return shown.with_columns(rows["text"], rows["label"]).to_dicts()
