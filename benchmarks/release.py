"""Today's code beside the release `3f35630`, which is taken from git. Use an idle machine.

Both sides run in turn, on the same threads, with SmolLM2-135M in float32. A row fails unless their
results agree. `--toy MODEL` shrinks everything, to try the script.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import polars as pl
from measure import ROOT, timed

from relprobe.config import load_config
from relprobe.jobs.run import ENVIRONMENT

RELEASE = "3f35630"
MODEL = "smollm2-135m"
SHIPPED = load_config()
ONE_THREAD = ENVIRONMENT | {f"{name}_NUM_THREADS": "1" for name in ("OMP", "MKL", "OPENBLAS")}
TOLERANCE = 1e-3
REVIEWS_PER_TEXT = (4, 5)  # A review has 8.8 tokens on average, so a text has 40.
TOPICS = (
    "food travel money music books films service quality price sleep clothes phones hotels coffee "
    "children work sport weather cars health shopping furniture games school noise delivery size "
    "comfort taste time staff water rooms shoes toys art animals tools light gifts"
)
# These are `fit_cell`, `Rows`, `split` and `Head`, under each side's names.
NAMES = {
    "today": [
        "analysis.fit_cell:fit_cell",
        "data.rows:Rows",
        "data.split:split",
        "scoring.head:Head",
    ],
    "release": ["fitting:fit_cell", "rows:Rows", "contexts.split:split", "head:Head"],
}


class Bench:
    def __init__(self, folder, n_texts, toy):
        self.folder = Path(folder)
        self.toy = toy
        self.source = toy or SHIPPED.models[MODEL].source
        self.roots = {"today": ROOT, "release": self.new_folder()}
        archive = subprocess.check_output(["git", "archive", RELEASE], cwd=ROOT)
        subprocess.run(["tar", "x"], cwd=self.roots["release"], input=archive, check=True)
        subprocess.run([sys.executable, "-m", "compileall", "-q", self.roots["release"] / "src"])

        reviews = pl.read_csv(ROOT / "src/relprobe/data/starter/reviews.csv")["text"].to_list()
        rng = np.random.default_rng(0)
        counts = np.resize(REVIEWS_PER_TEXT, n_texts)
        self.texts = [" ".join(rng.choice(reviews, count)) for count in counts]

    def new_folder(self):
        return Path(tempfile.mkdtemp(dir=self.folder))

    def working_folder(self, n_questions=1):
        """A folder whose study `many` asks these questions. All have the same labels."""
        folder = self.new_folder()
        pl.DataFrame({"text": self.texts}).write_csv(folder / "texts.csv")
        template = "{{context}}\nIs it about {}? Answer:"
        queries = {
            topic: {"plain": {"template": template.format(topic), "answers": ["Yes", "No"]}}
            for topic in TOPICS.split()[:n_questions]
        }
        config = {
            "models": {MODEL: {"source": self.source} if self.toy else {"extends": MODEL}},
            "datasets": {"texts": {"files": ["texts.csv"], "max_chars": 1_000}},
            "queries": queries,
            "studies": {"many": {"models": [MODEL], "pairs": {"texts": list(queries)}}},
        }
        (folder / "mine.yaml").write_text(json.dumps(config))
        return folder

    def snakemake(self, side, folder, *targets):
        root = self.roots[side]
        flags = ["-j4", "--quiet", "all", "-d", folder, "--configfile", folder / "mine.yaml"]
        command = [sys.executable, "-m", "snakemake", *flags, "--", *targets]
        return timed(command, root, {"PYTHONPATH": str(root / "src")})

    def call(self, side, name, env, **task):
        """Run a function of ours.py with one side's code. It returns the seconds and the result."""
        (self.folder / "task.json").write_text(json.dumps(task))
        env = env | {"PYTHONPATH": str(self.roots[side] / "src")}
        timed([sys.executable, ROOT / "benchmarks/ours.py", name], self.folder, env)
        with np.load(self.folder / "outcome.npz") as outcome:
            return float(outcome["seconds"]), outcome["values"]


