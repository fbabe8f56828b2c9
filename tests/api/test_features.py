"""`probe_features`, and probes of single attention heads on vectors with a planted answer."""

import numpy as np
import polars as pl
import pytest
import tiny
import torch
from polars.testing import assert_frame_equal
from reference import Reference

import relprobe
from relprobe import InputError
from relprobe.config import Paraphrase
from relprobe.data.split import split

TEXTS, LABELS = map(list, zip(*tiny.starter("languages")[:160], strict=True))
GROUPS = [row // 2 for row in range(len(TEXTS))]
ANSWERS = {"en": "English", "fr": "French", "de": "German"}
RNG = np.random.default_rng(0)
HEADS = RNG.normal(size=(300, 4, 6))
NOISE = RNG.normal(size=(300, 4, 6))
CLASSES = np.where(HEADS[:, 2, 0] + 0.3 * RNG.normal(size=300) > 0, "up", "down")
VECTORS = HEADS.reshape(300, 24)

pytestmark = pytest.mark.filterwarnings("ignore:.* are few")


@pytest.mark.filterwarnings("ignore:1 texts are empty")
@pytest.mark.parametrize("source", [pytest.param("labels", marks=pytest.mark.slow), "model"])
def test_it_gives_the_numbers_of_probe_for_the_same_vectors(source, tmp_path):
    tiny.save_answering(tmp_path, 2, ANSWERS.values())
    texts = [*TEXTS[:5], "", *TEXTS[6:]]
    shared = {"labels": LABELS, "groups": GROUPS, "folds": 2, "seed": 3}
    reference = Reference(tmp_path)
    vectors = reference.activations([text or "." for text in texts])
    wording = {"from_": "labels"}
    targets = {}
    if source == "model":
        wording = {"template": "{context} It is", "answers": ANSWERS}
        probs, mass = reference.answers(Paraphrase(**wording), [text or "." for text in texts])
        targets = {"probs": probs * mass[:, None], "answers": list(ANSWERS)}

    expected = relprobe.probe(tmp_path, texts, **wording, **shared, layers=[1, 2])
    features = {2: vectors[:, 2], 1: vectors[:, 1]}
    result = relprobe.probe_features(features, texts=texts, **targets, **shared)
    for table in ("metrics", "controls", "by_layer", "learning"):
        actual_table, expected_table = (
            getattr(each, table).drop("iterations", strict=False) for each in (result, expected)
        )
        assert_frame_equal(actual_table, expected_table, abs_tol=2e-3)
    assert result.verdict.sentence == expected.verdict.sentence
    assert list(vars(result.verdict)) == list(vars(expected.verdict))
    assert result.llm == pytest.approx(expected.llm, abs=1e-4)
    assert result.verdict.beyond_words and result.verdict.n_tested == 159
    assert result.probe(method="lexical").apply(["Merci"])["answer"][0] in ANSWERS


@pytest.fixture(scope="module")
def without_texts():
    tensor = torch.tensor(VECTORS, dtype=torch.bfloat16, requires_grad=True)
    return relprobe.probe_features({0: NOISE[:, 0], 7: tensor}, labels=CLASSES, folds=1)


def test_without_texts_nothing_is_claimed_about_words(without_texts):
    verdict = without_texts.verdict
    assert (verdict.layer, verdict.reads_answer) == (7, "yes")
    assert (verdict.verdict, verdict.beyond_words) == ("undecided", None)
    assert verdict.words_explained is None and "Without the texts" in verdict.sentence
    assert "lexical" not in without_texts.controls["method"]
    assert without_texts.metrics.filter(method="klrp", layer=0)["kl_explained"][0] < 0.05
    assert "beyond_words" not in without_texts._repr_html_()


def test_its_probe_predicts_and_refuses_what_needs_a_model(without_texts, tmp_path):
    probe = without_texts.probe()
    answers = np.array(probe.labels)[probe.predict(VECTORS).argmax(axis=1)]
    assert (answers == CLASSES).mean() > 0.85
    for use in (lambda: probe.apply(["a"]), lambda: probe.trace("a")):
        with pytest.raises(InputError, match="has no model"):
            use()
    with pytest.raises(InputError, match="no model to run"):
        without_texts.save(tmp_path)
    with pytest.raises(InputError, match="pass `per_head=True`"):
        without_texts.plot_heads()


def test_repeated_vectors_do_not_leak_into_the_test_rows():
    vectors = np.tile(NOISE[:100, 0], (2, 1))
    result = relprobe.probe_features({1: vectors}, labels=np.tile(CLASSES[:100], 2), folds=1)
    rows = result._analysis.rows
    assert len(rows.test) == 40 and set(rows.test.ids % 100).isdisjoint(rows.train.ids % 100)


@pytest.fixture(scope="module")
def by_head():
    methods = ["klrp", "mass-mean", "kernel"]
    return relprobe.probe_features(
        {1: NOISE, 2: HEADS}, labels=CLASSES, per_head=True, methods=methods, folds=3
    )


def test_every_kind_and_every_fold_finds_the_planted_head(by_head):
    assert by_head.metrics.filter(layer=2)["head"].to_list() == [2, 2, 2]
    assert (by_head.verdict.fold_layers, by_head.verdict.fold_heads) == ("2 2 2", "2 2 2")
    assert "head 2 of layer 2" in by_head.verdict.sentence
    scores = by_head.by_head.filter(method="klrp")
    assert len(scores) == 8
    assert scores.filter(scores["kl_explained"] > 0.1).select("layer", "head").rows() == [(2, 2)]
    (image,) = by_head.plot_heads().axes[0].images
    assert image.get_array().argmax() == np.ravel_multi_index((2, 1), (4, 2))


def test_a_heads_scores_and_verdict_are_those_of_its_columns_alone(by_head):
    alone = relprobe.probe_features({2: HEADS[:, 2]}, labels=CLASSES, folds=3)
    cell = by_head.metrics.filter(method="klrp", layer=2)
    for column in ("kl", "kl_explained_low", "validation_kl"):
        assert cell[column][0] == pytest.approx(alone.metrics[column][0])
    for column in ("explained", "planted_explained", "linear_enough_estimate", "answer_f1"):
        assert getattr(by_head.verdict, column) == pytest.approx(getattr(alone.verdict, column))
    np.testing.assert_allclose(by_head.probe().predict(VECTORS), alone.probe().predict(HEADS[:, 2]))
    with pytest.raises(InputError, match="6 columns, and the probe reads 24"):
        by_head.probe().predict(HEADS[:, 2])


def test_the_test_rows_do_not_choose_the_head():
    # Head 1 is perfect on the cells' test rows, and the worse head on all the others.
    rng = np.random.default_rng(1)
    labels = rng.integers(2, size=200)
    heads = rng.normal(size=(200, 2, 4))
    heads[:, :, 0] += np.outer(labels, [2.5, 1])
    table = pl.DataFrame({"label": labels.astype(str), "group": range(200)})
    is_test = (split(table, seed=0)["split"] == "test").to_numpy()
    heads[is_test, 1] = 0
    heads[is_test, 1, 0] = 20 * (labels[is_test] - 0.5)
    result = relprobe.probe_features({1: heads}, labels=labels, per_head=True, folds=1)
    scores = result.by_head.filter(method="klrp")
    assert scores["kl"][1] < 0.1 * scores["kl"][0]
    assert scores["is_kept"].to_list() == [True, False] and result.verdict.fold_heads == "0"


PROBS = np.full((300, 2), 0.5)


@pytest.mark.parametrize(
    ("features", "arguments", "message"),
    [
        (VECTORS, {}, "must map layers"),
        ({-1: VECTORS}, {}, "numbered from 0"),
        ({1: HEADS}, {}, r"shape \(300, 4, 6\).*pool the tokens"),
        ({1: VECTORS}, {"per_head": True}, "rows × heads × width"),
        ({1: VECTORS * np.nan}, {}, r"`features\[1\]` must be a matrix of finite"),
        ({1: VECTORS, 2: VECTORS[1:]}, {}, "differ in their numbers of rows"),
        ({1: VECTORS}, {"texts": ["a"]}, "300 rows, but there are 1 `texts`"),
        ({1: VECTORS}, {"labels": None}, "`labels`, `probs` or `numbers`"),
        ({1: VECTORS}, {"probs": PROBS[1:]}, "`probs` has 299"),
        ({1: VECTORS}, {"probs": np.log(PROBS)}, "Row 0 of `probs`"),
        ({1: VECTORS}, {"probs": PROBS[:, :1]}, "a column for each answer"),
        ({1: VECTORS}, {"probs": PROBS}, "labels without an answer: down, up"),
        ({1: VECTORS}, {"probs": PROBS, "answers": ["a", "b", "c"]}, "3 different `answers`"),
        ({1: VECTORS}, {"methods": ["lre"]}, "needs the model"),
        ({1: VECTORS}, {"methods": ["klrp-mean"]}, "reads `mean`"),
        ({1: VECTORS}, {"methods": ["lexical"]}, "needs the `texts`"),
        ({1: VECTORS}, {"methods": ["klpr"]}, "klrp"),
        ({1: HEADS}, {"methods": ["svm"], "per_head": True}, "cannot be fitted head by head"),
    ],
)
def test_bad_input_is_refused_with_its_cause(features, arguments, message):
    with pytest.raises(InputError, match=message):
        relprobe.probe_features(features, **{"labels": CLASSES} | arguments)


def test_a_probe_of_heads_detects_and_takes_the_array_that_it_was_fitted_from():
    labels = np.arange(400) % 2
    heads = np.random.default_rng(0).normal(size=(400, 2, 3))
    heads[:, 1, 0] += 5 * labels
    result = relprobe.probe_features({1: heads}, labels=labels, positive=1, per_head=True, folds=1)
    assert result.metrics.filter(method="klrp")["recall_5pct"].item() > 0.9
    assert (result.probe().predict(heads).argmax(axis=1) == labels).mean() > 0.95
