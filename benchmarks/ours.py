"""Our side of the comparisons that leave start-up out. Functions are as in `rivals.py`."""

import json
import sys
import time
from pathlib import Path

import numpy as np

from relprobe.config import Paraphrase


def load(task):
    from relprobe.lm import hub, load
    from relprobe.lm.prompt import Prompter

    folder = hub.download(task["source"], None)
    model = load.load_model(folder, load.load_tokens(folder), device="cpu")
    paraphrase = Paraphrase(**task["paraphrase"])
    return model, Prompter(model.tokens, paraphrase, paraphrase.answers)


def activations(task):
    from relprobe.lm.activations import representations

    model, start = load(task)[0], time.perf_counter()
    found = np.concatenate([*representations(model, task["texts"], range(model.depth + 1))])
    return time.perf_counter() - start, found[:, 1:].reshape(len(found), -1)


def peak():
    """The best of ten large float32 products, in operations a second, for PyTorch and NumPy."""
    import torch

    def best(matrix):
        times = []
        for _ in range(10):
            start = time.perf_counter()
            matrix @ matrix
            times.append(time.perf_counter() - start)
        return 2 * len(matrix) ** 3 / min(times)

    matrix = torch.randn(2_048, 2_048)
    return best(matrix), best(matrix.numpy())


def inside(task):
    """The weights' products that the answers need, so no padding or attention, and the peaks."""
    from relprobe.lm.answers import answers
    from relprobe.lm.batch import shared_length

    model, prompter = load(task)
    prompts = [prompter.encode(text) for text in set(task["texts"])]
    tokens = sum(map(len, prompts)) - (len(prompts) - 1) * shared_length(prompts)
    head = model.network.get_output_embeddings().weight.numel()
    needed = 2 * (tokens * sum(p.numel() for p in model.blocks.parameters()) + len(prompts) * head)
    before, start = peak(), time.perf_counter()
    answers(model, prompter, task["texts"])
    seconds = time.perf_counter() - start
    return seconds, [needed / seconds, *np.maximum(before, peak())]


def jacobians(task):
    from relprobe.lm.jacobians import expansion

    (model, prompter), start = load(task), time.perf_counter()
    found = expansion(model, prompter, task["texts"][:1], range(model.depth + 1))[0]
    return time.perf_counter() - start, found[:-1]


if __name__ == "__main__":
    seconds, found = globals()[sys.argv[1]](json.loads(Path("task.json").read_bytes()))
    np.savez("outcome.npz", seconds=seconds, found=found)
