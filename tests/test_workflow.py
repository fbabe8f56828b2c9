"""The real Snakemake: what it leaves, what it reruns, and what it says."""

import os
import re
import shutil
import subprocess
import sys

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml
from project import ROOT, Project
from reference import Reference

from relprobe import store
from relprobe.config import Paraphrase
from relprobe.errors import InputError
from relprobe.plan.terminal import failures

MODEL = "=m_1%&$"
CELLS = f"results/cells/{MODEL}/d/q"
CELL = f"{CELLS}/chat/klrp/layer-1.json"
ACTIVATIONS = f"results/activations/{MODEL}/d"
RUNS_THE_MODEL = {"extract_activations", "extract_answers", "extract_finals"}


def read(project, target):
    return store.read_table(project.folder / target)


def parts(project, folder):
    return pl.concat(map(store.read_table, sorted((project.folder / folder).iterdir())))


def assert_stores_equal_the_reference(project):
    reference = Reference(project.folder / "weights")
    # The reference would obey a control token, so it is asked about the other rows.
    contexts = read(project, "results/contexts/d.parquet")
    plain = ~contexts["text"].str.contains("<|", literal=True)
    texts = contexts.filter(plain)["text"]
    activations, answers = (
        parts(project, f) for f in (ACTIVATIONS, f"results/answers/{MODEL}/d/q/chat")
    )
    assert activations["id"].equals(contexts["id"]) and answers["id"].equals(contexts["id"])
    found = np.stack([activations.filter(plain)[f"layer_{i}"].to_numpy() for i in range(3)], axis=1)
    np.testing.assert_allclose(found, reference.activations(texts), atol=1e-3)
    probs, mass = reference.answers(Paraphrase(**project.config["queries"]["q"]["chat"]), texts)
    np.testing.assert_allclose(answers.filter(plain)[:, 1:], np.c_[probs, mass], rtol=1e-3)


def test_the_stores_have_the_promised_columns_and_values(study):
    assert read(study, "results/contexts/d.parquet").columns[:4] == ["id", "text", "label", "split"]
    schema = pq.read_schema(study.folder / ACTIVATIONS / "part-0.parquet")
    assert schema.names == ["id", "layer_0", "layer_1", "layer_2"]
    assert (schema.types[1].list_size, schema.types[1].value_type) == (32, pa.float32())
    answers = read(study, f"results/answers/{MODEL}/d/q/chat/part-0.parquet")
    assert answers.columns == ["id", "p_en", "p_fr", "p_de", "label_mass"]
    assert_stores_equal_the_reference(study)


def test_each_row_of_the_metrics_is_the_cell_that_it_names(study):
    table = read(study, "results/studies/mine/metrics.parquet")
    assert set(table["method"]) == set(study.config["studies"]["mine"]["methods"])
    assert table.filter(method="lre")["paraphrase"].to_list() == ["plain"]
    assert table.filter(method="svm")["kl"].is_null().all()
    for row in table.iter_rows(named=True):
        cell = study.json(row["target"])
        for name in ("f1_gt", "f1_llm", "kl", "kl_explained", "n_train", "n_test"):
            assert row[name] == cell[name]
        assert (cell["n_train"], cell["n_test"]) == (48, 12)


def test_a_cell_says_what_made_it(study):
    cell = study.json(f"{CELLS}/plain/lre/layer-1.json")
    made, train = (
        cell["provenance"],
        read(study, "results/contexts/d.parquet").filter(split="train"),
    )
    assert (cell["format"], made["seed"], made["prompt"]) == (1, 0, "{context} It is")
    assert made["answer_tokens"]["en"] == [" English"]
    assert (made["model"]["source"], made["model"]["precision"]) == ("weights", "float32")
    assert len(made["data"]["sha256"]["my texts.csv"]) == 64 and "torch" in made["versions"]
    assert len(set(cell["sample_ids"]) & set(train["id"])) == 8 and 0 <= cell["beta"] <= 10


def test_a_claim_is_the_difference_of_the_two_cells_that_it_names(study):
    table = pl.read_csv(study.folder / "results/studies/mine/tables/claims.csv")
    assert {"random less klrp", "klrp less lre", "klrp, chat less this"} <= set(table["claim"])
    for row in table.iter_rows(named=True):
        first, second = (study.json(row[key])[row["metric"]] for key in ("target", "against"))
        assert row["difference"] == pytest.approx(first - second, abs=1e-9)
        assert row["difference_low"] <= row["difference_high"]


