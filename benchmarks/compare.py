"""relprobe beside its peers: the table in docs/performance.md. Run it on an idle machine.

The sides take turns, each in a process of its own, in float32 on all cores of the CPU. Where both
compute the same thing, a row fails unless their results agree.
"""

import argparse
import contextlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import polars as pl
import synthetic
from measure import ROOT, snakemake, timed
from relprobe.plan.resources import ENVIRONMENT, usable_cores

from relprobe import store
from relprobe.config import load_config
from relprobe.rows import Rows

PEERS = ROOT / ".venv-peers"
MODEL = "smollm2-135m"
SHIPPED = load_config()
LANG = SHIPPED.queries["lang"]["en"]
LISTING = f"{LANG.prompt} Answer with one of: {', '.join(LANG.answers.values())}."
LISTED = LANG.model_copy(update={"prompt": LISTING})
THREADS = {f"{name}_NUM_THREADS": str(usable_cores()) for name in ("OMP", "MKL", "OPENBLAS")}
JOB = THREADS | dict([ENVIRONMENT.split("=", 1)])


class Bench:
    """A working folder. A side is a function that returns its seconds and what it found."""

    def __init__(self, folder, data_dir, rounds):
        self.folder, self.rounds = Path(folder), rounds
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
                "whole": {"models": [MODEL], "pairs": {"truth": ["truth"]}, "methods": ["klrp"]}
            },
        }

    def make(self, *targets):
        return snakemake(self.folder, self.config, *targets)

    def contexts(self, dataset):
        self.make(path := f"results/contexts/{dataset}.parquet", f"results/models/{MODEL}.json")
        return pl.read_parquet(self.folder / path)

    def task(self, **fields):
        task = {"source": SHIPPED.models[MODEL].source, "paraphrase": LISTED.model_dump()} | fields
        (self.folder / "task.json").write_text(json.dumps(task))

    def _side(self, python, file, name, env):
        def run():
            timed([python, ROOT / "benchmarks" / file, name], self.folder, env)
            with np.load(self.folder / "outcome.npz") as outcome:
                return float(outcome["seconds"]), outcome["found"]

        return run

    def ours(self, name):
        return self._side(sys.executable, "ours.py", name, JOB)

    def rival(self, name):
        return self._side(PEERS / "bin/python", "rivals.py", name, THREADS)

    def race(self, sides, agree=False):
        """Print each side's median time. The first side is ours."""
        turns = [[side() for side in sides.values()] for _ in range(self.rounds)]
        times = np.array([[seconds for seconds, _ in turn] for turn in turns]).T
        for name, own, (_, found) in zip(sides, times, turns[-1], strict=True):
            ours = turns[-1][0][1]
            error = np.linalg.norm(found - ours) / np.linalg.norm(ours) if agree else 0
            if not error < 1e-3:
                sys.exit(f"{name} differs from relprobe by {error:.1e}.")
            detail = f"differs by {error:.0e}" if agree else f"mean KL {np.mean(found):.4f}"
            ratio = np.median(own) / np.median(times[0])
            print(f"  {name}: {np.median(own):.1f} s of {own.round(1)}, {ratio:.1f}×, {detail}")


def answers(bench):
    bench.task(texts=bench.contexts("lang")["text"].to_list())
    target = f"results/answers/{MODEL}/lang/lang/listed/part-0.parquet"

    def job():
        (bench.folder / target).unlink(missing_ok=True)
        seconds = bench.make(target).seconds
        return seconds, pl.read_parquet(bench.folder / target).select("^p_.*$").to_numpy()

    def forward():
        start = os.times().elapsed
        found = bench.rival("answers")()[1]
        return os.times().elapsed - start, found

    bench.race({"relprobe": job, "forward": forward}, agree=True)


def activations(bench):
    bench.task(texts=bench.contexts("lang")["text"].to_list()[:160])
    peers = {name: bench.rival(name) for name in ("lmprobe", "nnsight")}
    bench.race({"relprobe": bench.ours("activations"), **peers}, agree=True)


def inside(bench):
    bench.task(texts=bench.contexts("lang")["text"].to_list()[:160])
    found = np.array([bench.ours("inside")()[1] for _ in range(bench.rounds)]) / 1e9
    ours, peaks = np.median(found[:, 0]), found[:, 1:].max(axis=0)
    print(
        f"  {ours:.0f} GFLOP/s, {ours / peaks.max():.0%}; PyTorch and NumPy reach {peaks.round()}"
    )


def fit(bench, bend=5):
    synthetic.write_store(bench.folder, 9_542, bend=bend)
    with contextlib.chdir(bench.folder):
        rows, arrays = Rows(synthetic.QUESTION), {}
        for name, part in {"train": rows.train, "test": rows.test}.items():
            arrays[name] = rows.representations(part, 1)
            arrays[f"{name}_probs"] = part.probs.astype(np.float32)
        np.savez("arrays.npz", **arrays)
    bench.task(spec=synthetic.SPEC, target=synthetic.TARGET)

    def sklearn():
        penalty = store.read_json(bench.folder / synthetic.TARGET)["penalty"]
        bench.task(spec=synthetic.SPEC, target=synthetic.TARGET, penalty=penalty)
        return bench.rival("sklearn")()

    bench.race({"relprobe": bench.ours("cell"), "Adam": bench.rival("adam"), "sklearn": sklearn})
    cell = store.read_json(bench.folder / synthetic.TARGET)
    print(f"  it explains {cell['kl_explained']:.1%}, at the penalty {cell['penalty']:.0e}")


def separable(bench):
    fit(bench, bend=1)


def lre(bench):
    plain = SHIPPED.queries["lang"]["plain"].model_dump()
    bench.task(texts=["The museum opens at nine on Sundays."], paraphrase=plain)
    sides = {"relprobe": bench.ours("jacobians"), "layer by layer": bench.rival("layer_by_layer")}
    bench.race(sides, agree=True)


def study(bench):
    contexts, target = bench.contexts("truth"), "results/studies/whole/metrics.parquet"
    bench.task(
        texts=contexts["text"].to_list(),
        is_train=(contexts["split"] == "train").to_list(),
        paraphrases=[paraphrase.model_dump() for paraphrase in SHIPPED.queries["truth"].values()],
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
    for rows in (9_542, 95_420, 200_000):
        synthetic.write_store(bench.folder, rows)
        job = [sys.executable, "-m", "relprobe.jobs", "fit.cell", json.dumps(synthetic.SPEC)]
        run = timed(job, bench.folder, JOB)
        print(f"  klrp, {rows:,} rows: {run.seconds:.1f} s, {run.gigabytes:.2f} GB")


ROWS = {
    row.__name__: row for row in (answers, activations, inside, fit, separable, lre, study, scale)
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=list(ROWS))
    parser.add_argument("--rounds", type=int, default=1)
    parser.add_argument("--data-dir", type=Path, default=ROOT / SHIPPED.data_dir)
    arguments = parser.parse_args()
    sys.stdout.reconfigure(line_buffering=True)
    os.environ["CUDA_VISIBLE_DEVICES"] = ""

    subprocess.run([sys.executable, "-m", "venv", PEERS], check=True)
    install = ["-m", "pip", "install", "--quiet", "-r", ROOT / "benchmarks/peers.txt"]
    subprocess.run([PEERS / "bin/python", *install], check=True)
    for name in arguments.rows:
        print(name)
        with tempfile.TemporaryDirectory() as folder:
            ROWS[name](Bench(folder, arguments.data_dir.resolve(), arguments.rounds))


if __name__ == "__main__":
    main()
