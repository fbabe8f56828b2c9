"""Greedy replies from relprobe, beside those of transformers' batched `generate`.

Both get the same prompts, sorted by length, on one thread and in float32. `generate` is timed at
two batch sizes and the faster counts. It runs on the model as relprobe loads it, so it has the
same matrix products. `--toy FOLDER` uses that model and a few rows.
"""

import argparse
import csv
import time
from pathlib import Path
from typing import NamedTuple

import torch

from relprobe.analysis import replying
from relprobe.config import Paraphrase, load_config
from relprobe.data.locate import locate
from relprobe.lm.load import Checkpoint
from relprobe.lm.reply_prompt import ReplyPrompter

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TOY_ROWS = 4


class Case(NamedTuple):
    name: str
    rows: int
    max_tokens: int
    wording: dict[str, str]


CASES = [
    Case("plain, 8 tokens", 96, 8, {"template": 'Review: "{context}"\nIn a word, it is'}),
    Case(
        "chat, 64 tokens",
        48,
        64,
        {"prompt": "You will read a review. Say in one sentence whether the writer is content."},
    ),
]


def reviews(count):
    path = locate(load_config().datasets["starter-reviews"].files[0], "")
    with path.open(encoding="utf-8", newline="") as stream:
        return [row["text"] for row in csv.DictReader(stream)][:count]


def by_transformers(model, prompts, max_tokens, batch_size):
    """Each prompt's reply as tokens, from batches that are padded on the left."""
    end_token = model.network.generation_config.eos_token_id
    order = sorted(range(len(prompts)), key=lambda row: len(prompts[row]))
    replies = {}
    for start in range(0, len(order), batch_size):
        rows = order[start : start + batch_size]
        batch = model.tokens.tokenizer.pad(
            {"input_ids": [prompts[row] for row in rows]}, padding_side="left", return_tensors="pt"
        )
        output = model.network.generate(**batch, max_new_tokens=max_tokens, do_sample=False)
        new_tokens = output[:, batch["input_ids"].shape[1] :].tolist()
        for row, tokens in zip(rows, new_tokens, strict=True):
            replies[row] = tokens[: tokens.index(end_token)] if end_token in tokens else tokens
    return [replies[row] for row in range(len(prompts))]


def cpu_seconds(function, *arguments):
    start = time.process_time()
    result = function(*arguments)
    return time.process_time() - start, result


def compare(model, case, n_rows):
    generate = {"max_tokens": case.max_tokens}
    paraphrase = Paraphrase(**case.wording, generate=generate, grade="contains")
    prompter = ReplyPrompter(model.tokens, paraphrase, paraphrase.answers)
    texts = reviews(n_rows)
    prompts = [prompter.encode(text) for text in texts]
    ours, replies = cpu_seconds(replying.generate, model, prompter, range(n_rows), texts)
    runs = {
        size: cpu_seconds(by_transformers, model, prompts, case.max_tokens, size)
        for size in (n_rows // 2, n_rows)
    }
    best_size = min(runs, key=lambda size: runs[size][0])
    theirs, expected = runs[best_size]
    n_equal = sum(a == b for a, b in zip(replies["tokens"].to_list(), expected, strict=True))
    times = f"{theirs:.1f} (batch {best_size}) | {ours:.1f} | {theirs / ours:.1f}×"
    n_finished = replies["finished"].sum()
    return f"| {case.name} | {n_rows} | {n_finished} | {times} | {n_equal} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--toy", type=Path, metavar="FOLDER")
    options = parser.parse_args()
    torch.set_num_threads(1)
    model = Checkpoint(str(options.toy or MODEL), None, "float32", device="cpu").model
    for case in CASES:  # The first use of a model checks its cache, and warms up both sides.
        compare(model, case._replace(max_tokens=2), TOY_ROWS)
    print("| case | rows | finished | `generate`, CPU-s | relprobe, CPU-s | speed-up | equal |")
    print("|---|---|---|---|---|---|---|")
    for case in CASES:
        print(compare(model, case, TOY_ROWS if options.toy else case.rows), flush=True)


main()
