"""Jacobians, the portable head, LRE and the ridge map."""

from dataclasses import replace

import numpy as np
import pytest
import tiny
import torch
from asking import SHORT, TEXTS, activations, ask, linearised
from reference import Reference
from scipy.special import softmax
from sklearn.decomposition import PCA
from sklearn.linear_model import Ridge
from sklearn.preprocessing import StandardScaler

from relprobe.analysis.predictions import predictions
from relprobe.lm.activations import representations
from relprobe.probes import Training, lre, ridge
from relprobe.scoring.head import Head
from relprobe.scoring.metrics import kl_rows


def autograd_jacobian(reference, text, layer):
    ids = reference.ids(SHORT, text)
    position = len(reference.tokenizer.encode(text)) - 1
    h = reference.streams(ids)[layer, position].detach()

    def final(h):
        def replace(_, inputs):
            stream = inputs[0].clone()
            stream[0, position] = h
            return (stream, *inputs[1:])

        with [*reference.blocks, reference.norm][layer].register_forward_pre_hook(replace):
            return reference.streams(ids)[-1, -1]

    jacobian = torch.autograd.functional.jacobian(final, h)
    return jacobian.numpy(), (final(h) - jacobian @ h).detach().numpy()


@pytest.mark.parametrize("name", ["llama", "gemma2", "gpt2", "mamba"])
def test_w_and_b_equal_autograd_at_every_layer(name, model_of, folder_of):
    texts = TEXTS[:2]
    reference = Reference(folder_of(name))
    _, _, jacobians, offsets = linearised(model_of(name), texts)
    for layer in range(len(jacobians)):
        each = [autograd_jacobian(reference, text, layer) for text in texts]
        for by_layer, expected in zip((jacobians, offsets), zip(*each, strict=True), strict=True):
            np.testing.assert_allclose(
                by_layer[layer], np.mean(expected, axis=0), atol=1e-3, rtol=1e-3
            )
    assert np.abs(jacobians[1]).max() > 0.01
    assert not jacobians[-1].any()


def test_jacobians_survive_a_halved_batch(model_of):
    model = model_of("llama", batch_tokens=200)
    expected = linearised(model, TEXTS[:1])[2]
    failures = []

    def check(_, inputs):
        if len(inputs[0]) > 3:
            failures.append(1)
            raise torch.OutOfMemoryError

    with model.blocks[1].register_forward_pre_hook(check):
        np.testing.assert_allclose(linearised(model, TEXTS[:1])[2], expected, atol=1e-4)
        first = len(failures)
        linearised(model, TEXTS[:1] * 3)
    assert 0 < first == len(failures) - first  # Later contexts start at the size that fitted.


def test_a_jacobian_batch_shrinks_as_the_context_grows(model_of):
    model = model_of("llama", batch_tokens=600)
    seen = []
    sizes = []
    for text in ("a", "a b " * 100):
        seen.clear()
        with model.blocks[1].register_forward_pre_hook(
            lambda _, inputs: seen.append(len(inputs[0]))
        ):
            linearised(model, [text])
        sizes.append(max(seen))
    assert sizes[1] <= 3 < 20 < sizes[0]


@pytest.mark.parametrize("name", tiny.ARCHITECTURES)
def test_fitted_on_one_context_lre_returns_that_contexts_output(name, model_of):
    model = model_of(name)
    texts = [TEXTS[0], TEXTS[3]]
    _, head, jacobians, offsets = linearised(model, texts[:1])
    h = activations(model, texts)[:, 1]
    probs = ask(model, SHORT, texts)[0]
    extra = head.arrays() | {
        "jacobian": jacobians[1],
        "offset": offsets[1],
        "sample_ids": np.array([7]),
    }
    training = Training(h[:1], probs[:1], np.array([-1]), 1, extra=extra)
    fit = lre.fit(training, lre.Settings(kind="lre"))
    assert (fit.notes["beta"], fit.notes["sample_ids"]) == (1, [7])
    predicted = np.exp(lre.predict(fit.weights, h))
    np.testing.assert_allclose(predicted[0], probs[0], atol=1e-4)
    assert np.abs(predicted[1] - probs[1]).max() > 1e-3  # Elsewhere it is an approximation.


