"""Thresholds for a false-positive rate, judged on populations whose true rate is known."""

import numpy as np
import polars as pl
import pytest
from scipy import stats

from relprobe.analysis.fit_cell import fit_cell
from relprobe.analysis.transfer import Unseen
from relprobe.arrays import log_softmax
from relprobe.config import Paraphrase
from relprobe.data.rows import Rows
from relprobe.data.split import split
from relprobe.errors import InputError
from relprobe.probes import klrp
from relprobe.scoring import thresholds
from relprobe.scoring.detection import Detector, detection_scores, log_odds

RUNS = 2_000
LABELS = ["fine", "bad"]


def shares_too_high(rate, n_negatives):
    """How often the true rate exceeds `rate`, for the bound and for a plain quantile."""
    samples = np.random.default_rng(0).normal(size=(RUNS, n_negatives))
    bounded = [thresholds.with_confidence(sample, rate, 0.05).value for sample in samples]
    plain = np.quantile(samples, 1 - rate, axis=1)
    return (stats.norm.sf(bounded) > rate).mean(), (stats.norm.sf(plain) > rate).mean()


@pytest.mark.parametrize(("rate", "n_negatives"), [(0.01, 299), (0.01, 1_000), (0.05, 400)])
def test_the_bound_holds_and_a_plain_quantile_does_not(rate, n_negatives):
    of_bound, of_quantile = shares_too_high(rate, n_negatives)
    print(f"{rate}, {n_negatives}: {of_bound:.1%} against {of_quantile:.1%}")
    assert 0 < of_bound <= 0.05 + 2 * np.sqrt(0.05 * 0.95 / RUNS)
    assert of_quantile > 0.5


@pytest.mark.parametrize("n_negatives", [59, 93, 400, 2_001])
def test_the_bound_is_that_of_clopper_and_pearson(n_negatives):
    scores = np.arange(n_negatives, dtype=float)
    n_flagged = int((scores > thresholds.with_confidence(scores, 0.05, 0.05).value).sum())

    def upper_bound(count):
        test = stats.binomtest(count, n_negatives, alternative="less")
        return test.proportion_ci(0.95, "exact").high

    assert upper_bound(n_flagged) <= 0.05 < upper_bound(n_flagged + 1)


@pytest.mark.parametrize(
    ("rate", "on_average", "with_confidence"), [(0.01, 99, 299), (0.05, 19, 59)]
)
def test_too_few_negatives_give_the_number_needed(rate, on_average, with_confidence):
    rules = {
        on_average: lambda scores: thresholds.on_average(scores, rate),
        with_confidence: lambda scores: thresholds.with_confidence(scores, rate, 0.05),
    }
    for needed, rule in rules.items():
        assert rule(np.empty(0)) == rule(np.arange(needed - 1.0)) == (None, needed)
        assert rule(np.arange(float(needed))).value == pytest.approx(needed - 1, abs=0.01)


@pytest.mark.parametrize("sizes", [[4] * 25, [1, 3, 8] * 12])
def test_the_rate_holds_on_average_for_negatives_that_come_in_groups(sizes):
    """The control counts each row as independent."""
    rng = np.random.default_rng(0)
    groups = np.repeat(np.arange(len(sizes)), sizes)
    samples = rng.normal(size=(RUNS, len(sizes)))[:, groups]

    def true_rate(group_size):
        found = [thresholds.on_average(sample, 0.05, group_size).value for sample in samples]
        return stats.norm.sf(found).mean()

    assert 0.02 < true_rate(thresholds.typical_group_size(groups)) <= 0.05 < true_rate(1)


def test_copies_of_one_text_are_not_flagged_by_their_rounding():
    rng = np.random.default_rng(0)
    scores = np.r_[rng.normal(size=300), np.full(100, 9.0)]
    in_other_batches = 9 + rng.normal(scale=1e-5, size=100)
    assert not (in_other_batches > thresholds.with_confidence(scores, 0.05, 0.05).value).any()


def rows_of(is_bad, answers=None, labels=LABELS, positive="bad", seed=0, first_id=0):
    """Split rows with these labels, of which `None` is none. The model gives the `answers`."""
    ids = np.arange(len(is_bad))
    names = [None if value is None else LABELS[value] for value in is_bad]
    table = pl.DataFrame(
        {"id": ids, "text": (first_id + ids).astype(str), "label": names, "group": ids},
        schema_overrides={"label": pl.String},
    )
    answer_names = np.array(LABELS)[is_bad if answers is None else answers]
    probs = (answer_names[:, None] == np.array(labels)).astype(float)
    return Rows(split(table, seed), labels, probs, np.ones(len(ids)), positive=positive)


def test_the_rate_holds_for_a_probe_that_memorises_its_training_rows():
    """The control sets the threshold on validation rows that the probe was refitted on."""
    true_rates = {"bad": [], None: []}
    direction = np.eye(300)[0]
    settings = klrp.Settings(kind="klrp", penalty=0.01)
    for seed in range(12):
        is_bad = np.arange(400) % 2
        noise = np.random.default_rng(seed).normal(size=(400, 300))
        features = (noise + 3 * np.outer(is_bad, direction)).astype(np.float32)
        for positive, rates in true_rates.items():
            rows = rows_of(is_bad.tolist(), positive=positive, seed=seed)
            fitted = fit_cell(rows, settings, features.__getitem__)
            weight = np.diff(fitted.weights["weight"])[:, 0]
            bias = np.diff(fitted.weights["bias"])[0]
            validation = rows.whole_table.filter("validation", label="fine")["id"].to_numpy()
            threshold = thresholds.on_average(features[validation] @ weight + bias, 0.05).value
            if positive:
                assert fitted.values["threshold_5pct"] == pytest.approx(threshold, abs=1e-4)
                assert not set(validation) & set(rows.train.ids)
            rates.append(stats.norm.sf(threshold, bias, np.linalg.norm(weight)))
    assert np.mean(true_rates["bad"]) < 0.06 and np.mean(true_rates[None]) > 0.2


