"""Preparations: the general way to read a file, and the special ways for the shipped data sets.

A preparation reads one file, and yields rows of text, label and group. A row that it leaves out has
no text, so that it is still counted.
"""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple
from zipfile import ZipFile

from relprobe.config import Dataset, Reading
from relprobe.config.placeholders import fill
from relprobe.data.context import FIELD
from relprobe.data.conversations import as_text, read_conversation
from relprobe.data.readers.columns import has_columns
from relprobe.data.readers.read import column_names, read_rows
from relprobe.errors import InputError, located

TENSE_ROWS = 13_316
MIN_CITIES_PER_COUNTRY = 15
MIN_PAGE_VIEWS = 300_000
MIN_PLACES_PER_COUNTRY = 5
_COUNTRY_SPELLINGS = [
    ["United Kingdom", "UK", "Britain", "England", "Scotland", "Wales", "Northern Ireland"],
    ["United States", "USA", "U.S."],
    ["Republic of Ireland", "Ireland"],
]
_OPPOSITE_LABEL = {"0": "1", "1": "0"}

Row = tuple[Any, ...]


def extra_columns(dataset: Dataset) -> list[str]:
    """The names of the values that a row holds after its text, label and group."""
    columns = []
    if dataset.split:
        columns.append("given")
    if dataset.messages:
        columns.append("messages")
    return columns + [FIELD + name for name in dataset.named]


def general(path: Path, dataset: Dataset, reading: Reading, tally: Counter[str]) -> Iterator[Row]:
    """The rows of a file that the data set's keys describe in full."""
    tools_column = _tools_column(path, dataset, reading)
    wanted = list(dataset.columns)
    if tools_column and tools_column not in wanted:
        wanted.append(tools_column)
    scalar_columns = {dataset.group, dataset.split}  # A label may be a list of spellings.
    if not dataset.context and not dataset.messages:
        scalar_columns.add(dataset.text)
    nested_columns = set(wanted) - scalar_columns

    rows = read_rows(path, wanted, reading, dataset.strip, nested_columns, tally)
    for number, row in enumerate(rows, 1):
        cells: dict[str | None, str] = dict(zip(wanted, row, strict=True))
        fields = {name: cells[name].strip() for name in dataset.named}
        text = row[0]
        extras = [cells[dataset.split]] if dataset.split else []
        if dataset.messages:
            with located(f"{path}, row {number}"):
                conversation = read_conversation(text, cells.get(tools_column, ""), dataset.strip)
            text = as_text(conversation)
            extras.append(conversation.as_json())
        elif dataset.context:
            with located(f"{path}, row {number}"):
                text = fill(dataset.context, fields) if any(fields.values()) else ""
        label = cells.get(dataset.label, "")
        group = cells.get(dataset.group, "")
        yield text, label, group, *extras, *fields.values()


def _tools_column(path: Path, dataset: Dataset, reading: Reading) -> str | None:
    """The column that holds the conversations' tools, if there is one to read.

    A file need not have the default column, but must have one that the config names.
    """
    if not dataset.messages or not dataset.tools:
        return None
    if dataset.tools != Dataset.model_fields["tools"].default:
        return dataset.tools
    columns = column_names(path, dataset.columns, reading)
    return dataset.tools if has_columns(columns, [dataset.tools]) else None


def _check_suffix(suffix: str, path: Path, dataset: Dataset) -> None:
    if path.suffix != suffix:
        raise InputError(
            f"{path} is not the {suffix} file that `prepare: {dataset.prepare}` is for. For a file "
            "of your own, set `prepare: null`."
        )


def tense(path: Path, dataset: Dataset, reading: Reading, tally: Counter[str]) -> Iterator[Row]:
    """The last `TENSE_ROWS` rows of a zipped workbook.

    The workbook holds two versions of the data set, and the second has the paper's class shares.
    """
    from relprobe.data.readers.workbook import read_workbook

    _check_suffix(".zip", path, dataset)
    with ZipFile(path) as archive:
        content = archive.read(archive.namelist()[0])
    sheet = read_workbook(path, content, [dataset.text, dataset.label or "Labels"], reading)
    rows = [[row[position] for position in sheet.positions] for row in sheet.rows]
    first_kept = len(rows) - TENSE_ROWS
    return (
        (text if index >= first_kept else None, label, "")
        for index, (text, label) in enumerate(rows)
    )


