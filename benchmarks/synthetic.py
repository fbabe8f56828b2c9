"""A store of any size for timing fits, where running a model of that width would take days.

As in a real layer, the spectrum follows a power law, features differ in scale and mean, and rows
cluster by label. The answers come from a network with a hidden layer, so no linear probe is exact.
`bend` scales that layer's part: at 1 a probe explains nearly all, and at 5 two thirds.
"""

from pathlib import Path

import numpy as np
import polars as pl
from scipy.special import softmax

from relprobe import cells, store
from relprobe.contexts.split import split

QUESTION = cells.Question("m", "d", "q", "p")
TARGET = cells.Cell(QUESTION, "klrp", 1).target
SPEC = QUESTION._asdict() | {"method": "klrp", "layer": 1, "seed": 0, "settings": {"kind": "klrp"}}
_LATENT, _CHUNK = 512, 1_024


def write_store(folder, rows, width=4_096, k=20, bend=5):
    rng = np.random.default_rng(0)

    def normal(*shape):
        return rng.standard_normal(shape, np.float32)

    labels, centres, ids = rng.integers(k, size=rows), 0.3 * normal(k, _LATENT), np.arange(rows)
    decay = np.arange(1, _LATENT + 1, dtype=np.float32) ** -0.5
    mixing = decay[:, None] * normal(_LATENT, width) / np.linalg.norm(decay)
    scale, mean = np.exp(0.5 * normal(width)), normal(width)
    hidden, out = normal(_LATENT, 64) / np.float32(_LATENT**0.5), normal(64, k) / 8
    probs = np.empty((rows, k), np.float32)

    def chunks():
        for start in range(0, rows, _CHUNK):
            own = labels[start : start + _CHUNK]
            latent = centres[own] + normal(len(own), _LATENT)
            logits = 0.25 * latent @ centres.T + bend * np.abs(latent @ hidden) @ out
            probs[start : start + _CHUNK] = softmax(logits, axis=1)
            yield ((latent @ mixing + 0.3 * normal(len(own), width)) * scale + mean)[:, None]

    def path(pattern):
        return Path(folder, QUESTION.path(pattern, part=0))

    names = [str(label) for label in range(k)]
    made = {"data": {}, "shards": 1, "model": {"width": width}, "labels": names}
    store.write_vectors(path(cells.ACTIVATIONS), ids, ["layer_1"], chunks(), made)
    answers = {f"p_{name}": probs[:, i] for i, name in enumerate(names)}
    table = pl.DataFrame({"id": ids, **answers, "label_mass": probs.sum(axis=1)})
    store.write_table(path(cells.ANSWERS), table, made)
    texts = pl.DataFrame({"id": ids, "text": ids, "label": labels, "group": ids})
    texts = texts.cast({"text": pl.String, "label": pl.String})
    store.write_table(path(cells.CONTEXTS), split(texts, 0), made)
