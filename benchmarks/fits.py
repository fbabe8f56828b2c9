"""The time and memory of fits, beside what their jobs request. Use an idle machine.

Fits run on one thread, on synthetic layers of the paper's size, and each time includes the start
of its processes. `--toy` shrinks everything, to try the script.
"""

import argparse
import os
import sys
import tempfile
import time
from contextlib import chdir
from pathlib import Path

import numpy as np
from measure import snakemake, timed
from synthetic import Layer

from relprobe.analysis.fit_cell import fit_cell
from relprobe.config import load_config
from relprobe.jobs.run import ENVIRONMENT
from relprobe.jobs.schedule import PLAN_VARIABLE, Schedule, study_stages
from relprobe.jobs.targets import stage_of
from relprobe.plan import costs
from relprobe.plan.grid import Grid
from relprobe.storage import stamps

ONE_THREAD = ENVIRONMENT | {f"{name}_NUM_THREADS": "1" for name in ("OMP", "MKL", "OPENBLAS")}
METHODS = ["klrp", "random", "klrp-adam", "random-adam", "svm"]


class Bench:
    def __init__(self, folder, toy):
        self.folder = Path(folder)
        self.toy = toy

    def place(self):
        return Path(tempfile.mkdtemp(dir=self.folder))

    def layer(self, rows, k, **more):
        return Layer(200, 32, k, **more) if self.toy else Layer(rows, 4_096, k, **more)

    def ours(self, layer, methods):
        """Seconds, the cells, and the job's request."""
        config = layer.write(place := self.place())
        targets = layer.targets(methods)
        with chdir(place):
            schedule = Schedule(grid := Grid(load_config((), config)), lambda _: False)
            schedule.survey([stage_of(grid, target) for target in targets])
            schedule.form_batches([], None)
            schedule.save(Path("plan.json"))
            (job,) = schedule.batches.values() or schedule.needed
            Path(job.target).parent.mkdir(parents=True, exist_ok=True)
            command = ["-m", "relprobe.jobs", job.target, "--log", "log"]
            run = timed(
                [sys.executable, *command], place, ONE_THREAD | {PLAN_VARIABLE: "plan.json"}
            )
            expected = (job.cost().minutes - costs.START_MINUTES) / costs.MARGIN * 60
            print(
                f"  {' '.join(methods)}: {run}, where {expected:.0f} s are expected and "
                f"{job.cost().minutes:.0f} min and {job.cost().megabytes / 1e3:.1f} GB are "
                f"requested"
            )
            if run.seconds > 60 * job.cost().minutes or run.gigabytes * 1e3 > job.cost().megabytes:
                sys.exit("The job took more than it asks for.")
            return run.seconds, [stamps.read_json(target) for target in targets]


def svm(bench):
    for method in ("klrp", "svm"):
        bench.ours(bench.layer(9_542, 20), [method])


def truth(bench):
    bench.ours(bench.layer(9_123, 2, paraphrases=4), METHODS)


def lang(bench):
    bench.ours(bench.layer(9_542, 20, paraphrases=5), METHODS[:-1])


