"""A planted case for each verdict and finding, with the probes really fitted."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from planted import answered
from scipy.special import softmax
from sklearn.metrics import f1_score

from relprobe import probes
from relprobe.analysis.fit_cell import fit_cell
from relprobe.analysis.verdicts import judge
from relprobe.analysis.verdicts.answer_gain import answer_f1, answer_gain
from relprobe.analysis.verdicts.crossfit import cross_fit
from relprobe.analysis.verdicts.curves import layer_curve, learning_curve
from relprobe.analysis.verdicts.findings import THRESHOLDS, findings
from relprobe.analysis.verdicts.likeliest import centred_likeliest, is_one_sided, log_of
from relprobe.analysis.verdicts.planting import as_peaked
from relprobe.data.rows import Rows
from relprobe.data.split import folds, split
from relprobe.scoring import metrics
from relprobe.scoring.intervals import Jackknife
from relprobe.scoring.scores import model_scores

RNG = np.random.default_rng(0)
FEATURES, UNRELATED = RNG.normal(size=(2, 600, 10)).astype(np.float32)
SIGNAL, OTHER = FEATURES[:, :2].T.astype(np.float64)
WORDS = np.array([" ".join(RNG.choice(["ant", "bee", "cow", "dog"], 5)) for _ in SIGNAL], object)
NOISE = np.random.default_rng(1).normal(size=600)
SIGNED = np.c_[np.sign(SIGNAL), FEATURES[:, 1:]].astype(np.float32)


def evidence(
    logits, texts=WORDS, mass=0.5, labels=None, features=FEATURES, count=None, kind="klrp", blank=0
):
    n = len(logits)
    probs = softmax(np.c_[logits, np.zeros(n)], axis=1)
    labels = pl.Series(
        [None] * n if labels is None else np.where(labels, "a", "b"), dtype=pl.String
    )
    table = pl.DataFrame(
        {"id": range(n), "text": list(texts[:n]), "label": labels, "group": range(n)}
    )
    table = table.with_columns(label=pl.when(pl.col("id") >= blank).then("label"))
    rows = Rows(split(table, 0), list("abc"[: probs.shape[1]]), probs, np.full(n, mass))
    layers = UNRELATED, features
    crossed = cross_fit(
        rows, probes.kind(kind).Settings(kind=kind), lambda i: layers[i].__getitem__, [0, 1], count
    )
    return rows, crossed


def judged(*given, **more):
    rows, crossed = evidence(*given, **more)
    return judge(model_scores(rows.all), findings(rows.all[crossed["ids"]], crossed))


@pytest.mark.parametrize(
    ("expected", "logits", "texts", "mass"),
    [
        ("strong", 3 * SIGNAL, WORDS, 0.5),
        ("strong", 0.4 * SIGNAL, WORDS, 0.5),  # CSS is 0.97, yet the answer follows the context.
        ("unanswered", 3 * SIGNAL, WORDS, 1e-4),
        ("collapsed", 0.01 * SIGNAL, WORDS, 0.5),
        ("undecided", SIGNAL[:40] + 1.5 * NOISE[:40], WORDS, 0.5),
        ("lexical", 2 * np.sign(SIGNAL), WORDS + np.where(SIGNAL > 0, " will", " was"), 0.5),
        ("weak", np.sign(SIGNAL) * RNG.exponential(1.5, 600), WORDS, 0.5),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_planted_case_gets_its_verdict(expected, logits, texts, mass):
    verdict = judged(logits, texts, mass)
    assert verdict["verdict"] == expected
    has_outcomes = any(verdict[name] for name in THRESHOLDS)
    assert has_outcomes == (expected not in ("collapsed", "unanswered"))


@pytest.fixture(scope="module")
def linear_case():
    """The rows and the evidence of a linear relation, with the verdict's columns."""
    rows, crossed = evidence(3 * SIGNAL)
    tested = rows.all[crossed["ids"]]
    return tested, crossed, judge(model_scores(rows.all), findings(tested, crossed))


