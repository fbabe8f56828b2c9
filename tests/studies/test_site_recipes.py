"""The recipes for sites, checkpoints and one's own activations, and the uses of their cells."""

import re
from contextlib import chdir
from pathlib import Path

import architectures
import numpy as np
import polars as pl
import pytest
import tiny
import yaml
from building import build_targets
from huggingface_hub import constants
from project import ROOT, Project

import relprobe
from relprobe import InputError
from relprobe.lm import hub
from relprobe.report import contents
from relprobe.stages.write_report import ReportStage

STUDY = "results/studies/mine"
CELLS = "results/cells/smollm2-360m/statements/gold/given"

pytestmark = pytest.mark.filterwarnings("ignore:.* are few")


def recipe(title):
    text = (ROOT / "docs/recipes.md").read_text("utf-8")
    return re.search(f"## {title}\n.*?```\\w+\n(.*?)```", text, re.DOTALL)[1]


def write_cities(folder):
    cities = pl.DataFrame({"city": [f"Town {i // 2}" for i in range(80)], "label": [1, 0] * 40})
    land = pl.when(label=1).then(pl.lit("English")).otherwise(pl.lit("French"))
    cities = cities.with_columns(statement=pl.format("{} is {}", "city", land))
    cities.write_csv(folder / "cities.csv")
    return cities


def sites_project(folder, weights, depth):
    write_cities(folder)
    config = yaml.safe_load(recipe("Attention heads and MLPs"))
    config["models"] = {"smollm2-360m": {"source": str(weights), "depth": depth}}
    config["studies"]["mine"]["folds"] = 2
    return Project(folder, config)


@pytest.fixture(scope="module")
def sites_study(tmp_path_factory):
    """The recipe on a model whose heads are together wider than its stream."""
    folder = tmp_path_factory.mktemp("sites")
    project = sites_project(folder, tiny.save(folder / "weights", "qwen3", 2, head_dim=12), 2)
    outputs = ["figures/layer-by-head.png", "transfer.parquet", "verdicts.csv"]
    build_targets(project, *(f"{STUDY}/{output}" for output in outputs))
    return project


def test_attention_heads_and_mlps(sites_study):
    cells = relprobe.load_metrics("mine", sites_study.folder)
    layers = dict(cells.group_by("method").agg("layer").rows())
    inside_blocks = dict.fromkeys(["klrp-attention", "klrp-mlp", "by-head"], [1, 2])  # noqa: RUF024
    assert layers == {"klrp": [0, 1, 2]} | inside_blocks
    cell = sites_study.json(f"{CELLS}/by-head/layer-2.json")
    kept = min(cell["by_head"], key=lambda head: head["validation_kl"])
    assert [head["head"] for head in cell["by_head"]] == [0, 1, 2, 3]
    assert (cell["head"], cell["kl"]) == (kept["head"], kept["kl"])
    with chdir(sites_study.folder):
        assert "layer-by-head" in ReportStage.exhibit_names(sites_study.grid(), "mine").figures
    assert "layer-by-head" not in contents.of_study([], ["klrp"]).figures

    transfer = sites_study.table(f"{STUDY}/transfer.parquet")
    on_itself = transfer.join(cells, left_on="probe", right_on="target")
    assert set(on_itself["method"]) == set(layers)
    np.testing.assert_allclose(on_itself["kl"], on_itself["kl_right"], atol=1e-6)


def test_the_notebook_gives_the_same_heads_and_saves_them(sites_study, tmp_path):
    cities = pl.read_csv(sites_study.folder / "cities.csv")
    result = relprobe.probe(
        sites_study.folder / "weights",
        cities["statement"],
        labels=cities["label"],
        groups=cities["city"],
        from_="labels",
        reads="heads",
        per_head=True,
        folds=2,
    )
    verdict = pl.read_csv(sites_study.folder / STUDY / "verdicts.csv").row(0, named=True)
    assert result.verdict.fold_heads == verdict["fold_heads"]
    assert result.verdict.explained == pytest.approx(verdict["explained"], abs=1e-4)
    result.save(tmp_path)
    _, saved = relprobe.load_activations("model", "texts", 2, tmp_path, "heads")
    _, stored = relprobe.load_activations(
        "smollm2-360m", "statements", 2, sites_study.folder, "heads"
    )
    np.testing.assert_allclose(saved, stored, atol=1e-5)


