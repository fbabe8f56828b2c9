"""`--profile slurm` on whatever Slurm is here. It must have the partitions `cpu` and `gpu`.

Each slow test has a short form that CI runs: the cancelled job below for a time limit, and local
runs in test_messages.py, test_stale.py, test_snakemake.py and test_reruns.py for the others.
"""

import re
import signal
import subprocess
import time

import pytest
import tiny
import torch
from project import SMOLLM, Project

import relprobe
from relprobe.storage import stamps
from slurm import PROFILE, jobs, needs_slurm, queued, running, started, wait_until, with_wrapper

pytestmark = needs_slurm

METRICS = "results/studies/mine/metrics.parquet"
CELLS = "results/cells/m/d/sentiment/en"
ACTIVATIONS = "results/activations/m/d/part-0.parquet"


def small(folder, source=None, layers=(1, 2)):
    source = source or str(tiny.save(folder / "weights", "llama", depth=2))
    study = {"models": ["m"], "pairs": {"d": ["sentiment"]}, "layers": list(layers)}
    return Project(
        folder,
        {
            "study": "mine",
            "device": "auto",  # The cluster's GPU may be a fake one.
            "models": {"m": {"source": source} | ({} if source == SMOLLM else {"depth": 2})},
            "datasets": {"d": {"extends": "starter-reviews", "limit": 40}},
            "studies": {"mine": study},
        },
    )


def test_the_cells_are_those_of_a_local_run_although_a_job_is_cancelled(tmp_path):
    cluster = small(tmp_path / "cluster")
    local = small(tmp_path / "local")
    with started(cluster, METRICS) as head:
        subprocess.run(["scancel", cancelled := running(cluster, "run_model")], check=True)
        assert head.wait(600) == 0, (cluster.folder / "head.log").read_text()[-4_000:]
    local.run(METRICS)
    cluster_metrics, expected = (relprobe.load_metrics("mine", p.folder) for p in (cluster, local))
    assert cluster_metrics["target"].equals(expected["target"]) and len(cluster_metrics) == 4
    for metric in ("kl", "f1_llm", "f1_gt"):
        assert cluster_metrics[metric].to_list() == pytest.approx(
            expected[metric].to_list(), abs=1e-5
        )

    submitted = jobs(cluster)
    assert [("gres/gpu" in job["ReqTRES"]) for job in submitted] == [True] * 2 + [False] * 2
    assert all(
        ("gres/gpu" in job["ReqTRES"]) == ("run_model" in job["Comment"]) for job in submitted
    )
    assert all(
        "cpu=1," in job["ReqTRES"] and "fit_layer" in job["Comment"] for job in submitted[2:]
    )
    first = next(job for job in submitted if job["JobID"] == cancelled)
    (retry,) = (job for job in submitted if job["Comment"] == first["Comment"] and job != first)
    assert first["State"].startswith("CANCELLED")
    assert int(retry["TimelimitRaw"]) == 2 * int(first["TimelimitRaw"])


@pytest.mark.skipif(torch.cuda.is_available(), reason="the cluster's GPU is a real one")
def test_a_failed_rehearsal_stops_the_study_before_it_is_submitted(tmp_path):
    project = small(tmp_path)
    del project.config["device"]
    shown = project.run(options=[*PROFILE, "--retries", "0"], ok=False)
    assert "meant for a GPU and cannot use one" in shown and "SLURM run ID" in shown
    assert [re.search("try_prompts|$", job["Comment"])[0] for job in jobs(project)] == [
        "try_prompts"
    ]


@pytest.mark.slow
def test_a_whole_study_with_other_representations_and_a_labelling(tmp_path):
    project = small(tmp_path, layers=[1])
    project.config["studies"]["mine"] |= {"probe": "klrp-mean"}
    project.config["labellings"] = {"new": {"dataset": "d", "probes": f"{CELLS}/klrp/layer-1.json"}}
    shown = project.run("mine", "results/labels/new.parquet", options=PROFILE)
    assert "report.html" in shown and "the probe answered 180 rows" in shown
    on_gpu = [
        re.search("rule_(\\w+?)_wild", j["Comment"])[1]
        for j in jobs(project)
        if "gres/gpu" in j["ReqTRES"]
    ]
    assert sorted(on_gpu) == ["label_texts", "run_model", "try_prompts"]


@pytest.mark.slow
def test_replies_are_generated_in_a_gpu_job_for_each_shard(tmp_path):
    project = small(tmp_path, layers=[1])
    generate = {"max_tokens": 4, "samples": 2, "temperature": 1}
    wording = {"template": "{context} It is", "generate": generate, "grade": {"pattern": "e"}}
    project.config["queries"] = {"sentiment": {"en": wording}}
    project.config["datasets"]["d"]["shards"] = 2
    project.run(METRICS, options=PROFILE)
    on_gpu = [job for job in jobs(project) if "gres/gpu" in job["ReqTRES"]]
    assert len(on_gpu) >= 2 and all(job["State"] == "COMPLETED" for job in on_gpu)
    parts = [
        project.table(f"results/generations/m/d/sentiment/en/part-{i}.parquet") for i in (0, 1)
    ]
    assert [len(part) for part in parts] == [40, 40]


