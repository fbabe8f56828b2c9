"""A data set's census in words."""

from typing import Any

_REASONS = {
    "empty": "empty",
    "too_long": "longer than max_chars",
    "by_preparation": "by the preparation",
    "over_limit": "beyond the limit",
}


def describe(census: dict[str, Any]) -> str:
    dropped = [f"{n:,} {_REASONS[reason]}" for reason, n in census["dropped"].items() if n]
    return f"{census['rows']:,} of {census['read']:,} rows; dropped {', '.join(dropped) or 'none'}."
