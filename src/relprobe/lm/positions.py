"""Which tokens of a sequence belong to a context, or to a part of it."""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from relprobe.data.context import Conversation, Message, conversation_of
from relprobe.errors import InputError
from relprobe.lm.tokens import Tokens

# This mark shows where a template puts a text. Unicode reserves it for internal use.
_MARK = "\ufdd2"
_SENDER_KEYS = ("role", "name", "tool_call_id")  # These keys say whom a message is from.


class Located(NamedTuple):
    """A sequence of tokens, and the positions of a span within it."""

    ids: list[int]
    positions: Sequence[int]

    def ids_through_span(self) -> list[int]:
        """The tokens up to and including the last one of the span."""
        return self.ids[: self.positions[-1] + 1]

    def first_read(self, pool: str) -> int:
        """The first position whose vector this pool takes in."""
        return self.positions[-1] if pool == "last" else self.positions[0]

    def after(self, leading: list[int]) -> "Located":
        """The same span, with these tokens put before the sequence."""
        return Located(leading + self.ids, [len(leading) + position for position in self.positions])


def off_the_sink(tokens: Tokens, located: Located) -> Located:
    """The same span without position 0, which models use as an attention sink.

    The vector there is about a hundred times the usual length. If nothing else would be left to
    read, a neutral token goes first.
    """
    ids, positions = located
    if not positions or positions[0] > 0:
        return located
    if len(positions) > 1:
        return Located(ids, positions[1:])
    return located.after(tokens.neutral)


def ids_alone(tokens: Tokens, context: str) -> list[int]:
    """The tokens of a context alone. A conversation ends at the last token of its last message."""
    conversation = conversation_of(context)
    if not conversation or not tokens.chat:
        return tokens.alone(context)
    rendering = _Rendering(tokens, _renderer(tokens), conversation)
    for index in reversed(range(len(conversation.messages))):
        if positions := rendering.positions([index]):
            return rendering.encoded.ids[: positions[-1] + 1]
    return []


def alone(
    tokens: Tokens, context: str, chars: range | None = None, messages: Sequence[int] = ()
) -> Located:
    """The tokens that `ids_alone` gives, with the positions of the context or of a part of it.

    The part is the `chars` of a text, or the `messages` with these indices in a chat.
    """
    ids = ids_alone(tokens, context)
    conversation = conversation_of(context)
    if conversation and tokens.chat:
        positions = locate_messages(tokens, _renderer(tokens), conversation, messages)
        return Located(ids, [position for position in positions if position < len(ids)])
    lead_length = len(tokens.lead)
    if chars is None:
        return Located(ids, range(lead_length, len(ids)))
    positions = locate_text(tokens, tokens.escape, context, chars)
    return Located(ids, [lead_length + position for position in positions])


def locate_text(
    tokens: Tokens, render: Callable[[str], str], content: str, chars: range | None = None
) -> list[int]:
    """The tokens of `render(content)` that hold the content, or these characters of it.

    Rendering a mark instead of the content shows where the template first puts the content.
    """
    text = render(content)
    preamble, mark, _ = render(_MARK).partition(_MARK)
    # A template may strip the whitespace around the content.
    matching_forms = [
        form
        for form in (content, content.strip())
        if text.startswith(tokens.escape(form), len(preamble))
    ]
    if not mark or not matching_forms:
        raise InputError(f"The chat template rewrites the context {content[:80]!r}.")
    shown_content = matching_forms[0]

    def offset_of(index: int) -> int:
        """Where an index into the shown content lies among the offsets of the text's tokens."""
        index_in_text = len(preamble) + len(tokens.escape(shown_content[:index]))
        return tokens.position(text, index_in_text)

    if chars:
        n_stripped = content.index(shown_content)
        start = offset_of(chars.start - n_stripped)
        stop = offset_of(chars.stop - n_stripped)
    else:
        start = offset_of(0)
        stop = offset_of(len(shown_content))
    return _overlapping(tokens.encode(text).offsets, start, stop)


def locate_messages(
    tokens: Tokens,
    render: Callable[[Conversation], str],
    conversation: Conversation,
    indices: Sequence[int] = (),
) -> list[int]:
    """The tokens of `render(conversation)` that hold these or all messages, without the markup."""
    all_indices = range(len(conversation.messages))
    return _Rendering(tokens, render, conversation).positions(indices or all_indices)


def _renderer(tokens: Tokens) -> Callable[[Conversation], str]:
    """A function that escapes a conversation and renders it with the chat template."""

    def render(conversation: Conversation) -> str:
        assert tokens.chat
        return tokens.chat.render(*tokens.escape_conversation(conversation))

    return render


def _common_prefix_length(first: str, second: str) -> int:
    """The number of characters that both texts start with."""
    lengths = range(1, min(len(first), len(second)) + 1)
    return bisect_left(lengths, True, key=lambda length: first[:length] != second[:length])


def _common_suffix_length(first: str, second: str) -> int:
    """The number of characters that both texts end with."""
    return _common_prefix_length(first[::-1], second[::-1])


def _overlapping(offsets: list[tuple[int, int]], start: int, stop: int) -> list[int]:
    """The positions of the tokens that overlap the characters from `start` up to `stop`."""
    return [index for index, (left, right) in enumerate(offsets) if left < stop and right > start]


class _Rendering:
    """A rendered conversation, in which messages can be located.

    A message is the part of the text that changes when that message is replaced. This works no
    matter how the template quotes, trims, moves or drops a message's parts.
    """

    def __init__(
        self, tokens: Tokens, render: Callable[[Conversation], str], conversation: Conversation
    ) -> None:
        self._tokens = tokens
        self._render = render
        self._conversation = conversation
        self._text = render(conversation)
        self.encoded = tokens.encode(self._text)

    def positions(self, message_indices: Iterable[int]) -> list[int]:
        """The positions of the tokens that belong to any of these messages."""
        positions: set[int] = set()
        for index in message_indices:
            positions.update(self._positions_of(index))
        return sorted(positions)

    def _positions_of(self, index: int) -> list[int]:
        text = self._text
        marked_text = self._render_with_mark(index)
        start = _common_prefix_length(text, marked_text)
        stop = len(text) - _common_suffix_length(text[start:], marked_text[start:])
        if start == stop:
            return []
        start_offset = self._tokens.position(text, start)
        stop_offset = self._tokens.position(text, stop)
        positions = _overlapping(self.encoded.offsets, start_offset, stop_offset)
        # Some templates close a turn with a different token when it holds a tool call.
        while positions and self.encoded.ids[positions[-1]] in self._tokens.special:
            positions.pop()
        return positions

    def _render_with_mark(self, index: int) -> str:
        """The conversation as text, with the mark instead of all that one message says."""
        message = self._conversation.messages[index]
        sender = {key: message[key] for key in _SENDER_KEYS if key in message}
        try:
            return self._render_replacing(index, sender | {"content": _MARK})
        except InputError:  # Some templates require a tool call before a tool's result.
            marked_function = {"name": _MARK, "arguments": {_MARK: _MARK}}
            calls = [
                call | {"type": "function", "function": marked_function}
                for call in message.get("tool_calls", ())
            ]
            content = _MARK if message["content"] else message["content"]
            return self._render_replacing(index, sender | {"content": content, "tool_calls": calls})

    def _render_replacing(self, index: int, replacement: Message) -> str:
        messages = list(self._conversation.messages)
        messages[index] = replacement
        return self._render(self._conversation._replace(messages=messages))
