"""Trying a wording on a few training rows: it must not be chosen on the test part."""

import time
from typing import Any

import numpy as np
import polars as pl

from relprobe.lm.activations import representations
from relprobe.lm.answers import answers, favourites
from relprobe.lm.model import LanguageModel
from relprobe.lm.prompt import Prompter
from relprobe.rows import true_answers

ROWS = 36


def _sample(contexts: pl.DataFrame) -> pl.DataFrame:
    train = contexts.filter(split="train")
    return train[np.random.default_rng(0).permutation(len(train))[:ROWS]]


def try_wording(model: LanguageModel, prompter: Prompter, contexts: pl.DataFrame) -> dict[str, Any]:
    sample = _sample(contexts)
    texts, truth = sample["text"].to_list(), true_answers(sample, prompter.labels).to_numpy()
    rather = favourites(model, [prompter.encode(text) for text in texts], most=5)
    start = time.perf_counter()
    probs, mass = answers(model, prompter, texts)
    seconds = time.perf_counter() - start
    given = [prompter.labels[i] for i in probs.argmax(axis=1)]
    right = (probs.argmax(axis=1) == truth)[truth >= 0]
    return prompter.describe() | {
        "example": prompter.tokens.unescape(prompter.render(texts[0])),
        "rows": len(texts),
        "spliced_rows": sum(map(prompter.is_spliced, texts)),
        "label_mass": float(mass.mean()),
        "favourites": rather,
        "given": {label: given.count(label) for label in dict.fromkeys(given)},
        "accuracy": float(right.mean()) if len(right) else None,
        "seconds": seconds * contexts["text"].n_unique() / len(set(texts)),
        "bytes": 4 * len(contexts) * (len(prompter.labels) + 3),
    }


def try_activations(model: LanguageModel, contexts: pl.DataFrame) -> dict[str, float]:
    texts, start = _sample(contexts)["text"].to_list(), time.perf_counter()
    size = sum(chunk.nbytes for chunk in representations(model, texts, range(model.depth + 1)))
    times = len(contexts) / len(texts)
    return {"seconds": times * (time.perf_counter() - start), "bytes": times * size}