def test_jacobians_of_the_middle_layer_alone_equal_those_of_all_layers(copy_of_study):
    paths = [f"results/jacobians/{MODEL}/d/q/plain/samples-8-{r}.npz" for r in ("middle", "all")]
    copy_of_study.run(paths[1])
    middle, whole = (store.read_arrays(copy_of_study.folder / path)[0] for path in paths)
    assert "jacobian_0" in whole and "jacobian_0" not in middle
    for name in ("jacobian_1", "offset_1", "sample_ids"):
        np.testing.assert_allclose(middle[name], whole[name], atol=1e-6)
    assert not np.allclose(middle["jacobian_1"], whole["jacobian_0"], atol=1e-3)


def test_a_published_result_is_not_taken_for_the_users_own(tmp_path):
    project, target = Project(tmp_path, {"seed": 1}), "results/studies/quick/figures/figure-3.png"
    for published in (
        target,
        target.replace("png", "pdf"),
        "results/studies/quick/metrics.parquet",
    ):
        (tmp_path / published).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / published).touch()
    assert {"extract_answers", "gather_metrics", "draw_figure"} <= set(project.plan(target))


def test_steering_at_strength_0_gives_the_stored_answers(study):
    for paraphrase in ("chat", "plain"):
        assert study.json(f"{CELLS}/{paraphrase}/steer/layer-1.json")["drift_at_zero"] < 1e-5


def test_the_transfer_matrix_has_the_klrp_cells_on_its_diagonal(study):
    table = read(study, "results/studies/mine/transfer.parquet")
    assert len(table) == 2 * 2 * 3
    for row in table.filter(pl.col("paraphrase") == pl.col("source_paraphrase")).to_dicts():
        cell = study.json(row["probe"])
        for name in ("kl", "kl_low", "f1_llm", "f1_gt", "n_test"):
            assert row[name] == pytest.approx(cell[name], abs=1e-9)


def test_the_run_shows_progress_and_ends_with_its_findings(study):
    assert re.search(r"activations/.*100%", study.shown)
    ending = study.shown[study.shown.index("Study mine") :]
    assert "60 of 60 rows" in ending and "60 rows are few" in ending
    assert f"{MODEL}/d/q/chat" in ending and "results/studies/mine/report.html" in ending


def test_a_second_run_does_nothing_even_in_another_place_or_after_a_touch(copy_of_study):
    (copy_of_study.folder / "my texts.csv").touch()
    assert "Nothing to be done" in copy_of_study.run()


def test_a_new_cue_reruns_only_that_paraphrase(copy_of_study):
    copy_of_study.config["queries"]["q"]["chat"]["cue"] = "That is"
    plan = copy_of_study.plan()
    assert plan["extract_answers"] == [f"results/answers/{MODEL}/d/q/chat/part-0.parquet"]
    outputs = [path for paths in plan.values() for path in paths]
    assert CELL in outputs
    assert all("/q/chat/" in path or "/studies/" in path for path in outputs)


def test_a_new_seed_reruns_the_fits_and_no_extraction(copy_of_study):
    copy_of_study.config["seed"] = 1
    plan = copy_of_study.plan()
    assert CELL in plan["fit_probe"] and not RUNS_THE_MODEL & set(plan)


def test_a_new_layer_or_setting_reruns_only_its_cells(copy_of_study):
    copy_of_study.config["studies"]["mine"]["method_layers"]["svm"] = [0, 1]
    copy_of_study.config["methods"] = {"mlp": {"extends": "mlp", "hidden": 4}}
    outputs = {
        path for paths in copy_of_study.plan().values() for path in paths if "/studies/" not in path
    }
    assert outputs == {
        f"{CELLS}/{p}/{c}.json" for p in ("chat", "plain") for c in ("svm/layer-0", "mlp/layer-1")
    }


def test_an_edited_file_reruns_all_that_stems_from_it(copy_of_study, tmp_path):
    path = copy_of_study.folder / "my texts.csv"
    before = path.stat()
    path.write_text(path.read_text("utf-8").replace("The", "the"), "utf-8")
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    plan = copy_of_study.plan()
    assert {"read_texts", "intervene", "write_page", *RUNS_THE_MODEL} <= set(plan)
    assert len(plan["fit_probe"]) == len(
        list(copy_of_study.folder.glob("results/cells/**/layer-*.npz"))
    )
    assert "fetch_model" not in plan


def test_new_weights_in_a_folder_rerun_the_model_even_after_a_partial_run(copy_of_study):
    os.utime(copy_of_study.folder / "weights/model.safetensors")
    copy_of_study.run(f"results/models/{MODEL}.json")
    assert set(copy_of_study.plan()) >= RUNS_THE_MODEL


