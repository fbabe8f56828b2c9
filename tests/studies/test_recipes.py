"""The recipes in the docs, as they stand, with a tiny model in the place of the real one.

The monitor's recipe is in test_monitor.py.
"""

import re

import polars as pl
import pytest
import tiny
import yaml
from project import ROOT, Project

import relprobe

RECIPES = re.findall("```yaml\n(.*?)```", (ROOT / "docs/recipes.md").read_text("utf-8"), re.DOTALL)


@pytest.fixture
def run(tmp_path):
    cities = pl.DataFrame({"city": [f"Town {i // 2}" for i in range(120)], "label": [1, 0] * 60})
    for name, verb, flip in (("cities", "is", 0), ("negated", "is not", 1)):
        land = pl.when(label=1).then(pl.lit("English")).otherwise(pl.lit("French"))
        statement = pl.format(f"{{}} {verb} {{}}", "city", land)
        cities.with_columns(statement=statement, label=pl.col("label") ^ flip).write_csv(
            tmp_path / f"{name}.csv"
        )
    texts = [text for text, _ in tiny.starter("reviews")]
    exam = pl.DataFrame(
        {
            "question": texts[:60],
            "choices": [[f"one {i}", "{a}", "three"][: 2 + i % 2] for i in range(60)],
            "key": [0, 1] * 30,
        }
    )
    exam[:45].write_ndjson(tmp_path / "train.jsonl")
    exam[45:].write_ndjson(tmp_path / "test.jsonl")

    def run(index, change=lambda config: None):
        config = yaml.safe_load(RECIPES[index])
        source = str(tiny.save(tmp_path / "weights", "llama", depth=2))
        config["models"] = {"smollm2-360m": {"source": source, "depth": 2}} | config.get(
            "models", {}
        )
        change(config)
        shown = Project(tmp_path, config).run()
        verdicts = pl.read_csv(tmp_path / "results/studies/mine/verdicts.csv")
        return shown, relprobe.load_metrics("mine", tmp_path), verdicts

    return run


def test_truth_under_negation(run, tmp_path):
    shown, cells, _ = run(0)
    assert re.search(
        "probe labels of .*stated.* is reversed on denied.*labels falls from 1.00 to 0.0", shown
    )
    # The city comes first, so its representation cannot know what is said of it.
    assert (cells.filter(method="klrp-subject")["auroc_gt"] == 0.5).all()
    assert (
        tmp_path / "results/representations/smollm2-360m/stated/subject/part-0.parquet"
    ).exists()


def test_an_exam(run, tmp_path):
    def with_adam(config):
        config["studies"]["mine"]["methods"] = ["klrp", "klrp-adam"]
        # Only a question that the model answers is tested, so one more has words that it says.
        words = ["English", "French", "German"]
        tiny.save_answering(tmp_path / "weights", 2, words)
        config["queries"]["choice"]["words"] = {
            "template": "{context}\nAnswer:",
            "answers": dict(enumerate(words)),
        }

    shown, cells, verdicts = run(1, with_adam)
    assert "choice/own-words: 30 rows lack an option" in shown
    assert set(cells.select("n_train", "n_test").rows()) == {(45, 15)}
    assert verdicts.select("folds", "n_tested").rows() == [(0, 0), (0, 0), (1, 15)]


def test_labels_only(run, tmp_path):
    _, cells, verdicts = run(3)
    assert (
        cells["f1_gt"].equals(cells["f1_llm"]) and (cells.filter(method="klrp")["f1_gt"] == 1).all()
    )
    assert verdicts.select("reads_answer", "beyond_label").rows() == [("yes", None)] * 2
    trained, untrained = (
        relprobe.load_activations(m, "statements", 1, tmp_path)[1] for m in verdicts["model"]
    )
    assert abs(trained - untrained).mean() > 0.1
