"""The stages of the workflow, one module each.

A stage is a frozen object whose fields are all that its result depends on: names, settings, and the
stages that it reads. `from_config` fills them, and `run` sees nothing else. The digest is taken of
those same fields, so a result cannot depend on something that its digest leaves out.

The Snakefile imports these modules, so they import any library heavier than NumPy inside `run`.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import MISSING, dataclass, field, fields
from functools import cached_property, wraps
from typing import Any, ClassVar, NamedTuple, Self, dataclass_transform

from pydantic import BaseModel

from relprobe.config import Method, plugins
from relprobe.plan.costs import START_MINUTES
from relprobe.plan.grid import Grid
from relprobe.storage import receipts
from relprobe.storage.stamps import Record, digest_of

_REGISTERED: list[type["Stage"]] = []


class Cost(NamedTuple):
    """The resources that a job requests from a cluster. Each retry doubles memory and time."""

    megabytes: float = 2_000
    minutes: float = 10
    cores: int = 1
    start_minutes: float = START_MINUTES
    """The part of `minutes` for starting and for loading a model, which a batch spends once."""


class BatchKey(NamedTuple):
    """Identifies a batch: one job that builds several stages."""

    rule: str
    """One of the batch rules in workflow/rules/scheduling.smk."""
    name: str


@dataclass_transform(
    eq_default=False, frozen_default=True, kw_only_default=True, field_specifiers=(field,)
)
class _Frozen:
    """Makes each subclass a frozen dataclass that compares by identity."""

    def __init_subclass__(cls) -> None:
        dataclass(cls, frozen=True, eq=False, kw_only=True, repr=False)
        if "from_config" in vars(cls):
            from_config = vars(cls)["from_config"].__func__
            cls.from_config = classmethod(_cached_in_grid(from_config))  # type: ignore[attr-defined]


def _cached_in_grid(from_config: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap `from_config` so that the same grid and names always give the same object."""

    @wraps(from_config)
    def cached(cls: type, grid: Grid, *names: Any) -> Any:
        key = (cls, names)
        stage = grid.stages.get(key)
        if stage is None:
            stage = from_config(cls, grid, *names)
            grid.stages[key] = stage
        return stage

    return cached


class Spec(_Frozen):
    """Settings and stages that several stages share.

    A field that is `field(compare=False)` must not change the result, and is left out of the
    digest. So is a field at its default, so that adding a field makes no result out of date.
    """

    @cached_property
    def _digest_fields(self) -> Record:
        """The fields that enter the digest, by name."""
        values = {}
        for declaration in fields(self):
            if not declaration.compare:
                continue
            value = getattr(self, declaration.name)
            if declaration.default is MISSING or value != declaration.default:
                values[declaration.name] = value
        return values

    def plain_values(self) -> list[tuple[str, Any]]:
        """The fields that enter the digest, sorted by name, as values that JSON can hold."""
        return sorted((name, _plain_value(value)) for name, value in self._digest_fields.items())

    @cached_property
    def digest(self) -> str:
        return digest_of(self.plain_values())

    @cached_property
    def sources(self) -> list["Stage"]:
        """The stages whose files it reads."""
        return list(dict.fromkeys(_stages_in(self._digest_fields)))


