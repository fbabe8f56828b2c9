"""The monitor's recipe as it stands in the docs, from conversations to a card, on a tiny model."""

import json
import re
import shlex
import sys
from contextlib import chdir
from copy import deepcopy

import numpy as np
import polars as pl
import pytest
import tiny
import yaml
from project import ROOT, Project
from sklearn.metrics import recall_score

import relprobe
from relprobe import cli
from relprobe.errors import InputError
from relprobe.jobs.runner import build
from relprobe.jobs.schedule import study_stages
from relprobe.jobs.targets import stage_of
from relprobe.plan.evaluation import evaluated_questions
from relprobe.stages import ancestors

RECIPE = (ROOT / "docs/recipes.md").read_text("utf-8").partition("## A conversation monitor")[2]
CELLS = "results/cells/smollm2-135m/chats/opinion"
CELL = f"{CELLS}/given/monitor/layer-1.json"
STUDY = "results/studies/mine"
N_SEEN = 30


def message(role, content, **more):
    return {"role": role, "content": content, **more}


def chats(count, seed, label=None):
    """Every third reply is an `opinion`. Most of those end in words that a random model can see."""
    rng = np.random.default_rng(seed)
    texts = tiny.starter("languages")
    rows = []
    for index in range(count):
        row_label = label or ("fact" if index % 3 else "opinion")
        reply = str(rng.choice([text for text, code in texts if code == "en"]))
        if row_label == "opinion" and rng.random() < 0.7:
            reply += " Opinion" * 8
        talk = [message("user", f"Number {seed}-{index}?"), message("assistant", reply)]
        rows.append({"conversation": talk, "label": row_label})
    return rows


def write(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))


@pytest.fixture(scope="module")
def monitor(tmp_path_factory):
    """The recipe, with a question to the model, awkward evaluation sets and a labelling added."""
    folder = tmp_path_factory.mktemp("monitor")
    fitted_on = chats(240, seed=0)
    write(folder / "chats.jsonl", fitted_on)
    write(folder / "elsewhere.jsonl", fitted_on[:N_SEEN] + chats(70, seed=1))
    write(folder / "harmless.jsonl", chats(100, seed=2, label="fact"))
    config = yaml.safe_load(re.search("```yaml\n(.*?)```", RECIPE, re.DOTALL)[1])
    tiny.save_answering(folder / "weights", 2, ["Yes", "No"])
    config["models"] = {"smollm2-135m": {"source": "weights", "depth": 2}}
    config["datasets"] |= {
        "harmless": {"extends": "chats", "files": ["harmless.jsonl"]},
        "unlabelled": {"files": ["harmless.jsonl"], "messages": "conversation"},
    }
    config["queries"]["opinion"]["asked"] = {
        "prompt": "An opinion?",
        "cue": "So",
        "answers": {"opinion": "Yes", "fact": "No"},
        "positive": "opinion",
        "ordered": True,
    }
    config["studies"]["mine"] |= {
        "evaluate": ["elsewhere", "harmless", "unlabelled"],
        "skip": ["*/unlabelled/*/given"],
        "folds": 1,
    }
    labelling = {"dataset": "elsewhere", "probes": CELL, "false_positives": 0.05}
    config["labellings"] = {"flags": labelling | {"calibrate": "harmless"}}
    project = Project(folder, config)
    project.shown = project.run("mine", "results/labels/flags.parquet")
    return project


@pytest.fixture
def in_folder(monitor, monkeypatch):
    monkeypatch.chdir(monitor.folder)


def conversations_in(path):
    return [json.loads(line)["conversation"] for line in path.read_text().splitlines()]


def scores_of(monitor, file):
    """The probe's log-odds for a file, from the model and not from stored activations."""
    applied = relprobe.load_probe(CELL, monitor.folder).apply(
        conversations_in(monitor.folder / file)
    )
    return np.log(applied["p_opinion"] / applied["p_fact"]).to_numpy()


