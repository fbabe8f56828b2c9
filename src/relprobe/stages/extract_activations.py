"""Extracts representations at every layer.

The default one is f_l(s): the residual stream at the last token of each context alone.
"""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Self

from relprobe.arrays import Array
from relprobe.config import Representation
from relprobe.errors import InputError
from relprobe.plan.catalogue import unreadable
from relprobe.plan.grid import Grid
from relprobe.plan.timings import Timings, with_storing
from relprobe.stages import Cost
from relprobe.stages._shards import Shard, shard_count
from relprobe.stages._wording import Wording
from relprobe.stages.fetch_model import EXTRA_TOKENS_PER_ROW, ModelSpec
from relprobe.stages.read_texts import Texts
from relprobe.storage import paths
from relprobe.storage.paths import Question
from relprobe.storage.stamps import Record

if TYPE_CHECKING:
    from relprobe.lm.model import LanguageModel


_ROWS_PER_MEGABYTE = 1_000  # an estimate, for a job's resource request


class Vectors(Shard):
    """One representation of one shard of a data set, at every layer."""

    reads: Representation = Representation()
    wording: Wording | None = None
    """The paraphrase whose prompt the model reads, or `None` if it reads the context alone."""

    def check(self) -> None:
        super().check()
        if self.wording:
            self.wording.check(self.texts)

    def run(self) -> None:
        self.run_together([self])

    @property
    def shared_work(self) -> object:
        return self.network, self.texts, self.part, self.wording

    @classmethod
    def run_together(cls, stages: Sequence[Self]) -> None:
        from relprobe.stages._one_reading import read_once

        read_once(stages)

    def write(self, chunks: Iterable[Array], model: "LanguageModel", warnings: list[str]) -> None:
        from relprobe.lm import sites
        from relprobe.storage import store

        self.prepare_folder()
        ids = self.shard_rows(self.texts.table())["id"].to_numpy()
        layout = sites.layout(model, self.reads.site)
        layers = range(self.network.depth + 1)
        columns = [f"layer_{layer}" for layer in layers]
        widths = [layout.widths.get(layer, 0) for layer in layers]
        provenance = self.provenance(model) | layout.record()
        provenance |= {"reads": self.reads.model_dump(), "warnings": warnings}
        store.write_vectors(self.target, ids, columns, chunks, provenance, self.lineage, widths)

    @property
    def batch_order(self) -> tuple[int]:
        return (1,)  # They are slow, so the answers run first and show any mistake early.

    def cost(self) -> Cost:
        size = self.texts.size()
        rows = size.rows / self.shards
        return self.network.cost(
            tokens=rows * (size.tokens_per_row + EXTRA_TOKENS_PER_ROW),
            megabytes=rows / _ROWS_PER_MEGABYTE,
        )

    def measured_seconds(self, timings: Timings) -> float | None:
        share = 1 / self.shards
        if self.wording:
            seconds = timings.asking(self.wording.question, share)
        else:
            seconds = timings.reading(self.texts.dataset, share)
        vectors = share * self.texts.size().rows * (self.network.depth + 1)
        return with_storing(seconds, vectors * self.network.shape.width)


def _shard_fields(grid: Grid, model: str, dataset: str, part: int) -> Record:
    """The values of the fields that every `Shard` has."""
    return {
        "part": part,
        "network": ModelSpec.from_config(grid, model),
        "texts": Texts.from_config(grid, dataset),
        "shards": shard_count(grid, dataset, part),
    }


class Activations(Vectors):
    """The representation `last`: the last token of each context alone."""

    rule = "extract_activations"
    outputs = (paths.ACTIVATIONS,)
    version = 3
    version_key = "extract_activations.Activations"

    model: str
    dataset: str

    @classmethod
    def from_config(cls, grid: Grid, model: str, dataset: str, part: int) -> Self:
        return cls(model=model, dataset=dataset, **_shard_fields(grid, model, dataset, part))


def _checked_representation(
    grid: Grid, name: str, dataset: str, question: Question | None
) -> Representation:
    """The representation that a target names, if it is stored at that path and can be read.

    `question` is `None` if the path names no query and paraphrase.
    """
    representation = grid.representation(name)
    if name == "last":
        raise InputError(f"`{name}` is stored in {paths.ACTIVATIONS}.")
    is_in_prompt = representation.within != "context"
    if is_in_prompt and not question:
        raise InputError(f"`{name}` is stored in {paths.IN_PROMPT}.")
    if question and not is_in_prompt:
        raise InputError(f"`{name}` is stored in {paths.REPRESENTATIONS}.")
    paraphrase = grid.paraphrase(question) if question else None
    if reason := unreadable(representation, grid.dataset(dataset), paraphrase):
        raise InputError(f"`{name}` cannot be read from `{dataset}`: {reason}.")
    return representation


class OtherVectors(Vectors):
    """Any other representation of each context alone, such as the mean of its tokens."""

    rule = "extract_representation"
    outputs = (paths.REPRESENTATIONS,)
    uses = (Activations,)

    model: str
    dataset: str
    name: str

    @classmethod
    def from_config(cls, grid: Grid, model: str, dataset: str, name: str, part: int) -> Self:
        return cls(
            model=model,
            dataset=dataset,
            name=name,
            reads=_checked_representation(grid, name, dataset, question=None),
            **_shard_fields(grid, model, dataset, part),
        )


class PromptVectors(Vectors):
    """A representation that is read inside the prompt, where the model also sees the query."""

    rule = "extract_in_prompt"
    outputs = (paths.IN_PROMPT,)
    uses = (Activations,)

    question: Question
    name: str

    @classmethod
    def from_config(cls, grid: Grid, question: Question, name: str, part: int) -> "PromptVectors":
        from relprobe.stages._reply_vectors import ReplyVectors
        from relprobe.stages.generate_replies import Generations

        values = {
            "question": question,
            "name": name,
            "reads": _checked_representation(grid, name, question.dataset, question),
            "wording": Wording.before_reply(grid, question),
            **_shard_fields(grid, question.model, question.dataset, part),
        }
        if grid.representation(name).within == "reply":
            return ReplyVectors(generations=Generations.from_config(grid, question, part), **values)
        return cls(**values)
