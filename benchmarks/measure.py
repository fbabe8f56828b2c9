"""Running the workflow with a clock on it."""

import os
import subprocess
import sys
import time
from pathlib import Path

ROOT = Path(__file__).parents[1]


def snakemake(folder, config, *targets):
    """The wall time of a run, and the most memory that any one of its processes held."""
    Path(folder, "mine.yaml").write_text(config, encoding="utf-8")
    place = ["--directory", str(folder), "--configfile", str(Path(folder, "mine.yaml"))]
    command = [sys.executable, "-m", "snakemake", "-j4", "--quiet", "all", *place, "--", *targets]
    start = time.perf_counter()
    _, status, usage = os.wait4(subprocess.Popen(command, cwd=ROOT).pid, 0)
    if status:
        sys.exit("The run failed.")
    return f"{time.perf_counter() - start:.0f} s, {usage.ru_maxrss * 1024 / 1e9:.2f} GB"
