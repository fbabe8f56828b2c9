"""Keeping Snakemake's scheduler cheap on a grid of thousands of short jobs."""

from typing import Any

_DEFAULT_RATE = (100, 1)
_CONSIDERED = 32


def lighten(scheduler: Any, on_cluster: bool) -> None:
    """Change two of Snakemake's defaults. What the user has set stays.

    Under a rate limit, every round of scheduling sets a timer for another, so each finished job
    adds a round a second for good. No flag lifts the limit. A round also recomputes the resources
    of every ready job, unless it looks at a sample; a cluster should get them all at once.
    """
    rate = scheduler.job_rate_limiter
    if rate and (rate.max_jobs, rate.timespan) == _DEFAULT_RATE:
        scheduler.job_rate_limiter = None
    if not on_cluster:
        scheduler.subsample = scheduler.subsample or _CONSIDERED
