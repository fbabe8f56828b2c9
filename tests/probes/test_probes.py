"""The probes against independent solvers, planted relations and controls that must fail."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from planted import explained, fitted, planted, training, xor
from scipy.optimize import minimize_scalar
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC

from relprobe import probes
from relprobe.analysis.predictions import predictions
from relprobe.arrays import log_softmax
from relprobe.probes import _solver, adam, klrp, lexical
from relprobe.scoring import metrics


def by_scikit_learn(features, probs, penalty, others=None):
    """Soft targets as one weighted row for each answer."""
    rows, k = probs.shape
    model = LogisticRegression(C=1 / (penalty * rows), tol=1e-10, max_iter=10_000)
    model.fit(np.repeat(features, k, axis=0), np.tile(np.arange(k), rows), probs.ravel())
    return model.predict_proba(features if others is None else others)


@pytest.mark.parametrize(("rows", "width"), [(600, 20), (60, 200), (500, 400)])
@pytest.mark.parametrize("penalty", [1.0, 1e-3])
def test_klrp_agrees_with_scikit_learn(rows, width, penalty):
    features, probs = planted(rows, width, k=4)
    fit, predict = fitted("klrp", training(features, probs), penalty=penalty)
    scaled = StandardScaler().fit_transform(features.astype(np.float64))
    assert fit.notes["converged"]
    predicted = np.exp(predict(features))
    np.testing.assert_allclose(predicted, by_scikit_learn(scaled, probs, penalty), atol=2e-4)
    assert np.abs(predicted - by_scikit_learn(scaled, probs, 3 * penalty)).max() > 1e-3


@pytest.mark.parametrize(("rows", "width"), [(600, 20), (60, 200)])
def test_with_two_answers_it_agrees_with_scikit_learns_single_column(rows, width):
    features, probs = planted(rows, width, k=2)
    predicted = np.exp(fitted("klrp", training(features, probs), penalty=0.01)[1](features))
    scaled = StandardScaler().fit_transform(features.astype(np.float64))
    np.testing.assert_allclose(predicted, by_scikit_learn(scaled, probs, 0.01 / 2), atol=2e-4)


@pytest.mark.parametrize("device", [None, "cpu"])
@pytest.mark.parametrize("seed", range(3))
def test_the_validation_kl_is_near_that_of_a_converged_fit_without_those_rows(seed, device):
    """Like an early layer: one common token and many rare ones, moved a little by the text."""
    rng = np.random.default_rng(seed)
    tokens = np.where(rng.random(100) < 0.6, 0, rng.integers(100, size=100))
    moves = rng.normal(size=(100, 120))
    features = np.float32(rng.normal(size=(100, 120))[tokens] + 0.03 * moves)
    probs = softmax(3 * moves[:, :6], axis=1)
    training_set = training(features, probs, device=device, refit=False)
    scaled = StandardScaler().fit_transform(features.astype(np.float64))
    n = training_set.n_fit
    expected = by_scikit_learn(scaled[:n], probs[:n], 1e-3, scaled[n:])
    validation_kl = fitted("klrp", training_set, penalty=1e-3)[0].notes["validation_kl"]
    assert validation_kl == pytest.approx(
        metrics.kl_rows(probs[n:], np.log(expected)).mean(), rel=0.2
    )


def test_klrp_recovers_a_planted_relation_and_its_null_does_not():
    assert explained("klrp", *planted()) > 0.999
    assert abs(explained("random", *planted())) < 0.03


def test_xor_defeats_klrp_but_not_the_mlp():
    assert abs(explained("klrp", *xor())) < 0.03
    assert explained("mlp", *xor()) > 0.6


def test_xor_does_not_defeat_the_kernel_which_also_reads_a_linear_relation():
    assert explained("kernel", *xor()) > 0.6
    assert explained("kernel", *planted()) > 0.9
    assert abs(explained("kernel", planted()[0], planted()[1][::-1])) < 0.03


def test_mass_mean_points_along_the_difference_of_means_and_is_calibrated():
    rng = np.random.default_rng(0)
    labels = rng.integers(2, size=4_000)
    features = np.float32(rng.normal(size=(4_000, 5)) * 3 + 2 * labels[:, None] + 50)
    fit, predict = fitted("mass-mean", training(features, np.eye(2)[labels]))
    direction = np.diff(fit.weights["weight"])[:, 0]
    expected = features[labels == 1].mean(0, dtype=float) - features[labels == 0].mean(
        0, dtype=float
    )
    np.testing.assert_allclose(direction / fit.notes["scale"], expected, rtol=1e-3)
    # With equal spherical classes the true log-odds are the difference over the variance.
    assert fit.notes["scale"] == pytest.approx(1 / 9, rel=0.15)
    assert np.exp(predict(features))[:, 1].mean() == pytest.approx(labels.mean(), abs=0.03)


@pytest.mark.parametrize("k", [2, 5])
def test_adam_runs_side_by_side_are_exactly_those_alone(k):
    features, probs = planted(100, 30, k)
    runs = [
        (training(features, targets), adam.Settings(kind="adam", epochs=3, permute=permute))
        for targets in (probs, probs[::-1])
        for permute in (False, True)
    ]
    runs.append((runs[0][0], adam.Settings(kind="adam", epochs=2)))
    for together, run in zip(adam.fit_together(*zip(*runs, strict=True)), runs, strict=True):
        np.testing.assert_array_equal(together.weights["weight"], adam.fit(*run).weights["weight"])


def test_what_fits_share_is_never_that_of_other_features():
    (features, probs) = planted(100)
    settings = klrp.Settings(kind="klrp")
    first = training(features, probs)
    klrp.fit(first, settings)
    weights, expected = (
        klrp.fit(training_set, settings).weights
        for training_set in (replace(first, features=-features), training(-features, probs))
    )
    np.testing.assert_array_equal(weights["weight"], expected["weight"])


def test_the_mlp_loses_nothing_on_a_linear_relation():
    assert explained("mlp", *planted()) > 0.99


def test_targets_that_were_rounded_to_float32_still_converge():
    features = np.random.default_rng(0).normal(size=(200, 64)).astype(np.float32)
    features[:, 0] = np.sign(features[:, 0])
    probs = np.float32(np.eye(2)[(features[:, 0] > 0).astype(int)] * 0.8 + 0.1)
    fit, predict = fitted("klrp", training(features, probs))
    assert fit.notes["converged"]
    np.testing.assert_allclose(np.exp(predict(features)), probs, atol=1e-3)


def test_a_fit_that_is_cut_short_says_so(monkeypatch):
    monkeypatch.setattr(_solver, "MAX_ITERATIONS", 1)
    assert fitted("klrp", training(*planted()), penalty=1e-3)[0].notes["converged"] is False


@given(
    st.integers(20, 80), st.integers(1, 40), st.integers(2, 6), st.floats(0, 60), st.integers(0, 99)
)
def test_klrp_converges_and_never_fits_worse_than_a_constant(rows, width, k, sharpness, seed):
    features, probs = planted(rows, width, k, seed)
    probs = softmax(sharpness * np.log(probs), axis=1)
    fit, predict = fitted("klrp", training(features, probs))
    assert fit.notes["converged"]
    constant = metrics.kl_rows(probs, metrics.log_mean(probs)).mean()
    assert metrics.kl_rows(probs, predict(features)).mean() <= constant + 1e-9


@pytest.mark.parametrize("kind", ["klrp", "random", "mlp"])
def test_a_layer_without_variance_gives_the_constant(kind):
    features = np.full((100, 8), 1234.567, np.float32)
    probs = planted(100)[1]
    _, predict = fitted(kind, training(features, probs))
    np.testing.assert_allclose(np.exp(predict(features[:1] + 5))[0], probs.mean(axis=0), atol=0.02)


@pytest.mark.parametrize("kind", ["klrp", "svm", "labels", "adam"])
@pytest.mark.parametrize("present", [1, 2])
def test_answers_that_never_occur_give_a_finite_result(kind, present):
    features = planted(100)[0]
    probs = np.eye(4)[(features[:, 0] > np.median(features[:, 0])) * (present - 1)]
    predicted = fitted(kind, training(features, probs))[1](features)
    assert np.isfinite(predicted).all()
    assert kind == "adam" or (predicted.argmax(axis=1) == probs.argmax(axis=1)).mean() > 0.9


@pytest.mark.parametrize("kind", ["klrp", "adam"])
def test_the_pytorch_path_equals_the_numpy_path(kind):
    features, probs = planted(200)
    settings = {"epochs": 3} if kind == "adam" else {}
    plain, tensors = (
        fitted(kind, training(features, probs, device=device), **settings)[1](features)
        for device in (None, "cpu")
    )
    np.testing.assert_allclose(np.exp(tensors), np.exp(plain), atol=1e-3)


@pytest.mark.parametrize("k", [2, 3])
def test_the_adam_recipe_equals_pytorchs(k):
    features, probs = planted(100, 8, k)
    features = StandardScaler().fit_transform(features)
    fit, _ = fitted("adam", training(features, probs), epochs=5, learning_rate=1e-2)

    rng = np.random.default_rng(0)
    start = torch.tensor(rng.uniform(-1, 1, (9, k)) / np.sqrt(8), requires_grad=True)
    optimiser = torch.optim.Adam([start], lr=1e-2)
    inputs = torch.tensor(features).double()
    for _ in range(5):
        for rows in torch.tensor(rng.permutation(100)).split(32):
            predicted = (inputs[rows] @ start[:-1] + start[-1]).log_softmax(dim=1)
            optimiser.zero_grad()
            torch.nn.functional.kl_div(
                predicted, torch.tensor(probs)[rows], reduction="batchmean"
            ).backward()
            optimiser.step()
    np.testing.assert_allclose(fit.weights["weight"], start[:-1].detach(), atol=1e-4)


def test_the_adam_null_learns_nothing():
    features, probs = planted()
    features = StandardScaler().fit_transform(features)
    assert explained("adam", features, probs, learning_rate=1e-2, epochs=20) > 0.95
    assert explained("adam", features, probs, learning_rate=1e-2, epochs=20, permute=True) < 0.1


@pytest.mark.parametrize("k", [2, 4])
def test_the_svm_predicts_what_scikit_learns_does(k):
    features, probs = planted(k=k)
    fit, predict = fitted("svm", training(features, probs))
    scaled = StandardScaler().fit_transform(features)
    expected = LinearSVC(C=fit.notes["cost"]).fit(scaled, probs.argmax(axis=1)).predict(scaled)
    assert (predict(features).argmax(axis=1) == expected).mean() > 0.995
    assert (expected == probs.argmax(axis=1)).mean() > 0.9


@pytest.mark.parametrize(("rows", "width", "k"), [(600, 20, 2), (600, 20, 4), (60, 200, 3)])
def test_the_svms_scores_are_scikit_learns(rows, width, k):
    features, probs = planted(rows, width, k)
    fit, _ = fitted("svm", training(features, probs), cost=0.05)
    scaled = StandardScaler().fit_transform(features.astype(np.float64))
    logits = features.astype(np.float64) @ fit.weights["weight"] + fit.weights["bias"]
    decision_values = (fit.notes["temperature"] * logits)[:, 1 if k == 2 else slice(None)]
    right, wrong = (
        LinearSVC(C=cost, tol=1e-9, max_iter=10**5)
        .fit(scaled, probs.argmax(axis=1))
        .decision_function(scaled)
        for cost in (0.05, 0.02)
    )
    if k > 2:  # A softmax ignores what all of a row's scores share.
        right -= right.mean(axis=1, keepdims=True)
        wrong -= wrong.mean(axis=1, keepdims=True)
    assert np.abs(decision_values - right).max() < 2e-3 < np.abs(decision_values - wrong).max()


def test_the_svms_temperature_is_the_best_for_the_validation_rows():
    features, probs = planted(300, 100, k=3)
    data = training(features, probs)
    scaled = StandardScaler().fit_transform(features.astype(np.float64))

    def best_temperature(n_fitted):
        svm = LinearSVC(C=0.05, tol=1e-9, max_iter=10**5)
        svm.fit(scaled[:n_fitted], data.labels[:n_fitted])
        scores = svm.decision_function(scaled[data.n_fit :])
        return minimize_scalar(
            lambda temperature: -(probs[data.n_fit :] * log_softmax(scores / temperature)).sum(),
            bounds=(0.01, 100),
        ).x

    temperature = fitted("svm", data, cost=0.05)[0].notes["temperature"]
    assert temperature == pytest.approx(best_temperature(data.n_fit), rel=0.02)
    assert temperature != pytest.approx(best_temperature(len(probs)), rel=0.1)
    assert explained("svm", *planted()) > 0.8


@pytest.mark.parametrize(("rows", "width"), [(300, 20), (300, 280), (300, 400), (1_000, 2_000)])
def test_at_the_least_cost_the_svm_and_its_temperature_are_still_scikit_learns(rows, width):
    """One answer nearly always wins, so the bias alone gives most of the tiny fall in the loss."""
    features, probs = planted(rows, width, k=2)
    probs = softmax(np.log(probs) / 4 + [1.3, 0], axis=1)
    data = training(features, probs)
    scaled = StandardScaler().fit_transform(features.astype(np.float64))

    def scores(n_fitted):
        centred = scaled - scaled[:n_fitted].mean(axis=0)
        svm = LinearSVC(C=1e-6, tol=1e-9).fit(centred[:n_fitted], data.labels[:n_fitted])
        return svm.decision_function(centred)[:, None] * [-1, 1]

    held_out = scores(data.n_fit)[data.n_fit :]
    best_temperature = minimize_scalar(
        lambda temperature: -(probs[data.n_fit :] * log_softmax(held_out / temperature)).sum(),
        bounds=(1e-5, 1),
        options={"xatol": 1e-9},
    ).x
    _, predict = fitted("svm", data, cost=1e-6)
    expected = softmax(scores(rows) / best_temperature, axis=1)
    np.testing.assert_allclose(np.exp(predict(features)), expected, atol=0.005)


def test_an_answer_that_never_wins_gets_its_probability_from_the_svm():
    features, probs = planted(k=2)
    with_third = np.c_[0.95 * probs, np.full(len(probs), 0.05)]
    predicted = np.exp(fitted("svm", training(features, with_third))[1](features))
    assert predicted[:, 2].mean() == pytest.approx(0.05, abs=0.01)
    assert (predicted.argmax(axis=1) < 2).all()


def test_the_probe_of_labels_follows_the_labels_and_not_the_model():
    features, probs = planted()
    labels = np.where(np.arange(600) % 7, (probs.argmax(axis=1) + 1) % 3, -1)
    _, predict = fitted("labels", replace(training(features, probs), labels=labels))
    assert (predict(features).argmax(axis=1) == labels)[labels >= 0].mean() > 0.9


def sentences(rows=300):
    rng = np.random.default_rng(0)
    words = ["ant", "bee", "cow", "dog", "elk", "fox", "will"]
    texts = np.array([" ".join(rng.choice(words, 4)) for _ in range(rows)], object)
    return texts, np.array(
        [[0.8, 0.1, 0.1] if "will" in text else [0.1, 0.6, 0.3] for text in texts]
    )


def test_ngrams_read_a_giveaway_word_and_nothing_where_there_is_none():
    texts, probs = sentences()
    assert explained("lexical", texts, probs) > 0.9
    assert abs(explained("lexical", texts, probs[::-1])) < 0.05
    assert explained("constant", texts, probs) == pytest.approx(0)


def test_the_sparse_solver_agrees_with_scikit_learn():
    texts, probs = sentences(120)
    fit, predict = fitted("lexical", training(texts, probs))
    dense = lexical._weighted(lexical._counts(texts), fit.weights).toarray().astype(np.float64)
    expected = by_scikit_learn(dense, probs, fit.notes["penalty"])
    np.testing.assert_allclose(np.exp(predict(texts)), expected, atol=2e-4)


@pytest.mark.parametrize("kind", ["klrp", "mlp", "kernel", "mass-mean"])
@pytest.mark.parametrize("answers", [2, 20])
def test_equal_representations_are_tied_for_auroc(kind, answers):
    rng = np.random.default_rng(0)
    features = rng.standard_normal((200, 67)).astype(np.float32)
    probs = np.exp(log_softmax(3.0 * features[:, :answers].astype(np.float64)))
    settings = probes.kind(kind).Settings(kind=kind)
    fit = probes.kind(kind).fit(probes.Training(features, probs, probs.argmax(1), 160), settings)
    repeated = np.vstack([np.tile(features[0], (121, 1)), features[1:2]])
    predicted = predictions(kind, fit.weights, repeated)
    auroc = metrics.macro_auroc(np.arange(121) % answers, predicted[:121])
    assert metrics.value(auroc, 121) == 0.5
    assert len(np.unique(predicted, axis=0)) == 2


def test_rounding_is_tied_where_a_probe_ignores_its_input_but_a_faint_signal_is_not():
    features = np.random.default_rng(0).standard_normal((50, 1)).astype(np.float32)
    for slope, distinct in ((1e-8, 1), (1e-4, 50)):
        weights = {"weight": np.array([[slope, 0]]), "bias": np.zeros(2)}
        assert len(np.unique(predictions("klrp", weights, features), axis=0)) == distinct
