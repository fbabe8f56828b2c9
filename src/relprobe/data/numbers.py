"""Numbers in a data set's columns, as the targets of `from: numbers`."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from relprobe.arrays import Array
from relprobe.data.context import FIELD
from relprobe.errors import InputError, listing
from relprobe.scoring.scores import Answered, Scored
from relprobe.scoring.targets import Numbers

# These are how pandas, R, spreadsheets and databases write a missing value.
_MISSING = ("", "nan", "na", "n/a", "#n/a", "<na>", "null", "none")
_MAX_MAGNITUDE = 1e30  # Weights are stored in float32.
_MAX_NUMERIC_CLASSES = 20


def _parsed(cells: pl.Series) -> pl.Series:
    """Each cell as a number, or null if it is not one."""
    return cells.str.replace("\N{MINUS SIGN}", "-").cast(pl.Float64, strict=False)


def _column(rows: pl.DataFrame, name: str) -> Array:
    """The numbers of one field, with NaN where a row has none."""
    cells = rows[FIELD + name].fill_null("")
    is_missing = cells.str.to_lowercase().is_in(_MISSING)
    numbers = _parsed(cells)
    is_bad = ~is_missing & (numbers.abs() < _MAX_MAGNITUDE).fill_null(False).not_()
    if is_bad.any():
        raise InputError(
            f"{is_bad.sum():,} values of `{name}` are not numbers, or are too large: "
            f"{listing(map(repr, cells.filter(is_bad)), most=3)}. Write each with a decimal point, "
            "and without a unit or a thousands separator. Leave a missing one empty."
        )
    return numbers.to_numpy()


def numbers_in(rows: pl.DataFrame, columns: Sequence[str]) -> Array:
    """The numbers, rows × columns. A row that lacks any of them has NaN."""
    return np.column_stack([_column(rows, name) for name in columns])


def answers_from_numbers(
    columns: Sequence[str], contexts: pl.DataFrame, rows: pl.DataFrame
) -> Answered:
    """The numbers of `rows`, a part of the contexts. A row without them has no label mass."""
    all_numbers = numbers_in(contexts, columns)
    complete = all_numbers[Numbers.has_value(all_numbers)]
    for name, values in zip(columns, complete.T, strict=True):
        if len(np.unique(values)) < 2:
            raise InputError(
                f"`{name}` does not vary among the {len(complete):,} rows that have every column, "
                "so there is nothing to predict."
            )
    numbers = numbers_in(rows, columns)
    mass = Numbers.has_value(numbers).astype(np.float32)
    description = "the data set's numbers"
    asked = {
        "wording": description,
        "prompt": "",
        "form": description,
        "target": Numbers.name,
        "labels": list(columns),
        "answer_tokens": {},
        "rows_without_numbers": int((mass == 0).sum()),
    }
    return Answered(asked, Scored(probs=numbers, mass=mass, token_mass=mass))


def refuse_continuous(labels: pl.Series, dataset: str) -> None:
    """Raise an error if the labels are plainly measurements, and not the names of classes.

    They are if they are many different numbers, which have fractions or are seldom repeated.
    """
    labels = labels.drop_nulls()
    labels = labels.filter(~labels.str.to_lowercase().is_in(_MISSING))
    numbers = _parsed(labels.unique())
    if len(numbers) <= _MAX_NUMERIC_CLASSES or numbers.has_nulls():
        return
    has_fractions = (numbers != numbers.round()).any()
    if has_fractions or len(numbers) > len(labels) / 2:
        raise InputError(
            f"The labels of `{dataset}` are {len(numbers):,} different numbers, and each would be "
            "a class of its own. To predict them as numbers, list their column under the data "
            "set's `fields`, and use `{from: numbers, columns: [NAME]}`. In Python, pass "
            "`numbers`. If they are classes, list them under `answers`."
        )