def test_a_cell_needs_more_negatives_if_they_come_in_groups():
    ids = np.arange(800)
    is_bad = ids // 4 % 2
    labels = np.array(LABELS)[is_bad]
    table = pl.DataFrame({"id": ids, "text": ids.astype(str), "label": labels, "group": ids // 4})
    rows = Rows(split(table, 0), LABELS, np.eye(2)[is_bad], np.ones(800), positive="bad")
    features = np.random.default_rng(0).normal(size=(800, 3)).astype(np.float32)
    fitted = fit_cell(rows, klrp.Settings(kind="klrp", penalty=1), features.__getitem__)
    assert fitted.values["n_threshold_negatives"] == 64
    assert fitted.values["negatives_needed_5pct"] == 76
    assert Detector.among(fitted.weights).threshold(0.05) == (None, 76)


def test_a_given_validation_row_sets_no_threshold_if_its_group_is_trained_on():
    ids = np.arange(90)
    parts = np.repeat(["train", "validation", "test"], 30)
    groups = np.where((ids >= 30) & (ids < 40), ids - 30, ids)
    table = pl.DataFrame({"id": ids, "text": ids.astype(str), "given": parts, "group": groups})
    table = split(table.with_columns(label=pl.Series(LABELS * 45)), 0)
    rows = Rows(table, LABELS, np.eye(2)[ids % 2], np.ones(90), positive="bad")
    assert rows.for_thresholds.ids.tolist() == list(range(40, 60))
    assert sorted(rows.train.ids) == list(range(40))


def test_saturated_probabilities_are_still_told_apart():
    rows = rows_of([0, 1] * 100)
    logits = np.where(rows.test.labels == 1, 900.0, 800.0)
    log_probs = log_softmax(np.c_[np.zeros(len(logits)), logits])
    assert (np.exp(log_probs[:, 1]) == 1).all()
    detector = Detector(1, np.tile(log_odds(log_probs, 1).min(), 30))
    scores = detection_scores(detector, rows.test, log_probs, rows.all)
    assert (scores["recall_5pct"], scores["fpr_5pct"]) == (1, 0)
    assert scores["recall_5pct_low"] < 0.9 and scores["fpr_5pct_high"] > 0.1
    assert (scores["recall_1pct"], scores["negatives_needed_1pct"]) == (None, 99)


@pytest.mark.parametrize(
    ("is_bad", "judged_by", "recall", "n_judged"),
    [
        ([0, 1] * 100, "labels", 0, 200),
        ([0, 1, None, None] * 50, "labels", 0, 100),
        ([None] * 200, "model", 1, 200),
    ],
)
def test_rows_are_judged_by_labels_if_there_are_any(is_bad, judged_by, recall, n_judged):
    """The probe copies a model that is always wrong."""
    rows = rows_of(is_bad, answers=[1, 0] * 100)
    log_probs = log_softmax(5 * rows.all.probs)
    scores = detection_scores(Detector(1, np.zeros(30)), rows.all, log_probs, rows.all)
    assert (scores["judged_by"], scores["recall_5pct"]) == (judged_by, recall)
    assert scores["n_positives"] + scores["n_negatives"] == n_judged


def test_transfer_follows_the_positive_answer_to_another_column():
    source = rows_of([0, 1] * 100)
    target = rows_of([0, 0, 0, 1] * 50, labels=LABELS[::-1], positive=None, first_id=200)
    in_source_order = log_softmax(5 * target.test.probs[:, ::-1])
    scores = Unseen(source, target, in_source_order).scores(detector=Detector(1, np.zeros(30)))
    assert (scores["recall_5pct"], scores["fpr_5pct"], scores["n_positives"]) == (1, 0, 10)


def test_rows_that_trained_the_probe_or_set_its_threshold_are_not_scored():
    source = rows_of([0, 1] * 100)
    seen = source.whole_table.filter(split="train")
    probs = np.eye(2)[seen["id"].to_numpy() % 2]
    all_tested = seen.with_columns(split=pl.lit("test"), validation=False)
    target = Rows(all_tested, LABELS, probs, np.ones(len(seen)), positive="bad")
    unseen = Unseen(source, target, log_softmax(probs))
    scores = unseen.scores(detector=Detector(1, np.zeros(30)))
    assert (scores["n_test"], scores["n_seen"], scores["recall_5pct"]) == (0, 160, None)


def test_positive_must_be_one_of_two_labels():
    for answers, message in ((["a", "b", "c"], "two answers"), (["x", "y"], "`x` or `y`")):
        with pytest.raises(ValueError, match=message):
            Paraphrase(prompt="?", answers=answers, positive="a")
    with pytest.raises(InputError, match="`fine` or `bad`"):
        rows_of([0, 1] * 20, positive="harmful")