@pytest.mark.parametrize(
    ("outcomes", "expected"),
    [
        (("no", "yes", "no"), "none"),
        (("undecided", "no", "undecided"), "undecided"),
        (("yes", "no", "yes"), "lexical"),
        (("yes", "undecided", "yes"), "undecided"),
        (("yes", "yes", "no"), "weak"),
        (("yes", "yes", "undecided"), "weak"),
    ],
)
def test_none_and_lexical_need_a_finding_of_no(linear_case, outcomes, expected):
    _, _, columns = linear_case
    names = ("reads_answer", "beyond_words", "reads_distribution")
    changed = columns | dict(zip(names, outcomes, strict=True))
    del changed["verdict"]
    assert judge(columns, changed)["verdict"] == expected


def test_answers_that_the_features_do_not_hold_are_none_given_enough_rows():
    rng = np.random.default_rng(0)
    truth = rng.integers(2, size=600).repeat(50)
    guesses = rng.integers(2, size=(2, len(truth)))
    jackknife = Jackknife(np.arange(len(truth)), cross_validated=True)
    assert answer_gain(truth, guesses[0], guesses[1:], jackknife).high < THRESHOLDS["reads_answer"]
    assert judged(3 * NOISE)["verdict"] in ("none", "undecided")


def test_a_one_sided_model_is_judged_without_its_lean():
    verdict = judged(5 + SIGNAL)
    assert verdict["one_sided"] and verdict["verdict"] == "strong" and verdict["answer_f1"] > 0.95
    assert "one answer on 100% of the rows" in verdict["sentence"]
    assert "subtracting the training rows' mean log-probabilities" in verdict["sentence"]
    assert judged(5 + NOISE)["verdict"] in ("none", "undecided")


@pytest.mark.parametrize(("top", "said"), [(1, "100%"), (0.9999, "99.9%"), (0.993, "99.3%")])
def test_only_every_row_is_called_100_percent(linear_case, top, said):
    tested, crossed, columns = linear_case
    one_sided = findings(tested, crossed) | {"one_sided": True}
    assert f" {said} of the rows" in judge(columns | {"top_share": top}, one_sided)["sentence"]


def test_the_lean_comes_from_the_training_rows_and_spares_missing_options_and_labels():
    training = np.array([[0.9, 0.05, 0.05], [0.99, 0.01, 0]])
    tested = np.array([[0.99, 0.005, 0.005], [0.95, 0.05, 0], [0.9, 0.02, 0.08]])
    assert centred_likeliest(log_of(tested), log_of(training)).tolist() == [0, 1, 2]
    labels = np.eye(2)[(np.arange(100) < 5).astype(int)]
    assert is_one_sided(answered(0.8 * labels + 0.1)) and not is_one_sided(answered(labels))


def test_a_constant_prediction_without_its_lean_is_a_tie_that_the_first_answer_wins():
    for probs in np.random.default_rng(0).dirichlet(np.ones(3), size=20):
        constant = np.tile(np.log(probs), (77, 1))
        assert not centred_likeliest(constant, constant).any()


@pytest.mark.parametrize(("planted_kl_share", "has_yardstick"), [(0.6, True), (1.05, False)])
def test_a_hard_planted_target_does_not_make_a_low_share_strong(
    linear_case, planted_kl_share, has_yardstick
):
    tested, crossed, columns = linear_case
    harder = crossed | {
        "kl_probe": 0.55 * crossed["kl_constant"],
        "kl_planted": planted_kl_share * crossed["kl_planted_constant"],
    }
    verdict = judge(columns, findings(tested, harder))
    assert (verdict["verdict"], verdict["reads_distribution"]) == ("weak", "undecided")
    assert "explains 45% of the KL" in verdict["sentence"]
    assert ("exactly linear relation gives" in verdict["sentence"]) == has_yardstick
    assert not has_yardstick or verdict["reads_distribution_low"] > 0.8


