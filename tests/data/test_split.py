"""Groups, the sample, the split and the paper's data sets."""

from functools import cache

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from project import PAPER_DATA, needs_paper_data

from relprobe.config import Dataset, load_config
from relprobe.data.download import checksum
from relprobe.data.locate import locate
from relprobe.data.split import split
from relprobe.data.texts import build_texts
from relprobe.errors import InputError


def texts_of(folder, columns, **keys):
    pl.DataFrame(columns).write_csv(folder / "a.csv")
    named = {key: key for key in ("label", "group") if key in columns}
    return build_texts(Dataset(files=["a.csv"], **named, **keys), [folder / "a.csv"])[0]


@given(st.integers(40, 400), st.integers(1, 30), st.integers(0, 99))
def test_the_split_is_stratified_to_a_row(rows, classes, seed):
    labels = np.random.default_rng(seed).integers(classes, size=rows).astype(str)
    table = split(pl.DataFrame({"label": labels, "group": range(rows)}), seed)
    test = pl.col("split") == "test"
    assert abs(table.select(test.sum()).item() - rows / 5) <= 0.5
    assert (
        table.group_by("label").agg(off=(test.sum() - pl.len() / 5).abs())["off"] < 1 + 1e-9
    ).all()
    assert not table.filter(test)["validation"].any()


@given(st.integers(0, 999))
def test_equal_texts_and_groups_stay_on_one_side(tmp_path_factory, seed):
    rng = np.random.default_rng(seed)
    columns = {
        "text": [f"text {i}" for i in rng.integers(600, size=200)],
        "label": rng.integers(3, size=200),
        "group": [f"g{i}" if i < 150 else None for i in rng.integers(300, size=200)],
    }
    table = split(texts_of(tmp_path_factory.mktemp("groups"), columns), seed)
    table = table.with_columns(named=pl.Series(columns["group"]))
    for tie in ("text", "named"):
        sides = table.drop_nulls(tie).group_by(tie).agg(pl.col("split", "validation").n_unique())
        assert sides["split"].max() == sides["validation"].max() == 1
    assert 0.17 < (table["split"] == "test").mean() < 0.23


def test_the_seed_moves_the_split_and_limit_is_a_fixed_stratified_sample(tmp_path):
    columns = {"text": [f"t{i}" for i in range(1_000)], "label": ["a"] * 900 + ["b"] * 100}
    sample = texts_of(tmp_path, columns, limit=100)
    assert sample.equals(texts_of(tmp_path, columns, limit=100))
    assert sample["label"].to_list() == ["a"] * 90 + ["b"] * 10
    assert sample["id"][:90].max() > 800
    assert split(sample, 0).equals(split(sample, 0))
    assert not split(sample, 0).equals(split(sample, 1))


def test_too_few_groups_are_refused(tmp_path):
    table = texts_of(tmp_path, {"text": [f"t{i}" for i in range(40)], "group": ["a", "b"] * 20})
    with pytest.raises(InputError, match=r"form 2 groups.*finer `group`"):
        split(table, 0)


@cache
def shipped(name):
    dataset = load_config().datasets[name]
    assert all(checksum(file, PAPER_DATA) == file.sha256 for file in dataset.files)
    return build_texts(dataset, [locate(file, PAPER_DATA) for file in dataset.files])


@needs_paper_data
@pytest.mark.parametrize(
    ("name", "rows"), [("lang", 9_542), ("tense", 10_000), ("subj", 8_093), ("truth", 9_123)]
)
def test_the_papers_row_counts_and_labels(name, rows):
    table, _ = shipped(name)
    assert len(table) == rows
    for paraphrase in load_config().queries[name].values():
        assert {label.lower() for label in table["label"]} == {
            a.lower() for a in paraphrase.answers
        }


@needs_paper_data
def test_tense_has_the_papers_shares():
    shares = {label.lower(): n / 10_000 for label, n in shipped("tense")[1]["classes"].items()}
    assert shares == pytest.approx({"present": 0.369, "future": 0.338, "past": 0.293}, abs=1e-3)


@needs_paper_data
def test_truths_near_pairs_stay_together():
    table = split(shipped("truth")[0], 0)
    cities = pl.read_csv(PAPER_DATA / "truth" / "cities.csv").select(text="statement", pair="city")
    numbers = pl.read_csv(PAPER_DATA / "truth" / "larger_than.csv").select(
        text="statement", pair=pl.min_horizontal("n1", "n2") * 1_000 + pl.max_horizontal("n1", "n2")
    )
    for pairs in (cities, numbers):
        sides = (
            pairs.join(table, on="text").group_by("pair").agg(pl.col("split").n_unique(), pl.len())
        )
        assert sides["len"].min() >= 2 and sides["split"].max() == 1


@needs_paper_data
def test_the_relations_are_read_and_their_small_classes_named():
    table, census = shipped("countries")
    assert "Brasília" in table["label"]
    assert "too few rows to probe" in census["warnings"][1]
    assert len(shipped("landmarks")[0]) == 947


@needs_paper_data
def test_the_cities_countries_and_negations_agree_with_the_files_own_columns():
    cities = pl.read_csv(PAPER_DATA / "truth" / "cities.csv")
    known = cities.filter(label=1).filter(pl.len().over("country") >= 15)
    assert set(shipped("city-countries")[0].select("text", "label").rows()) == set(
        known.select("city", "country").rows()
    )
    denied = cities.select(
        pl.format("The city of {} is not in {}.", "city", "country"),
        (1 - pl.col("label")).cast(pl.String),
    )
    assert set(shipped("negated-cities")[0].select("text", "label").rows()) == set(denied.rows())


@needs_paper_data
def test_both_forms_of_the_cities_have_the_split_of_each_form():
    def parts(name):
        return set(split(shipped(name)[0], 0).select("text", "label", "split").rows())

    assert parts("both-cities") == parts("stated-cities") | parts("negated-cities")


@needs_paper_data
def test_the_known_places_keep_their_coordinates_and_do_not_name_their_country():
    table, _ = shipped("known-places")
    source = pl.read_csv(PAPER_DATA / "places" / "world_place.csv")[table["id"]]
    assert source["name"].equals(table["text"], check_names=False)
    assert source["page_views"].min() >= 300_000 and len(table) > 600
    assert source["longitude"].equals(table["field:longitude"].cast(pl.Float64), check_names=False)
    assert not any(label in name for name, label in table.select("text", "label").rows())
    assert "Scotland" in table.filter(text="St Pancras railway station")["label"].item()