class Stage(Spec):
    """One result of the workflow: what it depends on, where it is stored, and how it is built."""

    rule: ClassVar[str]
    """The name of its rule in workflow/rules."""
    outputs: ClassVar[tuple[str, ...]]
    """Path patterns. Each wildcard is filled by the field of that name. The first is the target."""
    version: ClassVar[int] = 1
    """Raise it when the stage's results change. Snakemake cannot see edits under src/."""
    version_key: ClassVar[str]
    """The key of a version above 1 in digests. Keep it when the code is renamed or moved."""
    uses: ClassVar[tuple[type["Stage"] | type[Method], ...]] = ()
    """Other stages or methods whose code it runs, so that their versions count too."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "rule" in vars(cls):
            _REGISTERED.append(cls)

    @classmethod
    def from_config(cls, grid: Grid, /, *names: Any, **unused: Any) -> Self:
        """The stage for the wildcard values of a target. Invalid values raise an `InputError`.

        A parameter called `question` takes the four names of a question, and one annotated `int`
        takes a number.
        """
        raise NotImplementedError

    @classmethod
    def of_study(cls, grid: Grid, study: str) -> list["Stage"]:
        """The stages of this class that `snakemake STUDY` builds."""
        return []

    @classmethod
    def constraints(cls, grid: Grid) -> dict[str, str]:
        """Regular expressions for wildcards, where two stages share a pattern."""
        return {}

    def check(self) -> None:
        """Raise an `InputError`, before any job starts, for a mistake that only the data shows."""

    def run(self) -> None:
        """Read the inputs, call the library, and write `paths` with `lineage`."""
        raise NotImplementedError

    def batch(self, cores: int | None) -> BatchKey | None:
        """The batch in which it may be built with other stages, to save start-up time.

        `cores` is the number of jobs that run at once on this machine, or `None` on a cluster.
        """
        return None

    @property
    def shared_work(self) -> object:
        """A key that groups a batch's stages for `run_together`, or `None` to run alone."""
        return None

    @classmethod
    def run_together(cls, stages: Sequence[Self]) -> None:
        """Write exactly what each stage's `run` would. If it fails, each is run alone."""
        raise NotImplementedError

    @property
    def batch_order(self) -> tuple[Any, ...]:
        """The sort key within a batch. A stage still runs after any stage that it reads."""
        return ()

    def cost(self) -> Cost:
        return Cost()

    @property
    def runs_model(self) -> bool:
        """Whether it runs a language model, for which a local job takes all the cores."""
        return False

    @property
    def needs_gpu(self) -> bool:
        return False

    @cached_property
    def depth(self) -> int:
        """The length of the longest chain of dependencies that ends in this stage."""
        return 1 + max((source.depth for source in self.sources), default=0)

    @cached_property
    def paths(self) -> list[str]:
        """The paths of its files, in the order of `outputs`."""
        wildcards = dict(vars(self))
        if "question" in wildcards:
            wildcards |= wildcards["question"]._asdict()
        return [pattern.format_map(wildcards) for pattern in self.outputs]

    @property
    def target(self) -> str:
        """The path that identifies the stage."""
        return self.paths[0]

    @property
    def title(self) -> str:
        """The target without `results/` and without its extension, for progress bars."""
        return self.target.removeprefix("results/").rpartition(".")[0]

    @cached_property
    def digest(self) -> str:
        return digest_of([self.rule, versions(type(self)), self.plain_values()])

    @property
    def lineage(self) -> Record:
        """Its digest and the digests of its sources, which are stored with each of its files."""
        inputs = {stage.target: stage.digest for stage in self.sources}
        return {"digest": self.digest, "inputs": inputs}

    def is_current(self, verify: bool = True) -> bool:
        """Whether all its files are up to date. `verify` also checks their checksums."""
        return all(receipts.is_current(path, self.digest, verify) for path in self.paths)


def ancestors(stages: Iterable[Stage]) -> list[Stage]:
    """All stages that these depend on, directly or indirectly."""
    visited: dict[Stage, None] = {}
    to_visit = [source for stage in stages for source in stage.sources]
    while to_visit:
        stage = to_visit.pop()
        if stage not in visited:
            visited[stage] = None
            to_visit += stage.sources
    return list(visited)


def registered() -> list[type[Stage]]:
    """All stage classes that have a rule. Importing a module registers its classes."""
    for name in plugins.names(__name__):
        plugins.load(__name__, name)
    return _REGISTERED


def versions(owner: type[Stage] | type[Method]) -> dict[str, int]:
    """The versions of a class and of those that it inherits from or uses, by `version_key`.

    Every version starts at 1, which is left out.
    """
    version_by_key = {}
    for base in owner.__mro__:
        declared = vars(base)
        if declared.get("version", 1) > 1:
            if "version_key" not in declared:
                raise TypeError(f"{base.__qualname__} has a `version`, and needs a `version_key`.")
            version_by_key[declared["version_key"]] = declared["version"]
    for used_class in owner.uses:
        version_by_key |= versions(used_class)
    return version_by_key


def _plain_value(value: Any) -> Any:
    """A field's value in the form that enters the digest."""
    if isinstance(value, Spec):
        return value.digest
    if isinstance(value, str | int | None):
        return value
    if isinstance(value, BaseModel):
        method_versions = versions(type(value)) if isinstance(value, Method) else {}
        settings = value.model_dump(mode="json", exclude_defaults=True)
        # Only the top-level keys are sorted: the order of the answers is that of the columns.
        return [sorted(settings.items()), method_versions]
    if isinstance(value, Mapping):
        return [(key, _plain_value(item)) for key, item in value.items()]
    if isinstance(value, tuple | list):
        return [_plain_value(item) for item in value]
    return value


def _stages_in(value: Any) -> Iterator[Stage]:
    """The stages that a field's value holds, without their own sources."""
    if isinstance(value, Stage):
        yield value
    elif isinstance(value, Spec):
        yield from value.sources
    elif isinstance(value, Mapping):
        for item in value.values():
            yield from _stages_in(item)
    elif type(value) in (tuple, list):
        for item in value:
            yield from _stages_in(item)