def test_the_curves_come_from_the_verdicts_folds(linear_case):
    tested, crossed, verdict = linear_case
    unrelated, related = layer_curve(tested, crossed)
    assert verdict["fold_layers"] == "1 1 1 1 1" and unrelated["kl_explained"] < 0.02
    assert related["kl_explained"] == pytest.approx(verdict["explained"])
    assert related["answer_f1_low"] == pytest.approx(verdict["answer_f1_low"])
    assert learning_curve(tested, crossed)[-1]["kl_explained"] == pytest.approx(
        crossed["explained"]
    )


def test_one_fold_gives_the_cells_scores_and_can_reuse_their_fits():
    rows, crossed = evidence(SIGNAL + NOISE, count=1)
    settings = probes.kind("klrp").Settings(kind="klrp")
    layers = [UNRELATED.__getitem__, FEATURES.__getitem__]
    cells = [fit_cell(rows, settings, features) for features in layers]
    curve = [point["kl_explained"] for point in layer_curve(rows.test, crossed)]
    assert curve == pytest.approx([cell.values["kl_explained"] for cell in cells])
    fits = [probes.Fit(cell.weights, cell.values) for cell in cells]
    reused = cross_fit(rows, settings, layers.__getitem__, [0, 1], 1, cell_fit=fits.__getitem__)
    np.testing.assert_allclose(reused["kl_by_layer"], crossed["kl_by_layer"])


def test_linear_enough_is_undecided_where_a_planted_bend_is_not_found():
    wide = np.random.default_rng(0).normal(size=(600, 100)).astype(np.float32)
    verdict = judged(2 * wide[:, 0] + 2 * np.cos(30 * wide[:, 1:].mean(axis=1)), features=wide)
    # The kernel probe misses this bend, so its gain alone would say `yes`.
    assert verdict["linear_enough_high"] < THRESHOLDS["linear_enough"]
    assert verdict["linear_enough"] == "undecided"
    assert "does not find a planted bend" in verdict["sentence"]


def test_beyond_label_tells_a_readable_label_from_more():
    only = judged(2 * np.sign(SIGNAL), labels=SIGNAL > 0, features=SIGNED)
    more = judged(2 * np.sign(SIGNAL) + 2 * OTHER, labels=SIGNAL > 0, features=SIGNED)
    assert (only["beyond_label"], more["beyond_label"]) == ("no", "yes")
    assert "next to nothing to the label" in only["sentence"]
    assert judged(SIGNAL)["beyond_label"] is None
    partly = judged(2 * np.sign(SIGNAL), labels=SIGNAL > 0, features=SIGNED, blank=200)
    assert partly["beyond_label"] == "no" and partly["label_explained"] > 0.99


def test_another_objective_is_not_taken_for_non_linearity():
    assert judged(SIGNAL, labels=OTHER > 0, kind="labels")["linear_enough"] == "yes"


def test_linear_enough_tells_a_linear_relation_from_a_bent_one():
    linear = judged(2 * SIGNAL)
    bent = judged(2 * SIGNAL + 3 * np.abs(OTHER) - 2.4)
    assert (linear["linear_enough"], linear["reads_distribution"]) == ("yes", "yes")
    assert (bent["linear_enough"], bent["reads_distribution"], bent["reads_answer"]) == (
        "no",
        "no",
        "yes",
    )


def test_few_rows_are_undecided_and_say_how_many_would_do():
    verdict = judged(SIGNAL[:40] + 1.5 * RNG.normal(size=40))
    assert verdict["reads_answer"] == "undecided" and verdict["reads_answer_rows_needed"] > 40
    assert f"{verdict['reads_answer_rows_needed']:,} rows would tell" in verdict["sentence"]


def weighted_f1(truth, predicted):
    answers, counts = np.unique(truth, return_counts=True)
    by_answer = f1_score(truth, predicted, labels=answers, average=None)
    return np.average(by_answer, weights=np.minimum(counts, 20))


