"""Numeric targets, against scikit-learn and SciPy."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import spearmanr
from sklearn.linear_model import Ridge
from sklearn.metrics import mean_absolute_error, r2_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import relprobe
from relprobe.analysis.fit_cell import fit_cell
from relprobe.analysis.verdicts.crossfit import cross_fit
from relprobe.config import Paraphrase
from relprobe.data.answer_keys import answers_from_data
from relprobe.data.numbers import numbers_in
from relprobe.data.rows import Rows
from relprobe.data.split import split
from relprobe.errors import InputError
from relprobe.probes import least_squares
from relprobe.probes._path import PENALTIES
from relprobe.scoring import metrics, regression


def planted(n_rows, width, n_columns, noise=0.5, seed=0):
    rng = np.random.default_rng(seed)
    features = rng.normal(3, rng.uniform(0.5, 2, width), (n_rows, width)).astype(np.float32)
    signal = features @ rng.standard_normal((width, n_columns))
    return features, signal / signal.std(axis=0) + noise * rng.standard_normal(signal.shape)


def rows_of(numbers):
    columns = [f"c{index}" for index in range(numbers.shape[1])]
    ids = np.arange(len(numbers))
    table = pl.DataFrame({"id": ids, "text": ids.astype(str), "group": ids}).with_columns(
        *(pl.Series(f"field:c{index}", map(str, cells)) for index, cells in enumerate(numbers.T)),
        label=pl.lit(None, pl.String),
    )
    table = split(table, 0)
    paraphrase = Paraphrase(**{"from": "numbers", "columns": columns})
    return Rows.as_asked(table, answers_from_data(paraphrase, table, table, "d"), paraphrase)


def cell_of(features, numbers, **settings):
    rows = rows_of(numbers)
    method = least_squares.Settings(kind="least-squares", **settings)
    return rows, fit_cell(rows, method, features.__getitem__)


@pytest.mark.parametrize(("n_rows", "width"), [(300, 20), (80, 120)])
@pytest.mark.parametrize("n_columns", [1, 2, 3])
def test_predictions_and_metrics_equal_scikit_learns(n_rows, width, n_columns):
    features, numbers = planted(n_rows, width, n_columns)
    rows, cell = cell_of(features, numbers, penalty=0.2)
    train = rows.train.ids
    true = numbers[rows.test.ids]

    def by_scikit_learn(penalty):
        ridge = make_pipeline(StandardScaler(), Ridge(alpha=penalty * len(train)))
        ridge.fit(features[train].astype(float), numbers[train])
        return ridge.predict(features[rows.test.ids]).reshape(true.shape)

    expected = by_scikit_learn(0.2)
    np.testing.assert_allclose(cell.test_predictions, expected, atol=1e-3)
    assert not np.allclose(cell.test_predictions, by_scikit_learn(0.4), atol=1e-3)
    values = cell.values
    assert values["r2"] == pytest.approx(r2_score(true, expected), abs=1e-3)
    assert values["mae"] == pytest.approx(mean_absolute_error(true, expected), abs=1e-3)
    pairs = zip(true.T, cell.test_predictions.T, strict=True)
    correlations = [spearmanr(*pair).statistic for pair in pairs]
    assert values["rank_correlation"] == pytest.approx(np.mean(correlations))
    for name in ("r2", "mae", "rank_correlation"):
        assert values[f"{name}_low"] < values[name] < values[f"{name}_high"]
    if n_columns > 1:
        assert values["c1/r2"] == pytest.approx(r2_score(true[:, 1], expected[:, 1]), abs=1e-3)


def test_each_column_gets_its_own_penalty_whatever_its_unit():
    features, clean = planted(300, 40, 1, noise=0.01)
    _, noisy = planted(300, 40, 1, noise=2)
    numbers = np.hstack([clean, noisy])
    _, cell = cell_of(features, numbers)
    small, large = cell.values["penalties"]
    assert {small, large} <= set(PENALTIES) and small < 0.01 * large

    units = np.array([1e-9, 1e9])
    _, rescaled = cell_of(features, (numbers + 1_000) * units)
    assert rescaled.values["r2"] == pytest.approx(cell.values["r2"], abs=1e-4)
    predicted = rescaled.test_predictions / units - 1_000
    np.testing.assert_allclose(predicted, cell.test_predictions, atol=1e-3)


@given(st.integers(0, 10**6), st.integers(5, 30))
def test_r2_with_weights_equals_scikit_learns(seed, n_rows):
    rng = np.random.default_rng(seed)
    true, predicted = rng.normal(1e6, 3, (2, n_rows))
    weights = rng.integers(1, 4, (1, n_rows)).astype(float)
    expected = r2_score(true, predicted, sample_weight=weights[0])
    assert regression.r2(true, predicted)(weights)[0] == pytest.approx(expected)
    assert np.isnan(metrics.value(regression.r2(np.ones(n_rows), predicted), n_rows))


def test_verdicts_tell_a_linear_relation_from_noise_words_and_labels():
    features, numbers = planted(240, 8, 2, noise=0.1)
    rng = np.random.default_rng(1)
    texts = [f"row {index}" for index in rng.permutation(240)]
    options = {"texts": texts, "folds": 3}
    result = relprobe.probe_features(
        {0: rng.random((240, 8)), 1: features}, numbers=numbers, **options
    )
    verdict = result.verdict
    assert (verdict.verdict, verdict.layer, verdict.method) == ("strong", 1, "least-squares")
    assert verdict.explained == pytest.approx(0.99, abs=0.01)
    assert "of their variance" in verdict.sentence
    assert r2_score(numbers, result.probe().predict(features)) > 0.98
    assert result.plot().axes[0].get_ylabel() == "R²"

    shuffled = relprobe.probe_features({1: features}, numbers=rng.permutation(numbers), **options)
    assert shuffled.verdict.reads_answer != "yes" and shuffled.verdict.explained < 0.02

    sides = np.where(features[:, 0] > 3, "north", "south")
    step = (sides == "north") + 0.01 * rng.standard_normal(240)
    spelled = [f"{side} {text}" for side, text in zip(sides, texts, strict=True)]
    given_away = relprobe.probe_features({1: features}, numbers=step, texts=spelled, labels=sides)
    assert (given_away.verdict.verdict, given_away.verdict.beyond_label) == ("lexical", "no")


def test_a_verdicts_r2_is_that_of_the_tested_rows_even_if_their_mean_is_another():
    features, numbers = planted(200, 4, 1)
    rows = rows_of(numbers)
    features[rows.test.ids, 0] += 30
    numbers[:, 0] += features[:, 0]
    rows, cell = cell_of(features, numbers)
    method = least_squares.Settings(kind="least-squares")
    evidence = cross_fit(rows, method, lambda _: features.__getitem__, [1], folds=1)
    expected = r2_score(rows.test.values, cell.test_predictions)
    assert evidence["explained"] == pytest.approx(expected, abs=1e-4) and expected < 0.97


def test_the_best_head_for_numbers_is_found():
    features, numbers = planted(120, 4, 1, noise=0.1)
    heads = np.random.default_rng(1).standard_normal((120, 3, 4))
    heads[:, 2] = features
    with pytest.warns(UserWarning, match="rows are few"):
        result = relprobe.probe_features({1: heads}, numbers=numbers[:, 0], per_head=True, folds=2)
    assert result.verdict.fold_heads == "2 2" and result.verdict.explained > 0.95
    assert result.plot_heads().axes[1].get_ylabel().startswith("R²")


def test_numbers_as_people_save_them():
    def read(*cells):
        return numbers_in(pl.DataFrame({"field:x": cells}), ["x"])[:, 0]

    np.testing.assert_array_equal(
        read("1", "-2.5", "\N{MINUS SIGN}2.5", "+3", "1E-3", ".5", "", "NA", "NaN", "#N/A"),
        [1, -2.5, -2.5, 3, 0.001, 0.5, *[np.nan] * 4],
    )
    for ambiguous in ("1,234", "12 km", "45%", "inf", "1e99"):
        with pytest.raises(InputError, match=f"1 values of `x` are not numbers.*{ambiguous}"):
            read("1", ambiguous)


def test_rows_without_a_number_are_left_out_and_zeros_are_kept():
    numbers = np.arange(100.0).reshape(50, 2)
    numbers[3] = 0
    numbers[7, 1] = np.nan
    assert set(range(50)) - set(rows_of(numbers).all.ids) == {7}
    with pytest.raises(InputError, match="`c0` does not vary"):
        rows_of(np.ones((50, 1)))


@pytest.mark.parametrize(
    ("labels", "is_refused"),
    [
        (np.linspace(-60, 60, 200).round(2), True),
        (np.arange(200) + 1800, True),
        (np.arange(200) % 25, False),
        (np.arange(200) % 9 / 2, False),
    ],
)
def test_labels_that_are_plainly_continuous_are_refused(labels, is_refused):
    table = pl.DataFrame({"label": labels.astype(str)})
    paraphrase = Paraphrase(**{"from": "labels"})
    if is_refused:
        with pytest.raises(InputError, match="from: numbers, columns"):
            answers_from_data(paraphrase, table, table, "d")
    else:
        asked, _ = answers_from_data(paraphrase, table, table, "d")
        assert len(asked["labels"]) == len(set(labels))


def test_fit_probe_refuses_a_method_for_numbers():
    with pytest.raises(InputError, match="predicts numbers"):
        relprobe.fit_probe(np.eye(40), np.eye(2)[np.arange(40) % 2], "least-squares")
