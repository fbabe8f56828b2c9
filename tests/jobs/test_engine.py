"""Each use of Snakemake beyond the language of rules. These fail when one of its parts moves."""

import re
import subprocess
import sys
import tomllib
from importlib.metadata import version

import pytest
import yaml
from project import CELL, ROOT, Project


def test_the_paper_is_planned_offline(tmp_path):
    env = {"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path / "empty")}
    shown = Project(tmp_path, {"seed": 0}).run(options=["-n", "--profile", "slurm"], env=env)
    assert shown.count("    fit_probe results/") == 3_908
    submitted = re.findall(r"^rule (\w+):", shown, re.MULTILINE)
    assert submitted.count("fit_layer") == 33 + 27 + 2 and len(submitted) <= 150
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


def test_the_scheduler_has_no_rate_limit_but_the_users_own(tmp_path):
    def room(folder, *options):
        shown = Project(tmp_path / folder, {}).run(
            "results/contexts/starter-reviews.parquet", options=["-j1", "--verbose", *options]
        )
        return [int(n) for n in re.findall(r"after job selection.*'_job_count': (\d+)", shown)]

    assert min(room("default")) > 100
    assert max(room("limited", "--max-jobs-per-timespan", "7/1s")) <= 7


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
    assert re.findall(r"^(paper|quick) +1$", planned_with(profile, tmp_path), re.M)[0] == goal


@pytest.mark.parametrize("entry", ["gpu_jobs", "extract_activations"])
def test_every_job_that_needs_a_gpu_asks_for_it_and_no_other(entry, tmp_path):
    profile = {
        "executor": "slurm",
        "jobs": 9,
        "default-resources": {"slurm_partition": "plain"},
        "set-resources": {entry: {"slurm_partition": "fast", "gres": "gpu:1"}},
    }
    cells = "results/cells/smollm2-135m/starter-reviews/sentiment/en"
    targets = [f"{cells}/{method}/layer-1.json" for method in ("klrp", "svm", "ridge", "steer")]
    shown = planned_with(profile, tmp_path, *targets, config={"fit_device": "cuda"})
    jobs = re.findall(r"^rule (?!fetch_model|prepare_data)\S+:\n(?: .*\n)+", shown, re.M)
    assert len(jobs) == 7
    for job in jobs:
        on_cpu = bool(re.search("method=(svm|ridge)", job))
        assert ("gres=gpu:1" in job) == ("slurm_partition=fast" in job) != on_cpu
        assert ("slurm_partition=plain" in job) == on_cpu


def test_a_local_run_has_limits_but_keeps_the_users_own(tmp_path):
    def provided(folder, *options):
        project, target = Project(tmp_path / folder, {}), "results/texts/starter-reviews.json"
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
        "    input: 'results/contexts/d.parquet'\n"
        "    output: 'own.txt'\n"
        "    shell: 'touch {output}'\n"
    )
    copy_of_study.config["seed"] = 1
    own = ["-s", str(copy_of_study.folder / "Snakefile")]
    assert set(copy_of_study.plan("own.txt", options=own)) == {"split_contexts", "mine_too"}


def test_the_lint_has_only_the_stated_complaint(tmp_path):
    """docs/contributing.md says why no rule has an environment of its own."""
    shown = Project(tmp_path, {}).run(options=["--lint", "text"], ok=False)
    titles = set(re.findall(r"^    \* (.*):$", shown, re.MULTILINE))
    assert titles == {"Specify a conda environment or container for each rule."}


def test_only_tested_versions_of_snakemake_are_allowed():
    declared = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    major, minor, *_ = version("snakemake").split(".")
    assert f"snakemake>={major}.{minor},<{major}.{int(minor) + 1}" in declared
