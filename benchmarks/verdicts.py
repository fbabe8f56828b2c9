"""How often verdicts and intervals are wrong, on the stored activations and answers of a question.

Each run draws its rows from the question's with replacement, and cross-fits as a study does. The
true value of a verdict's estimate is its mean over all runs, so a confidence interval must also
cover the variance due to the training rows that the folds share. The true value of a cell's metric
is the score of that run's probe on all of the question's rows that it was not trained on.

verdicts.yaml defines three questions, and docs/verdicts.md gives the commands and the results.
"""

import argparse
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from multiprocessing import get_context
from typing import NamedTuple

import numpy as np
import polars as pl
from threadpoolctl import threadpool_limits

import relprobe
from relprobe.analysis.fit_cell import training_of
from relprobe.analysis.verdicts import judge
from relprobe.analysis.verdicts.crossfit import cross_fit
from relprobe.analysis.verdicts.findings import THRESHOLDS, findings
from relprobe.analysis.verdicts.planting import as_peaked
from relprobe.data.rows import Rows
from relprobe.data.split import split
from relprobe.probes import klrp
from relprobe.probes._linear import standardise
from relprobe.scoring.scores import PROBE_METRICS, model_scores, probe_scores
from relprobe.storage.paths import Question

KLRP = klrp.Settings(kind="klrp")
VERDICT_SCORES = ("explained", "words_explained", "label_explained", "answer_f1")
F1_ESTIMATES = ("answer_f1", "reads_answer_estimate")
MODEL_METRICS = ("accuracy", "f1_gt", "auroc_gt", "css", "top_share")
FOLDS = 5
HIDDEN_UNITS = 4
STRAY_PROBABILITY = 0.99
CELL_RUNS = 25
TEST_PARTS_PER_RUN = 24
MODEL_SAMPLES = 300
# The number of runs of each kind, as a share of the runs on the real answers.
RUN_SHARES = {"real": 1, "stray": 0.1, "linear": 0.1, "bent": 0.2, "crossed": 0.2, "null": 0.1}
MAX_SEED_RUNS = 10


