"""Run a command, and measure its time and memory."""

import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[1]
MAXRSS_UNIT_BYTES = 1 if sys.platform == "darwin" else 1024


class Run(NamedTuple):
    seconds: float
    gigabytes: float
    """The peak memory of the largest of its processes."""
    output: str

    def __str__(self):
        return f"{self.seconds:.0f} s, {self.gigabytes:.2f} GB"


def timed(command, folder=ROOT, env=None):
    """Run a command in a folder. `env` adds to the environment. A failure ends the script."""
    with tempfile.NamedTemporaryFile("r") as figures:
        # On Linux a process inherits its parent's peak memory, so a small process starts it.
        launcher = [sys.executable, __file__, figures.name, *command]
        environment = os.environ | (env or {})
        done = subprocess.run(
            launcher, cwd=folder, env=environment, stdout=subprocess.PIPE, text=True
        )
        if done.returncode:
            sys.exit(f"This command failed: {' '.join(map(str, command))}")
        return Run(**json.load(figures), output=done.stdout)


def launch(figures_path, *command):
    """Run a command, write its time and memory to a file, and return its exit status."""
    start = time.perf_counter()
    status = subprocess.call(command)
    seconds = time.perf_counter() - start
    peak_bytes = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * MAXRSS_UNIT_BYTES
    Path(figures_path).write_text(json.dumps({"seconds": seconds, "gigabytes": peak_bytes / 1e9}))
    return status


def snakemake(folder, config, *targets, options=()):
    """Build targets in a working folder with this config, and measure the run."""
    config_path = Path(folder, "mine.yaml")
    config_path.write_text(json.dumps(config), encoding="utf-8")
    flags = ["-j4", *options, "--quiet", "all", "--directory", folder, "--configfile", config_path]
    return timed([sys.executable, "-m", "snakemake", *flags, "--", *targets])


def toy(model):
    """A config that loads `model` from FOLDER if the script's arguments end in `--toy FOLDER`.

    Otherwise it is a config that changes nothing.
    """
    if "--toy" in sys.argv:
        return {"models": {model: {"source": sys.argv[-1]}}}
    return {"seed": 0}


if __name__ == "__main__":
    sys.exit(launch(*sys.argv[1:]))
