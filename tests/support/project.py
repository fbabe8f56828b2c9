"""A working folder in which the real Snakemake runs."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest
import yaml

from relprobe.config import load_config
from relprobe.plan.grid import Grid

ROOT = Path(__file__).parents[2]
PAPER_DATA = Path(os.environ.get("RELPROBE_PAPER_DATA", ROOT.parent / "shared" / "data"))
needs_paper_data = pytest.mark.skipif(
    not (PAPER_DATA / "lang").is_dir(), reason="set RELPROBE_PAPER_DATA to the paper's data sets"
)
SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
# With a tiny model a job is all start-up, which one thread does as fast as two.
ONE_THREAD = ("--max-threads", "1")

# The shipped methods, less those for numbers, sites and replies, which have tests of their own.
_TESTED_APART = {"least-squares", "klrp-attention", "klrp-mlp", "by-head", "klrp-before"}
METHODS_FOR_ANSWERS = [name for name in load_config().methods if name not in _TESTED_APART]

# The names in the `study` fixture.
MODEL = "=m_1%&$"
CELLS = f"results/cells/{MODEL}/d/q"
CELL = f"{CELLS}/chat/klrp/layer-1.json"
ACTIVATIONS = f"results/activations/{MODEL}/d"
RUNS_THE_MODEL = {"extract_activations", "extract_answers", "extract_finals"}


class Project:
    def __init__(self, folder, config):
        self.folder = Path(folder)
        self.config = config

    def command(self, *targets, options=()):
        self.folder.mkdir(parents=True, exist_ok=True)
        path = self.folder / "mine.yaml"
        text = (
            self.config if isinstance(self.config, str) else yaml.dump(self.config, sort_keys=False)
        )
        path.write_text(text, encoding="utf-8")
        place = ["--directory", str(self.folder), "--configfile", str(path)]
        return [sys.executable, "-m", "snakemake", *options, *place, "--", *targets]

    def run(self, *targets, options=("-j4", *ONE_THREAD), ok=True, env=None):
        """All that the terminal shows."""
        done = subprocess.run(
            self.command(*targets, options=options),
            cwd=ROOT,
            env=os.environ | (env or {}),
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        assert (done.returncode == 0) == ok, done.stdout[-6000:]
        return done.stdout

    def plan(self, *targets, options=()):
        """What would be made, by rule."""
        shown = self.run(*targets, options=["-n", *options])
        jobs = re.findall(r"rule (\S+):\n(?:.*\n)? +output: ([^,\n]+)", shown)
        jobs = [job for job in jobs if "/batches/" not in job[1] and job[0] != "mark_outdated"]
        jobs += re.findall(r"^    (\w+) (results/.*?) ?$", shown, re.MULTILINE)
        return {rule: [path for job_rule, path in jobs if job_rule == rule] for rule in dict(jobs)}

    def refusal(self, *targets):
        shown = self.run(*targets, ok=False)
        assert "Traceback" not in shown
        assert not list(self.folder.rglob("*.partial"))
        return shown

    def table(self, target):
        return pl.read_parquet(self.folder / target, glob=False)

    def grid(self):
        """What Snakemake would plan from. It is for use inside the folder."""
        self.command()
        return Grid(load_config([self.folder / "mine.yaml"]))

    def json(self, target):
        return json.loads((self.folder / target).read_bytes())
