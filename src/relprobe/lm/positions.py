"""Which tokens of a sequence belong to a context, or to a part of it."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from relprobe.context import turns_of
from relprobe.errors import InputError
from relprobe.lm.tokens import Tokens

_MARK = "\ufdd2"  # Unicode reserves it for a program's internal use.


class Located(NamedTuple):
    ids: list[int]
    positions: Sequence[int]


def locate(
    tokens: Tokens,
    render: Callable[[list[str]], str],
    contents: list[str],
    chars: range | None = None,
) -> list[int]:
    """The tokens of `render(contents)` that hold the contents, or these characters of the one.

    Rendering marks in their place shows where a template puts them.
    """
    text, at, spans = render(contents), 0, dict[str, tuple[int, int]]()
    marked = render([f"{_MARK}{index}{_MARK}" for index in range(len(contents))]).split(_MARK)
    for before, index in zip(marked[::2], marked[1::2], strict=False):
        at, content = at + len(before), contents[int(index)]
        kept = (
            own for own in (content, content.strip()) if text.startswith(tokens.escape(own), at)
        )
        if (own := next(kept, None)) is None:
            raise InputError(f"The chat template rewrites the context {content[:80]!r}.")
        trimmed = content.index(own)
        cuts = (chars.start - trimmed, chars.stop - trimmed) if chars else (0, len(own))
        start, stop = (at + len(tokens.escape(own[:cut])) for cut in cuts)
        spans.setdefault(index, (tokens.position(text, start), tokens.position(text, stop)))
        at += len(tokens.escape(own))
    return [
        index
        for index, (left, right) in enumerate(tokens.encode(text).offsets)
        if any(left < stop and right > start for start, stop in spans.values())
    ]


def alone(tokens: Tokens, context: str, chars: range | None = None) -> Located:
    """A context by itself. A conversation ends at the last token of its last message."""
    if (turns := turns_of(context)) and (chat := tokens.chat):

        def render(contents: list[str]) -> str:
            pairs = zip(turns, contents, strict=True)
            return chat.render([(tokens.escape(role), tokens.escape(c)) for (role, _), c in pairs])

        contents = [content for _, content in turns]
        positions = locate(tokens, render, contents)
        return Located(tokens.encode(render(contents)).ids[: positions[-1] + 1], positions)
    ids, lead = tokens.alone(context), len(tokens.lead)
    if chars is None:
        return Located(ids, range(lead, len(ids)))
    inside = locate(tokens, lambda contents: tokens.escape(contents[0]), [context], chars)
    return Located(ids, [lead + position for position in inside])
