"""A reply is right if it has the label as whole words, in any case."""

import re
import unicodedata
from collections.abc import Sequence

from relprobe.data.grades import Grader
from relprobe.data.grades._words import RIGHT_OR_WRONG, comparable, refuse_setting, right_if

ANSWERS = RIGHT_OR_WRONG
NEEDS_LABELS = True

# These scripts put no spaces between words, so a word may end at any character.
_UNSPACED_SCRIPTS = ("CJK", "HIRAGANA", "KATAKANA", "THAI", "LAO", "KHMER", "MYANMAR")


def _is_in_word(character: str) -> bool:
    """Whether it is a letter, a mark or a digit of a script that separates its words."""
    is_unspaced = unicodedata.name(character, "").startswith(_UNSPACED_SCRIPTS)
    return unicodedata.category(character)[0] in "LMN" and not is_unspaced


def _splits_word(text: str, index: int) -> bool:
    return 0 < index < len(text) and _is_in_word(text[index - 1]) and _is_in_word(text[index])


def _has_words(text: str, words: str) -> bool:
    starts = (match.start() for match in re.finditer(f"(?={re.escape(words)})", text))
    return bool(words) and any(
        not _splits_word(text, start) and not _splits_word(text, start + len(words))
        for start in starts
    )


def _grade(reply: str, spellings: Sequence[str]) -> str:
    text = comparable(reply)
    return right_if(any(_has_words(text, comparable(spelling)) for spelling in spellings))


def grader(setting: str | None) -> Grader:
    refuse_setting("contains", setting)
    return _grade