@pytest.mark.parametrize("name", ["llama", "gemma2"])
@pytest.mark.parametrize(("precision", "least"), [("int8", 0.9), ("bfloat16", 0.99)])
def test_rounded_jacobians_are_near_float32(name, precision, least, model_of):
    models = (model_of(name, precision), model_of(name, "float32"))
    rough, exact = (linearised(model, TEXTS[:1])[2][1].ravel() for model in models)
    assert least < np.corrcoef(rough, exact)[0, 1] < 1


@pytest.mark.parametrize("name", ["gemma2", "gpt2", "granite"])
def test_the_head_turns_final_representations_into_the_answers(name, model_of):
    model = model_of(name)
    prompter, head, *_ = linearised(model, TEXTS[:1])
    finals = np.concatenate(list(representations(model, TEXTS, [model.depth], prompter)))
    np.testing.assert_allclose(np.exp(head(finals[:, 0])), ask(model, SHORT, TEXTS)[0], atol=1e-4)


@pytest.fixture
def planted():
    """z = 3 W h + b with W of rank 2, under a head without gain."""
    rng = np.random.default_rng(0)
    h = rng.normal(2, 1, (300, 12)).astype(np.float32)
    w = (rng.normal(size=(12, 2)) @ rng.normal(size=(2, 12)) / 10).astype(np.float32)
    offset = (rng.normal(size=12) - 3 * w @ h.mean(axis=0)).astype(np.float32)
    head = Head(*map(np.float32, (rng.normal(size=(12, 3)), np.zeros(3), 0, 1e-6, 0)))
    z = 3 * h @ w.T + offset
    extra = head.arrays() | {
        "finals": z,
        "jacobian": w,
        "offset": offset,
        "sample_ids": np.arange(8),
    }
    return Training(h, np.exp(head(z)), np.full(300, -1), 240, extra=extra)


def kl(kind, weights, training):
    return kl_rows(training.probs, kind.predict(weights, training.features)).mean()


def test_lre_finds_the_planted_beta_and_truncates_to_a_rank(planted):
    fit = lre.fit(planted, lre.Settings(kind="lre"))
    assert fit.notes["beta"] == 3
    low = lre.fit(planted, lre.Settings(kind="lre", rank=1)).weights
    assert np.linalg.matrix_rank(low["map"], tol=1e-4) == 1
    assert kl(lre, fit.weights, planted) < 1e-6 < 0.01 < kl(lre, low, planted)


