"""A million rows, and a thousand answers, from a file to a `klrp` cell on a tiny random model."""

import json
import random
import sys
import tempfile
from pathlib import Path

from measure import ROOT, snakemake

sys.path.append(str(ROOT / "tests/support"))
import tiny

CELL = "results/cells/m/d/q/p/klrp/layer-1.json"
words = sorted({word for text, _ in tiny.starter("reviews") for word in text.split()})

for rows, answers in [(60, 12)] if "--toy" in sys.argv else [(1_000_000, 2), (2_000, 1_000)]:
    with tempfile.TemporaryDirectory() as folder:
        rng = random.Random(0)
        lines = (" ".join(rng.choices(words, k=3)) + "\n" for _ in range(rows))
        Path(folder, "d.txt").write_text("".join(lines), encoding="utf-8")
        names = [f"number {index}" for index in range(answers)]
        paraphrase = {"template": "{context} is", "answers": names, "scoring": "sequence"}
        config = {
            "models": {"m": {"source": str(tiny.save(Path(folder, "m"), "llama", depth=1))}},
            "datasets": {"d": {"files": ["d.txt"]}},
            "queries": {"q": {"p": paraphrase}},
        }
        run = snakemake(folder, config, CELL)
        cell = json.loads(Path(folder, CELL).read_bytes())
        print(f"{cell['n_train'] + cell['n_test']:,} rows, {answers:,} answers: {run}", flush=True)
