"""Time and memory of reading and splitting a million contexts, through Snakemake."""

import csv
import random
import sys
import tempfile
from pathlib import Path

from measure import snakemake

ROWS = 2_000 if "--toy" in sys.argv else 1_000_000

with tempfile.TemporaryDirectory() as folder:
    rng = random.Random(0)
    words = ["".join(rng.choices("abcdefghijklmnopqrstuvwxyzé", k=6)) for _ in range(5_000)]
    with Path(folder, "many.csv").open("w", encoding="utf-8", newline="") as stream:
        writer = csv.writer(stream)
        writer.writerow(["text", "label", "author"])
        for _ in range(ROWS):
            text = "{}, {} ".format(*rng.choices(words, k=2)) + " ".join(rng.choices(words, k=12))
            writer.writerow([text, rng.randrange(1_000), rng.randrange(ROWS // 3)])
    config = {"datasets": {"many": {"files": ["many.csv"], "label": "label", "group": "author"}}}
    print(snakemake(folder, config, "results/contexts/many.parquet"))
