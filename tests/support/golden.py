"""A few numbers from each result of a fixed study, beside the digest that the result had.

Run this file to renew tests/stages/golden.json. It refuses a value that moved under an old digest.
"""

import json
import sys
import tarfile
import tempfile
from contextlib import chdir
from pathlib import Path

import numpy as np
import polars as pl
import tiny
import yaml
from project import ROOT, Project

from relprobe.config import load_config
from relprobe.jobs.schedule import Schedule, study_stages
from relprobe.jobs.targets import stage_of
from relprobe.stages import versions
from relprobe.storage.stamps import digest_of

STORED = ROOT / "tests/stages/golden.json"
OTHERS = (
    "results/preflight/mine/m.json",
    "results/labels/new.parquet",
    "results/projections/m/d/q/chat/lda.parquet",
    "results/studies/replies/settling/m/d/replied/reasoned.json",
    "results/studies/replies/evidence/m/d/replied/graded.npz",
    "results/cells/m/lengths/length/given/least-squares/layer-1.json",
    "results/studies/numbers/verdicts.csv",
)
# These vary with the machine, or say where a file came from.
UNSTEADY = ("provenance", "inputs", "digest", "checksum", "iterations", "seconds", "drift_at_zero")
UNSTEADY += ("fit_seconds", "gpu_bytes", "format")
UNSTEADY += ("load_seconds", "pass_seconds", "jacobian_seconds")
# Planted targets have no noise, so rounding can choose their fits' penalty. The targets themselves
# are steady, and `kl_planted_constant` and `kl_bend_constant` cover them.
UNSTEADY += ("kl_planted", "kl_gain_bend")
UNSTEADY += ("planted_bend_gain", "planted_bend_gain_low", "planted_bend_gain_high")


def build(folder):
    """The first release's study, from its config, data and weights alone."""
    with tarfile.open(ROOT / "tests/releases/format-1.tar.xz") as archive:
        input_files = [member for member in archive if not member.name.startswith("./results")]
        archive.extractall(folder, input_files, filter="data")
    project = Project(folder, yaml.safe_load(Path(folder, "config.yaml").read_text()))
    config = project.config
    cells = "results/cells/m/d/q/chat"
    methods = [name for name in load_config().methods if name != "least-squares"]
    config["studies"]["mine"]["methods"] = methods
    prompt = "What is the written language?"
    generate = {"max_tokens": 2, "stop": "h", "temperature": 1.5}
    answers = config["queries"]["q"]["chat"]["answers"]
    config["queries"]["replied"] = {
        "graded": {"prompt": prompt, "generate": generate, "grade": {"pattern": "Englis"}},
        "reasoned": {"prompt": prompt, "generate": generate, "cue": "It is", "answers": answers},
    }
    config.setdefault("methods", {})["halfway"] = {"extends": "klrp", "reads": "halfway"}
    config.setdefault("representations", {})["halfway"] = {"in": "reply", "at": 0.5}
    config["studies"]["replies"] = {
        "models": ["m"],
        "pairs": {"d": ["replied"]},
        "layers": [1],
        "probe": "halfway",
        "folds": 1,
    }
    texts = pl.DataFrame({"text": [text for text, _ in tiny.starter("languages")[:60]]})
    texts.with_columns(length=pl.col("text").str.len_chars()).write_csv(Path(folder, "lengths.csv"))
    config["datasets"]["lengths"] = {"files": ["lengths.csv"], "fields": ["length"]}
    config["queries"]["length"] = {"given": {"from": "numbers", "columns": ["length"]}}
    config["studies"]["numbers"] = {
        "models": ["m"],
        "pairs": {"lengths": ["length"]},
        "layers": [1],
        "folds": 2,
    }
    config["labellings"] = {
        "new": {"dataset": "d", "probes": f"{cells}/klrp/layer-1.json", "agreement": 0.5}
    }
    project.run("mine", *OTHERS)
    return project


def _leaves(value):
    if isinstance(value, dict):
        return _leaves([inner for key, inner in value.items() if key not in UNSTEADY])
    return (
        [leaf for inner in value for leaf in _leaves(inner)] if isinstance(value, list) else [value]
    )


def fingerprint(path):
    """Weighted means of a file's numbers, squashed so that none drowns the rest; and its words."""
    if path.endswith(".json"):
        leaves = _leaves(json.loads(Path(path).read_bytes()))
    elif path.endswith(".npz"):
        with np.load(path) as stored:
            leaves = _leaves(
                {name: stored[name].tolist() for name in sorted({*stored} - {"relprobe"})}
            )
    else:
        table = pl.read_csv(path) if path.endswith(".csv") else pl.read_parquet(path)
        leaves = _leaves(table.to_dict(as_series=False))
    numbers = np.arcsinh([leaf for leaf in leaves if isinstance(leaf, int | float)] or [0])
    waves = np.cos(np.outer([1, 2, 3], np.arange(len(numbers))))
    words = digest_of([leaf for leaf in leaves if isinstance(leaf, str)])[:8]
    return [len(leaves), words, *(waves @ numbers / np.sqrt(len(numbers))).round(6).tolist()]


def measure(project):
    with chdir(project.folder):
        schedule = Schedule(grid := project.grid(), lambda stage: False)
        schedule.survey(
            [*study_stages(grid, "mine"), *(stage_of(grid, target) for target in OTHERS)]
        )
        return {
            stage.target: {
                "versions": versions(type(stage)),
                "digest": stage.digest,
                "values": fingerprint(stage.target),
            }
            for stage in sorted(schedule.due, key=lambda stage: stage.target)
            if stage.target.endswith((".json", ".npz", ".csv", ".parquet"))
        }


def agree(first, second):
    return first[:2] == second[:2] and np.allclose(first[2:], second[2:], atol=3e-4)


def moved(golden, measured):
    """The targets whose values changed although their digests did not."""
    same = [t for t in golden if t in measured and measured[t]["digest"] == golden[t]["digest"]]
    return [t for t in same if not agree(golden[t]["values"], measured[t]["values"])]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        measured = measure(build(folder))
    if targets := moved(json.loads(STORED.read_bytes()), measured):
        sys.exit("These moved, so raise the version of what makes them:\n" + "\n".join(targets))
    lines = (f" {json.dumps(target)}: {json.dumps(entry)}" for target, entry in measured.items())
    STORED.write_text("{\n" + ",\n".join(lines) + "\n}\n")
