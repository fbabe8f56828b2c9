"""The bridge to Snakemake, and the only module that touches it.

`Internals` holds all that is used beyond the language of rules. tests/jobs/test_engine.py tests
each of its members, and pyproject.toml allows no later Snakemake than those tests have met.
"""

import os
import shlex
import shutil
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import chdir, contextmanager
from functools import cached_property, partial
from math import ceil
from pathlib import Path
from typing import Any
from uuid import uuid4

from relprobe import cells
from relprobe.config import load_config
from relprobe.errors import FAILED, InputError, listing
from relprobe.jobs import targets, terminal
from relprobe.jobs.failure import explain
from relprobe.jobs.schedule import Schedule, grid_of_run, study_stages
from relprobe.plan.grid import RESERVED, Grid
from relprobe.stages import Stage, registered

# By default glibc hands each large array back to the kernel and faults the next one in page by
# page, which took a quarter of a forward pass on a CPU. Other C libraries ignore this.
ENVIRONMENT = (
    "GLIBC_TUNABLES=glibc.malloc.hugetlb=1"
    ":glibc.malloc.mmap_threshold=33554432:glibc.malloc.trim_threshold=268435456"
)
_RUN = "RELPROBE_RUN"  # names the head's plan to the Snakemake that each cluster job starts
_GPU_ENTRIES = ("gpu_jobs", "extract_activations")  # Earlier profiles have only the second.
_SIZES = ("mem", "runtime", "disk")
_DEFAULT_RATE = (100, 1)


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextmanager
def exit_on_error() -> Iterator[None]:
    """Let a mistake end the run with its message. Snakemake would add a traceback to any error."""
    try:
        yield
    except (InputError, OSError) as error:
        sys.exit(f"{FAILED}{explain(error)}")


class Internals:
    def __init__(self, workflow: Any) -> None:
        self._workflow = workflow
        self.is_head: bool = workflow.is_main_process
        self.config_files = [Path(path) for path in workflow.config_settings.configfiles]
        self.overrides = workflow.config_settings.config

    @cached_property
    def on_cluster(self) -> bool:
        """The executor is not known yet when the Snakefile is read, so the flags are read again."""
        if not self.is_head or self._workflow.resource_settings.nodes is None:
            return not self.is_head
        from snakemake.cli import parse_args

        with chdir(self._workflow.workdir_init):
            return parse_args(sys.argv[1:])[1].executor not in (None, "local", "dryrun", "touch")

    def gpu_request(self) -> dict[str, Any]:
        """What the profile gives a job that needs a GPU."""
        given = self._workflow.resource_settings.overwrite_resources
        entry: Any = next((given[name] for name in _GPU_ENTRIES if name in given), {})
        return {k: v.value for k, v in entry.items() if not k.startswith(_SIZES)}

    def default_resource(self, name: str) -> Any:
        given = self._workflow.resource_settings.default_resources or {}
        return given[name].value if name in given else None

    def limit(self, resource: str, most: int) -> None:
        if resource not in self._workflow.resource_settings.resources:
            self._workflow.global_resources[resource] = most

    @property
    def targets(self) -> list[str]:
        named = self._workflow.dag_settings.targets or [self._workflow.default_target]
        return [os.path.normpath(target) for target in named]

    def has_own_rule(self, target: str) -> bool:
        """Whether it names a rule, or is made by one that the user has added."""
        ours = {kind.rule for kind in registered()}
        others = (rule for rule in self._workflow.rules if rule.name not in ours)
        return self._workflow.is_rule(target) or any(rule.is_producer(target) for rule in others)

    @property
    def builds_all(self) -> bool:
        """Whether the flags leave the run to build all that its targets need."""
        settings = self._workflow.dag_settings
        return not (
            settings.until or settings.omit_from or settings.allowed_rules or settings.batch
        )

    def is_asked_again(self, stage: Stage) -> bool:
        settings = self._workflow.dag_settings
        named = [*settings.forcerun, *(self.targets if settings.forcetargets else ())]
        return bool(settings.forceall or (named and {stage.rule, *stage.paths} & set(named)))

    def decide_reruns(self, stale: Callable[[], list[str]]) -> None:
        """Rerun what this names once the targets are known, and nothing for Snakemake's reasons.

        A file that a killed run left is whole, and its digest tells whether it is current.
        """
        workflow, build = self._workflow, self._workflow._build_dag

        def decide_and_build() -> None:
            workflow.dag_settings.rerun_triggers = frozenset()
            workflow.dag.ignore_incomplete = True
            workflow.dag.targetfiles.update(paths := stale())
            self.rerun(paths)
            build()

        workflow._build_dag = decide_and_build

    def rerun(self, paths: list[str]) -> None:
        self._workflow.dag.forcefiles.update(paths)

    def tune_scheduler(self) -> None:
        """Under the default rate limit, which no flag lifts, each finished job adds a round of
        scheduling a second for good. A round weighs every ready job, unless it takes a sample."""
        scheduler = self._workflow.scheduler
        rate = scheduler.job_rate_limiter
        if rate and (rate.max_jobs, rate.timespan) == _DEFAULT_RATE:
            scheduler.job_rate_limiter = None
        if not self.on_cluster:
            scheduler.subsample = scheduler.subsample or 32