def report(name, seconds, values=None):
    """Print a row. Both arguments are mappings by side."""
    ratio = seconds["release"] / seconds["today"]
    line = f"  {name}: {seconds['today']:.1f} s against {seconds['release']:.1f} s, {ratio:.1f}×"
    if values:
        difference = np.abs(values["today"] - values["release"]).max()
        if not difference < TOLERANCE:
            sys.exit(f"{line}, but the results differ by {difference:.1e}.")
        line += f"; the results differ by {difference:.0e} at most"
    print(line)


def one_pass(bench):
    paraphrase = SHIPPED.queries["language"]["plain"].model_dump(include={"template", "answers"})
    task = {"source": bench.source, "paraphrase": paraphrase, "texts": bench.texts}
    for threads, env in (("one thread", ONE_THREAD), ("all threads", ENVIRONMENT)):
        for side in bench.roots:
            _, (rate, peak) = bench.call(side, "one_pass", env, **task)
            print(f"  {side}, {threads}: {rate / 1e9:.0f} GFLOP/s, {rate / peak:.0%} of the peak")


def questions(bench):
    """A study of 20 questions, and within it the job that runs the model."""
    study_seconds = {}
    model_seconds = {}
    probs = {}
    for side in bench.roots:
        folder = bench.working_folder(2 if bench.toy else 20)
        study_seconds[side] = bench.snakemake(side, folder, "many").seconds
        (model_job,) = folder.glob("results/benchmarks/batches/*model*/*.tsv")
        model_seconds[side] = pl.read_csv(model_job, separator="\t")["s"].item()
        parts = sorted(folder.glob("results/answers/**/*.parquet"))
        probs[side] = pl.read_parquet(parts)["p_Yes"].to_numpy()
        verdicts = pl.read_csv(folder / "results/studies/many/verdicts.csv")["verdict"]
        print(f"  {side}: {dict(verdicts.value_counts().iter_rows())}")
    report("answers and representations", model_seconds, probs)
    report("the whole study", study_seconds)


def growth(bench):
    counts = (1, 2) if bench.toy else (4, 40)
    few, many = (bench.snakemake("today", bench.working_folder(n), "many") for n in counts)
    print(f"  {counts[0]} questions: {few}; {counts[1]} questions: {many}")
    print(f"  {many.seconds / few.seconds:.1f}× the time")
    print(f"  {many.gigabytes / few.gigabytes:.1f}× the memory")


def quick(bench):
    target = "results/contexts/starter-reviews.parquet" if bench.toy else "quick"
    folders = {side: bench.working_folder() for side in bench.roots}
    for name in ("quick", "when it is up to date"):
        runs = {side: bench.snakemake(side, folder, target) for side, folder in folders.items()}
        report(name, {side: run.seconds for side, run in runs.items()})


def maps(bench):
    """Cells of `lre` and `ridge` on a synthetic layer of Truth's shape, in CPU-seconds."""
    shape = [200, 32, 2] if bench.toy else [9_123, 4_096, 2]
    for method in ("lre", "ridge"):
        seconds = {}
        kls = {}
        for side, names in NAMES.items():
            task = {"method": method, "shape": shape, "names": [f"relprobe.{n}" for n in names]}
            seconds[side], kls[side] = bench.call(side, "relational_cell", ONE_THREAD, **task)
        report(method, seconds, kls)


ROWS = {row.__name__: row for row in (one_pass, questions, growth, quick, maps)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=list(ROWS))
    parser.add_argument("--texts", type=int, default=160, help="the number of texts")
    parser.add_argument("--toy", metavar="MODEL", help="the folder of a tiny model")
    arguments = parser.parse_args()
    sys.stdout.reconfigure(line_buffering=True)
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    with tempfile.TemporaryDirectory() as temporary:
        bench = Bench(temporary, arguments.texts, arguments.toy)
        for name in arguments.rows:
            print(name)
            ROWS[name](bench)
