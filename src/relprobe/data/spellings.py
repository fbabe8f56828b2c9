"""Labels that are lists of accepted spellings. Such a label is stored as JSON."""

import json
from collections.abc import Iterable

from relprobe.errors import InputError


def _listed(label: str) -> list[object] | None:
    """The items of a label that is a JSON list or object, or `None` for a plain label."""
    if not label.startswith(("[", '{"')):
        return None
    try:
        value = json.loads(label, parse_int=str, parse_float=str)
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, list) else [value]


def spellings_of(label: str | None) -> list[str]:
    """The accepted spellings of a label. A row without a label has none."""
    if not label:
        return []
    items = _listed(label)
    if items is None:
        return [label]
    if not all(isinstance(item, str | None) for item in items):
        raise InputError(f"A label may be a text or a list of texts, but not {label[:60]!r}.")
    return [item.strip() for item in items if isinstance(item, str) and item.strip()]


def refuse_lists(labels: Iterable[str], dataset: str) -> None:
    """Raise if a label is a list of spellings, where each label must be one class."""
    for label in labels:
        if _listed(label) is not None:
            raise InputError(
                f"`{dataset}` has labels that are lists, such as {label[:60]!r}. They cannot be "
                "the answers: list the `answers`, or use a `grade`."
            )