def truth(path: Path, dataset: Dataset, reading: Reading, tally: Counter[str]) -> Iterator[Row]:
    """Statements, with near pairs grouped: a city in two countries, or two numbers both ways."""
    for text, label, group in general(path, dataset, reading, tally):
        if match := re.fullmatch(r"The city of (?P<city>.+?) is in .+", str(text)):
            group = match["city"]
        elif match := re.fullmatch(r"([\w-]+) is larger than ([\w-]+)\.", str(text).lower()):
            numbers = match.groups()
            group = " ".join(sorted(numbers))
        yield text, label, group


def negation(path: Path, dataset: Dataset, reading: Reading, tally: Counter[str]) -> Iterator[Row]:
    """Each statement about a city with "not" inserted, and so with the opposite label."""
    for text, label, city in truth(path, dataset, reading, tally):
        negated, n_replaced = re.subn(r"^(The city of .+?) is in ", r"\1 is not in ", text)
        yield (negated if n_replaced else None), _OPPOSITE_LABEL.get(label, ""), city


def both_forms(
    path: Path, dataset: Dataset, reading: Reading, tally: Counter[str]
) -> Iterator[Row]:
    """The statements about cities, and then their negations."""
    yield from truth(path, dataset, reading, tally)
    yield from negation(path, dataset, reading, Counter())


class _Location(NamedTuple):
    city: str
    country: str


def _true_location(statement: str, label: str) -> _Location | None:
    """The city and the country that a statement names, if it is a true statement about a city."""
    if label != "1":
        return None
    match = re.fullmatch(r"The city of (.+?) is in (.+)\.", statement)
    return _Location(*match.groups()) if match else None


def countries(path: Path, dataset: Dataset, reading: Reading, tally: Counter[str]) -> Iterator[Row]:
    """The cities of the true statements, labelled by country, if it has enough cities to probe."""
    statements = general(path, dataset, reading, tally)
    locations = [_true_location(text, label) for text, label, _ in statements]
    n_cities = Counter(location.country for location in locations if location)
    for location in locations:
        if location and n_cities[location.country] >= MIN_CITIES_PER_COUNTRY:
            yield location.city, location.country, ""
        else:
            yield None, "", ""


def relations(path: Path, dataset: Dataset, reading: Reading, tally: Counter[str]) -> Iterator[Row]:
    """The subjects of a relation of Hernandez et al., labelled with their objects."""
    _check_suffix(".json", path, dataset)
    # Some Unicode escapes in these files are escaped twice.
    content = re.sub(r"\\(\\u[0-9a-f]{4})", r"\1", path.read_text("utf-8"))
    samples = json.loads(content)["samples"]
    return ((sample["subject"], sample["object"], "") for sample in samples)


def _names_of(country: str) -> list[str]:
    return next((names for names in _COUNTRY_SPELLINGS if country in names), [country])


def _label_of(country: str) -> str:
    spellings = _names_of(country)
    return json.dumps(spellings) if len(spellings) > 1 else country


def _is_bare(name: str, country: str) -> bool:
    """Whether a place's name gives away neither its country nor its region."""
    has_qualifier = "," in name or "(" in name
    return not has_qualifier and not any(spelling in name for spelling in _names_of(country))


def places(path: Path, dataset: Dataset, reading: Reading, tally: Counter[str]) -> Iterator[Row]:
    """The well-known places of Gurnee and Tegmark, labelled with their country's spellings.

    A country needs a few such places, which leaves out labels such as "Achaemenid Empire".
    """
    with_views = dataset.model_copy(update={"fields": [*dataset.named, "page_views"]})
    rows = []
    for name, label, group, *fields, page_views in general(path, with_views, reading, tally):
        country = label.replace("_", " ")
        is_kept = float(page_views) >= MIN_PAGE_VIEWS and _is_bare(name, country)
        rows.append((name if is_kept else None, _label_of(country), group, *fields))
    n_places = Counter(label for name, label, *_ in rows if name)
    for name, label, *others in rows:
        has_enough = n_places[label] >= MIN_PLACES_PER_COUNTRY
        yield (name if has_enough else None), label, *others


PREPARATIONS: dict[str | None, Callable[[Path, Dataset, Reading, Counter[str]], Iterator[Row]]] = {
    None: general,
    "tense": tense,
    "truth": truth,
    "negation": negation,
    "both-forms": both_forms,
    "countries": countries,
    "places": places,
    "relations": relations,
}
