"""The error for mistakes that the user can mend."""

from collections.abc import Iterable
from difflib import get_close_matches

# How a job's log ends: with this word, or with this prefix and the reason.
FINISHED = "finished"
FAILED = "Error: "


class InputError(Exception):
    """A mistake in a config, a target or a file. It is shown without a traceback."""


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name or, if none is near, lists them."""
    names = list(known)
    if near := get_close_matches(name, names, n=1):
        return f"Did you mean `{near[0]}`?"
    return f"Choose from: {listing(names, most=20)}."


def listing(items: Iterable[object], most: int = 5) -> str:
    """The first few items, and a count of the others."""
    words = [str(item) for item in items]
    more = f" and {len(words) - most:,} more" if len(words) > most else ""
    return ", ".join(words[:most]) + more
