"""Any supported file as rows of text. Nothing becomes a number or a missing value."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path

import polars as pl

from relprobe.config import Reading
from relprobe.contexts.columns import Row, find_columns, has_columns
from relprobe.contexts.delimited import is_header, read_delimited
from relprobe.errors import InputError


def read_rows(path: Path, wanted: Sequence[str], reading: Reading) -> Iterator[Row]:
    """The cells of the wanted columns, row by row."""
    match path.suffix.lower():
        case ".csv" | ".tsv" | ".tab":
            return read_delimited(path, read_lines(path, reading), wanted, reading)
        case ".txt" | ".text":
            lines = read_lines(path, reading)
            filled = [line for line in lines[reading.skip_rows :] if line.strip()]
            if len(wanted) > 1 or reading.delimiter or is_header([*filled, ""][0], wanted):
                return read_delimited(path, lines, wanted, reading)
            return ((line,) for line in filled)
        case ".jsonl" | ".ndjson":
            return _json_lines(path, wanted, reading)
        case ".parquet" | ".pq":
            return _parquet(path, wanted)
        case ".xlsx" | ".xlsm":
            from relprobe.contexts.workbook import read_workbook

            return read_workbook(path, path.read_bytes(), wanted, reading)
    raise InputError(f"{path}: save it as .csv, .tsv, .jsonl, .parquet, .xlsx or .txt.")


def read_lines(path: Path, reading: Reading) -> list[str]:
    encoding = reading.encoding or "utf-8"
    try:
        text = path.read_text(encoding)
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(
            f"{path}, line {line}: the byte {error.object[error.start]:#04x} is not {encoding}. "
            "Set the file's `encoding`: Excel on Windows saves CSV as `cp1252` in western "
            'Europe and the Americas, and "Unicode text" as `utf-16`.'
        ) from None
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise InputError(f"{path}, line {line} holds a zero byte: is its `encoding` `utf-16-le`?")
    # `splitlines` would also break at U+001D and U+2028, which can stand inside a text.
    return text.removeprefix("\ufeff").split("\n")


def _json_lines(path: Path, wanted: Sequence[str], reading: Reading) -> Iterator[Row]:
    decode = json.JSONDecoder(
        parse_int=str,
        parse_float=lambda number: number.removesuffix(".0"),  # as for Parquet, below
        parse_constant=lambda _: None,
    ).decode
    layouts: dict[Row, list[str | None]] = {}
    for number, line in enumerate(read_lines(path, reading), 1):
        if number <= (reading.skip_rows or 0) or not line.strip():
            continue
        try:
            record = decode(line)
        except json.JSONDecodeError as error:
            raise InputError(f"{path}, line {number} is not JSON: {error.msg}.") from None
        if not isinstance(record, dict):
            raise InputError(
                f'{path}, line {number}: write an object, like {{"{wanted[0]}": ...}}.'
            )
        if (keys := tuple(record)) not in layouts:
            layouts[keys] = [
                keys[find_columns(path, keys, [name])[0]] if has_columns(keys, [name]) else None
                for name in wanted
            ]
        values = [record.get(key) for key in layouts[keys]]
        if any(isinstance(value, dict | list) for value in values):
            raise InputError(
                f"{path}, line {number}: a list or an object stands where text belongs."
            )
        yield tuple(json.dumps(v) if isinstance(v, bool) else v or "" for v in values)
    # A line may leave a key out, but some line must have it.
    seen = list(dict.fromkeys(key for keys in layouts for key in keys))
    find_columns(path, seen, [name for name in wanted if not has_columns(seen, [name])])


def _parquet(path: Path, wanted: Sequence[str]) -> Iterator[Row]:
    table = pl.scan_parquet(path, glob=False, hive_partitioning=False)
    try:
        schema = table.collect_schema()
        names = [schema.names()[i] for i in find_columns(path, schema.names(), wanted)]
        columns = [pl.col(name) for name in names]
        # A column of whole numbers with a gap is often stored as floats: 1.0 is the label 1.
        texts = [
            column.fill_nan(None).cast(pl.String).str.strip_suffix(".0")
            if schema[name].is_float()
            else column.cast(pl.String)
            for name, column in zip(names, columns, strict=True)
        ]
        picked = table.select(text.fill_null("").alias(str(i)) for i, text in enumerate(texts))
        return picked.collect().iter_rows()
    except pl.exceptions.PolarsError as error:
        raise InputError(f"{path} cannot be read as columns of text: {error}") from None
