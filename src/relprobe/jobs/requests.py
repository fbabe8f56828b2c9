"""The resources that a job requests: threads, memory, time and a GPU."""

from collections.abc import Callable
from functools import partial
from math import ceil
from typing import Any

from relprobe.jobs.batches import Batch, combined
from relprobe.jobs.invocation import Invocation, usable_cores
from relprobe.plan.timings import Timings
from relprobe.stages import Stage
from relprobe.stages.fetch_model import ModelStage

_MAX_THREADS = 16
_MAX_ESTIMATED_MINUTES = 240

JobOf = Callable[[Any], Stage | Batch]
"""A function that takes a rule's wildcards, and returns the stage or batch that its job builds."""
TimingsOf = Callable[[ModelStage], Timings | None]
"""A function that takes a stage, and returns what the preflight of its model has measured."""


def _minutes(job: Stage | Batch, timings_of: TimingsOf) -> float:
    """The time of a job's first attempt: measured by a preflight if possible, or else estimated."""
    stages = job.members if isinstance(job, Batch) else [job]
    model_stages = [stage for stage in stages if isinstance(stage, ModelStage)]
    if not model_stages:
        return job.cost().minutes
    if timings := timings_of(model_stages[0]):
        return combined([stage.measured_cost(timings) for stage in model_stages]).minutes
    # Each estimate is generous, so their sum could exceed what a partition allows. A retry has
    # more time, and skips the finished members.
    longest_member = max(stage.cost().minutes for stage in stages)
    return min(job.cost().minutes, max(longest_member, _MAX_ESTIMATED_MINUTES))


def threads(invocation: Invocation, job: Stage | Batch) -> int:
    if invocation.on_cluster:
        return job.cost().cores
    return min(usable_cores(), _MAX_THREADS) if job.runs_model else 1


def _doubled_per_retry(amount: float, attempt: int) -> int:
    retries = attempt - 1
    return int(ceil(amount) * 2**retries)


def resources(
    invocation: Invocation, job_of: JobOf, timings_of: TimingsOf, like: str = ""
) -> dict[str, Any]:
    """A rule's `resources`. It inherits what the profile sets for the rule named `like`."""
    inherited = invocation.profile_resources(like)
    gpu_request = invocation.gpu_request()

    def mem_mb(wildcards: Any, attempt: int) -> int:
        return _doubled_per_retry(job_of(wildcards).cost().megabytes, attempt)

    def runtime(wildcards: Any, attempt: int) -> int:
        return _doubled_per_retry(_minutes(job_of(wildcards), timings_of), attempt)

    def accelerator(wildcards: Any) -> int | None:
        job = job_of(wildcards)
        return 1 if job.needs_gpu or job.runs_model else None

    def from_profile(name: str, wildcards: Any) -> Any:
        needs_gpu = job_of(wildcards).needs_gpu
        values = (inherited | gpu_request) if needs_gpu else inherited
        return values.get(name, invocation.default_resource(name))

    return {
        "mem_mb": mem_mb,
        "runtime": runtime,
        "local_cores": lambda wildcards, threads: threads,
        "accelerator": accelerator,
        **{name: partial(from_profile, name) for name in inherited | gpu_request},
    }
