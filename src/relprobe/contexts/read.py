"""Any supported file as rows of text. Nothing becomes a number or a missing value."""

from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

from relprobe.config import Reading
from relprobe.contexts.columns import Row, pick
from relprobe.contexts.delimited import is_header, read_delimited
from relprobe.contexts.lines import form_of, opened, read_lines
from relprobe.contexts.records import read_json, read_parquet
from relprobe.errors import InputError

_SAMPLED_LINES = 1_000


def read_rows(
    path: Path, wanted: Sequence[str], reading: Reading, strip: bool = True, nested: bool = False
) -> Iterator[Row]:
    """The cells of the wanted columns, row by row. The first is the column of texts.

    If that one is `nested`, its lists and objects come as JSON.
    """
    match form_of(path):
        case ".csv" | ".tsv" | ".tab":
            return read_delimited(path, wanted, reading, strip)
        case ".txt" | ".text":
            return _plain_text(path, wanted, reading, strip)
        case ".json" | ".jsonl" | ".ndjson":
            return read_json(path, wanted, reading, nested)
        case ".parquet" | ".pq":
            return read_parquet(path, wanted, nested)
        case ".xlsx" | ".xlsm":
            from relprobe.contexts.workbook import read_workbook

            with opened(path) as stream:
                return read_workbook(path, stream.read(), wanted, reading)
    raise InputError(f"{path}: save it as .csv, .tsv, .json, .jsonl, .parquet, .xlsx or .txt.")


def has_column(path: Path, name: str, reading: Reading) -> bool:
    try:
        top = islice(read_rows(path, [name, name], reading, nested=True), 50)
        return any(row[0] for row in top)
    except InputError:
        return False


def _plain_text(path: Path, wanted: Sequence[str], reading: Reading, strip: bool) -> Iterator[Row]:
    def filled() -> Iterator[str]:
        return (line for _, line in read_lines(path, reading) if line.strip())

    top = list(islice(filled(), _SAMPLED_LINES))
    if reading.delimiter != "none":
        columns = _hidden_columns(top)
        if reading.header is False:
            is_table = wanted[0].isdecimal() and bool(columns or wanted[0] != "1")
        else:
            is_table = reading.header or is_header([*top, ""][0], wanted)
        if is_table or len(wanted) > 1 or reading.delimiter:
            return read_delimited(path, wanted, reading, strip)
        if columns:
            raise InputError(
                f"{path} looks like a table, with lines such as {top[-1][:60]!r}, so a label "
                f"would be part of the context. {columns} If each whole line is a context, set "
                "`delimiter: none`."
            )
    lines = ([line] * bool(line.strip()) for _, line in read_lines(path, reading))
    return pick(path, lines, ["1"], [0], reading.model_copy(update={"header": False}))


def _hidden_columns(lines: list[str]) -> str | None:
    """How to read the lines, if they hold a label or an id beside the text."""
    if len(lines) < 2:
        return None
    if all(line.startswith("__label__") for line in lines):
        return "Put a tab after each label, and set `header: false, text: 2, label: 1`."
    for sign in "\t,;|":
        rows = [line.strip(" ").split(sign) for line in lines if sign in line.strip()]
        if len(rows) < 0.9 * len(lines):
            continue
        few = [
            len(values) <= max(2, len(rows) // 5) and not any(" " in value for value in values)
            for values in ({row[end].strip() for row in rows[1:]} for end in (0, -1))
        ]
        if sign == "\t" or any(few):
            sizes = [len("".join(column)) for column in zip(*rows, strict=False)]
            text = 1 + sizes.index(max(sizes))
            label = f", label: {1 if few[0] else len(sizes)}" if any(few) else ""
            return (
                f"Set `header: false, text: {text}{label}` or, if the first line names the "
                "columns, give those names as `text` and `label`."
            )
    return None
