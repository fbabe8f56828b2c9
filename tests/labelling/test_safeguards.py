"""`label` loses no work and hides no bad labels; `label` and `export` keep a probe's template."""

import csv
import json
import re
import subprocess
import sys

import numpy as np
import polars as pl
import pytest
import tiny
import xlsxwriter
from project import Project

import relprobe
from relprobe.errors import InputError
from relprobe.labelling import labeller, source
from relprobe.labelling.check import Comparison
from relprobe.storage import store

ROWS = tiny.starter("reviews")
TEXTS = [text for text, _ in ROWS]
ANSWERS = {"-1": "English", "=1": "French"}


def cell(dataset="plain", paraphrase="asked", method="fixed"):
    return f"results/cells/m/{dataset}/q/{paraphrase}/{method}/layer-2.json"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """The model's answers vary with the last token, which the probe `fixed` reads well."""
    folder = tmp_path_factory.mktemp("safeguards")
    tiny.save(folder / "weights", "llama", depth=2)
    texts = [text.rstrip(".!") for text in TEXTS]
    pl.DataFrame({"text": texts, "who": "Ann", "mood": ["-1", "=1"] * 90}).write_csv(
        folder / "a.csv"
    )
    plain = {"files": ["a.csv"], "label": "mood"}
    asked = {"template": "{context}", "answers": ANSWERS}
    config = {
        "models": {"m": {"source": "weights", "depth": 2}},
        "datasets": {
            "plain": plain,
            "one": plain | {"context": "A {b} review: {text}", "fields": ["text"]},
            "bare": plain | {"context": "{who}\n{text}"},
            "two": plain | {"context": "{who} says: {text}"},
        },
        "queries": {"q": {"asked": asked, "given": {"from": "labels"}}},
        "methods": {
            "fixed": {"extends": "klrp", "penalty": 0.001},
            "useless": {"extends": "klrp", "penalty": 1e6},
        },
    }
    others = cell(method="useless"), cell(method="labels"), cell(paraphrase="given")
    Project(folder, config).run(*map(cell, config["datasets"]), *others)
    return folder


@pytest.fixture
def label(folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(texts=folder / "a.csv", probes=None, output="out.parquet", **options):
        return relprobe.label(texts, probes or cell(), output, folder=folder, **options)

    return run


def test_an_output_is_replaced_only_by_force_and_never_if_it_is_the_input(
    label, tmp_path, monkeypatch
):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "t.csv").write_text("text\nprecious\n")
    (tmp_path / "link.csv").hardlink_to(tmp_path / "t.csv")
    for texts, output in (("~/t.csv", "t.csv"), ("t.csv", "~/t.csv"), ("t.csv", "link.csv")):
        with pytest.raises(InputError, match="is the input"):
            label(texts, output=output, force=True)
    with pytest.raises(InputError, match=r"exists already.*--force"):
        label(output="~/t.csv")
    assert (tmp_path / "t.csv").read_text() == "text\nprecious\n"
    label(output="~/t.csv", force=True)
    assert len(pl.read_csv("t.csv")) == 180
    assert sorted(path.name for path in tmp_path.iterdir()) == ["link.csv", "t.csv"]


@pytest.mark.parametrize("form", ["parquet", "ndjson"])
def test_every_column_is_kept_with_its_type(form, label, monkeypatch):
    monkeypatch.setattr(source, "CHUNK_ROWS", 7)
    given = pl.DataFrame(
        {
            "id": range(500, 530),
            "input_id": "taken",
            "Reason": [0.5, None] * 15,
            "margin:0": True,
            "text": ["", *TEXTS[1:30]],
        }
    )
    getattr(given, f"write_{form}")(f"in.{form}")
    label(f"in.{form}", check=False)
    kept = pl.read_parquet("out.parquet").select(
        "input_input_id", "input_id", "input_Reason", "margin:0", "text"
    )
    assert kept.rows() == given.rows() and kept.dtypes == given.dtypes


