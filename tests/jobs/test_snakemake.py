"""The workflow as a user of Snakemake meets it: its graph, its flags and its executors."""

import re
import subprocess
import sys

import pytest
import yaml
from project import ACTIVATIONS, CELL, ROOT, Project

from relprobe import stages
from relprobe.storage import paths


def test_the_paper_is_planned_offline(tmp_path):
    env = {"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path / "empty")}
    shown = Project(tmp_path, {"seed": 0}).run(options=["-n", "--profile", "slurm"], env=env)
    assert shown.count("    fit_probe results/") == 3_940
    submitted = re.findall(r"^rule (\w+):", shown, re.MULTILINE)
    assert submitted.count("fit_layer") == 33 + 27 + 2 and len(submitted) <= 150
    assert len(re.findall(r"resources: .* gpu=1", shown)) == 4
    # No job of a model starts before that model's rehearsal has passed.
    for job in re.findall(r"^rule (?:extract_\w+|run_model):\n.*", shown, re.MULTILINE):
        assert "results/preflight/paper/" in job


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


def planned_with(profile, tmp_path, *targets, config=None):
    (tmp_path / "profile").mkdir(exist_ok=True)
    (tmp_path / "profile/config.yaml").write_text(yaml.dump(profile))
    project = Project(
        tmp_path, config or {"studies": {"paper": {"extends": "paper", "layers": [1]}}}
    )
    return project.run(*targets, options=["-n", "--profile", str(tmp_path / "profile")])


@pytest.mark.parametrize(
    ("profile", "goal"), [({"executor": "slurm", "jobs": 9}, "paper"), ({"jobs": 9}, "quick")]
)
def test_the_executor_alone_decides_what_a_bare_command_builds(profile, goal, tmp_path):
    assert set(re.findall(r"results/studies/(\w+)/", planned_with(profile, tmp_path))) == {goal}


def test_every_job_that_needs_a_gpu_asks_for_it_and_no_other(tmp_path):
    profile = {
        "executor": "slurm",
        "jobs": 9,
        "default-resources": {"slurm_partition": "plain"},
        "set-resources": {"gpu_jobs": {"slurm_partition": "fast", "gres": "gpu:1"}},
    }
    question = "results/cells/smollm2-135m/starter-reviews/sentiment/en"
    targets = [f"{question}/{method}/layer-1.json" for method in ("klrp", "svm", "ridge", "steer")]
    shown = planned_with(profile, tmp_path, *targets, config={"fit_device": "cuda"})
    jobs = re.findall(r"^rule (?!fetch_model|prepare_data)\S+:\n(?: .*\n)+", shown, re.M)
    assert len(jobs) == 1 + len(targets)
    for job in jobs:
        on_cpu = bool(re.search("method=(svm|ridge)", job))
        assert ("gres=gpu:1" in job) == ("slurm_partition=fast" in job) != on_cpu
        assert ("slurm_partition=plain" in job) == on_cpu


def test_a_local_run_has_limits_but_keeps_the_users_own(tmp_path):
    def provided(folder, *options):
        project = Project(tmp_path / folder, {})
        target = "results/texts/starter-reviews.json"
        return re.search(
            "Provided resources.*", project.run(target, options=["-j1", "--verbose", *options])
        )[0]

    assert re.search(r"accelerator\D+1\b", provided("default"))
    assert re.search(r"accelerator\D+3\b", provided("own", "--resources", "accelerator=3"))


def test_snakemakes_flags_for_running_again(copy_of_study):
    assert copy_of_study.plan(CELL, options=["-f"]) == {"fit_probe": [CELL]}
    assert {"read_texts", "extract_answers"} <= set(copy_of_study.plan(CELL, options=["-F"]))
    again = copy_of_study.plan(CELL, options=["-R", "extract_answers"])
    assert set(again) == {"extract_answers", "fit_probe"}
    before = (copy_of_study.folder / CELL).stat().st_mtime_ns
    copy_of_study.run("results/studies/mine/metrics.parquet", options=["-j2", "-R", "fit_probe"])
    assert (copy_of_study.folder / CELL).stat().st_mtime_ns > before


def test_a_run_that_stops_early_is_not_called_stale(copy_of_study):
    copy_of_study.config["seed"] = 1
    copy_of_study.run(options=["-j1", "--until", "split_contexts"])
    assert "split_contexts" not in copy_of_study.plan()


def test_a_rule_of_the_users_own_gets_current_inputs(copy_of_study):
    (copy_of_study.folder / "Snakefile").write_text(
        f"include: {str(ROOT / 'Snakefile')!r}\n"
        "rule mine_too:\n"
        "    input: 'results/contexts/d.parquet', 'my texts.csv'\n"
        "    output: 'own.txt'\n"
        "    shell: 'touch {output}'\n"
    )
    copy_of_study.config["seed"] = 1
    snakefile_option = ["-s", str(copy_of_study.folder / "Snakefile")]
    assert set(copy_of_study.plan("own.txt", options=snakefile_option)) == {
        "split_contexts",
        "mine_too",
    }


def result_files(project):
    others = ("logs", "benchmarks", "receipts", "shapes")
    files = (path.relative_to(project.folder) for path in (project.folder / "results").rglob("*"))
    return {str(p) for p in files if (project.folder / p).is_file() and not {*p.parts} & {*others}}


def test_snakemakes_own_commands_see_the_whole_graph(copy_of_study):
    project = copy_of_study
    files = result_files(copy_of_study)
    rules = set(re.findall(r'label = "(\w+)', project.run("mine", options=["--rulegraph"])))
    not_in_a_study = {"adopt_result", "try_prompts", "label_texts", "join_labels", "project_states"}
    not_in_a_study |= {"generate_replies", "extract_along_replies", "settle_answers"}
    assert rules == {kind.rule for kind in stages.registered()} - not_in_a_study | {"mine"}
    probes = [path for path in files if re.search(r"layer-\d+\.npz", path)]
    assert project.run(options=["--dag"]).count('label = "fit_probe') == len(probes) > 30

    def summary():
        rows = (line.split("\t") for line in project.run(options=["--summary"]).splitlines())
        return {row[0]: row[-1] for row in rows if row[0].startswith("results/")}

    assert summary() == dict.fromkeys(files, "no update")
    project.run(options=["--report", "all.html"])
    assert "kl-explained-by-layer.png" in (project.folder / "all.html").read_text("utf-8")

    project.config["seed"] = 1
    plans = summary()
    assert plans[CELL] == "update pending" and plans[f"{ACTIVATIONS}/part-0.parquet"] == "no update"
    assert "digest" in project.run(options=["--touch", "-j1"], ok=False)
    project.run(options=["--delete-all-output", "-j1"])
    assert result_files(project) == set()


def test_each_rule_shows_its_stages_files():
    text = "".join(path.read_text() for path in ROOT.glob("workflow/rules/*.smk"))
    for kind in stages.registered():
        rule = re.search(rf"^rule {kind.rule}:\n(?:(?: .*)?\n)+", text, re.MULTILINE)[0]
        outputs, log = re.search(r"output:(.*?)log:\s+\"(.*?)\"", rule, re.DOTALL).groups()
        assert tuple(re.findall('"(results/.*?)"', outputs)) == kind.outputs
        assert log == paths.log_of(kind.outputs[0])


@pytest.mark.parametrize("damaged", [f"{ACTIVATIONS}/part-0.parquet", "results/texts/d.parquet"])
def test_a_damaged_ancestor_of_a_current_target_is_rebuilt_alone(damaged, copy_of_study):
    (copy_of_study.folder / damaged).write_text("damaged")
    assert list(copy_of_study.plan(CELL).values()) == [[damaged]]


def test_batches_run_on_an_executor_that_passes_on_no_environment(copy_of_study):
    layers = [copy_of_study.folder / CELL.replace("klrp", method) for method in ("svm", "labels")]
    for cell in layers:
        cell.unlink()
    submit = f"env -i HOME={copy_of_study.folder.parent} PATH=/usr/bin:/bin bash"
    options = ["-j1", "--executor", "cluster-generic", "--cluster-generic-submit-cmd", submit]
    options += ["--seconds-between-status-checks", "1", "--verbose"]
    shown = copy_of_study.run("mine", options=options)
    assert "rule fit_layer" in shown and all(cell.exists() for cell in layers)


def test_the_lint_has_only_the_stated_complaint(tmp_path):
    """docs/contributing.md says why no rule has an environment of its own."""
    shown = Project(tmp_path, {}).run(options=["--lint", "text"], ok=False)
    titles = set(re.findall(r"^    \* (.*):$", shown, re.MULTILINE))
    assert titles == {"Specify a conda environment or container for each rule."}
