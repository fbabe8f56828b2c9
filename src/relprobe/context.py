"""A context as the model is given it: a text, which may carry its row's fields or its turns."""

import json
import re
from collections.abc import Mapping
from typing import Self

import polars as pl

FIELD = "field:"  # Columns that hold fields start so.

Turn = tuple[str, str]
"""A role and its message."""


class Context(str):
    fields: Mapping[str, str]
    turns: tuple[Turn, ...]
    template: str
    """What it was filled from, if anything."""

    def __new__(
        cls,
        text: str,
        fields: Mapping[str, str] | None = None,
        turns: tuple[Turn, ...] = (),
        template: str = "",
    ) -> Self:
        context = super().__new__(cls, text)
        context.fields, context.turns, context.template = fields or {}, turns, template
        return context

    def __eq__(self, other: object) -> bool:
        same = (self.fields, self.turns) == (fields_of(other), turns_of(other))
        return same and str.__eq__(self, other) is True

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = str.__hash__


def fields_of(context: object) -> Mapping[str, str]:
    return getattr(context, "fields", {})


def turns_of(context: object) -> tuple[Turn, ...]:
    return getattr(context, "turns", ())


def contexts_of(table: pl.DataFrame) -> list[str]:
    names = [name for name in table.columns if name.startswith(FIELD)]
    if not names and "messages" not in table.columns:
        return table["text"].to_list()
    return [
        Context(
            row["text"],
            {name.removeprefix(FIELD): row[name] for name in names},
            tuple(map(tuple, json.loads(row.get("messages") or "[]"))),
            row.get("template", ""),
        )
        for row in table.iter_rows(named=True)
    ]


def fill(template: str, values: Mapping[str, str]) -> str:
    """In one pass, so that braces inside a value stay text."""
    names = "|".join(re.escape(f"{{{name}}}") for name in values) or "(?!)"
    return re.sub(names, lambda match: values[match[0][1:-1]], template)


def places_of(context: str, field: str) -> list[range]:
    """Where a field's value stands in the context.

    That is where its template put it; or else where it stands as whole words; or else anywhere.
    """
    fields, template = fields_of(context), getattr(context, "template", "")
    pieces, size = template.split(f"{{{field}}}"), len(fields[field])
    if pieces[1:] and size and (lost := fill(template, fields).find(context)) >= 0:
        befores = (f"{{{field}}}".join(pieces[:end]) for end in range(1, len(pieces)))
        starts = (len(fill(own, fields)) - lost for own in befores)
        return [range(start, start + size) for start in starts]
    if not (value := re.escape(fields_of(context)[field])):
        return []
    found = [*re.finditer(rf"(?<!\w){value}(?!\w)", context)] or re.finditer(value, context)
    return [range(*match.span()) for match in found]
