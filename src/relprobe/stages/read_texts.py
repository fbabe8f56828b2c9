"""A data set's rows: downloaded, read, cleaned, grouped and sampled."""

import hashlib
import json
import logging
from dataclasses import field
from typing import TYPE_CHECKING, Self

from relprobe import cells, receipts, stamps
from relprobe.config import Dataset
from relprobe.config.datasets import PLACEHOLDER
from relprobe.contexts.locate import locate
from relprobe.errors import InputError, located
from relprobe.plan.grid import Grid
from relprobe.report.census import describe
from relprobe.stages import Stage
from relprobe.stamps import Record

if TYPE_CHECKING:
    import polars as pl

log = logging.getLogger(__name__)


class Texts(Stage):
    rule = "read_texts"
    outputs = (cells.TEXTS, cells.CENSUS)
    version = 3

    dataset: str
    entry: Dataset
    sha256: list[str]
    data_dir: str = field(compare=False)

    @classmethod
    def planned(cls, grid: Grid, dataset: str) -> Self:
        entry = grid.dataset(dataset).model_copy(update={"shards": 1, "credit": None})
        checksums = grid.checksums(dataset)
        return cls(dataset=dataset, entry=entry, sha256=checksums, data_dir=grid.config.data_dir)

    def run(self) -> None:
        from relprobe.contexts.download import fetch
        from relprobe.contexts.texts import build_texts

        with located(f"datasets.{self.dataset}"):
            paths = [fetch(file, self.data_dir) for file in self.entry.files]
            table, census = build_texts(self.entry, paths)
            if list(map(receipts.sha256, paths)) != self.sha256:
                raise InputError("a file has changed during the run. Run snakemake again.")
        census["warnings"] += self.undeclared(self.entry.context or "", "`context`")
        self.write(table, census)
        log.info("%s: %s", self.dataset, describe(census))
        for warning in census["warnings"]:
            log.warning("%s: %s", self.dataset, warning)

    def write(self, table: "pl.DataFrame", census: Record) -> None:
        from relprobe import store

        store.write_table(self.target, table, self.provenance(), self.lineage)
        stamps.write_json(self.paths[1], census, self.provenance(), self.lineage)

    def undeclared(self, wording: str, place: str) -> list[str]:
        """A warning for each `{name}` that is a column, but no field."""
        from relprobe.contexts.read import has_column

        entry, file = self.entry, self.entry.files[0]
        names = set(PLACEHOLDER.findall(wording)) - {"context", *entry.named}
        return [
            f"`{{{name}}}` in {place} goes to the model as typed. To fill it from that column, "
            f"add it to datasets.{self.dataset}.fields."
            for name in sorted(names)
            if has_column(locate(file, self.data_dir), name, entry.reading(file))
        ]

    def batch(self, cores: int | None) -> tuple[str, str]:
        return "prepare_data", "all"

    def provenance(self) -> Record:
        """Its `digest` is formed as in format 1, whose activations are matched by it."""
        entry = self.entry.model_dump(exclude_defaults=True, exclude={"shards", "credit"})
        entry = {"text": self.entry.text, "max_chars": self.entry.max_chars} | entry
        digest = hashlib.sha256(json.dumps([entry, self.sha256], sort_keys=True).encode())
        checksums = {
            file.path: sha for file, sha in zip(self.entry.files, self.sha256, strict=True)
        }
        own = {"sha256": checksums, "digest": digest.hexdigest(), "strip": self.entry.strip}
        own["form"] = self.entry.model_dump(include={"context", "messages", "fields"})
        return {"data": {"name": self.dataset} | own}

    def table(self) -> "pl.DataFrame":
        from relprobe import store

        return store.read_table(self.target)

    def size(self) -> tuple[int, float]:
        """Rows, and tokens a row. Snakemake asks again when a job is due and the census made."""
        try:
            census = stamps.read_json(self.paths[1])
        except InputError:
            return self.entry.limit or 10_000, min(self.entry.max_chars, 4_000) / 4
        return census["rows"], census["bytes"] / census["rows"] / 2.5
