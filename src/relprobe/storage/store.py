"""Stored tables, vectors and arrays. Each file is written atomically, stamped and checksummed."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from relprobe.arrays import Array
from relprobe.errors import InputError
from relprobe.storage.partials import atomically
from relprobe.storage.stamps import KEY, Location, Record, read_stamp, readable, reading, stamp


def write_arrays(
    path: Location, arrays: Mapping[str, Array], provenance: Record, lineage: Record | None = None
) -> None:
    stamp_json = json.dumps(stamp(provenance, lineage))
    stamp_array = np.frombuffer(stamp_json.encode(), np.uint8)
    with atomically(path) as partial, partial.open("wb") as stream:
        np.savez(stream, allow_pickle=False, **arrays, **{KEY: stamp_array})


def read_arrays(
    path: Location, names: Iterable[str] | None = None
) -> tuple[dict[str, Array], Record]:
    """The named arrays of a file, or all of them, and its provenance."""
    with reading(path), np.load(path, allow_pickle=False) as archive:
        file_stamp = readable(path, json.loads(archive[KEY].tobytes()))
        provenance = file_stamp["provenance"]
        if names is None:
            names = set(archive.files) - {KEY}
        return {name: archive[name] for name in names}, provenance


@contextmanager
def _writer(path: Location, schema: Any, file_stamp: Record, **options: Any) -> Iterator[Any]:
    with (
        atomically(path) as partial,
        partial.open("wb") as stream,
        pq.ParquetWriter(stream, schema, write_page_checksum=True, **options) as writer,
    ):
        writer.add_key_value_metadata({KEY: json.dumps(file_stamp)})
        yield writer


@contextmanager
def _reader(path: Location) -> Iterator[Any]:
    """Open a Parquet file with PyArrow, since Polars does not verify checksums."""
    with reading(path), Path(path).open("rb") as stream:
        file = pq.ParquetFile(stream, page_checksum_verification=True)
        readable(path, json.loads(file.metadata.metadata[KEY.encode()]))
        yield file


def write_table(
    path: Location, table: pl.DataFrame, provenance: Record, lineage: Record | None = None
) -> None:
    write_chunks(path, iter([table]), provenance, lineage)


def write_chunks(
    path: Location,
    tables: Iterator[pl.DataFrame],
    provenance: Record,
    lineage: Record | None = None,
) -> None:
    """Stream one or more tables with the same columns into one Parquet file."""
    first = next(tables).to_arrow()
    rest = (table.to_arrow() for table in tables)
    with _writer(path, first.schema, stamp(provenance, lineage), compression="zstd") as writer:
        for arrow_table in chain([first], rest):
            writer.write_table(arrow_table)


def read_chunks(path: Location) -> Iterator[pl.DataFrame]:
    with _reader(path) as file:
        for group in range(file.num_row_groups):
            yield pl.DataFrame(file.read_row_group(group, use_threads=False))


def read_provenance(path: Location) -> Record:
    """The record of how a file was made."""
    return dict(read_stamp(path)["provenance"])


def read_table(path: Location, columns: list[str] | None = None) -> pl.DataFrame:
    with _reader(path) as file:
        return pl.DataFrame(file.read(columns, use_threads=False))


def write_vectors(
    path: Location,
    ids: Array,
    names: list[str],
    chunks: Iterable[Array],
    provenance: Record,
    lineage: Record | None = None,
    widths: Sequence[int] = (),
) -> None:
    """Stream chunks of shape rows × names × width, in the order of `ids`, to a column per name.

    A column has the model's width, unless `widths` gives each its own. One of width 0 is left out.
    """
    widths = widths or [provenance["model"]["width"]] * len(names)
    stored = {index: width for index, width in enumerate(widths) if width}
    fields = [(names[index], pa.list_(pa.float32(), width)) for index, width in stored.items()]
    schema = pa.schema([("id", pa.int64()), *fields])
    # Dictionaries and compression make float32 vectors larger or slower; see docs/performance.md.
    options = {"use_dictionary": False, "compression": "none", "write_statistics": False}
    if provenance["model"].get("precision", "float32") != "float32":
        # Two of each value's four bytes are zero, which compresses well. Readers still see float32.
        options |= {"compression": "lz4", "use_byte_stream_split": True}
    with _writer(path, schema, stamp(provenance, lineage), **options) as writer:
        n_written = 0
        for chunk in chunks:
            chunk_ids = ids[n_written : n_written + len(chunk)]
            columns = [
                pa.FixedSizeListArray.from_arrays(chunk[:, index, :width].ravel(), width)
                for index, width in stored.items()
            ]
            writer.write_table(pa.table([chunk_ids, *columns], schema=schema))
            n_written += len(chunk)


def read_vectors(paths: Sequence[Location], name: str, ids: Array) -> Array:
    """One column's vectors for `ids`, in that order. Little more than the result is in memory."""
    with _reader(paths[0]) as file:
        width = file.schema_arrow.field(name).type.list_size
    vectors = np.empty((len(ids), width), np.float32)
    id_order = np.argsort(ids)
    n_filled = 0
    for path in paths:
        with _reader(path) as file:
            for group in range(file.num_row_groups):
                chunk = pl.DataFrame(file.read_row_group(group, ["id", name], use_threads=False))
                chunk_ids = chunk["id"].to_numpy()
                # A stored id that is not among `ids` gets a neighbour's row, and is masked out.
                ranks = np.searchsorted(ids, chunk_ids, sorter=id_order).clip(max=len(ids) - 1)
                rows = id_order[ranks]
                is_wanted = ids[rows] == chunk_ids
                vectors[rows[is_wanted]] = chunk[name].to_numpy()[is_wanted]
                n_filled += int(is_wanted.sum())
    if n_filled != len(ids):
        raise InputError(f"{Path(paths[0]).parent} was made from other contexts: run snakemake.")
    return vectors


def remove_other_shardings(folder: Path, shards: int) -> None:
    """Delete the parts that were written with a different number of shards."""
    for path in folder.glob("part-*.parquet"):
        with suppress(InputError, FileNotFoundError):  # The other shards' jobs do the same.
            if read_provenance(path)["shards"] != shards:
                path.unlink()
