"""Whether a regular expression, which is the setting, matches anywhere in the reply."""

import re
from collections.abc import Sequence

from relprobe.data.grades import Grader

ANSWERS = ("match", "no_match")
NEEDS_LABELS = False


def grader(setting: str | None) -> Grader:
    if not setting:
        raise ValueError("give the regular expression, as in `grade: {pattern: REGEX}`")
    try:
        pattern = re.compile(setting)
    except re.error as error:
        raise ValueError(f"the grade's `pattern` is no regular expression: {error}") from None

    def grade(reply: str, _spellings: Sequence[str]) -> str:
        # The space that starts a reply belongs to its first token, and would defeat `^`.
        return "match" if pattern.search(reply.strip()) else "no_match"

    return grade