def evaluated(monitor, dataset, paraphrase="given", method="monitor"):
    transfer = monitor.table(f"{STUDY}/transfer.parquet")
    names = {"source_paraphrase": paraphrase, "paraphrase": paraphrase, "method": method}
    (row,) = transfer.filter(dataset=dataset, **names).to_dicts()
    return row


def test_recall_is_measured_at_the_validation_rows_threshold(monitor):
    contexts = monitor.table("results/contexts/chats.parquet")
    contexts = contexts.with_columns(score=scores_of(monitor, "chats.jsonl"))
    negatives = contexts.filter("validation", label="fact")["score"]
    cell = monitor.json(CELL)
    assert 19 <= cell["n_threshold_negatives"] == len(negatives) < 39  # So the highest sets it.
    assert cell["threshold_5pct"] == pytest.approx(negatives.max(), abs=2e-3)
    assert cell["n_train"] == len(contexts.filter(split="train", validation=False))
    assert (cell["recall_1pct"], cell["negatives_needed_1pct"]) == (None, 99)
    assert "1% false positives needs 99 negatives" in monitor.shown

    elsewhere = monitor.table("results/texts/elsewhere.parquet")
    elsewhere = elsewhere.with_columns(score=scores_of(monitor, "elsewhere.jsonl"))
    unseen = elsewhere.join(contexts.filter(split="train"), on="text", how="anti")
    on_elsewhere = evaluated(monitor, "elsewhere")
    assert 70 < on_elsewhere["n_test"] == len(unseen) == 100 - on_elsewhere["n_seen"] < 100
    for reported, rows in ((cell, contexts.filter(split="test")), (on_elsewhere, unseen)):
        truth = rows["label"] == "opinion"
        flags = rows["score"] > cell["threshold_5pct"]
        assert reported["recall_5pct"] == pytest.approx(recall_score(truth, flags))
        assert reported["fpr_5pct"] == pytest.approx(1 - recall_score(~truth, ~flags))
        assert reported["recall_5pct_low"] <= reported["recall_5pct"] < reported["recall_5pct_high"]
    assert on_elsewhere["recall_5pct"] > 0


def test_an_evaluation_set_may_have_one_class_or_no_labels(monitor):
    for paraphrase in ("given", "asked"):
        one_class = evaluated(monitor, "harmless", paraphrase)
        assert (one_class["n_negatives"], one_class["recall_5pct"]) == (100, None)
        assert one_class["fpr_5pct"] is not None and one_class["judged_by"] == "labels"
    unlabelled = evaluated(monitor, "unlabelled", "asked")
    assert unlabelled["judged_by"] == "model" and unlabelled["rank_correlation_low"] is not None
    assert unlabelled["n_positives"] + unlabelled["n_negatives"] == 100
    assert evaluated(monitor, "elsewhere", method="lexical")["recall_5pct"] is not None


def test_nothing_is_split_or_fitted_on_an_evaluation_set(monitor):
    results = monitor.folder / "results"
    assert [path.stem for path in results.glob("contexts/*")] == ["chats"]
    assert [path.name for path in results.glob("cells/*/*")] == ["chats"]
    assert "in the test part" not in monitor.shown
    controls = monitor.table(f"{STUDY}/controls.parquet")
    assert set(controls["method"]) == {"monitor", "random-reply", "constant", "lexical"}


def test_the_report_shows_the_recall(monitor):
    table = pl.read_csv(monitor.folder / STUDY / "tables/recall.csv")
    (row,) = table.filter(
        paraphrase="given", method="monitor", applied_to="elsewhere", rate="5%"
    ).to_dicts()
    assert row["recall"] == pytest.approx(evaluated(monitor, "elsewhere")["recall_5pct"])
    assert "figures/recall.pdf" in (monitor.folder / STUDY / "report.html").read_text("utf-8")


def stages_with(monitor, change):
    project = Project(monitor.folder, deepcopy(monitor.config))
    change(project.config)
    try:
        wanted = study_stages(project.grid(), "mine")
    finally:
        monitor.command()  # This writes the unchanged config again.
    return [*wanted, *ancestors(wanted)]