def noisy(n_rows, width, centred):
    """Targets of full rank, under a head with a bias and a soft-cap."""
    rng = np.random.default_rng(0)
    h = rng.normal(2, 1, (n_rows, width)).astype(np.float32)
    w = (rng.normal(size=(width, width)) / np.arange(1, width + 1)).astype(np.float32)
    z = h @ w.T + rng.standard_normal((n_rows, width), np.float32)
    head = Head(*map(np.float32, (rng.normal(size=(width, 3)), [0.3, 0, 0], centred, 1e-3, 5)))
    extra = head.arrays() | {"finals": z, "jacobian": w, "offset": z[0], "sample_ids": np.arange(8)}
    return Training(h, np.exp(head(z)), np.full(n_rows, -1), n_rows * 4 // 5, extra=extra), head


@pytest.mark.parametrize(("n_rows", "width", "centred"), [(200, 12, 0), (30, 40, 1), (45, 40, 0)])
def test_ridge_and_its_ranks_agree_with_scikit_learn(n_rows, width, centred):
    training, head = noisy(n_rows, width, centred)
    finals = training.extra["finals"]
    scaled = StandardScaler().fit_transform(training.features.astype(float))
    n_fit = training.n_fit

    def validation_kl(penalty):
        model = Ridge(alpha=penalty * n_fit).fit(scaled[:n_fit], finals[:n_fit])
        return kl_rows(training.probs[n_fit:], head(model.predict(scaled[n_fit:]))).mean()

    fit = ridge.fit(training, ridge.Settings(kind="ridge"))
    penalty = min(ridge.PENALTIES, key=validation_kl)
    assert fit.notes["penalty"] == penalty
    assert fit.notes["validation_kl"] == pytest.approx(validation_kl(penalty), rel=1e-3)
    expected = Ridge(alpha=penalty * n_rows).fit(scaled, finals).predict(scaled)
    weights = fit.weights
    predicted = (training.features - weights["origin"]) @ weights["map"] + weights["offset"]
    np.testing.assert_allclose(predicted, expected, atol=1e-4)
    for rank, log_probs in fit.by_rank(training.features):
        pca = PCA(rank).fit(expected)
        reduced = pca.inverse_transform(pca.transform(expected))
        np.testing.assert_allclose(log_probs, head(reduced), atol=1e-3)
        assert np.abs(log_probs - head(expected)).max() > 0.01


@pytest.mark.parametrize("calibrated", [False, True])
@pytest.mark.parametrize("centred", [0, 1])
def test_lre_by_rank_equals_lre_on_the_truncated_svd(calibrated, centred):
    training, _ = noisy(200, 12, centred)
    settings = lre.Settings(kind="lre", calibrated=calibrated)
    left, singular_values, right = np.linalg.svd(training.extra["jacobian"])
    by_rank = dict(lre.fit(training, settings).by_rank(training.features))
    assert list(by_rank) == [1, 2, 4, 8]
    for rank, log_probs in by_rank.items():
        truncated = (left[:, :rank] * singular_values[:rank]) @ right[:rank]
        fit = lre.fit(replace(training, extra=training.extra | {"jacobian": truncated}), settings)
        assert fit.notes["beta"] > 0
        expected = lre.predict(fit.weights, training.features)
        np.testing.assert_allclose(log_probs, expected, atol=1e-3)


def test_ridge_needs_the_planted_rank_and_no_more(planted):
    by_rank = ridge.fit(planted, ridge.Settings(kind="ridge")).by_rank(planted.features)
    kls = {rank: kl_rows(planted.probs, log_probs).mean() for rank, log_probs in by_rank}
    assert list(kls) == [1, 2, 4, 8]
    assert kls[2] < 1e-4 < 0.01 < kls[1]


def test_a_beta_at_its_cap_is_flagged_and_calibration_mends_a_wrong_scale(planted):
    assert not lre.fit(planted, lre.Settings(kind="lre")).notes["beta_at_cap"]
    weak = replace(planted, extra=planted.extra | {"jacobian": planted.extra["jacobian"] / 10})
    assert lre.fit(weak, lre.Settings(kind="lre")).notes["beta_at_cap"]
    flat = replace(planted, values=softmax(0.3 * np.log(planted.probs) + [0.5, 0, 0], axis=1))
    plain, calibrated = (
        kl(lre, lre.fit(flat, lre.Settings(kind="lre", calibrated=calibrated)).weights, flat)
        for calibrated in (False, True)
    )
    assert calibrated < 0.01 < 0.05 < plain


@pytest.mark.parametrize("beta", [0, 1])
def test_equal_rows_get_equal_answers_wherever_they_stand(beta):
    """At β = 0 all are equal, and AUROC is a half only if rounding does not rank them."""
    rng = np.random.default_rng(0)
    for rows, width, k in ((18, 32, 3), (37, 50, 2), (121, 960, 20)):
        sizes = {"origin": width, "map": (width, width), "offset": width}
        weights = {name: rng.standard_normal(size, np.float32) for name, size in sizes.items()}
        weights["map"] *= beta
        weights |= Head(rng.standard_normal((width, k), np.float32), np.zeros(k), 0, 0, 0).arrays()
        features = rng.standard_normal((2, width), np.float32)[np.arange(rows) % 2]
        assert len(np.unique(predictions("lre", weights, features), axis=0)) == 1 + beta
