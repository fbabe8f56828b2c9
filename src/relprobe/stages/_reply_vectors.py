"""A representation that is read inside the replies, with a row for each reply."""

from typing import TYPE_CHECKING

from relprobe.stages import Cost
from relprobe.stages.extract_activations import PromptVectors
from relprobe.stages.generate_replies import Generations

if TYPE_CHECKING:
    import polars as pl


class ReplyVectors(PromptVectors):
    generations: Generations

    @property
    def shared_work(self) -> object:
        return self.generations

    def shard_rows(self, table: "pl.DataFrame") -> "pl.DataFrame":
        return self.generations.by_sample()

    def cost(self) -> Cost:
        return self.generations.reading_cost()