def test_a_csv_guards_its_header_and_leaves_numbers_alone(label, tmp_path):
    (tmp_path / "in.csv").write_text("text,=cmd(),n,n,\nHello,-1+1,-2.5,007,x\n")
    label("in.csv", {"@q": cell()}, "out.csv", check=False)
    with (tmp_path / "out.csv").open(encoding="utf-8-sig") as stream:
        header, row = csv.reader(stream)
    assert header[2] == "'@q_answer" and header[-4:] == ["'=cmd()", "n", "n_4", "column_5"]
    assert row[-4:] == ["'-1+1", "-2.5", "007", "x"]
    label(output="all.csv", check=False)
    assert set(pl.read_csv("all.csv", infer_schema=False)["q_answer"]) == {"-1", "'=1"}


def stored_predictions(folder, dataset):
    contexts, features = relprobe.load_activations("m", dataset, 2, folder)
    return contexts, relprobe.load_probe(cell(dataset), folder).predict(features)[:, 0]


def test_each_probe_gets_the_contexts_that_it_was_fitted_on(label, folder):
    label(probes={name: cell(name) for name in ("plain", "one", "two")}, check=False)
    labelled = pl.read_parquet("out.parquet")
    for name in ("plain", "one", "two"):
        np.testing.assert_allclose(
            labelled[f"{name}_p_-1"], stored_predictions(folder, name)[1], atol=1e-3
        )
    assert np.abs(labelled["plain_p_-1"] - labelled["one_p_-1"]).max() > 0.01


@pytest.mark.parametrize(
    ("dataset", "column", "is_filled"),
    [("one", "body", False), ("one", "body", True), ("one", "text", True), ("two", "text", True)],
)
def test_a_template_is_applied_once(dataset, column, is_filled, label, folder):
    contexts, expected = stored_predictions(folder, dataset)
    texts = contexts["text" if is_filled else "field:text"]
    pl.DataFrame({column: texts}).write_csv("in.csv")
    label("in.csv", cell(dataset), text=column, check=False)
    np.testing.assert_allclose(pl.read_parquet("out.parquet")["q_p_-1"], expected, atol=1e-3)
    applied = relprobe.load_probe(cell(dataset), folder).apply(texts)
    np.testing.assert_allclose(applied["p_-1"], expected, atol=1e-3)


@pytest.mark.parametrize("dataset", ["two", "bare"])
def test_texts_that_cannot_fill_a_template_are_refused(dataset, label, folder):
    contexts, expected = stored_predictions(folder, dataset)
    texts = contexts["field:text"]
    probe = relprobe.load_probe(cell(dataset), folder)
    pl.DataFrame({"text": texts}).write_csv("in.csv")
    for use in (lambda: label("in.csv", cell(dataset)), lambda: probe.apply(texts)):
        with pytest.raises(InputError, match="Give it the columns who, text"):
            use()
    applied = probe.apply(texts, fields={"who": contexts["field:who"]})
    np.testing.assert_allclose(applied["p_-1"], expected, atol=1e-3)


def test_a_rows_context_does_not_depend_on_the_other_rows(label):
    pl.DataFrame({"text": ["Fine", "A {b} review: Fine"]}).write_csv("in.csv")
    label("in.csv", cell("one"), check=False)
    labelled = pl.read_parquet("out.parquet")
    assert labelled["text"].to_list() == ["A {b} review: Fine"] * 2
    assert labelled["q_p_-1"].n_unique() == 1 and labelled["input_text"][0] == "Fine"


def test_a_workbook_keeps_its_empty_rows_and_its_cells_without_a_header(label):
    with xlsxwriter.Workbook("in.xlsx") as book:
        sheet = book.add_worksheet()
        for index, row in {0: ["text", "^a.*$"], 1: ["Fine"], 3: ["Bad", "", "a note"]}.items():
            sheet.write_row(index, 0, row)
    label("in.xlsx", output="out.csv", check=False)
    assert pl.read_csv("out.csv")["column_3"].fill_null("").to_list() == ["", "", "a note"]


