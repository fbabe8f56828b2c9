"""A reply is right if it is the label, apart from case, quotation marks and final punctuation."""

from collections.abc import Sequence

from relprobe.data.grades import Grader
from relprobe.data.grades._words import RIGHT_OR_WRONG, comparable, refuse_setting, right_if

ANSWERS = RIGHT_OR_WRONG
NEEDS_LABELS = True

_ENCLOSING = " \"'*`“”"
_FINAL = ".!。"


def _bare(text: str) -> str:
    whole = comparable(text)
    return whole.lstrip(_ENCLOSING).rstrip(_ENCLOSING + _FINAL) or whole


def _grade(reply: str, spellings: Sequence[str]) -> str:
    return right_if(_bare(reply) in map(_bare, spellings))


def grader(setting: str | None) -> Grader:
    refuse_setting("exact", setting)
    return _grade