def test_transfer_never_tests_on_a_text_that_it_was_trained_on(copy_of_study):
    copy_of_study.config["datasets"]["e"] = {"extends": "d", "limit": 50}
    del copy_of_study.config["queries"]["q"]["chat"]
    study = {"models": [MODEL], "pairs": {"d": ["q"], "e": ["q"]}, "layers": [1]}
    copy_of_study.config["studies"]["mine"] = study
    copy_of_study.run(target := "results/studies/mine/transfer.parquet")
    (row,) = read(copy_of_study, target).filter(source_dataset="d", dataset="e").to_dicts()
    trained, tested = (
        set(read(copy_of_study, f"results/contexts/{name}.parquet").filter(split=part)["text"])
        for name, part in (("d", "train"), ("e", "test"))
    )
    assert (row["n_test"], row["n_seen"]) == (len(tested - trained), len(tested & trained))
    assert row["n_seen"] > 0


def test_three_shards_give_the_same_cell_and_leave_no_part_behind(study, copy_of_study):
    copy_of_study.config["datasets"]["d"]["shards"] = 3
    copy_of_study.run(CELL)
    assert len(os.listdir(copy_of_study.folder / ACTIVATIONS)) == 3  # noqa: PTH208
    assert_stores_equal_the_reference(copy_of_study)
    assert copy_of_study.json(CELL)["kl"] == pytest.approx(study.json(CELL)["kl"], abs=1e-5)
    copy_of_study.config["datasets"]["d"]["shards"] = 2
    copy_of_study.run(f"{ACTIVATIONS}/part-0.parquet")
    assert [path.name for path in (copy_of_study.folder / ACTIVATIONS).iterdir()] == [
        "part-0.parquet"
    ]


def test_a_deleted_cell_of_table_2_comes_back_by_its_target(copy_of_study):
    table = pl.read_csv(copy_of_study.folder / "results/studies/mine/tables/table-2.csv")
    rows = table.filter(pl.col("method").is_in(["klrp-adam", "lre"]), paraphrase="plain")
    for target in rows["target"]:
        (copy_of_study.folder / target).unlink()
    assert "f1_llm" in copy_of_study.run(*rows["target"])
    assert [copy_of_study.json(target)["kl"] for target in rows["target"]] == rows["kl"].to_list()


@pytest.mark.parametrize(
    ("change", "target", "message"),
    [
        ({"sead": 1}, "mine", "unknown key `sead`. Did you mean `seed`?"),
        ({}, "mien", "There is no study `mien`. Did you mean `mine`?"),
        ({}, CELL.replace("layer-1", "layer-3"), "has layers 0 to 2"),
        ({}, CELL.replace("layer-1", "layer1"), f"Did you mean `{CELL}`?"),
        ({"datasets": {"d": {"files": ["my text.csv"]}}}, CELL, "Did you mean `my texts.csv`?"),
    ],
    ids=range(5),
)
def test_a_mistake_is_refused_before_any_job(change, target, message, copy_of_study):
    copy_of_study.config |= change
    shown = copy_of_study.refusal(target)
    assert message in shown and "Execute " not in shown


def test_a_missing_column_is_named_last(copy_of_study):
    copy_of_study.config["datasets"]["d"]["label"] = "langauge"
    ending = copy_of_study.refusal(CELL)[-900:]
    assert (
        "my texts.csv has no column `langauge`" in ending and "Did you mean `language`?" in ending
    )


def test_bad_answers_are_named_last_and_leave_no_file(copy_of_study):
    query = copy_of_study.config["queries"]["q"]
    query["chat"]["answers"] = {"en": "English", "fr": "English too", "de": "German"}
    query["plain"]["answers"] = {"en": "English", "fr": "French"}
    targets = [f"results/answers/{MODEL}/d/q/{name}/part-0.parquet" for name in query]
    shown = copy_of_study.run(*targets, options=["-j4", "--keep-going"], ok=False)
    assert "Traceback" not in shown
    assert re.search("`English` and `English too` share .* `scoring: sequence`", shown[-1_500:])
    assert "labels without an answer: de" in shown[-1_500:]
    assert not [p for p in (copy_of_study.folder / "results/answers").rglob("*") if p.is_file()]


