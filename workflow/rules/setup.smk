# Needs: the shipped config, and the user's.
# Leaves: `relprobe_run`. `rule_for` turns a stage of src/relprobe/stages into a rule's directives.

from functools import partial
from pathlib import Path

from snakemake.utils import min_version

min_version("9.27")

from relprobe.jobs.run import Run
from relprobe.jobs.wiring import Wiring

relprobe_run = Run(workflow, Path(workflow.basedir, "config.yaml"))
rule_for, STUDY = partial(Wiring, relprobe_run), relprobe_run.study


onstart:
    relprobe_run.begin()


onsuccess:
    relprobe_run.succeed()


onerror:
    relprobe_run.fail()
