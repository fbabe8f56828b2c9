"""CSV and TSV. Where two readings would give other texts, the user is asked to choose."""

import csv
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from relprobe.config import Reading
from relprobe.contexts.columns import (
    HEADER_SEARCH,
    Row,
    find_columns,
    has_columns,
    likeliest_header,
    pick,
)
from relprobe.errors import InputError

_DELIMITERS = ",;\t|"
_ONE_COLUMN = "\0"  # a delimiter that no text holds
_NO_QUOTES = "If quotation marks are plain text in this file, set `quote: none`."


def read_delimited(
    path: Path, lines: list[str], wanted: Sequence[str], reading: Reading
) -> Iterator[Row]:
    csv.field_size_limit(2**31 - 1)
    quoting: dict[str, Any] = (
        {"quoting": csv.QUOTE_NONE}
        if reading.quote == "none"
        else {"quotechar": reading.quote or '"'}
    )
    first = reading.skip_rows or 0
    top = lines[first : first + HEADER_SEARCH] or [""]
    delimiters = [reading.delimiter or _delimiter(line, wanted) for line in top]
    headers = [
        next(csv.reader([line], delimiter=delimiter, skipinitialspace=True, **quoting), [])
        for line, delimiter in zip(top, delimiters, strict=True)
    ]
    found = likeliest_header(path, headers, wanted)
    header, start = headers[found], first + found + 1
    positions = find_columns(path, header, wanted)
    dialect = {"delimiter": delimiters[found], "skipinitialspace": True, "strict": True, **quoting}
    rows = _rows(path, lines, start, dialect, len(header), max(positions), reading)
    return pick(rows, header, positions)


def is_header(line: str, wanted: Sequence[str]) -> bool:
    return has_columns(line.replace('"', "").split(_delimiter(line, wanted)), wanted)


def _delimiter(header: str, wanted: Sequence[str]) -> str:
    """A header holds no prose, so it is the one line from which a dialect is safely found.

    Where a column's name holds another delimiter, the one that sets the wanted names apart wins.
    """
    bare = header.replace('"', "")
    try:
        sniffed = str(csv.Sniffer().sniff(bare.replace("'", ""), _DELIMITERS).delimiter)
    except csv.Error:
        sniffed = _ONE_COLUMN
    return max([sniffed, *_DELIMITERS], key=lambda sign: has_columns(bare.split(sign), wanted))


def _rows(
    path: Path,
    lines: list[str],
    start: int,
    dialect: dict[str, Any],
    width: int,
    last_wanted: int,
    reading: Reading,
) -> Iterator[list[str]]:
    reader = csv.reader((line + "\n" for line in lines[start:]), **dialect)
    delimiter, end = dialect["delimiter"], start
    first_with: dict[int, int] = {}  # for each number of fields, its first line
    try:
        for row in reader:
            begin, end = end, start + reader.line_num
            if end - begin > 1 and reading.quote is None:
                counts = [line.count(delimiter) for line in lines[begin:end] if line.strip()]
                if counts and counts[0] < width and min(counts) >= max(last_wanted, width > 1):
                    raise InputError(
                        f"{path}, line {begin + 1}: a quotation mark joins lines {begin + 1} to "
                        f"{end} into one row, yet each looks like a row of its own. {_NO_QUOTES} "
                        "If they enclose a text of several lines, set `quote: '\"'`."
                    )
            if "".join(row).strip():
                first_with.setdefault(len(row), begin)
                # Empty fields past the header's are harmless only if every row has as many.
                surplus = max(first_with) > width and (len(first_with) > 1 or "".join(row[width:]))
                if surplus or len(row) <= last_wanted:
                    fields = max(first_with) if surplus else len(row)
                    raise InputError(
                        f"{path}, line {first_with[fields] + 1}: the row has {fields} fields and "
                        f"the header {width}. Put a text that holds {delimiter!r} or a line break "
                        "in quotation marks, or set `delimiter` or `quote`."
                    )
            yield row
    except csv.Error as error:
        raise InputError(
            f"{path}, line {end + 1}: a quotation mark opens a field that does not close "
            f"properly ({error}). {_NO_QUOTES}"
        ) from None