def test_a_job_whose_turn_never_came_is_not_blamed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (logs := tmp_path / "results/logs").mkdir(parents=True)
    for name, text in {"waiting": "", "killed": "job\n", "wrong": "job\nError: Why.\n"}.items():
        (logs / f"{name}.log").write_text(text)
    killed, wrong = failures(since=0).split("Error: ")[1:]
    assert "It was stopped" in killed and "results/killed" in killed
    assert wrong.startswith("Why.\n  target: results/wrong")


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="no /dev/full here")  # noqa: PTH110
def test_a_full_disk_is_named(copy_of_study):
    (copy_of_study.folder / "results/contexts/.d.parquet.partial").symlink_to("/dev/full")
    copy_of_study.config["seed"] = 1
    assert "The disk is full" in copy_of_study.refusal("results/contexts/d.parquet")[-900:]
    assert not (copy_of_study.folder / "results/contexts/d.parquet").exists()


def test_preflight_shows_the_prompts_and_builds_no_store(copy_of_study):
    assert not RUNS_THE_MODEL & set(copy_of_study.plan("preflight"))
    shown = copy_of_study.run("preflight")
    for expected in ("<|im_start|>system", "en → ' English'", "label mass", "would rather say"):
        assert expected in shown
    assert re.search(r"accuracy +0\.\d\d", shown) and re.search(r"about \d+ s .* MB of disk", shown)


def test_the_paper_is_planned_offline(tmp_path):
    env = {"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path / "empty")}
    shown = Project(tmp_path, {"seed": 0}).run("paper", options=["-n", "--quiet", "rules"], env=env)
    assert re.search(r"^fit_probe +3908$", shown, re.MULTILINE)


def test_parsing_the_snakefile_loads_no_heavy_library(tmp_path):
    # Snakemake's own plugins load NumPy and pandas, so what counts is what the Snakefile adds.
    script = (
        "import sys, snakemake.cli as cli; cli.get_argument_parser(); before = set(sys.modules)\n"
        "try: cli.main(['-n', '--quiet', 'all', '--directory', sys.argv[1]])\n"
        "finally: print(*set(sys.modules) - before)"
    )
    done = subprocess.run(
        [sys.executable, "-c", script, tmp_path], cwd=ROOT, capture_output=True, check=True
    )
    added = {name.split(".")[0] for name in done.stdout.decode().split()}
    assert "relprobe" in added
    assert not added & {
        "torch",
        "transformers",
        "sklearn",
        "scipy",
        "polars",
        "pyarrow",
        "matplotlib",
        "huggingface_hub",
    }


def test_a_fit_on_the_cpu_loads_no_model_library(copy_of_study):
    job, spec = (
        (copy_of_study.folder / f"results/logs/{CELL[8:]}.log")
        .read_text()
        .split("\n")[0]
        .split(" ", 1)
    )
    command = [sys.executable, "-X", "importtime", "-m", "relprobe.jobs", job, spec]
    done = subprocess.run(command, cwd=copy_of_study.folder, capture_output=True, check=True)
    loaded = set(re.findall(r"\| +(\w+)$", done.stderr.decode(), re.MULTILINE))
    assert "polars" in loaded and not loaded & {"torch", "transformers", "sklearn", "pandas"}


def test_a_file_of_a_later_format_is_refused(tmp_path):
    (tmp_path / "cell.json").write_text('{"format": 99}')
    with pytest.raises(InputError, match="has format 99: upgrade"):
        store.read_json(tmp_path / "cell.json")


def test_the_probe_that_the_docs_add_appears_in_the_table_and_the_report(copy_of_study, tmp_path):
    page = (ROOT / "docs/architecture.md").read_text("utf-8")
    code, line = (
        re.search(f"```{kind}\n(.*?)```", page, re.DOTALL)[1] for kind in ("python", "yaml")
    )
    shutil.copytree(ROOT / "src", tmp_path / "src")
    shutil.copy(ROOT / "config.yaml", tmp_path)
    (tmp_path / "src/relprobe/probes/centroid.py").write_text(code)
    copy_of_study.config["methods"] = yaml.safe_load(line)
    copy_of_study.config["studies"]["mine"]["methods"] = ["centroid"]
    copy_of_study.run(env={"PYTHONPATH": str(tmp_path / "src")})
    folder = copy_of_study.folder / "results/studies/mine"
    assert pl.read_csv(folder / "tables/table-2.csv")["method"].to_list() == ["centroid"] * 2
    assert "</svg> centroid" in (folder / "report.html").read_text("utf-8")


def test_the_scheduler_has_no_rate_limit_but_the_users_own(tmp_path):
    def room(folder, *options):
        shown = Project(tmp_path / folder, {}).run(
            "results/contexts/starter-reviews.parquet", options=["-j1", "--verbose", *options]
        )
        return [int(n) for n in re.findall(r"after job selection.*'_job_count': (\d+)", shown)]

    assert min(room("default")) > 100
    assert max(room("limited", "--max-jobs-per-timespan", "7/1s")) <= 7
