"""relprobe's side of the comparisons that exclude start-up time.

As in `rivals.py`, each benchmark takes the task, and returns the seconds it took and its result.
"""

import json
import sys
import time
import timeit
from pathlib import Path
from pkgutil import resolve_name

import numpy as np

from relprobe.config import Paraphrase

PEAK_MATRIX_SIZE = 2_048
PEAK_REPEATS = 5
WARM_UP_ROWS = 16


def load(task):
    from relprobe.lm import hub, load
    from relprobe.lm.prompt import Prompter

    folder = hub.download(task["source"], None)
    model = load.load_model(folder, load.load_tokens(folder), device="cpu")
    paraphrase = Paraphrase(**task["paraphrase"])
    return model, Prompter(model.tokens, paraphrase, paraphrase.answers)


def activations(task):
    from relprobe.lm.activations import representations

    model, _ = load(task)
    start = time.perf_counter()
    vectors = np.concatenate([*representations(model, task["texts"], range(model.depth + 1))])
    seconds = time.perf_counter() - start
    return seconds, vectors[:, 1:].reshape(len(vectors), -1)


def peak_flops():
    """The operations per second of a large float32 product, by MKL or oneDNN if that is faster."""
    import torch

    matrix = torch.randn(PEAK_MATRIX_SIZE, PEAK_MATRIX_SIZE)
    products = [lambda: matrix @ matrix]
    if torch.backends.mkldnn.is_available():
        linear = torch.ops.mkldnn._linear_pointwise
        products.append(lambda: linear(matrix, matrix, None, "none", [], ""))
    seconds = min(
        min(timeit.repeat(product, number=1, repeat=PEAK_REPEATS)) for product in products
    )
    return 2 * len(matrix) ** 3 / seconds


def one_pass(task):
    """The operations per second of reading the texts, and the peak before and after that.

    Only products with the blocks' weights are counted, and neither padding nor attention.
    """
    from relprobe.lm.activations import representations

    model, _ = load(task)
    n_tokens = sum(len(model.tokens.alone(text)) for text in task["texts"])
    operations = 2 * n_tokens * sum(weight.numel() for weight in model.blocks.parameters())
    layers = range(model.depth + 1)
    list(representations(model, task["texts"][:WARM_UP_ROWS], layers))

    peak_before = peak_flops()
    start = time.perf_counter()
    list(representations(model, task["texts"], layers))
    seconds = time.perf_counter() - start
    return seconds, [operations / seconds, max(peak_before, peak_flops())]


def relational_cell(task):
    """The CPU-seconds of a cell of `lre` or `ridge`, and its KL at each rank."""
    from synthetic import Layer

    from relprobe.config import load_config
    from relprobe.plan.grid import Grid

    fit_cell, rows_class, split, head_class = map(resolve_name, task["names"])
    layer = Layer(*task["shape"])
    features = np.concatenate([*layer.chunks()])[:, 0]
    rng = np.random.default_rng(0)
    square = rng.standard_normal((layer.width, layer.width), np.float32) / layer.width
    square *= np.arange(1, layer.width + 1, dtype=np.float32) ** -0.25  # The spectrum decays.
    mapped = features @ square
    finals = mapped + mapped.std() * rng.standard_normal(mapped.shape, np.float32)
    finals -= finals.mean(axis=0)
    head = head_class(square[:, : layer.k] * 50, *map(np.float32, (0, 0, 1e-6, 0)))
    # The answers follow from the map. Otherwise every β is at chance, and rounding picks one.
    probs = np.exp(head(finals))
    rows = rows_class(split(layer.texts(), 0), layer.names, probs, np.ones(layer.rows))
    extra = head.arrays() | {"finals": finals[rows.train.ids]}
    extra |= {"jacobian": square.T, "offset": -mapped.mean(axis=0), "sample_ids": np.arange(8)}

    method = Grid(load_config()).methods[task["method"]]
    start = time.process_time()
    values = fit_cell(rows, method, features.__getitem__, extra=extra).values
    return time.process_time() - start, [scores["kl"] for scores in (*values["by_rank"], values)]


def jacobians(task):
    from relprobe.lm.jacobians import expansion

    model, prompter = load(task)
    start = time.perf_counter()
    by_layer, _ = expansion(model, prompter, task["texts"][:1], range(model.depth + 1))
    return time.perf_counter() - start, by_layer[:-1]


if __name__ == "__main__":
    benchmark = globals()[sys.argv[1]]
    seconds, result = benchmark(json.loads(Path("task.json").read_bytes()))
    np.savez("outcome.npz", seconds=seconds, values=result)