def separable(bench):
    """scikit-learn takes no soft targets: a row stands once for each answer over 1%, weighted."""
    from sklearn.linear_model import LogisticRegression
    from sklearn.preprocessing import StandardScaler
    from threadpoolctl import threadpool_limits

    from relprobe.data.split import split
    from relprobe.probes import Training, _linear, _path
    from relprobe.scoring.metrics import kl_rows

    bench.ours(bench.layer(9_542, 20, bend=1), ["klrp"])
    layer = bench.layer(9_542, 20, bend=1)
    features = np.concatenate([*layer.chunks()])[:, 0]
    probs = layer.probs["p0"].astype(float)
    test = (split(layer.texts(), 0)["split"] == "test").to_numpy()
    with threadpool_limits(1):
        start = time.perf_counter()
        rows, labels = np.nonzero(probs[~test] > 0.01)
        scaler = StandardScaler().fit(features[~test])
        fit = LogisticRegression(C=1 / (3e-6 * (~test).sum()), max_iter=1_000)
        fit.fit(scaler.transform(features[~test])[rows], labels, probs[~test][rows, labels])
        theirs = time.perf_counter() - start
        goal = kl_rows(probs[test], fit.predict_log_proba(scaler.transform(features[test]))).mean()
        # Ours walks down its path of penalties, and is timed to the first that does as well.
        for end in range(8, len(_path.PENALTIES)):
            start = time.perf_counter()
            count = int((~test).sum())
            training = Training(
                features[~test], probs[~test], np.zeros(count), count * 4 // 5, refit=False
            )
            basis, scaling = _linear.prepared(training)
            parameters = _path.fit_path(basis, training, _path.PENALTIES[:end]).parameters
            ours = time.perf_counter() - start
            weights = scaling.raw(parameters[:-1], parameters[-1])
            kl = kl_rows(probs[test], _linear.predict(weights, features[test])).mean()
            if kl <= goal:
                break
    print(
        f"  KL {kl:.4f} in {ours:.1f} s; scikit-learn {goal:.4f} in {theirs:.1f} s: "
        f"{theirs / ours:.1f}×"
    )


def requests(bench):
    """The methods that no other row runs, with random Jacobians and final representations."""
    from threadpoolctl import threadpool_limits

    from relprobe.data.rows import Rows
    from relprobe.data.split import split
    from relprobe.scoring.head import Head

    layer = bench.layer(9_123, 2)
    rng = np.random.default_rng(0)
    grid = Grid(load_config())
    features = np.concatenate([*layer.chunks()])[:, 0]
    rows = Rows(split(layer.texts(), 0), layer.names, layer.probs["p0"], np.ones(layer.rows))
    square = rng.standard_normal((layer.width, layer.width), np.float32) / layer.width
    extra = Head(square[:, :2], *map(np.float32, (0, 0, 1e-6, 0))).arrays()
    extra |= {"jacobian": square, "offset": square[0], "sample_ids": np.arange(8)}
    extra["finals"] = features[rows.train.ids] @ square
    for name in ("mass-mean", "labels", "kernel", "mlp", "lre", "ridge"):
        with threadpool_limits(1):
            start = time.process_time()
            fit_cell(rows, grid.methods[name], features.__getitem__, extra=extra)
        seconds = time.process_time() - start
        expected = costs.fit_seconds(grid.methods[name].passes, layer.rows, layer.width, layer.k)
        print(f"  {name}: {seconds:.0f} CPU-seconds, where {expected:.0f} are expected")
        if seconds > 60 * costs.START_MINUTES + costs.MARGIN * expected:
            sys.exit("The fit took more than it asks for.")


def planning(bench):
    study = "quick" if bench.toy else "paper"
    dry_run = snakemake(bench.place(), {"seed": 0}, study, options=["-n"])
    print(f"  a dry run of `{study}` takes {dry_run.seconds:.1f} s")
    with chdir(bench.place()):
        schedule = Schedule(grid := Grid(load_config()), lambda _: False)
        schedule.survey(study_stages(grid, "paper"))
        fits = [s for s in schedule.needed if s.rule in ("fit_probe", "fit_control", "cross_fit")]
        hours = (
            sum(stage.cost().minutes - costs.START_MINUTES for stage in fits) / costs.MARGIN / 60
        )
    print(f"  the {len(fits):,} fits of `paper` are expected to take {hours:.1f} CPU-hours")


ROWS = {row.__name__: row for row in (svm, truth, lang, separable, requests, planning)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=list(ROWS))
    parser.add_argument("--toy", action="store_true")
    given = parser.parse_args()
    sys.stdout.reconfigure(line_buffering=True)
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(folder, given.toy)
        for name in given.rows:
            print(name)
            ROWS[name](bench)