def test_a_card_fills_the_template(folder):
    script = "import os\n"
    expected = []
    for dataset, before in (("one", []), ("two", ["Ann"])):
        relprobe.export(cell(dataset), folder / dataset, folder)
        card = (folder / dataset / "README.md").read_text()
        contexts, probs = stored_predictions(folder, dataset)
        script += f"os.chdir({str(folder / dataset)!r})\n"
        script += re.search("```python\n(.*)print", card, re.DOTALL)[1]
        script += f"print(probabilities(*{[*before, contexts['field:text'][0]]!r})['-1'])\n"
        expected.append(probs[0])
    shown = subprocess.check_output([sys.executable, "-c", script], text=True)
    np.testing.assert_allclose([*map(float, shown.split())], expected, atol=1e-3)


@pytest.mark.parametrize("intruder", ["a run", "a chunk"])
def test_two_runs_with_one_output_never_mix(intruder, label, monkeypatch, tmp_path):
    monkeypatch.setattr(source, "CHUNK_ROWS", 100)
    original = labeller.predictions_of
    calls = []

    def intrude(*given):
        calls.append(1)
        if len(calls) == 2 and intruder == "a run":
            with pytest.raises(InputError, match="Another run is writing"):
                label(probes=cell("one"), check=False)
        elif len(calls) == 2:  # as on a file system without locks
            chunk = tmp_path / ".out.parquet.chunks/probed-0.parquet"
            store.write_table(chunk, store.read_table(chunk).reverse(), {}, {"digest": "other"})
        return original(*given)

    monkeypatch.setattr(labeller, "predictions_of", intrude)
    if intruder == "a chunk":
        with pytest.raises(InputError, match="Another run has changed"):
            label(check=False)
        assert not (tmp_path / "out.parquet").exists()
    label(check=False, force=intruder == "a chunk")
    assert pl.read_parquet("out.parquet")["id"].to_list() == list(range(180))


def test_a_useless_probe_is_stopped_before_it_labels(label, tmp_path):
    with pytest.raises(InputError, match=r"no better than always answering.*KL explained"):
        label(probes=cell(method="useless"))
    assert not list(tmp_path.iterdir())
    assert "not checked" in label(probes=cell(method="useless"), check=False)["text"]
    promised = label(probes=cell(method="useless"), agreement=0.9, force=True)
    assert "agreed with the model" in promised["text"]


def test_a_good_probe_reports_its_agreement_scores_and_answers(label, folder):
    summary = label()
    counts = dict(pl.read_parquet("out.parquet")["q_answer"].value_counts().rows())
    stored = json.loads((folder / cell()).read_bytes())
    query = summary["queries"]["q"]
    assert query["answers"] == counts and query["model"] == 0
    assert query["sample"] == 100 and query["sample_agreement"] > query["commonest_share"]
    for part in (f"-1 {counts['-1']}", f"KL explained {stored['kl_explained']:.2f}", "agreed with"):
        assert part in summary["text"]


@pytest.mark.parametrize("target", [cell(method="labels"), cell(paraphrase="given")])
def test_a_probe_of_labels_gets_no_sample(target, label):
    summary = label(probes=target)
    assert "sample" not in summary["queries"]["q"] and "fitted on labels" in summary["text"]


@pytest.mark.parametrize(
    ("by_probe", "by_model", "fault"),
    [
        ("a" * 60, "b" * 60, "worse than"),
        ("a" * 60, "a" * 40 + "b" * 20, "no better than"),
        ("a" * 60, "a" * 60, None),
        ("a" * 60, "a" * 57 + "b" * 3, None),
        ("a" * 58 + "bb", "a" * 60, None),
        ("a" * 45 + "b" * 15, "a" * 40 + "b" * 20, None),
        ("", "", None),
    ],
    ids=range(7),
)
def test_the_rule_of_the_check(by_probe, by_model, fault):
    assert Comparison.of(by_probe, by_model).fault() == fault


def test_a_text_past_the_limit_gets_a_reason(label, folder):
    pl.DataFrame({"text": ["Hello", "word " * 500_000]}).write_csv("in.csv")
    label("in.csv")
    assert "longer than the 2,000,000" in pl.read_parquet("out.parquet")["reason"][1]
    assert relprobe.load_probe(cell(), folder).apply(["word " * 10**7])["answer"][0] is None