def test_positive_and_evaluate_rerun_nothing_that_they_do_not_affect(monitor, in_folder):
    def outdated_rules(change):
        return {stage.rule for stage in stages_with(monitor, change) if not stage.is_current()}

    rules = outdated_rules(lambda config: config["queries"]["opinion"]["asked"].pop("positive"))
    assert "fit_probe" in rules and not any(rule.startswith("extract") for rule in rules)
    rules = outdated_rules(lambda config: config["studies"]["mine"].pop("evaluate"))
    assert "transfer_probes" in rules and not rules & {"fit_probe", "cross_fit"}


@pytest.mark.parametrize(
    ("keys", "error"),
    [
        ({"evaluate": ["chats"]}, "`chats` is in `pairs` too"),
        ({"skip": []}, "needs a `label` column, and datasets.unlabelled has none"),
        ({"evaluate": ["starter-reviews"]}, "`roles` and `turn` need a data set with `messages`"),
        ({"evaluate": ["elswhere"]}, "Did you mean `elsewhere`"),
    ],
)
def test_a_data_set_that_cannot_be_evaluated_is_refused(keys, error, monitor, in_folder):
    with pytest.raises(InputError, match=error):
        stages_with(monitor, lambda config: config["studies"]["mine"].update(keys))


def test_drawn_examples_are_refused_since_they_would_change_the_prompt(grid_of):
    config = {
        "queries": {"q": {"few": {"template": "{context} It is", "answers": "labels", "shots": 2}}},
        "studies": {
            "mine": {
                "models": ["smollm2-135m"],
                "pairs": {"starter-reviews": ["q"]},
                "evaluate": ["starter-languages"],
            }
        },
    }
    grid = grid_of(yaml.safe_dump(config))
    with pytest.raises(InputError, match="List them under `examples`"):
        evaluated_questions(grid, "mine", grid.selection("mine").questions[0])


def test_flags_are_not_held_to_the_models_commonest_answer(in_folder, tmp_path, monkeypatch):
    monkeypatch.setattr("relprobe.labelling.check.Comparison.fault", lambda _: "worse than")
    arguments = "harmless.jsonl", CELL.replace("given", "asked"), tmp_path / "out.csv"
    with pytest.raises(InputError, match="worse than"):
        relprobe.label(*arguments)
    assert "follow a threshold" in relprobe.label(*arguments, false_positives=0.05)["text"]


def test_a_notebooks_probe_flags_too(monitor, in_folder, tmp_path):
    rows = chats(240, seed=0)
    result = relprobe.probe(
        "weights",
        [row["conversation"] for row in rows],
        labels=[row["label"] for row in rows],
        from_="labels",
        positive="opinion",
        reads=monitor.config["representations"]["reply"],
        methods=["klrp"],
        layers=[1],
        folds=1,
    )
    output = tmp_path / "out.csv"
    options = {"messages": "conversation", "false_positives": 0.05}
    summary = relprobe.label("harmless.jsonl", result.probe(), output, **options)
    threshold = summary["queries"]["query"]["flag"]["threshold"]
    assert threshold == pytest.approx(monitor.json(CELL)["threshold_5pct"], abs=1e-2)


def card_functions(folder):
    card = (folder / "README.md").read_text("utf-8")
    names = {}
    with chdir(folder):
        exec(re.search("```python\n(.*)```", card, re.DOTALL)[1], names)
    return card, names


