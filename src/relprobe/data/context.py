"""A context as the model is given it: a text, which may carry its row's fields or its messages."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from relprobe.config.placeholders import fill
from relprobe.errors import InputError

if TYPE_CHECKING:
    import polars as pl

FIELD = "field:"  # the prefix of the columns that hold fields
REPLY_TOKENS = "reply_tokens"  # the column that holds the tokens of a generated reply
# This is about 500,000 tokens. A tokenizer needs 200 times a text's size in memory.
MAX_TEXT_BYTES = 2_000_000

Message = dict[str, Any]
"""A message as transformers' chat templates take it: a `role`, a `content`, and any other keys."""


def has_parts(content: Any) -> bool:
    """Whether a message's content is a list of parts that are all texts."""
    return isinstance(content, list) and all(
        isinstance(part, dict) and isinstance(part.get("text"), str) for part in content
    )


def words_of(message: Message) -> str:
    """A message's content as one text."""
    content = message["content"]
    if isinstance(content, str | None):
        return content or ""
    if has_parts(content):
        return "".join(part["text"] for part in content)
    return json.dumps(content, ensure_ascii=False)


def message_from(role: str, content: str) -> Message:
    return {"role": role, "content": content}


class Conversation(NamedTuple):
    messages: list[Message]
    tools: list[Any] | None = None

    def as_json(self) -> str:
        return json.dumps(self._asdict(), ensure_ascii=False)

    @classmethod
    def from_json(cls, stored: str) -> Self:
        return cls(**json.loads(stored))


class Context(str):
    """A text that carries its row's fields or its conversation."""

    fields: Mapping[str, str]
    conversation: Conversation | None
    template: str
    """The template that the text was filled in from, or `""`."""
    reply: tuple[int, ...]
    """The tokens of a reply that the model has generated after this context's prompt."""

    def __new__(
        cls,
        text: str,
        fields: Mapping[str, str] | None = None,
        conversation: Conversation | None = None,
        template: str = "",
        reply: Sequence[int] = (),
    ) -> Self:
        context = super().__new__(cls, text)
        context.fields = fields or {}
        context.conversation = conversation
        context.template = template
        context.reply = tuple(reply)
        return context

    def __eq__(self, other: object) -> bool:
        return (
            str.__eq__(self, other) is True  # It is NotImplemented if `other` is not a string.
            and self.fields == fields_of(other)
            and self.conversation == conversation_of(other)
            and self.reply == reply_of(other)
        )

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = str.__hash__


def fields_of(context: object) -> Mapping[str, str]:
    return getattr(context, "fields", {})


def conversation_of(context: object) -> Conversation | None:
    return getattr(context, "conversation", None)


def reply_of(context: object) -> tuple[int, ...]:
    return getattr(context, "reply", ())


def with_reply(context: str, reply: Sequence[int]) -> Context:
    template = getattr(context, "template", "")
    return Context(context, fields_of(context), conversation_of(context), template, reply)


def field_names(table: "pl.DataFrame") -> list[str]:
    return [name.removeprefix(FIELD) for name in table.columns if name.startswith(FIELD)]


def contexts_of(table: "pl.DataFrame") -> list[str]:
    """The table's texts, each as a `Context` if the table has fields, messages or replies."""
    names = field_names(table)
    if not names and {"messages", REPLY_TOKENS}.isdisjoint(table.columns):
        return table["text"].to_list()
    return [_context_of_row(row, names) for row in table.iter_rows(named=True)]


def _context_of_row(row: dict[str, Any], names: list[str]) -> Context:
    fields = {name: row[FIELD + name] for name in names}
    conversation = Conversation.from_json(row["messages"]) if "messages" in row else None
    template = row.get("template", "")
    return Context(row["text"], fields, conversation, template, row.get(REPLY_TOKENS, ()))


def check_length(text: str) -> None:
    size = len(text.encode(errors="replace"))
    if size > MAX_TEXT_BYTES:
        raise InputError(
            f"A text of {size:,} bytes is longer than the {MAX_TEXT_BYTES:,} that can be read."
        )


def places_of(context: str, field: str) -> list[range]:
    """The ranges of characters at which a field's value occurs in the context.

    These are the places where the template put it. Failing that, they are its occurrences as whole
    words, and failing that, all its occurrences.
    """
    fields = fields_of(context)
    value = fields[field]
    if not value:
        return []
    template = getattr(context, "template", "")
    placeholder = "{" + field + "}"
    # Cleaning may have stripped characters from the start of the filled template.
    n_stripped = fill(template, fields).find(context)
    if placeholder in template and n_stripped >= 0:
        places = []
        for match in re.finditer(re.escape(placeholder), template):
            text_before = fill(template[: match.start()], fields)
            start = len(text_before) - n_stripped
            places.append(range(start, start + len(value)))
        return places
    matches = list(re.finditer(rf"(?<!\w){re.escape(value)}(?!\w)", context))
    if not matches:
        matches = list(re.finditer(re.escape(value), context))
    return [range(match.start(), match.end()) for match in matches]
