# Needs: the shipped config, and the user's.
# Leaves: what the rules share. For each job, `inputs` names its files, `specs` what it is told and
# `costs` what it asks of a cluster. `JOB` runs it.

import json
import sys
import time
from pathlib import Path

from relprobe import cells
from relprobe.config import load_config
from relprobe.plan import scheduling, targets
from relprobe.plan.grid import RESERVED, Grid
from relprobe.plan.inputs import Inputs
from relprobe.plan.records import keep_records_with_results, outdate_published_results
from relprobe.plan.resources import ENVIRONMENT, Costs, requests, usable_cores
from relprobe.plan.specs import Specs
from relprobe.plan.terminal import failures, findings, plainly

# Not `configfile:`, whose deep merge would slip shipped keys into a user's entry.
CONFIG_FILES = [Path(workflow.basedir, "config.yaml"), *workflow.config_settings.configfiles]
grid = plainly(lambda files: Grid(load_config(files, workflow.config_settings.config)))(
    filter(Path.exists, CONFIG_FILES)
)
inputs, specs, costs = Inputs(grid), Specs(grid), Costs(grid)
keep_records_with_results()
outdate_published_results()

ON_CLUSTER = "slurm_partition" in workflow.resource_settings._parsed_default_resources
STUDY = grid.config.study or ("paper" if ON_CLUSTER else "quick")
INTERVENTIONS = [name for name, method in grid.methods.items() if "model" in method.needs]

# On one machine, jobs share the cores that exist, whatever -j says, and one at a time runs a model.
MODEL_THREADS = 4 if ON_CLUSTER else min(usable_cores(), 16)
FIT_THREADS = 2 if ON_CLUSTER else 1
if not ON_CLUSTER:
    for name, most in {"local_cores": usable_cores(), "accelerator": 1}.items():
        if name not in workflow.global_resources:
            workflow.register_resource(name, most)

ON_CPU = {"local_cores": lambda wildcards, threads: threads}
ON_GPU = {**ON_CPU, "accelerator": 1}

# Names in braces are filled in when a job starts, so a change in them reruns nothing.
PYTHON, DATA_DIR = sys.executable, grid.config.data_dir
JOB = "{ENVIRONMENT} {PYTHON:q} -m relprobe.jobs {params.job} {params.spec:q} --log {log:q}"


wildcard_constraints:
    **targets.WILDCARDS,


onstart:
    scheduling.lighten(workflow.scheduler, ON_CLUSTER)
