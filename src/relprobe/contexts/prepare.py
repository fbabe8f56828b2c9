"""What the shipped data sets need beyond the general keys.

A preparation reads one file, and yields rows of text, label and group. A row that it leaves out has
no text, so that it is still counted.
"""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from zipfile import ZipFile

from relprobe.config import Dataset, Reading
from relprobe.context import FIELD, fill
from relprobe.contexts.conversations import as_text, turns_in
from relprobe.contexts.read import read_rows
from relprobe.errors import InputError, located

TENSE_ROWS = 13_316
LEAST_CITIES = 15

Row = tuple[Any, ...]


def extra_columns(dataset: Dataset) -> list[str]:
    """What a row holds after its text, label and group."""
    names = {"given": dataset.split, "messages": dataset.messages}
    return [*filter(names.get, names), *(FIELD + name for name in dataset.named)]


def general(path: Path, dataset: Dataset, reading: Reading) -> Iterator[Row]:
    source = dataset.messages or (dataset.named[0] if dataset.context else dataset.text)
    named = source, dataset.label, dataset.group, dataset.split, *dataset.named
    wanted = list(dict.fromkeys(filter(None, named)))
    rows = read_rows(path, wanted, reading, dataset.strip, nested=bool(dataset.messages))
    for number, row in enumerate(rows, 1):
        cells: dict[str | None, str] = dict(zip(wanted, row, strict=True))
        text, more = row[0], [cells[dataset.split]] if dataset.split else []
        fields = {name: cells[name].strip() for name in dataset.named}
        if dataset.messages:
            with located(f"{path}, row {number}"):
                turns = turns_in(text)
            text, more = as_text(turns), [*more, json.dumps(turns)]
        elif dataset.context:
            text = fill(dataset.context, fields) if any(fields.values()) else ""
        yield (
            text,
            cells.get(dataset.label, ""),
            cells.get(dataset.group, ""),
            *more,
            *fields.values(),
        )


def _expect(suffix: str, path: Path, dataset: Dataset) -> None:
    if path.suffix != suffix:
        raise InputError(
            f"{path} is not the {suffix} file that `prepare: {dataset.prepare}` is for. For a file "
            "of your own, set `prepare: null`."
        )


def tense(path: Path, dataset: Dataset, reading: Reading) -> Iterator[Row]:
    """The zipped workbook holds two versions of the set. The second has the paper's shares."""
    from relprobe.contexts.workbook import read_workbook

    _expect(".zip", path, dataset)
    with ZipFile(path) as archive:
        content = archive.read(archive.namelist()[0])
    rows = list(read_workbook(path, content, [dataset.text, dataset.label or "Labels"], reading))
    first = len(rows) - TENSE_ROWS
    return ((text if i >= first else None, label, "") for i, (text, label) in enumerate(rows))


def truth(path: Path, dataset: Dataset, reading: Reading) -> Iterator[Row]:
    """Group near pairs: one city in two countries, and two numbers in both orders."""
    for text, label, group in general(path, dataset, reading):
        if city := re.fullmatch(r"The city of (.+?) is in .+", str(text)):
            group = city[1]
        elif numbers := re.fullmatch(r"([\w-]+) is larger than ([\w-]+)\.", str(text).lower()):
            group = " ".join(sorted(numbers.groups()))
        yield text, label, group


def negation(path: Path, dataset: Dataset, reading: Reading) -> Iterator[Row]:
    """Each statement about a city with "not" in it, and so with the other label."""
    for text, label, city in truth(path, dataset, reading):
        negated, count = re.subn(r"^(The city of .+?) is in ", r"\1 is not in ", text)
        yield negated if count else None, {"0": "1", "1": "0"}.get(label, ""), city


def countries(path: Path, dataset: Dataset, reading: Reading) -> Iterator[Row]:
    """From the true statements, each city and its country, if that has enough cities to probe."""
    found = [
        label == "1" and re.fullmatch(r"The city of (.+?) is in (.+)\.", text)
        for text, label, _ in general(path, dataset, reading)
    ]
    cities = Counter(own[2] for own in found if own)
    for own in found:
        yield (own[1], own[2], "") if own and cities[own[2]] >= LEAST_CITIES else (None, "", "")


def relations(path: Path, dataset: Dataset, reading: Reading) -> Iterator[Row]:
    """Subjects and objects of Hernandez et al., in which some escapes are escaped once more."""
    _expect(".json", path, dataset)
    text = re.sub(r"\\(\\u[0-9a-f]{4})", r"\1", path.read_text("utf-8"))
    return ((sample["subject"], sample["object"], "") for sample in json.loads(text)["samples"])


PREPARATIONS: dict[str | None, Callable[[Path, Dataset, Reading], Iterator[Row]]] = {
    None: general,
    "tense": tense,
    "truth": truth,
    "negation": negation,
    "countries": countries,
    "relations": relations,
}
