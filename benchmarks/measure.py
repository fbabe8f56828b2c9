"""Running a command with a clock on it."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[1]


class Run(NamedTuple):
    seconds: float
    gigabytes: float
    """The most memory that any one of its processes held."""
    output: str

    def __str__(self):
        return f"{self.seconds:.0f} s, {self.gigabytes:.2f} GB"


def timed(command, folder=ROOT, env=None):
    with tempfile.TemporaryFile("w+") as output:
        start = time.perf_counter()
        process = subprocess.Popen(command, cwd=folder, env=os.environ | (env or {}), stdout=output)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        if status:
            sys.exit(f"This failed: {' '.join(map(str, command))}")
        output.seek(0)
        return Run(seconds, usage.ru_maxrss * 1024 / 1e9, output.read())


def snakemake(folder, config, *targets, options=()):
    (path := Path(folder, "mine.yaml")).write_text(json.dumps(config), encoding="utf-8")
    place = ["--directory", folder, "--configfile", path]
    quietly = ["-j4", *options, "--quiet", "all"]
    return timed([sys.executable, "-m", "snakemake", *quietly, *place, "--", *targets])


def toy(model):
    """After `--toy FOLDER`, the config that puts that model in the place of this one."""
    return {"models": {model: {"source": sys.argv[-1]}}} if "--toy" in sys.argv else {"seed": 0}
