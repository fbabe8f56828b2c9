"""Trying a wording on a few rows. In a study they are training rows, never the test part."""

import time
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl
import torch

from relprobe.arrays import Array
from relprobe.config import Paraphrase
from relprobe.config.queries import check_examples
from relprobe.data.answer_keys import answers_for, true_answers
from relprobe.data.context import contexts_of, field_names
from relprobe.data.examples import with_examples
from relprobe.data.items import check_items
from relprobe.data.replies import check_labels
from relprobe.lm.answers import answers
from relprobe.lm.model import LanguageModel
from relprobe.lm.prompt import Prompter
from relprobe.lm.reply_prompt import prompter_of
from relprobe.lm.tokens import Tokens

ROWS = 36
_SHOWN_TOKENS = 5
_SHOWN_MISTAKES = 5


def prompter_for(
    tokens: Tokens, paraphrase: Paraphrase, contexts: pl.DataFrame, dataset: str
) -> Prompter:
    answer_by_label = answers_for(paraphrase, contexts, dataset)
    check_labels(paraphrase, contexts["label"])
    has_messages = "messages" in contexts
    check_examples(paraphrase, has_messages)
    check_items(paraphrase.wording, contexts)
    paraphrase = with_examples(paraphrase, contexts, list(answer_by_label))
    return prompter_of(tokens, paraphrase, answer_by_label, field_names(contexts), has_messages)


def sample_of(contexts: pl.DataFrame, rows: int = ROWS) -> pl.DataFrame:
    """A fixed random sample of the contexts, from the training part if they are split."""
    train = contexts.filter(split="train") if "split" in contexts else contexts
    sampled_rows = np.random.default_rng(0).permutation(len(train))[:rows]
    return train[np.sort(sampled_rows)]


def try_wording(model: LanguageModel, prompter: Prompter, sample: pl.DataFrame) -> dict[str, Any]:
    """A summary of how the model answers the sample, from one pass over its prompts."""
    texts = contexts_of(sample)
    truth = true_answers(sample, prompter.labels).to_numpy()
    next_token_sums: list[torch.Tensor] = []

    def record_next_token(log_probs: torch.Tensor) -> None:
        next_token_sums.append(log_probs.exp().sum(0))

    start = time.perf_counter()
    scored = answers(model, prompter, texts, next_token=record_next_token)
    seconds = time.perf_counter() - start
    mean_next_token_probs = torch.stack(next_token_sums).sum(0).cpu() / len(set(texts))
    likeliest = scored.probs.argmax(axis=1)

    summary = prompter.describe() | prompter.row_counts(texts)
    if prompter.paraphrase.scoring == "sequence":
        summary["token_mass"] = float(scored.token_mass.mean())
    return summary | {
        "example": prompter.tokens.unescape(prompter.render(texts[0])),
        "rows": len(texts),
        "label_mass": float(scored.mass.mean()),
        "favourites": _likeliest_tokens(model.tokens, mean_next_token_probs),
        "given": dict(Counter(prompter.labels[answer] for answer in likeliest)),
        **_accuracies(truth, likeliest),
        "most_wrong": _worst_mistakes(texts, prompter.labels, truth, scored.probs),
        "seconds": seconds,
    }


def _likeliest_tokens(tokens: Tokens, token_probs: torch.Tensor) -> dict[str, float]:
    top = token_probs.topk(_SHOWN_TOKENS)
    return dict(zip(tokens.show(top.indices.tolist()), top.values.tolist(), strict=True))


def _accuracies(truth: Array, likeliest: Array) -> dict[str, float | None]:
    """The accuracy on the labelled rows, of the model and of always giving the commonest label."""
    has_label = truth >= 0
    if not has_label.any():
        return {"accuracy": None, "majority_accuracy": None}
    return {
        "accuracy": float((likeliest == truth)[has_label].mean()),
        "majority_accuracy": float(np.bincount(truth[has_label]).max() / has_label.sum()),
    }


def _worst_mistakes(
    texts: Sequence[str], labels: Sequence[str], truth: Array, probs: Array
) -> list[dict[str, Any]]:
    """The wrongly answered rows on which the model gives the true label the least probability."""
    likeliest = probs.argmax(axis=1)
    wrong_rows = np.flatnonzero((truth >= 0) & (likeliest != truth)).tolist()
    worst_first = sorted(wrong_rows, key=lambda row: probs[row, truth[row]])
    return [
        {
            "text": str(texts[row]),
            "label": labels[truth[row]],
            "answer": labels[likeliest[row]],
            "probability": float(probs[row, likeliest[row]]),
        }
        for row in worst_first[:_SHOWN_MISTAKES]
    ]
