"""A stage or a batch, as the directives of its rule."""

import shlex
import sys
from collections.abc import Callable
from functools import cache, partial
from math import ceil
from typing import Any

from relprobe import cells
from relprobe.errors import InputError
from relprobe.jobs import targets
from relprobe.jobs.batches import MARKER, Batch
from relprobe.jobs.engine import usable_cores
from relprobe.jobs.failure import exit_on_error
from relprobe.jobs.run import Run
from relprobe.stages import Stage
from relprobe.stages.fetch_model import ModelStage

# By default glibc hands each large array back to the kernel and faults the next one in page by
# page, which took a quarter of a forward pass on a CPU. And OpenMP's threads spin for milliseconds
# while they wait, which starves a run beside this one. Other libraries ignore both variables.
ENVIRONMENT = {
    "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"
    ":glibc.malloc.mmap_threshold=33554432:glibc.malloc.trim_threshold=268435456",
    "GOMP_SPINCOUNT": "3000",
}


class Wiring:
    def __init__(self, run: Run, kind: type[Stage] | str) -> None:
        """`kind` is a stage, or the name of a rule for batches."""
        self._run, self._kind, self._batch = run, kind, cache(self._find_batch)
        if isinstance(kind, str):
            self.outputs: tuple[str, ...] = (MARKER.replace("{rule}", kind),)
            self.constraints = {"name": "[^/]+"}
        else:
            self.outputs, self.constraints = kind.outputs, targets.constraints(run.grid, kind)
        self.log = cells.log_of(self.outputs[0])
        self.benchmark = self.outputs[0].replace("results", cells.BENCHMARKS, 1) + ".tsv"

    @exit_on_error()
    def _job(self, wildcards: Any) -> Stage | Batch:
        if isinstance(self._kind, str):
            return self._batch(self.outputs[0].format(name=wildcards.name))
        return targets.planned(self._run.grid, self._kind, dict(wildcards.items()))

    def _find_batch(self, target: str) -> Batch:
        run = self._run
        if batch := run.saved.batch(target) if run.saved else run.schedule.batches.get(target):
            return batch
        raise InputError(f"{target} is no result. Ask for a study, or for a cell.")

    def inputs(self, *names: str) -> dict[str, Callable[[Any], list[Any]]]:
        """By the names of the stage's fields. The rule must name all that hold other stages.

        Snakemake hears only of inputs that this run builds, and only for a job that is due. The job
        checks all of them itself.
        """

        @exit_on_error()
        def paths(name: str, wildcards: Any) -> list[Any]:
            job, run = self._job(wildcards), self._run
            if forgotten := set(job.inputs) - set(names):
                raise TypeError(f"The rule {job.rule} lacks the inputs {sorted(forgotten)}.")
            if not run.snakemake.is_head:
                return []
            if isinstance(job, Stage) and run.schedule.paths([job]) != job.paths:
                return []
            run.snakemake.rerun(job.paths)
            needed = self._rehearsal(job) if name == "rehearsal" else job.inputs.get(name, [])
            return run.schedule.paths(needed)

        return {name: partial(paths, name) for name in (*names, "rehearsal")}

    def _rehearsal(self, job: Stage | Batch) -> list[Stage]:
        stage = job.members[0] if isinstance(job, Batch) else job
        if isinstance(stage, ModelStage) and stage not in self._run.rehearsals.values():
            return [*filter(None, [self._run.rehearsals.get(stage.network.files.model)])]
        return []

    def threads(self, wildcards: Any) -> int:
        job = self._job(wildcards)
        if self._run.snakemake.on_cluster:
            return job.cost().cores
        return min(usable_cores(), 16) if job.uses_all_cores else 1

    @property
    def resources(self) -> dict[str, Any]:
        snakemake = self._run.snakemake
        # Cells go where the profile sends `fit_probe`, whether or not they share a job.
        usual = snakemake.given_resources("fit_probe") if self._kind == "fit_layer" else {}

        def grown(field: str, wildcards: Any, attempt: int) -> int:
            return int(ceil(getattr(self._job(wildcards).cost(), field)) * 2 ** (attempt - 1))

        def by_need(name: str, wildcards: Any) -> Any:
            given = snakemake.gpu_request() if self._job(wildcards).needs_gpu else {}
            return (usual | given).get(name, snakemake.default_resource(name))

        def accelerator(wildcards: Any) -> int | None:
            job = self._job(wildcards)
            return 1 if job.needs_gpu or job.uses_all_cores else None

        return {
            "mem_mb": lambda wildcards, attempt: grown("megabytes", wildcards, attempt),
            "runtime": lambda wildcards, attempt: grown("minutes", wildcards, attempt),
            "local_cores": lambda wildcards, threads: threads,
            "accelerator": accelerator,
        } | {name: partial(by_need, name) for name in usual | snakemake.gpu_request()}

    def command(self, wildcards: Any) -> str:
        job = ["-m", "relprobe.jobs", self._job(wildcards).target, "--run", str(self._run.plan)]
        return " ".join([*map("=".join, ENVIRONMENT.items()), shlex.join([sys.executable, *job])])
