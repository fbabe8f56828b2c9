"""Four ways to send 24 two-second jobs to the Slurm that is here: submissions and wall time."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

EACH = """
rule all:
    input: expand("out/{a}-{b}", a=range(2), b=range(12))
rule fit:
    output: "out/{a}-{b}"
    resources: turn=1
    shell: "sleep 2; touch {output}"
"""
MANY_OUTPUTS = EACH.replace('output: "out/{a}-{b}"', 'output: expand("out/{{a}}-{b}", b=range(12))')
GROUPS = "--groups fit=fits --group-components fits=12"
GROUPS += " --resources turn=1 --set-resource-scopes turn=local"
WAYS = {
    "a job each": (EACH, ""),
    "a job array": (EACH, "--slurm-array-jobs fit"),
    "groups of 12": (EACH, GROUPS),
    "a rule with 12 outputs": (MANY_OUTPUTS.replace("sleep 2", "sleep 24"), ""),
}
SLURM = (
    "--executor slurm --jobs 100 --slurm-status-command squeue --quiet all "
    "--slurm-init-seconds-before-status-checks 2 --seconds-between-status-checks 2 "
    "--default-resources slurm_partition=cpu runtime=5"
)

for name, (snakefile, options) in WAYS.items():
    with tempfile.TemporaryDirectory(dir=".") as folder:
        Path(folder, "Snakefile").write_text(snakefile)
        command = [sys.executable, "-m", "snakemake", *SLURM.split(), *options.split()]
        start = time.perf_counter()
        subprocess.run(command, cwd=folder, check=True, capture_output=True)
        seconds = time.perf_counter() - start
        accounts = subprocess.check_output(["sacct", "-XnP", "-o", "JobID,WorkDir"], text=True)
        own = {line.split("|")[0] for line in accounts.splitlines() if Path(folder).name in line}
        print(f"{name}: {len({job.split('_')[0] for job in own})} submissions, {seconds:.0f} s")