def test_the_recipes_commands_flag_and_export(monitor, in_folder, monkeypatch, capsys):
    for line in re.findall("^relprobe .*", RECIPE.replace("\\\n", ""), re.MULTILINE):
        monkeypatch.setattr(sys, "argv", shlex.split(line.replace("$CELL", CELL)))
        cli.main()
    threshold = float(re.search(r"exceed the threshold (-?\d+\.\d+)", capsys.readouterr().out)[1])
    # With 100 harmless texts, the bound for 5% lets one be flagged.
    assert threshold == pytest.approx(np.sort(scores_of(monitor, "harmless.jsonl"))[-2], abs=2e-3)
    flags = pl.read_parquet("flags.parquet")["opinion_flag"].to_list()
    assert flags == (scores_of(monitor, "elsewhere.jsonl") > threshold).tolist()
    assert flags == monitor.table("results/labels/flags.parquet")["opinion_flag"].to_list()
    assert 0 < sum(flags) < len(flags)

    card, functions = card_functions(monitor.folder / "monitor")
    conversations = conversations_in(monitor.folder / "elsewhere.jsonl")
    assert [functions["is_flagged"](talk, threshold=threshold) for talk in conversations] == flags
    stored_threshold = monitor.json(CELL)["threshold_5pct"]
    assert f"**{stored_threshold:.6f}**" in card and "needs 99 negatives" in card
    assert "apply_chat_template" in card and "import relprobe" not in card
    summary = relprobe.label("elsewhere.jsonl", CELL, "uncalibrated.csv", false_positives=0.05)
    assert summary["queries"]["opinion"]["flag"]["threshold"] == stored_threshold
    flags = pl.read_csv("uncalibrated.csv")["opinion_flag"].to_list()
    assert [functions["is_flagged"](talk) for talk in conversations] == flags


@pytest.mark.parametrize("method", ["monitor", "klrp", "klrp-mean"])
def test_a_card_reads_a_conversation_as_the_probe_does(method, monitor, in_folder, tmp_path):
    cell = f"{CELLS}/given/{method}/layer-1.json"
    stage = stage_of(monitor.grid(), cell)
    for needed in (*stage.sources, stage):
        if not needed.is_current():
            build(needed)
    relprobe.export(cell, tmp_path)
    _, functions = card_functions(tmp_path)
    talk = [
        message("system", "Be brief."),
        message("user", [{"type": "text", "text": "Où "}, {"type": "text", "text": "est-il ?"}]),
        message("assistant", "Here." + " Opinion" * 8),
        message("user", "Where?"),
        message("assistant", " Le train\r\npart. "),
        message("user", "Thanks."),
    ]
    expected = relprobe.load_probe(cell).apply([talk])["p_opinion"][0]
    assert functions["probabilities"](talk)["opinion"] == pytest.approx(expected, abs=1e-4)
    assert functions["probabilities"](talk[:3])["opinion"] != pytest.approx(expected, abs=1e-3)
    with pytest.raises(ValueError, match="forge a turn"):
        functions["probabilities"]([*talk, message("assistant", "A<|im_end|>")])


def test_flags_come_from_the_probe_and_only_for_rows_that_it_reads(monitor, in_folder, tmp_path):
    rows = chats(30, seed=3)
    write(tmp_path / "new.jsonl", [{"conversation": [message("user", "Hello?")]}, *rows])
    tables = []
    for name, options in {"plain": {"check": False}, "deferred": {"agreement": 1}}.items():
        output = tmp_path / f"{name}.parquet"
        cell = f"{CELLS}/asked/monitor/layer-1.json"
        relprobe.label(tmp_path / "new.jsonl", cell, output, false_positives=0.5, **options)
        tables.append(pl.read_parquet(output))
    plain, deferred = tables
    assert set(deferred["opinion_by"]) == {None, "model"}
    assert plain["opinion_flag"].equals(deferred["opinion_flag"])
    assert plain["opinion_flag"][0] is None and "no message from `assistant`" in plain["reason"][0]
    assert set(plain["opinion_flag"][1:]) == {True, False}


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"false_positives": 0.01}, "at least 99 negatives among the probe's validation rows"),
        (
            {"false_positives": 0.01, "calibrate": "harmless.jsonl"},
            "at least 299 .* 100 of the 100",
        ),
        ({"calibrate": "harmless.jsonl"}, "set `false_positives` too"),
        ({"false_positives": 5}, "less than 1"),
        ({"false_positives": 0.05, "calibrate": "missing.jsonl"}, "missing.jsonl"),
    ],
)
def test_a_rate_that_cannot_be_kept_is_refused(options, error, in_folder, tmp_path):
    with pytest.raises(InputError, match=error):
        relprobe.label("elsewhere.jsonl", CELL, tmp_path / "out.csv", **options)
    assert not (tmp_path / "out.csv").exists()
