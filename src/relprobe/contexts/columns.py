"""Finding named columns in a header, and picking them from the rows below it."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from relprobe.config.values import fold
from relprobe.errors import InputError, listing, suggest

HEADER_SEARCH = 50  # lines

Row = tuple[str, ...]


def has_columns(header: Iterable[str], wanted: Sequence[str]) -> bool:
    return {fold(name) for name in wanted} <= {fold(cell) for cell in header}


def find_columns(path: Path, header: Sequence[str], wanted: Sequence[str]) -> list[int]:
    """The position of each wanted column. An exact name wins over one that differs in case."""
    positions = []
    for name in wanted:
        found = [i for i, cell in enumerate(header) if cell == name]
        found = found or [i for i, cell in enumerate(header) if fold(cell) == fold(name)]
        if not found:
            names = [cell.strip()[:40] for cell in header if cell.strip()]
            near = suggest(name, names)
            raise InputError(
                f"{path} has no column `{name}`; its header has: {listing(names, 20) or 'none'}. "
                + (near if near.endswith("?") else "Name it with `text`, `label` or `group`.")
            )
        if len(found) > 1:
            raise InputError(f"{path} has {len(found)} columns named `{name}`: rename one.")
        positions.append(found[0])
    return positions


def likeliest_header(path: Path, rows: Sequence[Sequence[str]], wanted: Sequence[str]) -> int:
    """The first row with every wanted name or, for an error to quote, the nearest row."""

    def fit(index: int) -> tuple[int, int]:
        found = sum(has_columns(rows[index], [name]) for name in wanted)
        return found, min(filled[index], 2)

    filled = [sum(bool(cell.strip()) for cell in row) for row in rows]
    best = max(range(len(rows)), key=fit)
    # One name alone can be a value by chance, in a file whose real header lacks it.
    if len(wanted) == 1 and best and filled[best - 1] >= filled[best] > 1:
        raise InputError(
            f"{path} has `{wanted[0]}` only below rows that look like data, under the header "
            f"{listing(next(filter(any, rows)))}. Name the right column with `text` or, if those "
            "rows are a title, set `skip_rows` to the number of lines above the header."
        )
    return best


def pick(rows: Iterable[Sequence[str]], header: Sequence[str], at: list[int]) -> Iterator[Row]:
    """The wanted cells of each row, less empty rows and the headers of files pasted together."""
    for row in rows:
        if "".join(row).strip() and (row != header or len(header) == 1):
            yield tuple(row[i] if i < len(row) else "" for i in at)
