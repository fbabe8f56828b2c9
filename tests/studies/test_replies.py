"""Studies of generated replies, on a tiny model: the recipe of docs/generation.md, and more."""

import json
import re
import shutil
from contextlib import chdir
from copy import deepcopy

import numpy as np
import polars as pl
import pytest
import tiny
import transformers
import yaml
from building import build_targets
from project import ROOT, Project

import relprobe
from relprobe.errors import InputError
from relprobe.jobs.targets import stage_of
from relprobe.lm.generation import Writer
from relprobe.report.page import render
from relprobe.stages.write_report import Page

RECIPE, REASONED = map(
    yaml.safe_load,
    re.findall("```yaml\n(.*?)```", (ROOT / "docs/generation.md").read_text("utf-8"), re.DOTALL),
)
OPEN = "smollm2-135m/places/country/open"
THOUGHT = "smollm2-135m/places/truth/reasoned"
GENERATIONS = f"results/generations/{OPEN}/part-0.parquet"
STUDY = "results/studies/mine"
MARKUP = "<b>bold</b>"


def save_speaker(folder):
    """A Llama that says only a few words, one of which is markup, and often ends its reply."""
    tiny.save(folder, "llama", depth=2)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    tokenizer.add_tokens([MARKUP])
    network = transformers.AutoModelForCausalLM.from_pretrained(folder)
    network.resize_token_embeddings(len(tokenizer), mean_resizing=False)
    words = [" English", " French", " German", " Yes", " No", MARKUP, "<eos>"]
    ids = [tokenizer.encode(word, add_special_tokens=False)[0] for word in words]
    head = network.lm_head.weight.data
    head[ids[-2]] = head[10]
    spoken = head[ids] - head[ids].mean(dim=0)
    head.zero_()
    head[ids] = 8 * spoken
    network.save_pretrained(folder)
    tokenizer.save_pretrained(folder)


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inputs")
    save_speaker(folder / "weights")
    names = [text for text, _ in tiny.starter("languages")[:60]]
    countries = ["English", json.dumps(["French", "German"])] * 30
    pl.DataFrame({"name": names, "country": countries}).write_csv(folder / "places.csv")
    return folder


def recipe_in(folder, inputs):
    shutil.copytree(inputs, folder, dirs_exist_ok=True)
    config = deepcopy(RECIPE) | {"models": {"smollm2-135m": {"source": "weights", "depth": 2}}}
    config["studies"]["mine"] |= {"layers": [1], "folds": 2}
    return Project(folder, config)


def add_reasoning(config):
    config["queries"] |= deepcopy(REASONED["queries"])
    reasoned = config["queries"]["truth"]["reasoned"]
    reasoned["generate"] |= {"max_tokens": 24, "samples": 2}
    reasoned["answers"] = {"English": "Yes", "French": "No"}
    config["studies"]["mine"]["pairs"]["places"].append("truth")


@pytest.fixture(scope="module")
def recipe(inputs, tmp_path_factory):
    project = recipe_in(tmp_path_factory.mktemp("recipe"), inputs)
    build_targets(project)
    return project


