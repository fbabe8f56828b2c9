"""What the shipped data sets need beyond the general keys.

A preparation reads one file, and yields rows of text, label and group.
"""

import json
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from zipfile import ZipFile

from relprobe.config import Dataset, Reading
from relprobe.contexts.columns import Row
from relprobe.contexts.read import read_rows

TENSE_ROWS = 13_316


def general(path: Path, dataset: Dataset, reading: Reading) -> Iterator[Row]:
    wanted = [name for name in (dataset.text, dataset.label, dataset.group) if name]
    for row in read_rows(path, wanted, reading):
        yield row[0], row[1] if dataset.label else "", row[-1] if dataset.group else ""


def tense(path: Path, dataset: Dataset, reading: Reading) -> Iterator[Row]:
    """The zipped workbook holds two versions of the set. The second has the paper's shares."""
    from relprobe.contexts.workbook import read_workbook

    with ZipFile(path) as archive:
        content = archive.read(archive.namelist()[0])
    rows = list(read_workbook(path, content, [dataset.text, dataset.label or "Labels"], reading))
    return ((text, label, "") for text, label in rows[-TENSE_ROWS:])


def truth(path: Path, dataset: Dataset, reading: Reading) -> Iterator[Row]:
    """Group near pairs: one city in two countries, and two numbers in both orders."""
    for text, label, group in general(path, dataset, reading):
        if city := re.fullmatch(r"The city of (.+?) is in .+", text):
            group = city[1]
        elif numbers := re.fullmatch(r"([\w-]+) is larger than ([\w-]+)\.", text.lower()):
            group = " ".join(sorted(numbers.groups()))
        yield text, label, group


def relations(path: Path, dataset: Dataset, reading: Reading) -> Iterator[Row]:
    """Subjects and objects of Hernandez et al., in which some escapes are escaped once more."""
    text = re.sub(r"\\(\\u[0-9a-f]{4})", r"\1", path.read_text("utf-8"))
    return ((sample["subject"], sample["object"], "") for sample in json.loads(text)["samples"])


PREPARATIONS: dict[str | None, Callable[[Path, Dataset, Reading], Iterator[Row]]] = {
    None: general,
    "tense": tense,
    "truth": truth,
    "relations": relations,
}
