"""Conversations: from a cell of a file to turns, and to plain text for n-grams and display."""

import json
from typing import Any

from relprobe.context import Turn
from relprobe.errors import InputError


def turns_in(cell: str) -> list[Turn]:
    try:
        messages = json.loads(cell or "[]")
        turns = [
            (message["role"].strip().lower(), _words(message["content"])) for message in messages
        ]
    except (ValueError, TypeError, KeyError, AttributeError):
        raise InputError(
            f"{cell[:80]!r} is no conversation. Write a list of objects, each with a `role` and "
            "a text as its `content`."
        ) from None
    return turns if turns and turns[-1][1] else []


def _words(content: Any) -> str:
    """A message's content is a text, or a list of parts that are all texts."""
    text = content if isinstance(content, str) else "".join(part["text"] for part in content)
    return text.replace("\r\n", "\n").strip()


def as_text(turns: list[Turn]) -> str:
    return "\n".join(f"{role}: {content}" for role, content in turns)