def test_saved_probes_read_their_site(sites_study, tmp_path):
    folder = sites_study.folder
    reads = {"klrp": "last", "klrp-mlp": "mlp", "by-head": "heads"}
    targets = {method: f"{CELLS}/{method}/layer-1.json" for method in reads}
    pl.read_csv(folder / "cities.csv").select(text="statement").write_csv(tmp_path / "new.csv")
    relprobe.label(tmp_path / "new.csv", targets, tmp_path / "out.csv", folder=folder)
    labelled = pl.read_csv(tmp_path / "out.csv")
    for method, name in reads.items():
        contexts, vectors = relprobe.load_activations("smollm2-360m", "statements", 1, folder, name)
        probe = relprobe.load_probe(targets[method], folder)
        expected = np.log(probe.predict(vectors)[:, 1])
        text = contexts["text"][0]
        np.testing.assert_allclose(np.log(labelled[f"{method}_p_1"]), expected, atol=1e-3)
        assert np.log(probe.apply([text])["p_1"][0]) == pytest.approx(expected[0], abs=1e-3)
        assert np.log(probe.trace(text)["p_1"][-1]) == pytest.approx(expected[0], abs=1e-3)
    assert vectors.shape[1] == 48
    for method in ("klrp-mlp", "by-head"):
        with pytest.raises(InputError, match="cannot be exported: it reads the site"):
            relprobe.export(targets[method], tmp_path / "exported", folder)


def test_layer_0_has_no_site(sites_study):
    with pytest.raises(InputError, match="`klrp-mlp` cannot run at layer 0"):
        build_targets(sites_study, f"{CELLS}/klrp-mlp/layer-0.json")
    with pytest.raises(InputError, match="Layer 0 of this model has no site `mlp`"):
        relprobe.load_activations("smollm2-360m", "statements", 0, sites_study.folder, "mlp")


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ("methods: {x: {extends: klrp, per_head: true}}", "needs a representation with `site"),
        ("methods: {x: {extends: svm, reads: heads, per_head: true}}", "head by head"),
        ("methods: {x: {extends: steer, reads: mlp}}", "cannot read another representation"),
        ("representations: {x: {site: keys}}", "representations.x.site"),
    ],
)
def test_mistakes_in_the_config_are_refused(config, message, grid_of):
    with pytest.raises(InputError, match=re.escape(message)):
        grid_of(config)


def test_a_hybrid_has_heads_only_at_some_layers(tmp_path):
    project = sites_project(tmp_path, architectures.save(tmp_path / "weights", "qwen3_5_text"), 4)
    build_targets(project, f"{CELLS}/by-head/layer-2.json")
    assert len(project.json(f"{CELLS}/by-head/layer-2.json")["by_head"]) == 4
    with pytest.raises(InputError, match=r"Layer 3 .* no site `heads`.* have it: \[2, 4\]"):
        build_targets(project, f"{CELLS}/by-head/layer-3.json")


@pytest.mark.slow
def test_snakemake_builds_the_whole_study_of_sites(tmp_path):
    project = sites_project(tmp_path, tiny.save(tmp_path / "weights", "gemma2", 2), 2)
    project.run("mine", "preflight")
    report = (tmp_path / STUDY / "report.html").read_text("utf-8")
    assert "KL explained by each attention head" in report and "The probe reads" in report
    assert "what the MLP adds to the stream, at the last token" in report
    assert project.plan() == {}


def test_checkpoints_of_one_model(tmp_path, monkeypatch):
    write_cities(tmp_path)
    config = yaml.safe_load(recipe("Checkpoints of one model"))
    config["models"]["step-0"]["depth"] = 1
    config["studies"]["mine"]["folds"] = 1
    # The hub's cache holds a tiny model for each revision.
    repository = tmp_path / "cache/models--EleutherAI--pythia-160m"
    (repository / "refs").mkdir(parents=True)
    commits = {}
    for number, (name, entry) in enumerate(config["models"].items(), start=1):
        commits[name] = str(number) * 40
        (repository / "refs" / entry["revision"]).write_text(commits[name])
        snapshot = repository / "snapshots" / commits[name]
        tiny.save(snapshot, "gpt_neox", 1, initializer_range=number / 10)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))

    project = Project(tmp_path, config)
    with hub.offline():
        build_targets(project, f"{STUDY}/tables/comparisons.csv")
    assert {name: project.json(f"results/models/{name}.json")["revision"] for name in commits} == (
        commits
    )
    sizes = [
        relprobe.load_activations(name, "statements", 0, tmp_path)[1].std() for name in commits
    ]
    assert sizes == pytest.approx([0.1, 0.2, 0.3], rel=0.3)
    differences = relprobe.load_comparisons("mine", tmp_path)
    assert len(differences.filter(between="models", basis="folds")) == 3


def test_your_own_activations(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_cities(Path())
    tiny.save(tmp_path / "weights", "llama", depth=4)
    script = recipe("Your own activations").replace(
        "HuggingFaceTB/SmolLM2-360M-Instruct", "weights"
    )
    names = {}
    exec(script, names)
    result = names["result"]
    assert result.by_layer["layer"].to_list() == [0, 4]
    assert result.verdict.reads_answer == "yes" and result.verdict.words_explained > 0.9