@pytest.mark.slow
def test_the_models_job_requests_what_the_preflight_of_the_same_run_measured(tmp_path):
    project = small(tmp_path, layers=[1])
    preflight = tmp_path / "results/preflight/mine/m.json"
    preflight.parent.mkdir(parents=True)
    preflight.write_text("left by an earlier run")
    with started(project) as head:
        preflight_job = running(project, "try_prompts")
        head.send_signal(signal.SIGSTOP)
        wait_until(lambda: preflight_job not in queued())
        # The head now finds that loading the model took half an hour.
        record = stamps.read_json(preflight)
        values = {key: record[key] for key in ("questions", "activations", "gpu_bytes")}
        lineage = {key: record[key] for key in ("digest", "inputs")}
        values["load_seconds"] = 30 * 60
        stamps.write_json(preflight, values, record["provenance"], lineage)
        head.send_signal(signal.SIGCONT)
        model_job = running(project, "run_model")
        head.send_signal(signal.SIGINT)
        head.wait(120)
    # A job reaches the accounts some time after it reaches the queue.
    wait_until(lambda: model_job in [job["JobID"] for job in jobs(project)])
    (requested,) = (job["TimelimitRaw"] for job in jobs(project) if job["JobID"] == model_job)
    assert 4 * 30 < int(requested) < 4 * 30 + 15


def test_the_literal_command_builds_the_paper_unless_told_otherwise(tmp_path):
    def goal(config, *targets):
        shown = Project(tmp_path, config).run(*targets, options=[*PROFILE, "-n"])
        (study,) = set(re.findall(r"results/studies/(\w+)/report.html", shown))
        return study

    narrow = {"studies": {"paper": {"extends": "paper", "layers": "middle"}}}
    assert goal(narrow) == "paper"
    assert goal({"study": "quick"}) == "quick"
    assert goal({"study": "quick"}, "relations") == "relations"


@pytest.mark.slow
def test_a_job_that_hits_its_time_limit_is_retried_with_more(tmp_path):
    project = small(tmp_path)
    with started(project, f"{CELLS}/klrp/layer-1.json") as head:
        # Slurm's shortest limit is a minute, so the job is held until it has used that up.
        job = running(project, "fit_")
        asked = int(
            subprocess.check_output(["squeue", "-h", "-j", job, "-o", "%l"]).split(b":")[-2]
        )
        subprocess.run(["scontrol", "update", f"JobId={job}", "TimeLimit=1"], check=True)
        subprocess.run(["scancel", "--full", "--signal=STOP", job], check=True)
        assert head.wait(600) == 0
    *_, first, retry = jobs(project)
    assert (first["State"], retry["State"]) == ("TIMEOUT", "COMPLETED")
    assert int(retry["TimelimitRaw"]) == 2 * asked


@pytest.mark.slow
def test_a_failing_fit_costs_no_extraction_and_no_other_cell(tmp_path):
    project = small(tmp_path)
    project.config["methods"] = {
        "wild": {"extends": "klrp-adam", "learning_rate": 1e38, "epochs": 9}
    }
    project.config["studies"]["mine"]["methods"] = ["klrp", "wild"]
    ending = project.run(METRICS, options=[*PROFILE, "--retries", "1"], ok=False)[-1_500:]
    cell, log = re.search(r"target: (\S+/wild/\S+)\n +log: +(\S+)", ending).groups()
    assert f"{cell}: The fit diverged" in (tmp_path / log).read_text()
    assert (
        len(list(tmp_path.glob(f"{CELLS}/klrp/*.json"))) == 2 and (tmp_path / ACTIVATIONS).exists()
    )
    assert sum("run_model" in job["Comment"] for job in jobs(project)) == 1


@pytest.mark.slow
@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_the_documented_recovery_redoes_no_finished_work(how, tmp_path):
    project = small(tmp_path)
    with started(project, METRICS) as head:
        running(project, "fit_layer")
        head.send_signal(how)
        head.wait(120)
    made = (tmp_path / ACTIVATIONS).stat().st_mtime_ns
    if how == signal.SIGKILL:
        run = re.search(r"SLURM run ID: (\S+)", (tmp_path / "head.log").read_text())[1]
        subprocess.run(["scancel", "--name", run], check=True)
        while subprocess.check_output(["squeue", "-h", "--name", run]):
            time.sleep(0.5)
        project.run(METRICS, options=[*PROFILE, "--unlock"])
    project.run(METRICS, options=PROFILE)
    assert len(relprobe.load_metrics("mine", tmp_path)) == 4
    assert (tmp_path / ACTIVATIONS).stat().st_mtime_ns == made
    assert sum("run_model" in job["Comment"] for job in jobs(project)) == 1


@pytest.mark.slow
def test_offline_jobs_use_the_cache_that_the_local_rule_filled(tmp_path):
    project = small(tmp_path, SMOLLM)
    env = with_wrapper(project, "sbatch", "export HF_HUB_OFFLINE=1") | {
        "HF_HOME": str(tmp_path / "cache")
    }
    project.run(cell := f"{CELLS}/klrp/layer-1.json", options=PROFILE, env=env)
    (snapshot,) = tmp_path.glob("cache/hub/*/snapshots/*")
    assert project.json(cell)["provenance"]["model"]["revision"] == snapshot.name


@pytest.mark.slow
def test_one_setting_moves_the_fits_to_the_gpu(tmp_path):
    project = small(tmp_path)
    project.config["fit_device"] = "cuda"
    targets = [f"{CELLS}/{method}/layer-1.json" for method in ("klrp", "svm")]
    with started(project, *targets, options=["--retries", "0"]) as head:
        head.wait(600)  # Where the cluster's GPU is a fake one, the fit itself must refuse.
    fits = {
        re.search("klrp|svm", j["Comment"])[0]: j
        for j in jobs(project)
        if "run_model" not in j["Comment"]
    }
    assert {name: "gres/gpu" in job["ReqTRES"] for name, job in fits.items()} == {
        "klrp": True,
        "svm": False,
    }
