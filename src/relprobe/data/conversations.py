"""Parsing conversations from a file's cells, and writing them as text for n-grams and display."""

import json
from typing import Any

from relprobe.data.context import Conversation, Message, has_parts, words_of
from relprobe.errors import InputError

_SHAREGPT_ROLES = {"human": "user", "gpt": "assistant"}
# The keys under which different vendors store a model's reasoning. Other keys may hold a rating or
# a time, which n-grams must not see and which must not keep equal conversations apart.
_REASONING_KEYS = ("reasoning_content", "reasoning", "thinking", "thought", "tool_plan")


def read_conversation(messages_cell: str, tools_cell: str = "", strip: bool = True) -> Conversation:
    """Parse a conversation and its tools from JSON.

    With `strip`, each message's content is cleaned as a plain text is. All other keys are kept.
    """
    try:
        raw_messages = json.loads(messages_cell or "[]")
        messages = [_normalised_message(raw_message, strip) for raw_message in raw_messages]
        json.dumps(messages, ensure_ascii=False).encode()  # This fails on a lone surrogate.
    except RecursionError:
        raise InputError("the conversation's JSON is nested too deeply.") from None
    except UnicodeEncodeError:
        raise InputError("the conversation holds an incomplete Unicode character.") from None
    except (ValueError, TypeError, KeyError, AttributeError):
        raise InputError(
            f"{messages_cell[:80]!r} is not a conversation. Write a list of objects, each with a "
            "`role` and a `content`, or with ShareGPT's `from` and `value`."
        ) from None
    return Conversation(messages, _parsed_tools(tools_cell))


def _normalised_message(raw_message: dict[str, Any], strip: bool) -> Message:
    """The message with a `role` and a `content`, also if it is in ShareGPT's format."""
    # A table gives every message all keys, with null for those that it does not have.
    message = {key: value for key, value in raw_message.items() if value is not None}
    if "role" in message:
        role = message.pop("role").strip().lower()
        content = message.pop("content", None)
    else:
        speaker = message.pop("from").strip().lower()
        role = _SHAREGPT_ROLES.get(speaker, speaker)
        content = message.pop("value", None)
    if not any(key in raw_message for key in ("content", "value", "tool_calls")):
        raise KeyError("content")
    if isinstance(content, list) and role != "tool" and not has_parts(content):
        raise InputError("a message has a part that is not text, such as an image.")
    if isinstance(content, str) and strip:
        content = content.replace("\r\n", "\n").strip()
    elif not isinstance(content, str | list | dict | None):
        content = json.dumps(content)  # The content is a bare number.
    return {"role": role, "content": content, **message}


def _parsed_tools(cell: str) -> list[Any] | None:
    try:
        tools = json.loads(cell or "null")
    except (ValueError, RecursionError):
        tools = cell
    if not isinstance(tools, list | None):
        raise InputError(
            f"{cell[:80]!r} is not a list of tools. If that column means something else, set "
            '`tools: ""`.'
        )
    return tools or None


def as_text(conversation: Conversation) -> str:
    """The messages' contents, reasoning and tool calls as one text, or `""` if there are none."""
    bodies = [body_of(message) for message in conversation.messages]
    if not "".join(bodies).strip():
        return ""
    roles = [message["role"] for message in conversation.messages]
    lines = [f"{role}: {body}" for role, body in zip(roles, bodies, strict=True)]
    if conversation.tools:
        lines.insert(0, f"tools: {_text_or_json(conversation.tools)}")
    return "\n".join(lines)


def body_of(message: Message) -> str:
    """A message's reasoning, content and tool calls as one text."""
    reasoning = [
        f"[{key}: {_text_or_json(message[key])}]" for key in _REASONING_KEYS if message.get(key)
    ]
    calls = [f"[call: {_text_or_json(call)}]" for call in _tool_calls(message)]
    pieces = [*reasoning, words_of(message), *calls]
    return " ".join(piece for piece in pieces if piece)


def _tool_calls(message: Message) -> list[Any]:
    """The message's tool calls without their ids, which differ between equal calls."""
    calls = message.get("tool_calls") or message.get("function_call") or []
    if not isinstance(calls, list):
        calls = [calls]
    return [call.get("function", call) if isinstance(call, dict) else call for call in calls]


def _text_or_json(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
