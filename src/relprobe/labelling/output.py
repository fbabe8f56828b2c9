"""Assembling and writing the output table of a labelling."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import polars as pl

from relprobe.config.values import fold
from relprobe.data.context import FIELD
from relprobe.data.readers.parquet import as_texts
from relprobe.errors import InputError
from relprobe.report.formats import as_csv
from relprobe.storage import stamps, store
from relprobe.storage.partials import atomically

_WORKING_COLUMNS = ("^(margin|score):.*$", f"^{FIELD}.*$", "messages", "template")


def with_input_columns(
    labelled: Iterable[pl.DataFrame],
    input_tables: Iterator[pl.DataFrame],
    first_row: int,
    text_column: str | None,
) -> Iterator[pl.DataFrame]:
    """The labelled rows, with the input's columns added on the right.

    The first labelled row is row `first_row` of the input. `text_column` is the input's column that
    the labelled rows repeat as `text`, if there is one.
    """
    inputs = _Cursor(input_tables)
    inputs.skip(first_row)
    for rows in labelled:
        rows = rows.select(pl.exclude(_WORKING_COLUMNS))
        if not inputs.has_columns:
            yield rows
            continue
        input_rows = inputs.take(len(rows))
        if text_column == "text":
            input_rows = input_rows.drop("text", strict=False)
        new_names = _renaming_of_clashes(input_rows.columns, rows.columns)
        yield rows.hstack(input_rows.rename(new_names))


def _renaming_of_clashes(input_names: list[str], output_names: list[str]) -> dict[str, str]:
    """A new name for each input column whose name the output already uses.

    Case is ignored, as spreadsheets and databases ignore it.
    """
    folded_output_names = set(map(fold, output_names))
    taken = folded_output_names | set(map(fold, input_names))
    new_names = {}
    for name in input_names:
        if fold(name) in folded_output_names:
            new_name = f"input_{name}"
            while fold(new_name) in taken:
                new_name = f"input_{new_name}"
            taken.add(fold(new_name))
            new_names[name] = new_name
    return new_names


class _Cursor:
    """Reads any number of rows at a time from a stream of tables."""

    def __init__(self, tables: Iterator[pl.DataFrame]) -> None:
        self._tables = tables
        self._buffer = next(tables, pl.DataFrame())
        self.has_columns = self._buffer.width > 0

    def take(self, count: int) -> pl.DataFrame:
        while len(self._buffer) < count:
            self._buffer = pl.concat([self._buffer, self._next_table()])
        taken = self._buffer[:count]
        self._buffer = self._buffer[count:]
        return taken

    def skip(self, count: int) -> None:
        while self.has_columns and count > len(self._buffer):
            count -= len(self._buffer)
            self._buffer = self._next_table()
        self._buffer = self._buffer[count:]

    def _next_table(self) -> pl.DataFrame:
        table = next(self._tables, None)
        if table is None:
            raise InputError("The input has changed while it was being labelled. Run this again.")
        return table


def write_labels(
    tables: Iterator[pl.DataFrame],
    path: Path,
    provenance: stamps.Record,
    lineage: stamps.Record | None = None,
) -> None:
    """Write the tables one at a time into a file: as CSV if its name says so, else as Parquet."""
    if path.suffix.lower() != ".csv":
        store.write_chunks(path, tables, provenance, lineage)
        return
    # The byte-order mark tells a spreadsheet the encoding.
    with atomically(path) as partial, partial.open("w", encoding="utf-8-sig", newline="") as stream:
        for index, table in enumerate(tables):
            csv_table = pl.DataFrame([_for_csv(column) for column in table])
            stream.write(as_csv(csv_table, header=index == 0))


def _for_csv(column: pl.Series) -> pl.Series:
    """The column in a type that CSV can hold: lists and objects as JSON, bytes in hexadecimal."""
    if column.dtype == pl.Binary:
        return column.bin.encode("hex")
    if column.dtype == pl.Duration:
        return column.dt.to_string()
    if column.dtype.is_nested() or column.dtype in (pl.Categorical, pl.Enum):
        return pl.Series(column.name, as_texts(column), pl.String)
    return column
