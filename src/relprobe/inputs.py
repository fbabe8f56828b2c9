"""Values from a notebook, in whatever container they come, as tables and arrays."""

import json
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl

from relprobe.arrays import Array
from relprobe.context import FIELD, fill
from relprobe.contexts.conversations import as_text, turns_in
from relprobe.contexts.texts import cleaned
from relprobe.errors import InputError


def listed(name: str, values: Any, length: int | None = None) -> list[Any]:
    """A list, tuple, array, tensor, or a column of pandas, Polars or Arrow."""
    convert = getattr(values, "to_pylist", None) or getattr(values, "to_list", None)
    is_table = hasattr(values, "columns") or getattr(values, "ndim", 1) != 1
    if (
        is_table
        or isinstance(values, str | bytes | Mapping | set)
        or not hasattr(values, "__iter__")
    ):
        raise InputError(f"`{name}` must be a list or one column, not {type(values).__name__}.")
    found = list((convert or getattr(values, "tolist", lambda: values))())
    if length not in (None, len(found)):
        raise InputError(f"There are {length:,} texts, but {len(found):,} `{name}`.")
    return found


def _is_missing(value: Any) -> bool:
    return value is None or type(value).__name__ in ("NAType", "NaTType") or value != value


def words(name: str, values: Any, length: int) -> list[str]:
    """Labels, groups or fields, as a file would give them: 1.0 is 1, and a gap is empty."""

    def word(value: Any) -> str:
        if isinstance(value, bool | np.bool_):
            return str(value).lower()
        return str(value).removesuffix(".0" if isinstance(value, float | np.floating) else "")

    given = [None] * length if values is None else listed(name, values, length)
    return ["" if _is_missing(value) else word(value).strip() for value in plain(given)]


def table_of(
    texts: Any,
    fields: Mapping[str, Any] | None = None,
    strip: bool = True,
    template: str | None = None,
) -> pl.DataFrame:
    """`text` and, as a data set's reader gives them, `messages` and the fields."""
    if fields is not None and not (
        isinstance(fields, Mapping) and all(isinstance(k, str) for k in fields)
    ):
        raise InputError("`fields` must map each name to a column.")
    first = next(iter((fields or {}).values()), ())
    given = listed("texts", [None] * len(first) if texts is None and template else texts)
    own = {name: words(name, values, len(given)) for name, values in (fields or {}).items()}
    columns = {FIELD + name: values for name, values in own.items()}
    if texts is None:
        columns["template"] = [str(template)] * len(given)
        given = [
            fill(str(template), dict(zip(own, row, strict=True)))
            for row in zip(*own.values(), strict=True)
        ]
    elif any(isinstance(text, list | tuple | np.ndarray) for text in given):
        turns = [
            turns_in(json.dumps(plain(text) if hasattr(text, "__len__") else [], default=str))
            for text in given
        ]
        given, columns = [*map(as_text, turns)], {"messages": [*map(json.dumps, turns)]} | columns
    for index, text in enumerate(given):
        if not isinstance(text, str) and not _is_missing(text):
            raise InputError(f"`texts` must hold texts, but item {index} is {type(text).__name__}.")
        if isinstance(text, str) and re.search("[\ud800-\udfff]", text):
            raise InputError(f"Item {index} of `texts` holds half of a character.")
    columns = {"text": [str(text) if isinstance(text, str) else "" for text in given]} | columns
    table = pl.DataFrame(columns, dict.fromkeys(columns, pl.String))
    return table.with_columns(cleaned(pl.col("text"), strip))


def matrix(name: str, values: Any, dtype: type) -> Array:
    """From anything that NumPy takes, or a tensor of any precision on any device."""
    if hasattr(values, "detach"):
        values = values.detach().cpu().double()
    try:
        found: Array = np.asarray(values, dtype)
    except (TypeError, ValueError, RuntimeError):
        found = np.empty(0)
    if found.ndim != 2 or not np.isfinite(found).all():
        raise InputError(
            f"`{name}` must be a matrix of finite numbers, with a row for each context."
        )
    return found


def plain(value: Any) -> Any:
    """With NumPy's numbers, arrays, ranges and tuples as those that YAML would give."""
    if isinstance(value, Mapping):
        return {plain(key): plain(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple | range):
        return [*map(plain, value)]
    return value.tolist() if hasattr(value, "tolist") else value
