"""The recipe for numbers, beside a question with answers, and the uses of its cells."""

import re
from contextlib import chdir

import numpy as np
import polars as pl
import pytest
import tiny
import yaml
from building import build_targets
from project import ROOT, Project
from sklearn.metrics import r2_score

import relprobe
from relprobe import InputError
from relprobe.storage.paths import Cell, Question

STUDY = "results/studies/mine"
CELL = "results/cells/smollm2-135m/places/where/given/least-squares/layer-1.json"
COLUMNS = ["latitude", "longitude"]

pytestmark = pytest.mark.filterwarnings("ignore:.* are few")


def places(start, stop):
    """The last word of a name sets its coordinates."""
    rng = np.random.default_rng(start)
    languages = rng.choice(["English", "French", "German"], stop - start)
    centres = {"English": (52, -1), "French": (47, 2), "German": (51, 10)}
    numbers = np.array([centres[name] for name in languages]) + rng.normal(
        0, 0.3, (stop - start, 2)
    )
    names = [f"Town {index} {name}" for index, name in enumerate(languages, start)]
    return pl.DataFrame({"name": names, **dict(zip(COLUMNS, numbers.T, strict=True))})


def project_in(folder):
    text = (ROOT / "docs/recipes.md").read_text("utf-8")
    config = yaml.safe_load(re.search("## Numbers\n.*?```yaml\n(.*?)```", text, re.DOTALL)[1])
    places(0, 80).write_csv(folder / "world_place.csv")
    places(80, 110).write_csv(folder / "other.csv")
    tiny.save_answering(folder / "weights", 2, ["English", "French"])
    config["models"] = {"smollm2-135m": {"source": "weights", "depth": 2}}
    config["datasets"]["other"] = {"extends": "places", "files": ["other.csv"]}
    config["queries"]["where"]["swapped"] = {"from": "numbers", "columns": COLUMNS[::-1]}
    config["studies"]["mine"] |= {"folds": 2, "layers": [1], "evaluate": ["other"]}
    return Project(folder, config)


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    project = project_in(tmp_path_factory.mktemp("numbers"))
    build_targets(project)
    return project


def test_the_study_reports_r2(project):
    verdicts = pl.read_csv(project.folder / STUDY / "verdicts.csv")
    assert verdicts["method"].to_list() == ["least-squares"] * 2
    assert verdicts["reads_answer"].to_list() == ["yes"] * 2
    table = pl.read_csv(project.folder / STUDY / "tables/numbers.csv")
    scores = table.filter(target=CELL, column="longitude")
    assert scores["r2"].item() == pytest.approx(project.json(CELL)["longitude/r2"])
    page = (project.folder / STUDY / "report.html").read_text("utf-8")
    assert "figures/predicted-against-true.pdf" in page and "R² by layer" in page
    assert "peakedness.pdf" not in page
    columns, numbers = relprobe.load_answers(
        "smollm2-135m", "places", "where", "given", project.folder
    )
    np.testing.assert_array_equal(numbers, places(0, 80).select(columns).to_numpy())


def test_transfer_label_and_export_predict_the_same_numbers(project, tmp_path):
    other = places(80, 110)
    probe = relprobe.load_probe(CELL, project.folder)
    applied = probe.apply(other["name"]).select("value_latitude", "value_longitude").to_numpy()
    expected_r2 = r2_score(other.select(COLUMNS), applied)
    assert expected_r2 > 0.5

    transfer = project.table(f"{STUDY}/transfer.parquet").filter(probe=CELL)
    assert transfer.filter(dataset="other")["r2"].item() == pytest.approx(expected_r2, abs=1e-4)
    in_other_order = transfer.filter(paraphrase="swapped")["latitude/r2"].item()
    assert in_other_order == pytest.approx(project.json(CELL)["latitude/r2"])

    output = tmp_path / "labelled.parquet"
    summary = relprobe.label(project.folder / "other.csv", probe, output, text="name")
    labelled = pl.read_parquet(output).select("where_value_latitude", "where_value_longitude")
    np.testing.assert_allclose(labelled.to_numpy(), applied, atol=1e-3)
    assert "R²" in summary["text"]
    with pytest.raises(InputError, match="has no prompt to ask with"):
        relprobe.label(
            project.folder / "other.csv", probe, output, text="name", agreement=0.9, force=True
        )

    relprobe.export(CELL, project.folder / "card", project.folder)
    code = re.search("```python\n(.*?)```", (project.folder / "card/README.md").read_text(), re.S)[
        1
    ]
    namespace = {}
    with chdir(project.folder / "card"):
        exec(code, namespace)
    exported = namespace["numbers"](other["name"][0])
    np.testing.assert_allclose([exported[name] for name in COLUMNS], applied[0], atol=1e-2)


def test_a_notebook_gives_the_cells_numbers(project):
    table = places(0, 80)
    weights = project.folder / "weights"
    result = relprobe.probe(
        weights, table["name"], numbers=table.select(COLUMNS), layers=[1], folds=2
    )
    r2 = result.metrics.filter(method="least-squares")["r2"].item()
    assert r2 == pytest.approx(project.json(CELL)["r2"])


def test_mistakes_are_refused_before_any_job(grid_of):
    grid = grid_of(
        """
        datasets: {d: {files: [d.csv], fields: [x]}}
        queries: {q: {given: {from: numbers, columns: [x]}, typo: {from: numbers, columns: [y]}}}
    """.replace("        ", "")
    )
    question = Question("smollm2-135m", "d", "q", "given")
    with pytest.raises(InputError, match="it predicts answers, and not numbers"):
        grid.check(Cell(question, "svm", 1))
    with pytest.raises(InputError, match="add the column `y` to the `fields`"):
        grid.paraphrase(question._replace(paraphrase="typo"))


@pytest.mark.slow
def test_numbers_and_answers_in_one_study(tmp_path):
    project = project_in(tmp_path)
    asked = {"template": "{context} It is", "answers": ["English", "French"]}
    project.config["queries"]["where"]["asked"] = asked
    methods = ["klrp", "least-squares", "svm", "klrp-adam", "kernel", "by-head"]
    project.config["studies"]["mine"] |= {"methods": methods, "layers": "all"}
    shown = project.run()
    assert "R² or KL explained on held-out rows" in shown
    methods_by_paraphrase = project.table(f"{STUDY}/metrics.parquet").partition_by("paraphrase")
    for_numbers, _, for_answers = (set(rows["method"]) for rows in methods_by_paraphrase)
    assert for_numbers == {"klrp", "least-squares", "kernel", "by-head"}
    assert for_answers == set(methods) - {"least-squares"}
