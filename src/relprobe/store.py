"""Stored files. Each is whole or absent, and carries its format version and what made it."""

import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from relprobe.arrays import Array
from relprobe.errors import InputError

FORMAT = 1
LIBRARIES = (
    *("relprobe", "torch", "transformers", "tokenizers", "bitsandbytes"),
    *("numpy", "scikit-learn", "polars", "pyarrow"),
)
_KEY = "relprobe"
_READ_BYTES = 128 << 20

Record = dict[str, Any]
Location = str | Path


@cache
def _versions() -> dict[str, str]:
    return {name: version(name) for name in LIBRARIES}


def _stamp(provenance: Record) -> Record:
    return {"format": FORMAT, "provenance": provenance | {"versions": _versions()}}


def _checked(path: Location, stamped: Record) -> Record:
    if stamped["format"] > FORMAT:
        raise InputError(f"{path} has format {stamped['format']}: upgrade relprobe to read it.")
    return stamped


@contextmanager
def whole(path: Location) -> Iterator[Path]:
    """A place to write, which takes the name `path` only once the writing has succeeded."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.partial")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_text(path: Location, text: str) -> None:
    with whole(path) as partial:
        partial.write_text(text, encoding="utf-8", newline="")


def write_json(path: Location, values: Record, provenance: Record) -> None:
    text = json.dumps(values | _stamp(provenance), indent=1, ensure_ascii=False, allow_nan=False)
    write_text(path, text + "\n")


def read_json(path: Location) -> Record:
    return _checked(path, json.loads(Path(path).read_bytes()))


def write_arrays(path: Location, arrays: Mapping[str, Array], provenance: Record) -> None:
    stamp = np.frombuffer(json.dumps(_stamp(provenance)).encode(), np.uint8)
    with whole(path) as partial, partial.open("wb") as stream:
        np.savez(stream, allow_pickle=False, **arrays, **{_KEY: stamp})


def read_arrays(
    path: Location, names: Iterable[str] | None = None
) -> tuple[dict[str, Array], Record]:
    """The named arrays of a file, or all of them, and its provenance."""
    with np.load(path, allow_pickle=False) as stored:
        provenance = _checked(path, json.loads(stored[_KEY].tobytes()))["provenance"]
        wanted = set(stored.files) - {_KEY} if names is None else names
        return {name: stored[name] for name in wanted}, provenance


def write_table(path: Location, table: pl.DataFrame, provenance: Record) -> None:
    with whole(path) as partial, partial.open("wb") as stream:
        table.write_parquet(stream, metadata={_KEY: json.dumps(_stamp(provenance))})


def read_provenance(path: Location) -> Record:
    """What made a Parquet file."""
    with Path(path).open("rb") as stream:
        stamped = json.loads(pl.read_parquet_metadata(stream)[_KEY])
    return dict(_checked(path, stamped)["provenance"])


def read_table(path: Location) -> pl.DataFrame:
    read_provenance(path)
    return _scan(path).collect()


def _scan(path: Location) -> pl.LazyFrame:
    return pl.scan_parquet(path, glob=False, hive_partitioning=False)


def write_vectors(
    path: Location, ids: Array, names: list[str], chunks: Iterable[Array], provenance: Record
) -> None:
    """Stream chunks of shape rows × names × width, in the order of `ids`, to a column per name."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    width = provenance["model"]["width"]
    schema = pa.schema(
        [("id", pa.int64()), *((name, pa.list_(pa.float32(), width)) for name in names)],
        metadata={_KEY: json.dumps(_stamp(provenance))},
    )
    # Dictionaries and compression make float32 vectors larger or slower; see docs/performance.md.
    plain = {"use_dictionary": False, "compression": "none", "write_statistics": False}
    with whole(path) as partial, pq.ParquetWriter(partial, schema, **plain) as writer:
        done = 0
        for chunk in chunks:
            columns = [
                pa.FixedSizeListArray.from_arrays(chunk[:, i].ravel(), width)
                for i in range(len(names))
            ]
            writer.write_table(pa.table([ids[done : done + len(chunk)], *columns], schema=schema))
            done += len(chunk)


def read_vectors(paths: list[Path], name: str, ids: Array) -> Array:
    """One column's vectors for `ids`, in that order. Little more than the result is in memory."""
    width = read_provenance(paths[0])["model"]["width"]
    vectors = np.empty((len(ids), width), np.float32)
    order = np.argsort(ids)
    filled, step = 0, max(1, _READ_BYTES // (4 * width))
    for path in paths:
        stored = _scan(path).select("id").collect()["id"].to_numpy()
        for start in range(0, len(stored), step):
            here = stored[start : start + step]
            wanted = np.isin(here, ids)
            chunk = _scan(path).select(name).slice(start, step).collect()[name].to_numpy()
            vectors[order[np.searchsorted(ids, here[wanted], sorter=order)]] = chunk[wanted]
            filled += int(wanted.sum())
    if filled != len(ids):
        raise InputError(f"{paths[0].parent} was made from other contexts: delete that folder.")
    return vectors


def parts(first: Location, contexts: Location) -> list[Path]:
    """All the parts of a sharded store, given part 0, if they were made from these contexts."""
    made, data = read_provenance(first), read_provenance(contexts)["data"]
    paths = [Path(first).with_name(f"part-{part}.parquet") for part in range(made["shards"])]
    for path in paths:
        if not path.exists() or read_provenance(path)["data"] != data:
            raise InputError(f"{path} is missing or older than {contexts}: run snakemake for it.")
    return paths


def remove_other_shardings(folder: Path, shards: int) -> None:
    for path in folder.glob("part-*.parquet"):
        with suppress(FileNotFoundError):  # The other shards' jobs do the same.
            if read_provenance(path)["shards"] != shards:
                path.unlink()
