"""Batches: one job that builds several stages, which then share a start-up, a model or a layer.

Snakemake knows only a batch's marker file, so it does not delete the files of the other members
when one member fails.
"""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import cached_property

from relprobe.stages import BatchKey, Cost, Stage

MARKER = "results/batches/{rule}/{name}.done"


@dataclass(frozen=True, eq=False)
class Batch:
    rule: str
    name: str
    members: list[Stage]
    """The stages in the order in which they run, each after those that it reads."""

    @property
    def target(self) -> str:
        return MARKER.format(rule=self.rule, name=self.name)

    @property
    def paths(self) -> list[str]:
        return [self.target]

    @cached_property
    def sources(self) -> list[Stage]:
        """The stages outside it whose files its members read."""
        members = set(self.members)
        sources = (source for member in self.members for source in member.sources)
        return [source for source in dict.fromkeys(sources) if source not in members]

    @property
    def needs_gpu(self) -> bool:
        return any(member.needs_gpu for member in self.members)

    @property
    def runs_model(self) -> bool:
        return any(member.runs_model for member in self.members)

    def cost(self) -> Cost:
        return combined([member.cost() for member in self.members])


def combined(costs: Collection[Cost]) -> Cost:
    """The cost of stages that run in turn in one job, which starts and loads a model only once."""
    start_minutes = max(cost.start_minutes for cost in costs)
    return Cost(
        megabytes=max(cost.megabytes for cost in costs),
        minutes=start_minutes + sum(cost.minutes - cost.start_minutes for cost in costs),
        cores=max(cost.cores for cost in costs),
        start_minutes=start_minutes,
    )


def form_batches(
    stages: Iterable[Stage], unbatched: Collection[Stage], cores: int | None
) -> list[Batch]:
    """Group stages by their batch keys, into batches of at least two.

    Each `unbatched` stage gets a job of its own, because Snakemake asks for its files by name.
    """
    groups: dict[BatchKey, list[Stage]] = {}
    for stage in stages:
        if stage in unbatched:
            continue
        if key := stage.batch(cores):
            groups.setdefault(key, []).append(stage)
    # An unbatched stage that reads one member and is read by another would make a cycle of jobs.
    for stage in unbatched:
        key = stage.batch(cores)
        if key in groups and set(stage.sources) & set(groups[key]):
            del groups[key]
    return [
        Batch(rule, name, _in_running_order(members))
        for (rule, name), members in groups.items()
        if len(members) > 1
    ]


def _in_running_order(stages: list[Stage]) -> list[Stage]:
    """The stages sorted by `batch_order`, except that each comes after those that it reads."""
    remaining = set(stages)
    ordered = []

    def add(stage: Stage) -> None:
        if stage in remaining:
            remaining.remove(stage)
            for source in stage.sources:
                add(source)
            ordered.append(stage)

    for stage in sorted(stages, key=lambda stage: (stage.batch_order, stage.target)):
        add(stage)
    return ordered
