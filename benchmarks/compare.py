"""relprobe beside its peers: the table in docs/performance.md. Run it on an idle machine.

The sides take turns, each in a process of its own, in float32 on all cores of the CPU. Where both
compute the same thing, a row fails unless their results agree.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import fits
import numpy as np
import polars as pl
from measure import ROOT, snakemake, timed
from synthetic import Layer

from relprobe.config import load_config
from relprobe.jobs.invocation import usable_cores
from relprobe.jobs.run import ENVIRONMENT

PEERS = ROOT / ".venv-peers"
MODEL = "smollm2-135m"
SHIPPED = load_config()
TRUTH_PARAPHRASES = ["true-false-cued", "valid-invalid-cued", "yes-no-cued", "plain"]
LANG = SHIPPED.queries["lang"]["en-cued"]
LISTING = f"{LANG.prompt} Answer with one of: {', '.join(LANG.answers.values())}."
LISTED = LANG.model_copy(update={"prompt": LISTING})
THREADS = {f"{name}_NUM_THREADS": str(usable_cores()) for name in ("OMP", "MKL", "OPENBLAS")}
JOB = THREADS | ENVIRONMENT


class Bench:
    """A working folder. A side is a function that returns its seconds and its values."""

    def __init__(self, folder, data_dir, rounds, toy=None):
        self.folder = Path(folder)
        self.rounds = rounds
        self.toy = toy
        self.source = toy or SHIPPED.models[MODEL].source
        self.config = {
            "data_dir": str(data_dir),
            "datasets": {
                "lang": {"extends": "lang", "max_chars": 80, "limit": 500},
                "truth": {"extends": "truth", "limit": 2_000},
                "usual": {"extends": "truth", "limit": 300},
                "tenfold": {"extends": "truth", "limit": 3_000},
            },
            "queries": {"lang": {"listed": LISTED.model_dump(exclude_defaults=True)}},
            "studies": {
                "whole": {
                    "models": [MODEL],
                    "pairs": {"truth": ["truth"]},
                    "paraphrases": {"truth": TRUTH_PARAPHRASES},
                    "methods": ["klrp"],
                }
            },
        }

        if toy:
            self.config["models"] = {MODEL: {"source": toy}}
            self.config["datasets"] = {
                name: entry | {"limit": 40} for name, entry in self.config["datasets"].items()
            }

    def make(self, *targets):
        return snakemake(self.folder, self.config, *targets)

    def contexts(self, dataset):
        self.make(path := f"results/contexts/{dataset}.parquet", f"results/models/{MODEL}.json")
        return pl.read_parquet(self.folder / path)

    def task(self, **fields):
        task = {"source": self.source, "paraphrase": LISTED.model_dump()} | fields
        (self.folder / "task.json").write_text(json.dumps(task))

    def _side(self, python, file, name, env):
        def run():
            timed([python, ROOT / "benchmarks" / file, name], self.folder, env)
            with np.load(self.folder / "outcome.npz") as outcome:
                return float(outcome["seconds"]), outcome["values"]

        return run

    def ours(self, name):
        return self._side(sys.executable, "ours.py", name, JOB)

    def rival(self, name):
        return self._side(
            sys.executable if self.toy else PEERS / "bin/python", "rivals.py", name, THREADS
        )

    def race(self, sides, agree=False):
        """Print each side's median time. The first side is ours."""
        turns = [[side() for side in sides.values()] for _ in range(self.rounds)]
        times = np.array([[seconds for seconds, _ in turn] for turn in turns]).T
        values_by_side = [values for _, values in turns[-1]]
        our_values = values_by_side[0]
        for name, seconds, values in zip(sides, times, values_by_side, strict=True):
            error = np.linalg.norm(values - our_values) / np.linalg.norm(our_values) if agree else 0
            if not error < 1e-3:
                sys.exit(f"{name} differs from relprobe by {error:.1e}.")
            detail = f"differs by {error:.0e}" if agree else f"mean KL {np.mean(values):.4f}"
            median = np.median(seconds)
            ratio = median / np.median(times[0])
            print(f"  {name}: {median:.1f} s of {seconds.round(1)}, {ratio:.1f}×, {detail}")


def answers(bench):
    bench.task(texts=bench.contexts("lang")["text"].to_list())
    target = f"results/answers/{MODEL}/lang/lang/listed/part-0.parquet"

    def job():
        (bench.folder / target).unlink(missing_ok=True)
        seconds = bench.make(target).seconds
        return seconds, pl.read_parquet(bench.folder / target).select("^p_.*$").to_numpy()

    def forward():
        start = os.times().elapsed
        _, probs = bench.rival("answers")()
        return os.times().elapsed - start, probs

    bench.race({"relprobe": job, "forward": forward}, agree=True)


def activations(bench):
    bench.task(texts=bench.contexts("lang")["text"].to_list()[:160])
    peer_names = () if bench.toy else ("lmprobe", "nnsight", "probelab")
    peers = {name: bench.rival(name) for name in peer_names}
    bench.race({"relprobe": bench.ours("activations"), **peers}, agree=True)


def lre(bench):
    plain = SHIPPED.queries["lang"]["plain"].model_dump()
    bench.task(texts=["The museum opens at nine on Sundays."], paraphrase=plain)
    sides = {"relprobe": bench.ours("jacobians"), "layer by layer": bench.rival("layer_by_layer")}
    bench.race(sides, agree=True)


def study(bench):
    contexts = bench.contexts("truth")
    target = "results/studies/whole/metrics.parquet"
    bench.task(
        texts=contexts["text"].to_list(),
        is_train=(contexts["split"] == "train").to_list(),
        paraphrases=[SHIPPED.queries["truth"][name].model_dump() for name in TRUTH_PARAPHRASES],
    )

    def workflow():
        shutil.rmtree(bench.folder / "results")
        return bench.make(target).seconds, pl.read_parquet(bench.folder / target)["kl"].to_numpy()

    bench.race({"relprobe": workflow, "script": bench.rival("script")})


def scale(bench):
    for dataset in ("usual", "tenfold"):
        rows = len(bench.contexts(dataset))
        run = bench.make(f"results/activations/{MODEL}/{dataset}/part-0.parquet")
        print(f"  activations, {rows:,} rows: {run}")
    for rows in (200, 400) if bench.toy else (9_542, 95_420, 200_000):
        print(f"  {rows:,} rows:")
        fits.Bench(bench.folder, bench.toy).ours(Layer(rows, 32 if bench.toy else 4_096), ["klrp"])


ROWS = {row.__name__: row for row in (answers, activations, lre, study, scale)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=list(ROWS))
    parser.add_argument("--rounds", type=int, default=1)
    parser.add_argument("--data-dir", type=Path, default=ROOT / SHIPPED.data_dir)
    parser.add_argument(
        "--toy", metavar="MODEL", help="try the script on a tiny model, without the peers"
    )
    arguments = parser.parse_args()
    sys.stdout.reconfigure(line_buffering=True)
    os.environ["CUDA_VISIBLE_DEVICES"] = ""

    if not arguments.toy:
        subprocess.run([sys.executable, "-m", "venv", PEERS], check=True)
        install = ["-m", "pip", "install", "--quiet", "-r", ROOT / "benchmarks/peers.txt"]
        subprocess.run([PEERS / "bin/python", *install], check=True)
    for name in arguments.rows:
        print(name)
        with tempfile.TemporaryDirectory() as folder:
            ROWS[name](Bench(folder, arguments.data_dir.resolve(), arguments.rounds, arguments.toy))


if __name__ == "__main__":
    main()