class Run:
    """One call of Snakemake, as the rules see it."""

    @exit_on_error()
    def __init__(self, workflow: Any, own_config: Path) -> None:
        self.snakemake = snakemake = Internals(workflow)
        self._started = time.time()
        inherited = None if snakemake.is_head else os.environ.get(_RUN)
        self.plan = Path(inherited or f".snakemake/relprobe/{uuid4().hex}/plan.json")
        # Not `configfile:`, whose deep merge would slip shipped keys into a user's entry.
        files = filter(Path.exists, [own_config, *snakemake.config_files])
        self.grid = (
            grid_of_run(self.plan) if inherited else Grid(load_config(files, snakemake.overrides))
        )
        self.schedule = Schedule(self.grid, snakemake.is_asked_again)
        self.study = self.grid.config.study or ("paper" if snakemake.on_cluster else "quick")
        if snakemake.is_head:
            snakemake.decide_reruns(self._stale)
        elif not inherited:
            self.schedule.save(self.plan)
        if not snakemake.on_cluster:
            # Jobs share the cores that exist, whatever -j says, and one at a time runs a model.
            snakemake.limit("local_cores", usable_cores())
            snakemake.limit("accelerator", 1)
        if (link := Path(".snakemake/metadata")).is_symlink():  # Format 1 kept it among results.
            link.unlink()

    def rule_for(self, kind: type[Stage]) -> "Wiring":
        return Wiring(self, kind)

    @exit_on_error()
    def studies(self, is_taken: Callable[[str], bool]) -> list[str]:
        for study in self.grid.config.studies:
            if is_taken(study) or study in RESERVED:
                raise InputError(f"studies.{study}: that name is taken by a rule. Choose another.")
        return list(self.grid.config.studies)

    @exit_on_error()
    def _stale(self) -> list[str]:
        wanted: list[Stage] = []
        for target in self.snakemake.targets:
            if target in self.grid.config.studies:
                wanted += study_stages(self.grid, target)
            elif not self.snakemake.has_own_rule(target):
                wanted.append(targets.stage_of(self.grid, target))
        return self.schedule.survey(wanted)

    @exit_on_error()
    def study_inputs(self, study: str, wildcards: Any) -> list[str]:
        # Snakemake would run a rule that has no input at all.
        page = cells.REPORT.format(study=study)
        return [page, *self.schedule.paths(study_stages(self.grid, study))]

    @exit_on_error()
    def begin(self) -> None:
        if not self.snakemake.is_head:
            return
        self.schedule.save(self.plan)
        self.schedule.begin()
        os.environ[_RUN] = str(self.plan)
        self.snakemake.tune_scheduler()
        needs_gpu = any(due and stage.needs_gpu for stage, due in self.schedule.due.items())
        if needs_gpu and self.snakemake.on_cluster and not self.snakemake.gpu_request():
            print(f"Warning: {terminal.NO_GPU_REQUEST}", file=sys.stderr)

    @exit_on_error()
    def succeed(self) -> None:
        """Look at the data, weights and results once more, so that exit 0 can be trusted."""
        if not self.snakemake.is_head:
            return
        shutil.rmtree(self.plan.parent, ignore_errors=True)
        if self.snakemake.builds_all:
            grid = Grid(self.grid.config)
            built = [stage.target for stage in self.schedule.due if Path(stage.target).exists()]
            if stale := [path for path in built if not targets.stage_of(grid, path).is_current()]:
                raise InputError(
                    f"These do not stem from the config and data as they are now: "
                    f"{listing(stale, 3)}. Has a file changed during the run? Run snakemake again."
                )
            print(terminal.findings(self.snakemake.targets, grid.config.studies), file=sys.stderr)

    def fail(self) -> None:
        if self.snakemake.is_head:
            print(terminal.failures(since=self._started), file=sys.stderr)


