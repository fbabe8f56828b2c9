"""A file as a stream of bytes or of lines, whether or not it is compressed."""

import gzip
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from io import TextIOWrapper
from pathlib import Path
from typing import Any

from relprobe.config import Reading
from relprobe.errors import InputError


def form_of(path: Path) -> str:
    """The ending that names a file's form."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


@contextmanager
def opened(path: Path) -> Iterator[Any]:
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as stream:
            yield stream
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{path} is not a whole gzip file: {error}.") from None


def read_lines(path: Path, reading: Reading) -> Iterator[tuple[int, str]]:
    """The lines after `skip_rows`, with their numbers. U+001D and U+2028 do not end one."""
    encoding = reading.encoding or "utf-8"
    with opened(path) as stream:
        try:
            for number, line in enumerate(TextIOWrapper(stream, encoding), 1):
                if "\0" in line:
                    raise InputError(
                        f"{path}, line {number} holds a zero byte: is its `encoding` `utf-16-le`?"
                    )
                if number > (reading.skip_rows or 0):
                    yield number, line.removeprefix("\ufeff" * (number == 1)).removesuffix("\n")
        except UnicodeError:
            raise _undecodable(path, encoding) from None


def _undecodable(path: Path, encoding: str) -> InputError:
    """A stream decodes ahead of its lines, so the place is found in the whole file."""
    place = f"{path}: it"
    with opened(path) as stream:
        try:
            stream.read().decode(encoding)
        except UnicodeDecodeError as error:
            line = error.object.count(b"\n", 0, error.start) + 1
            place = f"{path}, line {line}: the byte {error.object[error.start]:#04x}"
    return InputError(
        f"{place} is not {encoding}. Set the file's `encoding`: Excel on Windows saves CSV as "
        '`cp1252` in western Europe and the Americas, and "Unicode text" as `utf-16`.'
    )
