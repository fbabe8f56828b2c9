"""Fields, conversations, given splits and drawn examples, from files to rows."""

import json

import numpy as np
import polars as pl
import pytest

from relprobe.analysis.transfer import Unseen
from relprobe.config import Dataset, Paraphrase
from relprobe.data.answer_keys import answers_from_labels
from relprobe.data.context import contexts_of, places_of
from relprobe.data.examples import with_examples
from relprobe.data.rows import Rows
from relprobe.data.split import split
from relprobe.data.texts import build_texts
from relprobe.errors import InputError
from relprobe.report.census import describe

N = 60
TABLE = pl.DataFrame(
    {"text": [f"t{i}" for i in range(N)], "label": ["a", "a", "b"] * 20, "x": "{text}"}
)


def built(folder, table=TABLE, name="a.csv", **keys):
    {"csv": table.write_csv, "jsonl": table.write_ndjson, "parquet": table.write_parquet}[
        name.split(".")[1]
    ](folder / name)
    return build_texts(Dataset(files=[name], label="label", **keys), [folder / name])


def test_a_context_is_filled_once_and_keeps_its_fields(tmp_path):
    table, _ = built(tmp_path, context="{x}: {text} {label}", fields=["text", "x"])
    first = contexts_of(table)[0]
    assert (str(first), first.fields) == ("{text}: t0 {label}", {"text": "t0", "x": "{text}"})
    assert built(tmp_path, context="{text} {label}")[0]["text"][0] == "t0 a"


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl", "a.parquet"])
def test_conversations_in_each_form_and_at_any_length(name, tmp_path):
    talks = [
        [{"role": "user", "content": f"{i} é" * 200}, {"role": "Assistant", "content": "Yes"}]
        for i in range(N)
    ]
    cells = [*map(json.dumps, talks)] if name == "a.csv" else talks
    table, _ = built(tmp_path, TABLE.with_columns(talk=pl.Series(cells)), name, messages="talk")
    assert len(table) == N and contexts_of(table)[1].conversation.messages == [
        {"role": "user", "content": "1 é" * 200},
        {"role": "assistant", "content": "Yes"},
    ]
    with pytest.raises(InputError, match="row 1: 't0' is not a conversation"):
        built(tmp_path, name=name, messages="text")


def test_a_given_split_is_kept_but_for_test_rows_that_stand_in_training(tmp_path):
    parts = ["Train"] * 30 + ["dev"] * 10 + ["test "] * 20
    given = TABLE.with_columns(
        part=pl.Series(parts), text=pl.col("text").replace({"t59": "t0", "t58": "t31"})
    )
    table, census = built(tmp_path, given, split="part")
    for seed in (0, 1):
        contexts = split(table, seed)
        assert contexts["split"].to_list() == ["train"] * 40 + ["test"] * 18 + ["seen"] * 2
        assert contexts["validation"].arg_true().to_list() == list(range(30, 40))
        assert rows_of(contexts).test.ids.tolist() == list(range(40, 58))
    assert "2 test rows are left out of the scores" in describe(census)
    by_city = given.with_columns(city=pl.int_range(N).replace({41: 1, 42: 1}))
    assert built(tmp_path, by_city, split="part", group="city")[1]["seen_in_training"] == 4
    with pytest.raises(InputError, match="20 of the 20 given test rows"):
        same_cities = given.with_columns(city=pl.int_range(N) % 20)
        split(built(tmp_path, same_cities, split="part", group="city")[0], 0)
    with pytest.raises(InputError, match="holds 'tst'"):
        built(tmp_path, given.with_columns(pl.col("part").replace("dev", "tst")), split="part")
    with pytest.raises(InputError, match="needs `train` rows and `test` rows"):
        split(built(tmp_path, given.with_columns(part=pl.lit("train")), split="part")[0], 0)


def rows_of(table, **more):
    return Rows(
        table, ["a", "b"], np.tile([0.4, 0.6], (len(table), 1)), np.ones(len(table)), **more
    )


def test_shots_are_balanced_the_same_for_every_seed_and_never_tested(tmp_path):
    table = built(tmp_path)[0]
    asked = Paraphrase(template="{context}", answers=["a", "b"], shots=16)
    first, second = (
        with_examples(asked, split(table, seed), ["a", "b"]).examples for seed in (0, 1)
    )
    assert first == second and sorted(example.label for example in first) == ["a"] * 8 + ["b"] * 8
    shown = {example.context for example in first}
    plain, careful = (rows_of(split(table, 0), examples=examples) for examples in ((), shown))
    assert (
        set(plain.texts(plain.test)) - shown
        == set(careful.texts(careful.test))
        != set(plain.texts(plain.test))
    )


def test_transfer_leaves_out_a_group_value_that_was_trained_on(tmp_path):
    cities = TABLE.with_columns(city="text")
    negated = cities.with_columns(
        text="not " + pl.col("text"), city=pl.col("city").str.to_uppercase()
    )
    source, target = (
        rows_of(split(built(tmp_path, rows, group="city")[0], seed))
        for seed, rows in enumerate((cities, negated))
    )
    scores = Unseen(source, target, np.log(target.test.probs)).scores()
    assert (
        0 < scores["n_test"] == len(set(source.test.ids) & set(target.test.ids)) < scores["n_seen"]
    )


@pytest.mark.parametrize(
    ("study", "message"),
    [
        ("pairs: {starter-reviews: sentiment}, probe: svm", "verdicts need a linear probe"),
        (
            "pairs: {starter-reviews: sentiment}, probe: spanned",
            "not among the data set's `fields`",
        ),
        ("pairs: {starter-reviews: gold}, methods: steer", "`from: labels` has none"),
        ("pairs: {bare: gold}", "needs a `label` column"),
    ],
)
def test_what_cannot_work_is_refused_when_planning(study, message, grid_of):
    grid = grid_of(f"""
        representations: {{city: {{span: city}}}}
        methods: {{spanned: {{extends: klrp, reads: city}}}}
        datasets: {{bare: {{extends: starter-reviews, label: null}}}}
        queries: {{gold: {{given: {{from: labels}}}}}}
        studies: {{s: {{models: smollm2-135m, {study}}}}}
    """)
    with pytest.raises(InputError, match=message):
        grid.selection("s")


def test_a_span_is_where_the_template_put_it(tmp_path):
    options = TABLE.with_columns(a=pl.lit("Paris"), b=pl.lit("Paris, Texas"))
    first = contexts_of(built(tmp_path, options, context=" {text} A. {a} B. {b}")[0])[0]
    assert places_of(first, "a") == [range(6, 11)] and first[6:11] == "Paris"


def test_labels_as_targets_need_an_order_and_a_row_in_each_part(tmp_path):
    def rows(table, **keys):
        asked = Paraphrase(**{"from": "labels"} | keys)
        return Rows.as_asked(table, answers_from_labels(asked, table, table, "d"), asked)

    table = split(built(tmp_path)[0], 0)
    with pytest.raises(InputError, match="from lowest to highest"):
        rows(table, ordered=True)
    assert rows(table, ordered=True, answers=["b", "a"]).labels == ["b", "a"]
    with pytest.raises(InputError, match="No test row is left"):
        rows(table.with_columns(label=pl.when(split="train").then("label")))