class Wiring:
    """A stage, as the directives of its rule."""

    def __init__(self, run: Run, kind: type[Stage]) -> None:
        self._run, self._kind, self.outputs = run, kind, kind.outputs
        self.log = cells.log_of(kind.outputs[0])
        self.benchmark = kind.outputs[0].replace("results", cells.BENCHMARKS, 1) + ".tsv"
        self.constraints = targets.constraints(run.grid, kind)

    @exit_on_error()
    def _stage(self, wildcards: Any) -> Stage:
        return targets.planned(self._run.grid, self._kind, dict(wildcards.items()))

    def inputs(self, *names: str) -> dict[str, Callable[[Any], list[Any]]]:
        """By the names of the stage's fields. The rule must name all that hold other stages.

        Snakemake hears only of inputs that this run builds, and only for a job that is due. The job
        checks all of them itself.
        """

        @exit_on_error()
        def paths(name: str, wildcards: Any) -> list[Any]:
            stage, run = self._stage(wildcards), self._run
            if forgotten := set(stage.inputs) - set(names):
                raise TypeError(f"The rule {stage.rule} lacks the inputs {sorted(forgotten)}.")
            if not run.snakemake.is_head or run.schedule.paths([stage]) != stage.paths:
                return []
            run.snakemake.rerun(stage.paths)
            return run.schedule.paths(stage.inputs.get(name, []))

        return {name: partial(paths, name) for name in names or ["nothing"]}

    def threads(self, wildcards: Any) -> int:
        stage = self._stage(wildcards)
        if self._run.snakemake.on_cluster:
            return stage.cost().cores
        return min(usable_cores(), 16) if stage.needs_gpu else 1

    @property
    def resources(self) -> dict[str, Any]:
        snakemake = self._run.snakemake

        def grown(field: str, wildcards: Any, attempt: int) -> int:
            return int(ceil(getattr(self._stage(wildcards).cost(), field)) * 2 ** (attempt - 1))

        def by_need(with_gpu: Any, without: Any, wildcards: Any) -> Any:
            return with_gpu if self._stage(wildcards).needs_gpu else without

        return {
            "mem_mb": lambda wildcards, attempt: grown("megabytes", wildcards, attempt),
            "runtime": lambda wildcards, attempt: grown("minutes", wildcards, attempt),
            "local_cores": lambda wildcards, threads: threads,
            "accelerator": partial(by_need, 1, None),
        } | {
            name: partial(by_need, value, snakemake.default_resource(name))
            for name, value in snakemake.gpu_request().items()
        }

    def command(self, wildcards: Any) -> str:
        job = ["-m", "relprobe.jobs", self._stage(wildcards).target, "--run", str(self._run.plan)]
        return f"{ENVIRONMENT} {shlex.join([sys.executable, *job])}"
