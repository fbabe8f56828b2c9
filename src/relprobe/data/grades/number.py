"""A reply is right if its last number is the label. The setting is the difference allowed."""

import re
from collections.abc import Sequence
from decimal import Decimal

from relprobe.data.grades import Grader
from relprobe.data.grades._words import RIGHT_OR_WRONG, right_if
from relprobe.errors import InputError

ANSWERS = RIGHT_OR_WRONG
NEEDS_LABELS = True

_MINUS_SIGN = "\u2212"
_NUMBER = re.compile(
    r"(?:(?<![\w)])-)?"  # A hyphen after a word or a number is no sign.
    r"(?:(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?|(?<![\w.])\.\d+)"
    r"(?:[eE][+-]?\d{1,3}(?!\d))?"
)


def _value(text: str) -> Decimal | None:
    """The number that the whole text spells, or `None`."""
    match = _NUMBER.fullmatch(text.strip().replace(_MINUS_SIGN, "-").removeprefix("+"))
    return Decimal(match[0].replace(",", "")) if match else None


def check_label(spelling: str) -> None:
    if _value(spelling) is None:
        raise InputError(f"`grade: number` needs labels that are numbers, not {spelling[:40]!r}.")


def grader(setting: str | None) -> Grader:
    tolerance = _value(setting or "0")
    if tolerance is None or tolerance < 0:
        raise ValueError("the setting of `number` is the difference allowed, as in `{number: 0.5}`")

    def grade(reply: str, spellings: Sequence[str]) -> str:
        numbers = _NUMBER.findall(reply.replace(_MINUS_SIGN, "-"))
        given = _value(numbers[-1]) if numbers else None
        if given is None:
            return "wrong"
        accepted = (number for number in map(_value, spellings) if number is not None)
        return right_if(any(abs(given - number) <= tolerance for number in accepted))

    return grade
