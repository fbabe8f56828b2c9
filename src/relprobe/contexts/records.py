"""Forms whose rows name their own columns: JSON and Parquet."""

import json
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import polars as pl

from relprobe.config import Reading
from relprobe.contexts.columns import Row, find_columns, has_columns
from relprobe.contexts.lines import form_of, opened, read_lines
from relprobe.errors import InputError

_decode = json.JSONDecoder(
    parse_int=str,
    parse_float=lambda number: number.removesuffix(".0"),  # as for Parquet, below
    parse_constant=lambda _: None,
).decode


def read_json(
    path: Path, wanted: Sequence[str], reading: Reading, nested: bool = False
) -> Iterator[Row]:
    """An array, or a value a line, of objects or of texts."""
    layouts: dict[Row, list[str | None]] = {}
    for place, value in _values(path, reading):
        record = {wanted[0]: value} if isinstance(value, str | None) else value
        if not isinstance(record, dict):
            raise InputError(f'{path}, {place}: write an object, like {{"{wanted[0]}": ...}}.')
        if (keys := tuple(record)) not in layouts:
            layouts[keys] = [
                keys[find_columns(path, keys, [name])[0]] if has_columns(keys, [name]) else None
                for name in wanted
            ]
        first, *others = map(record.get, layouts[keys])
        first = (
            json.dumps(first, ensure_ascii=False) if nested and isinstance(first, list) else first
        )
        yield tuple(_text(cell, path, place) for cell in (first, *others))
    # A row may leave a key out, but some row must have it.
    seen = list(dict.fromkeys(key for keys in layouts for key in keys))
    find_columns(path, seen, [name for name in wanted if not has_columns(seen, [name])])


def _values(path: Path, reading: Reading) -> Iterator[tuple[str, Any]]:
    lines = read_lines(path, reading)
    for number, line in lines:
        try:
            if line.lstrip().startswith("[") and form_of(path) == ".json":
                array = _decode("\n".join(chain([line], (rest for _, rest in lines))))
                yield from ((f"item {index}", item) for index, item in enumerate(array, 1))
            elif line.strip():
                yield f"line {number}", _decode(line)
        except json.JSONDecodeError as error:
            raise InputError(
                f"{path}, line {number + error.lineno - 1} is not JSON: {error.msg}. The file "
                "must be one array, or have one whole object on each line."
            ) from None


def _text(value: Any, path: Path, place: str) -> str:
    if isinstance(value, dict | list):
        raise InputError(f"{path}, {place}: a list or an object stands where text belongs.")
    text = json.dumps(value) if isinstance(value, bool) else str(value or "")
    try:
        text.encode()
    except UnicodeEncodeError:
        raise InputError(f"{path}, {place}: {text[-40:]!r} holds half of a character.") from None
    return text


def read_parquet(path: Path, wanted: Sequence[str], nested: bool = False) -> Iterator[Row]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        with opened(path) as stream:
            file = pq.ParquetFile(stream, page_checksum_verification=True)
            known = file.schema_arrow.names
            names = [known[i] for i in find_columns(path, known, wanted)]
            for batch in file.iter_batches(columns=list(dict.fromkeys(names))):
                table = pl.DataFrame(batch)
                if nested and table[names[0]].dtype.is_nested():
                    lists = [json.dumps(cell or []) for cell in table[names[0]].to_list()]
                    table = table.with_columns(pl.Series(names[0], lists))
                yield from zip(*(_as_text(table[name]) for name in names), strict=True)
    except (pa.ArrowException, pl.exceptions.PolarsError, OSError) as error:
        raise InputError(f"{path} cannot be read as columns of text: {error}") from None


def _as_text(column: pl.Series) -> list[str]:
    # A column of whole numbers with a gap is often stored as floats: 1.0 is the label 1.
    if column.dtype.is_float():
        column = column.fill_nan(None).cast(pl.String).str.strip_suffix(".0")
    return column.cast(pl.String).fill_null("").to_list()


def class_names(path: Path, label: str) -> dict[str, str]:
    """The names that a Hugging Face Parquet file gives to the numbers in a column; -1 has none."""
    if form_of(path) not in (".parquet", ".pq"):
        return {}
    import pyarrow.parquet as pq

    with opened(path) as stream:
        schema = pq.read_schema(stream)
    about = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
    column = schema.names[find_columns(path, schema.names, [label])[0]]
    names = about.get("info", {}).get("features", {}).get(column, {}).get("names")
    return {"-1": ""} | {str(i): name for i, name in enumerate(names)} if names else {}
