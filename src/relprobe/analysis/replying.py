"""The steps of a paraphrase that has `generate`. Stages and the notebook call the same ones."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

from relprobe.arrays import Array
from relprobe.config import Representation
from relprobe.data.context import contexts_of, with_reply
from relprobe.data.replies import (
    GENERATION_SCHEMA,
    SHARES_OF_REPLY,
    Outcomes,
    graded,
    has_finished_reasoning,
)
from relprobe.lm.activations import read_together
from relprobe.lm.batch import distinct_windows
from relprobe.lm.generation import Request, Writer
from relprobe.lm.model import LanguageModel
from relprobe.lm.prompt import Prompter
from relprobe.lm.reply_prompt import ReplyPrompter
from relprobe.lm.scorer import Scorer
from relprobe.progress import progress
from relprobe.scoring.scores import Scored
from relprobe.storage.paths import layers_along_replies

Resume = Callable[[list[int], Callable[[], pl.DataFrame]], pl.DataFrame]
"""Gives the replies of a batch, from an earlier run or else by calling the function."""


def writer_for(
    model: LanguageModel, prompter: Prompter, ids: Sequence[int], contexts: Sequence[str]
) -> Writer:
    assert isinstance(prompter, ReplyPrompter)
    requests = [
        Request(row_id, sample, prompt)
        for row_id, prompt in zip(ids, map(prompter.encode, contexts), strict=True)
        for sample in range(prompter.generation.samples)
    ]
    return Writer(model, prompter.generation, requests)


def generate(
    model: LanguageModel,
    prompter: Prompter,
    ids: Sequence[int],
    contexts: Sequence[str],
    title: str | None = None,
    resume: Resume = lambda _, write: write(),
) -> pl.DataFrame:
    """The replies to the contexts, in the order of their `ids` and of the samples."""
    assert isinstance(prompter, ReplyPrompter)
    writer = writer_for(model, prompter, ids, contexts)
    max_tokens = prompter.generation.max_tokens
    tables = []
    tokens_done = 0
    with progress(title, len(ids) * prompter.generation.samples * max_tokens, "token") as bar:

        def write(batch: list[int]) -> pl.DataFrame:
            return pl.DataFrame(writer.write(batch, bar.update), GENERATION_SCHEMA, orient="row")

        for batch in writer.batches():
            tables.append(resume(batch, partial(write, batch)))
            tokens_done += len(batch) * max_tokens
            bar.update(tokens_done - bar.n)  # A batch that was resumed has reported nothing.
    return pl.concat(tables).sort("id", "sample")


def outcomes_of(
    model: LanguageModel | None,
    prompter: Prompter,
    contexts: Sequence[str],
    labels: Sequence[str | None],
    replies: pl.DataFrame,
    title: str | None = None,
) -> Outcomes:
    """The replies' grades, which need no model, or the answers that follow the cue."""
    assert isinstance(prompter, ReplyPrompter)
    asked = prompter.describe() | prompter.row_counts(contexts)
    row_of_reply = np.repeat(np.arange(len(contexts)), prompter.generation.samples)
    paraphrase = prompter.whole_paraphrase
    starts_in_thought = bool(asked["starts_in_thought"])
    if paraphrase.grade:
        all_labels = [labels[row] for row in row_of_reply.tolist()]
        scored = graded(paraphrase, replies, all_labels, starts_in_thought)
        return Outcomes.of(asked, replies, scored)

    assert model
    is_finished = has_finished_reasoning(replies, starts_in_thought)
    finished = [
        with_reply(contexts[row], tokens)
        for row, tokens in zip(
            row_of_reply[is_finished], replies["tokens"].filter(is_finished).to_list(), strict=True
        )
    ]
    scored = _blank(len(replies), len(prompter.labels))
    after_replies = _after_cue(model, prompter, finished, prompter.with_cue, title)
    for column, values in zip(scored, after_replies, strict=True):
        column[is_finished] = values
    immediate = _after_cue(model, prompter, contexts, prompter.with_cue_at_once, title)
    immediate_probs = immediate.probs[row_of_reply]
    return Outcomes.of(asked, replies, scored, immediate_probs=immediate_probs)


def _blank(n_rows: int, n_answers: int) -> Scored:
    return Scored(np.zeros((n_rows, n_answers)), np.zeros(n_rows), np.zeros(n_rows))


def _after_cue(
    model: LanguageModel,
    prompter: ReplyPrompter,
    contexts: Sequence[str],
    encode: Callable[[str], list[int]],
    title: str | None,
) -> Scored:
    """The answers after the tokens that `encode` gives for each context, which end in the cue."""
    cue_prompter = prompter.cue_prompter
    assert cue_prompter
    scorer = Scorer(model, cue_prompter)
    scored = _blank(len(contexts), len(prompter.labels))

    def count_tokens(context: str) -> int:
        return len(encode(context)) + max(map(len, cue_prompter.answers_of(context))) - 1

    with progress(title, len(set(contexts))) as bar:
        for window in distinct_windows(model, contexts, count_tokens):
            prompts = [encode(context) for context in window.texts]
            of_window = scorer(window.texts, prompts, report_progress=bar.update)
            for column, values in zip(scored, of_window, strict=True):
                for rows, value in zip(window.occurrences, values, strict=True):
                    column[rows] = value
    return scored


def vectors_along_replies(
    model: LanguageModel,
    prompter: Prompter,
    samples: pl.DataFrame,
    title: str | None = None,
    scratch: Path | None = None,
) -> Iterator[Array]:
    """Yield chunks of replies × `SHARES_OF_REPLY` × layers × width, from one pass.

    `samples` is the table that `by_sample` gives.
    """
    reads = [Representation.model_validate({"in": "reply", "at": at}) for at in SHARES_OF_REPLY]
    layers = layers_along_replies(model.depth)
    contexts = contexts_of(samples)
    with read_together(model, contexts, layers, reads, prompter, scratch, title) as chunks_by_share:
        for chunks in zip(*chunks_by_share, strict=True):
            yield np.stack(chunks, axis=1)
