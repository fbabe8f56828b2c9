"""Reading a stored representation, for the fits."""

from collections.abc import Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, Self

from relprobe.arrays import Array
from relprobe.config import Method
from relprobe.plan.grid import Grid
from relprobe.stages import Spec
from relprobe.stages._shards import shard_count
from relprobe.stages.extract_activations import Activations, OtherVectors, PromptVectors, Vectors
from relprobe.storage import stamps
from relprobe.storage.layout import Layout
from relprobe.storage.paths import Question
from relprobe.storage.stamps import Record

if TYPE_CHECKING:
    from relprobe.analysis.fit_cell import Layer


class StoredActivations(Spec):
    """All the shards of one representation."""

    parts: Sequence[Vectors]

    @classmethod
    def from_config(
        cls, grid: Grid, model: str, dataset: str, name: str, *query_and_paraphrase: str
    ) -> Self:
        """The representation `name`. One that is read in the prompt needs the last two names."""

        def shard(part: int) -> Vectors:
            if name == "last":
                return Activations.from_config(grid, model, dataset, part)
            if query_and_paraphrase:
                question = Question(model, dataset, *query_and_paraphrase)
                return PromptVectors.from_config(grid, question, name, part)
            return OtherVectors.from_config(grid, model, dataset, name, part)

        return cls(parts=[shard(part) for part in range(shard_count(grid, dataset))])

    @classmethod
    def read_by(cls, grid: Grid, question: Question, method: Method) -> Self:
        """The representation that a method reads for this question."""
        return cls.named(grid, question, grid.reads(question, method))

    @classmethod
    def named(cls, grid: Grid, question: Question, name: str) -> Self:
        """The representation of this name, as the question's probes read it."""
        if grid.representation(name).within != "context":
            return cls.from_config(
                grid, question.model, question.dataset, name, question.query, question.paraphrase
            )
        return cls.from_config(grid, question.model, question.dataset, name)

    @cached_property
    def provenance(self) -> Record:
        """What a cell records about the representation that it read."""
        first_part = self.parts[0]
        stored_provenance = stamps.read_stamp(first_part.target)["provenance"]
        return {
            "reads": first_part.reads.model_dump(),
            "span_warnings": stored_provenance.get("warnings", []),
        }

    @cached_property
    def layout(self) -> Layout:
        return Layout.recorded_in(stamps.read_stamp(self.parts[0].target)["provenance"])

    def read(self, layer: int, ids: Array) -> Array:
        """The vectors of the rows with these ids, at one layer."""
        from relprobe.storage import store

        self.layout.width_at(layer)  # This raises an error if the layer is not stored.
        return store.read_vectors([part.target for part in self.parts], f"layer_{layer}", ids)

    def layer(self, layer: int, ids: Array) -> "Layer":
        """One layer, cached so that a batch's cells share it. Only the latest stays in memory."""
        if (self, layer) not in _LATEST_LAYER:
            from relprobe.analysis.fit_cell import Layer

            _LATEST_LAYER.clear()
            n_heads = self.layout.n_heads.get(layer)
            _LATEST_LAYER[self, layer] = Layer(partial(self.read, layer), ids, n_heads)
        return _LATEST_LAYER[self, layer]


_LATEST_LAYER: "dict[tuple[StoredActivations, int], Layer]" = {}
