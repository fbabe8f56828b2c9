"""Splits a data set into training and test rows.

Extraction reads the texts and not the split, so a new seed does not run the model again.
"""

import logging
from typing import TYPE_CHECKING, Self

from relprobe.errors import located
from relprobe.plan.grid import Grid
from relprobe.stages import BatchKey, Stage
from relprobe.stages.read_texts import Texts
from relprobe.storage import paths, stamps

if TYPE_CHECKING:
    import polars as pl

log = logging.getLogger(__name__)


class Contexts(Stage):
    rule = "split_contexts"
    outputs = (paths.CONTEXTS,)
    version = 2
    version_key = "split_contexts.Contexts"

    dataset: str
    texts: Texts
    seed: int

    @classmethod
    def from_config(cls, grid: Grid, dataset: str) -> Self:
        return cls(dataset=dataset, texts=Texts.from_config(grid, dataset), seed=grid.config.seed)

    def run(self) -> None:
        from relprobe.data.split import split
        from relprobe.data.texts import fitting_warnings
        from relprobe.storage import store

        texts = self.texts.table()
        for warning in fitting_warnings(stamps.read_json(self.texts.census_path), texts):
            log.warning("%s: %s", self.dataset, warning)
        with located(f"datasets.{self.dataset}"):
            table = split(texts, self.seed)
        provenance = self.texts.provenance() | {"seed": self.seed}
        store.write_table(self.target, table, provenance, self.lineage)

    def batch(self, cores: int | None) -> BatchKey | None:
        return self.texts.batch(cores)

    def table(self) -> "pl.DataFrame":
        from relprobe.storage import store

        return store.read_table(self.target)
