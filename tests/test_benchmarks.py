"""Each benchmark runs to its end, on toy sizes. No time is judged here."""

import os
import subprocess
import sys

import polars as pl
import pytest
import tiny
import torch
import transformers
from project import ACTIVATIONS, MODEL, PAPER_DATA, ROOT, needs_paper_data

QUESTION = f"{MODEL}/d/q/plain"
has_release = pytest.mark.skipif(
    subprocess.run(["git", "cat-file", "-e", "3f35630"], cwd=ROOT, capture_output=True).returncode
    != 0,
    reason="the history of the repository is not here",
)
RUNS = [
    ("fits", ["--toy", "--rows", "svm", "separable", "planning"], "CPU-hours"),
    pytest.param("fits", ["--toy"], "CPU-hours", marks=pytest.mark.slow),
    pytest.param(
        "release",
        ["--texts", "40", "--toy", "WEIGHTS"],
        "ridge:",
        marks=[has_release, pytest.mark.slow],
    ),
    pytest.param(
        "compare",
        ["--data-dir", PAPER_DATA, "--toy", "WEIGHTS"],
        "400 rows",
        marks=[needs_paper_data, pytest.mark.slow],
    ),
    ("contexts", ["--toy"], "GB"),
    ("encoding", [f"{ACTIVATIONS}/part-0.parquet"], "of the raw size"),
    pytest.param("generation", ["--toy", "WEIGHTS"], "× | 4 |", marks=pytest.mark.slow),
    pytest.param("gpu", ["--toy"], "| toy gemma2 | int8 |", marks=pytest.mark.slow),
    pytest.param("jacobians", ["--toy", "WEIGHTS"], "GB", marks=pytest.mark.slow),
    ("labelling", [QUESTION, "--fitted", "30", "--agreement", "0.5"], "true agreement"),
    ("leading_token", ["WEIGHTS"], "line break"),
    pytest.param("limits", ["--toy"], "12 answers", marks=pytest.mark.slow),
    pytest.param("monitor", [PAPER_DATA], "1,314 conversations", marks=needs_paper_data),
    pytest.param("precision", ["--toy", "WEIGHTS"], "nf4", marks=pytest.mark.slow),
    ("recipes", ["mine"], "shrunk"),
    pytest.param("steering", ["CITIES", "--toy", "WEIGHTS"], "flip_rate", marks=pytest.mark.slow),
    pytest.param(
        "verdicts",
        [QUESTION, "--layers", "1", "--rows", "90", "--runs", "2"],
        "too high",
        marks=pytest.mark.slow,
    ),
]
HELPERS = {"measure", "ours", "rivals", "synthetic"}


@pytest.mark.parametrize(("name", "arguments", "expected"), RUNS, ids=lambda value: str(value)[:10])
def test_a_benchmark_runs(name, arguments, expected, study, tmp_path):
    rows = [(text, index % 2, index) for index, (text, _) in enumerate(tiny.starter("reviews"))]
    pl.DataFrame(rows, ["statement", "label", "city"], orient="row").write_csv(
        tmp_path / "cities.csv"
    )
    named = {"WEIGHTS": study.folder / "weights", "CITIES": tmp_path / "cities.csv"}
    command = [
        sys.executable,
        ROOT / f"benchmarks/{name}.py",
        *(named.get(argument, argument) for argument in arguments),
    ]
    done = subprocess.run(command, cwd=study.folder, capture_output=True, text=True)
    assert done.returncode == 0 and expected in done.stdout, done.stderr[-3_000:]


def check_gpu(*arguments, hidden_packages, tmp_path):
    """Run `check-gpu` as if these packages were not installed."""
    hides = f"import sys; sys.modules.update(dict.fromkeys({hidden_packages}))"
    (tmp_path / "sitecustomize.py").write_text(hides)
    env = os.environ | {"PYTHON": sys.executable, "PYTHONPATH": str(tmp_path)}
    command = [ROOT / "benchmarks/check-gpu", *arguments]
    return subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)


def test_the_gpu_check_needs_few_packages(tmp_path):
    hidden = ["bitsandbytes", "concept_erasure", "hypothesis", "matplotlib", "peft", "polars"]
    hidden += ["pooch", "pyarrow", "snakemake", "sklearn"]
    done = check_gpu("--toy", "--models", "llama", hidden_packages=hidden, tmp_path=tmp_path)
    assert done.returncode == 0, done.stdout[-3_000:] + done.stderr[-3_000:]
    assert "9 passed, 3 skipped" in done.stdout and "int8 is not measured" in done.stdout
    header, _, row = (line for line in done.stdout.splitlines() if line.startswith("|"))
    assert row.startswith("| toy llama | bfloat16 |") and row.count("|") == header.count("|")


def test_the_gpu_check_names_a_missing_package(tmp_path):
    done = check_gpu(hidden_packages=["pydantic"], tmp_path=tmp_path)
    assert done.returncode == 1 and done.stderr == "Install these packages first: pydantic\n"


def test_the_gpu_benchmark_counts_the_weights_that_transformers_builds(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    import gpu

    for architecture, shape in gpu.SHAPES.items():
        config = transformers.AutoConfig.for_model(architecture, **shape._asdict())
        with torch.device("meta"):
            blocks = transformers.AutoModel.from_config(config).layers
        weights = sum(matrix.numel() for matrix in blocks.parameters() if matrix.ndim == 2)
        assert shape.operations_per_token == 2 * weights


def test_a_commands_memory_does_not_include_that_of_the_benchmark(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    import measure

    _held_meanwhile = b"x" * 500_000_000
    run = measure.timed([sys.executable, "-c", "print(len(b'x' * 200_000_000))"])
    assert 0.2 < run.gigabytes < 0.3 and run.output == "200000000\n"
    with pytest.raises(SystemExit, match="This command failed: false"):
        measure.timed(["false"])


def test_no_benchmark_is_left_out():
    tried = {getattr(run, "values", run)[0] for run in RUNS}
    assert {path.stem for path in ROOT.glob("benchmarks/*.py")} == tried | HELPERS