class QuestionData(NamedTuple):
    contexts: pl.DataFrame
    labels: list[str]
    probs: np.ndarray
    features_by_layer: dict[int, np.ndarray]

    @property
    def middle_features(self):
        layers = sorted(self.features_by_layer)
        return self.features_by_layer[layers[len(layers) // 2]]

    @property
    def population(self):
        return Rows(self.contexts, self.labels, self.probs, np.ones(len(self.probs))).all


def targets(kind, features, probs, rng):
    """The distributions for a probe to predict.

    `real` and `stray` give the model's answers, and `null` a permutation of them. The others are
    synthetic, and as peaked as the model's. `linear` is linear in the features. In `bent` and
    `crossed`, half of the logits' variance comes from absolute values, or from products.
    """
    if kind in ("real", "stray"):
        return probs
    if kind == "null":
        return rng.permutation(probs)
    scaled = standardise(features)[0]

    def project(n_directions):
        return scaled @ rng.standard_normal((scaled.shape[1], n_directions))

    k = probs.shape[1]
    logits = project(k)
    if kind != "linear":
        hidden = project(HIDDEN_UNITS)
        hidden = np.abs(hidden) if kind == "bent" else hidden * project(HIDDEN_UNITS)
        nonlinear_logits = hidden @ rng.standard_normal((HIDDEN_UNITS, k))
        logits = standardise(logits)[0] + standardise(nonlinear_logits)[0]
    return as_peaked(logits, probs)


def with_stray_row(probs):
    """A copy in which the first row is sure of the answer that is least probable on average."""
    probs = probs.copy()
    rarest = probs.mean(axis=0).argmin()
    probs[0] *= 1 - STRAY_PROBABILITY
    probs[0, rarest] += STRAY_PROBABILITY
    return probs


def draw(data, n_rows, kind, seed, same_rows=False):
    """The indices of a run's rows in the question, and those rows."""
    rng = np.random.default_rng(seed)
    sample = rng.integers(len(data.probs), size=n_rows)
    if same_rows:
        sample = np.arange(min(n_rows, len(data.probs)))
    probs = targets(kind, data.middle_features, data.probs, rng)[sample]
    if kind == "stray":
        probs = with_stray_row(probs)
    table = data.contexts.drop("split", "validation")[sample]
    table = table.with_columns(id=pl.int_range(pl.len()))
    return sample, Rows(split(table, seed), data.labels, probs, np.ones(len(sample)))


def as_independent(rows):
    """The rows, each as its own group.

    Copies of a row share a fold, but they are independent draws. An interval that took them for
    one group would be too wide, and its coverage would look better than it is.
    """
    return replace(rows, groups=np.arange(len(rows)))


def evidence(data, n_rows, kind, seed, same_rows=False):
    """The tested rows of one run, and their cross-fitted losses."""
    sample, rows = draw(data, n_rows, kind, seed, same_rows)

    def features_at(layer):
        return data.features_by_layer[layer][sample].__getitem__

    with threadpool_limits(1):
        losses = cross_fit(rows, KLRP, features_at, list(data.features_by_layer), FOLDS, seed)
    tested = rows.all[losses["ids"]]
    return (tested if same_rows else as_independent(tested)), losses


def verdict_of(tested, losses):
    return judge(model_scores(tested), findings(tested, losses))


def held_out_predictions(data, n_rows, seed):
    """The rows that one run's cell was not trained on, its predictions, and the constant's."""
    sample, rows = draw(data, n_rows, "real", seed)
    features = data.middle_features
    with threadpool_limits(1):
        fit = klrp.fit(training_of(rows, features[sample].__getitem__, seed), KLRP)
    is_held_out = ~np.isin(data.population.groups, rows.train.groups)
    log_probs = klrp.predict(fit.weights, features[is_held_out])
    return data.population[is_held_out], log_probs, rows.constant


def cell_trials(held_out, log_probs, log_constant, n_test, seed):
    """A cell's scores on several test parts, each paired with the true scores."""
    rng = np.random.default_rng(seed)
    true_scores = probe_scores(held_out, log_probs, log_constant)
    parts = rng.integers(len(held_out), size=(TEST_PARTS_PER_RUN, n_test))
    return [
        (probe_scores(as_independent(held_out[part]), log_probs[part], log_constant), true_scores)
        for part in parts
    ]


def print_coverage(name, trials, estimate_suffix=""):
    """Print how often the intervals held the true value. A trial pairs scores with true scores."""
    bounds = [
        (scores[f"{name}_low"], true_scores[name + estimate_suffix], scores[f"{name}_high"])
        for scores, true_scores in trials
    ]
    defined_bounds = [bound for bound in bounds if None not in bound]
    if not defined_bounds:
        return
    low, true_value, high = np.transpose(defined_bounds)
    too_high = np.mean(low > true_value)
    too_low = np.mean(high < true_value)
    print(
        f"  {name}: covers {1 - too_high - too_low:.1%} of {len(low)}, too high {too_high:.1%}, "
        f"too low {too_low:.1%}, true {true_value.mean():.3f}, width {np.median(high - low):.3f}"
    )


def print_outcomes(kind, verdicts):
    print(f"{kind}, {len(verdicts)} runs")
    for name in ("verdict", *THRESHOLDS, "one_sided", "converged"):
        print(f"  {name}: {dict(Counter(verdict[name] for verdict in verdicts))}")


def true_values(verdicts):
    """For each run, the true value of each estimate: its mean over the runs.

    One-sided runs estimate a different F1 from the rest, so they have their own mean of it.
    """
    means = [
        pl.col(name).mean().over("one_sided") if name in F1_ESTIMATES else pl.col(name).mean()
        for name in (*VERDICT_SCORES, *(f"{finding}_estimate" for finding in THRESHOLDS))
    ]
    return pl.DataFrame(verdicts, infer_schema_length=None).with_columns(means).to_dicts()


def print_verdict_coverage(verdicts):
    trials = list(zip(verdicts, true_values(verdicts), strict=True))
    print("the verdicts' intervals")
    for name in VERDICT_SCORES:
        print_coverage(name, trials)
    for name in THRESHOLDS:
        print_coverage(name, trials, "_estimate")

    print("findings on the wrong side of their threshold")
    for name, threshold in THRESHOLDS.items():
        n_wrong = 0
        for verdict, truth in trials:
            if verdict[name] in ("yes", "no"):
                is_above = truth[f"{name}_estimate"] > threshold
                holds = not is_above if name == "linear_enough" else is_above
                n_wrong += (verdict[name] == "yes") != holds
        print(f"  {name}: {n_wrong} of {len(trials)}")


def print_cell_coverage(data, n_rows):
    print("the cells' intervals")
    trials = []
    for seed in range(CELL_RUNS):
        trials += cell_trials(*held_out_predictions(data, n_rows, seed), n_rows // FOLDS, seed)
    for name in PROBE_METRICS:
        print_coverage(name, trials)

    print("the model's intervals")
    true_scores = model_scores(data.population)
    samples = [
        data.population[np.random.default_rng(seed).integers(len(data.probs), size=n_rows)]
        for seed in range(MODEL_SAMPLES)
    ]
    trials = [(model_scores(as_independent(sample)), true_scores) for sample in samples]
    for name in MODEL_METRICS:
        print_coverage(name, trials)


def print_stray_changes(real_verdicts, stray_verdicts):
    """Print the verdicts that one stray row changed. Runs with the same seed have the same rows."""
    pairs = zip(real_verdicts, stray_verdicts, strict=False)
    words = [(real["verdict"], stray["verdict"]) for real, stray in pairs]
    changes = Counter(f"{before} to {after}" for before, after in words if before != after)
    print(f"  changed by the stray row: {dict(changes)}")


def load(question, layers, folder):
    labels, probs = relprobe.load_answers(*question, folder)
    features_by_layer = {}
    for layer in layers:
        contexts, features_by_layer[layer] = relprobe.load_activations(
            question.model, question.dataset, layer, folder
        )
    return QuestionData(contexts, labels, probs, features_by_layer)


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("question", metavar="MODEL/DATASET/QUERY/PARAPHRASE")
    parser.add_argument("--layers", nargs="+", type=int, required=True)
    parser.add_argument("--folder", default=".")
    parser.add_argument("--rows", type=int, default=300, help="rows of each verdict")
    parser.add_argument("--cell-rows", type=int, default=600, help="rows of each cell")
    parser.add_argument(
        "--runs", type=int, default=80, help="runs on the real answers; other kinds get fewer"
    )
    parser.add_argument("--kinds", nargs="+", choices=RUN_SHARES, default=list(RUN_SHARES))
    parser.add_argument("--jobs", type=int, help="processes; by default, one for each core")
    parser.add_argument(
        "--seeds-only", action="store_true", help="only run the same rows with ten seeds"
    )
    return parser.parse_args()


def main():
    arguments = parse_arguments()
    question = Question(*arguments.question.split("/"))
    data = load(question, arguments.layers, arguments.folder)
    counts = {
        kind: round(share * arguments.runs)
        for kind, share in RUN_SHARES.items()
        if kind in arguments.kinds
    }
    if arguments.seeds_only:
        counts = {"real": min(MAX_SEED_RUNS, arguments.runs)}
    verdicts = {}
    with ProcessPoolExecutor(arguments.jobs, mp_context=get_context("spawn")) as pool:
        for kind, n_runs in counts.items():
            run_with_seed = partial(
                evidence, data, arguments.rows, kind, same_rows=arguments.seeds_only
            )
            outputs = pool.map(run_with_seed, range(n_runs), chunksize=5)
            verdicts[kind] = [verdict_of(*output) for output in outputs]
            print_outcomes(kind, verdicts[kind])
            if kind == "stray" and "real" in verdicts:
                print_stray_changes(verdicts["real"], verdicts["stray"])
    if "real" in verdicts and not arguments.seeds_only:
        print_verdict_coverage(verdicts["real"])
        print_cell_coverage(data, arguments.cell_rows)


if __name__ == "__main__":
    main()
