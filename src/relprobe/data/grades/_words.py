"""What the grades that compare a reply with a label share."""

import re
import unicodedata

RIGHT_OR_WRONG = ("right", "wrong")


def right_if(is_right: bool) -> str:
    return "right" if is_right else "wrong"


def comparable(text: str) -> str:
    """The text in lower case, with one space for each run of white space or underscores."""
    folded = unicodedata.normalize("NFKC", text).casefold().replace("\u2019", "'")
    return re.sub(r"[\s_]+", " ", folded).strip()


def refuse_setting(name: str, setting: str | None) -> None:
    if setting is not None:
        raise ValueError(f"the grade `{name}` has no setting: write `grade: {name}`")