def test_the_verdicts_f1_weighs_a_rare_answer_by_its_rows():
    truth = np.repeat([0, 1, 2, 3], [100, 30, 8, 1])
    predicted = np.where(NOISE[:139] > 1, 4, truth % 3)
    f1 = metrics.value(answer_f1(truth, predicted), 139)
    assert f1 == pytest.approx(weighted_f1(truth, predicted))
    assert f1 > f1_score(truth, predicted, average="macro") + 0.1


@pytest.mark.parametrize(("n_rows", "stray"), [(200, 0), (200, 1), (200, 3), (600, 0)])
def test_one_row_with_a_rare_answer_does_not_change_the_verdict(n_rows, stray):
    logits = np.c_[3 * SIGNAL, np.full(600, -9.0)][:n_rows]
    without = judged(logits)
    logits[stray] = [0, 9]
    verdict = judged(logits)
    assert without["verdict"] == verdict["verdict"] == "strong"
    assert 0.3 < verdict["reads_answer_low"] < verdict["reads_answer_high"] <= 1
    assert (without["stray_id"], without["n_tested"]) == (None, n_rows)
    assert (verdict["stray_id"], verdict["n_tested"]) == (stray, n_rows - 1)
    assert f"id {stray} is left out" in verdict["sentence"]


@pytest.mark.parametrize("accuracy", [0.8, 0])
def test_rare_answers_among_many_neither_hide_a_gain_nor_make_one(accuracy):
    rng = np.random.default_rng(0)
    shares = np.r_[np.ones(15), 0.1, 0.05, 0.03, 0.03, 0.02]
    interval = Jackknife(np.arange(400), 0.997, cross_validated=True)
    gains = []
    true = []
    for _ in range(20):
        truth, guess, null = rng.choice(20, (3, 400), p=shares / shares.sum())
        said = np.where((rng.random(400) < accuracy) & (truth < 16), truth, guess)
        gains.append(answer_gain(truth, said, [null], interval))
        scores = [weighted_f1(truth, predicted) for predicted in (said, null)]
        true.append(scores[0] - scores[1])
    assert all(gain.low < np.mean(true) and (gain.low > 0.02) == (accuracy > 0) for gain in gains)


def test_more_questions_widen_the_intervals_and_one_fold_tests_the_test_part():
    rows, crossed = evidence(SIGNAL + RNG.normal(size=600), count=1)
    assert crossed["ids"].tolist() == rows.test.ids.tolist() and crossed["layers"].tolist() == [1]
    one, many = (findings(rows.test, crossed, questions) for questions in (1, 26))
    assert many["explained_low"] < one["explained_low"] < one["explained"] == many["explained"]


@given(st.integers(60, 200), st.integers(2, 7), st.integers(0, 99))
def test_folds_test_each_row_once_and_keep_groups_whole(rows, count, seed):
    rng = np.random.default_rng(seed)
    table = pl.DataFrame(
        {"label": rng.integers(3, size=rows).astype(str), "group": rng.integers(rows, size=rows)}
    )
    parts = folds(table, count, seed)
    assert (sum((part["split"] == "test").cast(int) for part in parts) == 1).all()
    for part in parts:
        assert (
            part.group_by("group").agg(pl.struct("split", "validation").n_unique())["split"].max()
            == 1
        )
    assert count != 5 or parts[0].equals(split(table, seed))


@pytest.mark.parametrize("sharpness", [0.3, 3])
def test_a_planted_target_is_as_peaked_and_as_lopsided(sharpness):
    probs = softmax(sharpness * RNG.normal(size=(600, 3)) + [1, 0, 0], axis=1)
    planted = as_peaked(FEATURES[:, :3], probs)
    np.testing.assert_allclose(planted.mean(axis=0), probs.mean(axis=0), atol=0.01)
    assert metrics.entropy(planted).mean() == pytest.approx(metrics.entropy(probs).mean(), abs=0.01)