@pytest.fixture
def unbuilt(inputs, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return recipe_in(tmp_path, inputs)


def test_the_recipe(recipe):
    replies = recipe.table(GENERATIONS)
    assert replies.columns[:4] == ["id", "sample", "reply", "finished"]
    patterns = [r"\bEnglish\b", r"\b(French|German)\b"] * 30
    is_right = [bool(re.search(*pair)) for pair in zip(patterns, replies["reply"], strict=True)]
    labels, probs = relprobe.load_answers(*OPEN.split("/"), recipe.folder)
    assert labels == ["right", "wrong"] and probs[:, 0].tolist() == is_right
    assert 5 < sum(is_right) < 55

    n_cut_off = (~replies["finished"]).sum()
    summary = (recipe.folder / STUDY / "summary.txt").read_text()
    assert n_cut_off and f"{n_cut_off} of 60 replies were cut off at 8 tokens" in summary
    assert re.search("AUROC on .*: probe 0.*first token's probability 0", summary)
    assert "none of its labels" not in summary
    curve = pl.read_csv(recipe.folder / STUDY / "tables/settling.csv")
    assert curve["share_of_reply"].to_list() == [0, 0.25, 0.5, 0.75, 1]
    assert (recipe.folder / STUDY / "figures/settling.png").exists()


def test_replies_stay_text_and_stay_private(recipe, monkeypatch):
    monkeypatch.setattr("relprobe.report.replies._SHOWN_REPLIES", 60)  # Few of them have markup.
    with chdir(recipe.folder):
        results = Page.from_config(recipe.grid(), "mine").results()
        page = render(results)
        results.show_texts = False
        private_page = render(results)
    assert "&lt;b&gt;bold" in page and MARKUP not in page
    assert "b&gt;bold" not in private_page and "were cut off" in private_page
    other_files = [path for path in (recipe.folder / STUDY).rglob("*.*") if path.suffix != ".html"]
    assert not any(b"bold<" in path.read_bytes() for path in other_files)


def test_a_probe_inside_replies_is_evaluated_on_every_reply_of_another_data_set(unbuilt):
    others = pl.read_csv("places.csv").head(30).with_columns(pl.col("name") + " Again.")
    others.write_csv("others.csv")
    config = unbuilt.config
    config["datasets"]["others"] = {"extends": "places", "files": ["others.csv"]}
    config["queries"]["country"]["open"]["generate"] |= {"samples": 2, "temperature": 1}
    config["studies"]["mine"]["evaluate"] = ["others"]
    build_targets(unbuilt, f"{STUDY}/transfer.parquet")
    evaluated = unbuilt.table(f"{STUDY}/transfer.parquet").filter(dataset="others")
    n_tested = dict(evaluated.select("method", "n_test").rows())
    assert (n_tested["klrp-halfway"], n_tested["klrp-before"]) == (60, 30)


def test_only_what_changes_a_reply_generates_it_again(unbuilt):
    def digest(paraphrase=None, **top_level):
        config = deepcopy(unbuilt.config) | top_level
        config["queries"]["country"]["open"] |= paraphrase or {}
        return stage_of(Project(unbuilt.folder, config).grid(), GENERATIONS).digest

    first = digest()
    assert digest({"grade": {"pattern": "a"}}) == digest(seed=5) == first
    reasoned = {"grade": None, "cue": "So", "answers": ["a", "b"], "scoring": "sequence"}
    assert digest(reasoned | {"space": False}) == first
    assert digest({"generate": {"max_tokens": 9}}) != first != digest({"template": "{context}"})
    (unbuilt.folder / "weights/generation_config.json").write_text('{"eos_token_id": 7}')
    assert digest() != first


def test_a_cluster_gives_a_gpu_to_generation_and_none_to_grading(unbuilt):
    unbuilt.config["datasets"]["places"]["shards"] = 2
    generations = stage_of(unbuilt.grid(), GENERATIONS)
    answers = stage_of(unbuilt.grid(), f"results/answers/{OPEN}/part-0.parquet")
    assert generations.needs_gpu and not answers.needs_gpu
    assert generations.batch(None) == ("run_model", "smollm2-135m.places.0")
    unbuilt.config["queries"]["country"]["open"]["generate"]["max_tokens"] = 2_000
    assert stage_of(unbuilt.grid(), GENERATIONS).cost().minutes > generations.cost().minutes


def test_a_killed_generation_resumes(unbuilt, recipe, monkeypatch):
    unbuilt.config["models"]["smollm2-135m"]["batch_tokens"] = 64
    write = Writer.write
    batches = []

    def killed_at_second_batch(self, batch, report):
        batches.append(batch)
        if len(batches) == 2:
            raise KeyboardInterrupt
        return write(self, batch, report)

    monkeypatch.setattr(Writer, "write", killed_at_second_batch)
    with pytest.raises(KeyboardInterrupt):
        build_targets(unbuilt, GENERATIONS)
    build_targets(unbuilt, GENERATIONS)
    assert batches.count(batches[0]) == 1 and batches.count(batches[1]) == 2
    assert unbuilt.table(GENERATIONS)["reply"].equals(recipe.table(GENERATIONS)["reply"])
    assert not list(unbuilt.folder.rglob(".chunks*"))


def test_what_cannot_apply_is_refused_when_the_run_is_planned(unbuilt):
    def refuses(message, target):
        with pytest.raises(InputError, match=message):
            stage_of(unbuilt.grid(), target).check()

    for target in (
        "cells/{}/lre/layer-1.json",
        "cells/{}/steer/layer-1.json",
        "finals/{}/head.npz",
    ):
        refuses("`generate` puts a reply there", "results/" + target.format(OPEN))
    config = unbuilt.config
    halfway = f"results/cells/{OPEN}/klrp-halfway/layer-1.json"
    config["labellings"] = {"new": {"dataset": "places", "probes": halfway}}
    refuses("reads inside a reply", "results/labels/new.parquet")
    config["studies"]["mine"]["methods"].append("lre")
    refuses("`lre` cannot run on any question", f"{STUDY}/report.html")
    paraphrase = config["queries"]["country"]["open"]
    paraphrase["grade"] = "number"
    refuses("labels that are numbers", f"results/answers/{OPEN}/part-0.parquet")
    del config["datasets"]["places"]["label"]
    refuses("needs a `label` column", f"results/answers/{OPEN}/part-0.parquet")
    paraphrase |= {"generate": None, "grade": None, "answers": ["a", "b"]}
    refuses("has no `generate`", halfway)


def test_label_takes_the_probes_that_read_no_reply(recipe, tmp_path):
    def label(method, **options):
        cell = f"results/cells/{OPEN}/{method}/layer-1.json"
        files = recipe.folder / "places.csv", cell, tmp_path / "out.parquet"
        return relprobe.label(*files, folder=recipe.folder, text="name", **options)

    with pytest.raises(InputError, match="reads inside a reply"):
        label("klrp-halfway")
    with pytest.raises(InputError, match="this grade needs labels"):
        label("klrp-before", agreement=0.9)
    assert "its grade needs each row's label" in label("klrp-before")["text"]
    with np.load(recipe.folder / f"results/cells/{OPEN}/klrp-before/layer-1.npz") as cell:
        labelled = pl.read_parquet(tmp_path / "out.parquet")["country_p_right"][cell["test_ids"]]
        assert np.allclose(labelled, np.exp(cell["test_log_probs"][:, 0]), atol=1e-4)


def test_ask_and_the_preflight_show_replies_and_the_time(recipe):
    from relprobe.report.preflight import describe

    places = pl.read_csv(recipe.folder / "places.csv")
    wording = recipe.config["queries"]["country"]["open"]
    tried = relprobe.ask(
        recipe.folder / "weights", places["name"], labels=places["country"], shots=2, **wording
    )
    assert re.search("Answer: It is in French\n", tried.example)
    build_targets(recipe, "results/preflight/mine/smollm2-135m.json")
    preflight = describe([recipe.json("results/preflight/mine/smollm2-135m.json")])
    for shown in (repr(tried), preflight):
        assert re.search("right: '.*wrong: '|wrong: '.*right: '", shown, re.DOTALL)
        assert re.search(r"expected time +about \d+ s for all 60 rows", shown)


@pytest.fixture(scope="module")
def reasoned_in_notebook(inputs):
    config = deepcopy(RECIPE)
    add_reasoning(config)
    places = pl.read_csv(inputs / "places.csv")
    with pytest.warns(UserWarning, match="left out for unfinished reasoning"):
        return relprobe.probe(
            inputs / "weights",
            places["name"],
            labels=places["country"],
            layers=[1],
            folds=2,
            methods={"klrp": {"kind": "klrp"}},
            reads={"in": "reply", "at": 0.5},
            **config["queries"]["truth"]["reasoned"],
        )


def test_a_notebook_probes_inside_reasoning(reasoned_in_notebook, tmp_path):
    result = reasoned_in_notebook
    replies = result.replies
    assert replies["outcome"].is_null().equals(~replies["finished"], check_names=False)
    n_left_out = result.verdict.stray_id is not None
    assert 60 < result.verdict.n_tested + n_left_out == replies["finished"].sum() < 120
    assert "immediate answer" in result.free_controls["predictor"] and "AUROC" in repr(result)
    assert len(result.settling) == 5 and result.plot_settling().axes

    result.save(tmp_path)
    saved = relprobe.load_probe(result.verdict.cell, tmp_path)
    assert saved.scores["kl"] == result.probe().scores["kl"]
    with pytest.raises(InputError, match="reads inside a reply"):
        saved.apply(["A text."])


def test_label_checks_a_pattern_against_new_replies(inputs, tmp_path):
    places = pl.read_csv(inputs / "places.csv")
    keys = {"template": "{context} It is", "generate": {"max_tokens": 3}, "layers": [1], "folds": 1}
    with pytest.warns(UserWarning):
        result = relprobe.probe(inputs / "weights", places["name"], grade={"pattern": "h"}, **keys)
    output = tmp_path / "out.parquet"
    relprobe.label(inputs / "places.csv", result.probe(), output, text="name", agreement=1)
    assert pl.read_parquet(output)["query_answer"].to_list() == result.replies["outcome"].to_list()


@pytest.mark.slow
def test_a_study_survives_a_pattern_that_never_matches_and_answers_never_given(unbuilt):
    config = unbuilt.config
    add_reasoning(config)
    config["queries"]["country"]["open"]["grade"] = {"pattern": "never"}
    config["queries"]["truth"]["reasoned"]["answers"] = {"English": "past", "French": "future"}
    build_targets(unbuilt)
    verdicts = pl.read_csv(unbuilt.folder / STUDY / "verdicts.csv")
    assert verdicts["verdict"].to_list() == ["collapsed", "unanswered"]


@pytest.mark.slow
def test_snakemake_builds_shards_of_reasoning_as_the_notebook_does(unbuilt, reasoned_in_notebook):
    config = unbuilt.config
    add_reasoning(config)
    config["datasets"]["places"]["shards"] = 2
    config["studies"]["mine"] |= {"probe": "klrp-halfway", "methods": ["klrp", "klrp-before"]}
    unbuilt.run(options=["-j1"])
    result = reasoned_in_notebook
    parts = [unbuilt.table(f"results/generations/{THOUGHT}/part-{i}.parquet") for i in (0, 1)]
    assert pl.concat(parts)["reply"].equals(result.replies["reply"])
    verdicts = pl.read_csv(unbuilt.folder / STUDY / "verdicts.csv").filter(query="truth")
    assert verdicts["explained"][0] == pytest.approx(result.verdict.explained, abs=0.01)
    curve = pl.read_csv(unbuilt.folder / STUDY / "tables/settling.csv").filter(query="truth")
    assert np.allclose(curve["explained"], result.settling["explained"], atol=0.01)

    config["queries"]["truth"]["reasoned"]["cue"] = "Therefore:"
    config["queries"]["country"]["open"]["grade"] = "exact"
    rules = unbuilt.plan().keys()
    assert "extract_answers" in rules
    assert not rules & {"generate_replies", "extract_in_prompt", "extract_along_replies"}
