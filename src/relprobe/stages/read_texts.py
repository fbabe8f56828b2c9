"""Downloads, reads, cleans, groups and samples the rows of a data set."""

import logging
from dataclasses import field
from functools import cache
from typing import TYPE_CHECKING, NamedTuple, Self

from relprobe.config import Dataset, placeholders
from relprobe.errors import InputError, located
from relprobe.plan.grid import Grid
from relprobe.report.census import describe
from relprobe.stages import BatchKey, Stage
from relprobe.storage import paths, receipts, stamps
from relprobe.storage.stamps import Record

if TYPE_CHECKING:
    import polars as pl

log = logging.getLogger(__name__)

_BYTES_PER_TOKEN = 2.5

# Estimates for the resource requests that are made before the data has been read.
_ASSUMED_ROWS = 10_000
_ASSUMED_CHARS = 1_000
_MAX_ASSUMED_CHARS = 4_000
_CHARS_PER_TOKEN = 4


class DatasetSize(NamedTuple):
    rows: int
    tokens_per_row: float


class Texts(Stage):
    rule = "read_texts"
    outputs = (paths.TEXTS, paths.CENSUS)
    version = 4
    version_key = "read_texts.Texts"

    dataset: str
    settings: Dataset
    sha256: list[str]
    entry: Dataset = field(compare=False)
    """The same as `settings`, but with the files' URLs, which stay out of the digest."""
    data_dir: str = field(compare=False)

    @classmethod
    def from_config(cls, grid: Grid, dataset: str) -> Self:
        # Neither key changes the rows, so neither may enter the digest.
        entry = grid.dataset(dataset).model_copy(update={"shards": 1, "credit": None})
        return cls(
            dataset=dataset,
            settings=entry.without_urls(),
            sha256=grid.checksums(dataset),
            entry=entry,
            data_dir=grid.config.data_dir,
        )

    def check(self) -> None:
        check_placeholders(self.entry.context or "", f"datasets.{self.dataset}.context", self)

    def run(self) -> None:
        from relprobe.data.download import fetch, passed_over
        from relprobe.data.texts import build_texts, fitting_warnings

        with located(f"datasets.{self.dataset}"):
            local_paths = [fetch(file, self.data_dir) for file in self.entry.files]
            table, census = build_texts(self.entry, local_paths)
            if [receipts.sha256(path) for path in local_paths] != self.sha256:
                raise InputError("a file has changed during the run. Run snakemake again.")
        census["warnings"] += passed_over(self.entry.files, local_paths, self.data_dir)
        self.write(table, census)
        log.info("%s: %s", self.dataset, describe(census))
        shown_with_the_split = fitting_warnings(census, table)
        for warning in census["warnings"]:
            if warning not in shown_with_the_split:
                log.warning("%s: %s", self.dataset, warning)

    def write(self, table: "pl.DataFrame", census: Record) -> None:
        from relprobe.storage import store

        store.write_table(self.target, table, self.provenance(), self.lineage)
        stamps.write_json(self.census_path, census, self.provenance(), self.lineage)

    @property
    def census_path(self) -> str:
        _, census_path = self.paths
        return census_path

    def batch(self, cores: int | None) -> BatchKey:
        return BatchKey("prepare_data", "all")

    def provenance(self) -> Record:
        file_paths = [file.path for file in self.entry.files]
        data = {
            "name": self.dataset,
            "sha256": dict(zip(file_paths, self.sha256, strict=True)),
            "strip": self.entry.strip,
            "form": self.entry.model_dump(include={"context", "messages", "tools", "fields"}),
        }
        return {"data": data}

    def table(self) -> "pl.DataFrame":
        from relprobe.storage import store

        return store.read_table(self.target)

    def size(self) -> DatasetSize:
        """The size according to the census, or an estimate if there is no census yet.

        Snakemake asks for a job's resources again when the job is ready, and the census exists.
        """
        try:
            census = stamps.read_json(self.census_path)
        except InputError:
            chars = min(self.entry.max_chars or _ASSUMED_CHARS, _MAX_ASSUMED_CHARS)
            return DatasetSize(self.entry.limit or _ASSUMED_ROWS, chars / _CHARS_PER_TOKEN)
        return DatasetSize(census["rows"], census["bytes"] / census["rows"] / _BYTES_PER_TOKEN)


@cache
def check_placeholders(template: str, place: str, texts: Texts) -> None:
    """Check a template's placeholders against the data set's files.

    The files are opened only if a placeholder is not a declared field. `place` starts the message.
    """
    if not placeholders.undeclared(template, ["context", *texts.entry.named]):
        return
    from relprobe.data.download import fetch
    from relprobe.data.items import check_declared

    with located(place):
        for file in texts.entry.files:
            check_declared(template, texts.entry, file, fetch(file, texts.data_dir))
