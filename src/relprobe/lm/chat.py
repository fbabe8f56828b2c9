"""A model's chat template: a conversation as text, up to the place where the reply starts."""

import re
from collections.abc import Sequence
from datetime import datetime
from functools import cached_property
from typing import Any, NamedTuple

from relprobe.data.context import Message, has_parts, message_from, words_of
from relprobe.errors import InputError

# Templates that write today's date into the prompt get the one that Llama-3.1's defaults to.
_DATE = datetime(2024, 7, 26)
DATE_STRING = _DATE.strftime("%d %b %Y")
_CLOCK_CALL = re.compile(r"""strftime_now\(\s*(['"])(?P<format>.*?)\1\s*\)""")
# These marks show where a template puts a message. Unicode reserves them for internal use.
_MESSAGE_MARK = "\ufdd3"
_REPLY_MARK = "\ufdd4"
_SAMPLE_QUESTION = message_from("user", "A text.")
_SAMPLE_REPLY = message_from("assistant", "A reply.")

Tools = list[Any] | None


class DroppedRoles(NamedTuple):
    """The roles of a conversation's messages that a template leaves out."""

    without_query: list[str]
    with_query: list[str]


class _Endings(NamedTuple):
    """What a template writes after the last message."""

    generation_prompt: str
    reply_opening: str
    """All the text before the first word of a reply."""


class Chat:
    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = tokenizer
        self._template = _with_fixed_date(tokenizer.get_chat_template())
        self._dropped_by_order: dict[tuple[tuple[str, bool], ...], DroppedRoles] = {}

    def dropped_roles(self, messages: Sequence[Message]) -> DroppedRoles:
        """The roles that the template leaves out, without and with a query after the messages.

        This depends only on the order of the roles and tool calls, so it is cached by that order.
        """
        order = tuple((message["role"], "tool_calls" in message) for message in messages)
        if order not in self._dropped_by_order:
            query = [] if messages[-1]["role"] == "user" else [_SAMPLE_QUESTION]
            self._dropped_by_order[order] = DroppedRoles(
                without_query=self._roles_left_out(messages, []),
                with_query=self._roles_left_out(messages, query),
            )
        return self._dropped_by_order[order]

    def _roles_left_out(self, messages: Sequence[Message], following: list[Message]) -> list[str]:
        """The roles of the `messages` that are not rendered when `following` comes after them.

        Messages with tool calls do not count, as some templates show the call instead of the text.
        """
        marks = {
            index: f"{_MESSAGE_MARK}{index}{_MESSAGE_MARK}"
            for index, message in enumerate(messages)
            if "tool_calls" not in message
        }
        marked_messages = [
            message | {"content": marks.get(index, message["content"])}
            for index, message in enumerate(messages)
        ]
        try:
            text = self.render([*marked_messages, *following])
        except InputError:
            if not following:
                raise
            return self._roles_left_out(messages, [])
        roles = [messages[index]["role"] for index, mark in marks.items() if mark not in text]
        return list(dict.fromkeys(roles))

    def _shows_before_question(self, role: str) -> bool:
        """Whether the template shows a message of this role that precedes a user's message.

        A template that does not support this raises an error, or leaves the message out.
        """
        try:
            text = self.apply([message_from(role, _MESSAGE_MARK), _SAMPLE_QUESTION])
        except InputError:
            return False
        return _MESSAGE_MARK in text

    @cached_property
    def has_system_role(self) -> bool:
        return self._shows_before_question("system")

    @cached_property
    def allows_consecutive_user_messages(self) -> bool:
        """This is false for templates that require the roles to alternate."""
        return self._shows_before_question("user")

    @cached_property
    def accepts_parts(self) -> bool:
        """Whether the template accepts a content that is a list of text parts.

        Other templates fail on such a content, or print it as a Python list.
        """
        plain = [_SAMPLE_QUESTION, _SAMPLE_REPLY]
        in_parts = [
            message | {"content": [{"type": "text", "text": message["content"]}]}
            for message in plain
        ]
        try:
            return self.apply(in_parts) == self.apply(plain)
        except InputError:
            return False

    @cached_property
    def frame(self) -> str:
        """A short rendered conversation, which shows the markup that separates the turns."""
        messages = [_SAMPLE_QUESTION, _SAMPLE_REPLY, _SAMPLE_QUESTION]
        try:
            return self.apply(messages, add_generation_prompt=True)
        except InputError:
            return self._template

    def until_reply(self, messages: Sequence[Message], tools: Tools = None) -> str:
        """The rendered conversation, followed by all the text before the first word of a reply."""
        generation_prompt, reply_opening = self._endings
        text = self.render(messages, tools, add_generation_prompt=True)
        if not text.endswith(generation_prompt):
            raise InputError("The chat template starts its replies in more than one way.")
        return text.removesuffix(generation_prompt) + reply_opening

    def until_thought(self, messages: Sequence[Message], tools: Tools = None) -> str:
        """The rendered conversation, with the generation prompt of the thinking mode."""
        return self.render(messages, tools, add_generation_prompt=True, thinks=True)

    def render(
        self,
        messages: Sequence[Message],
        tools: Tools = None,
        add_generation_prompt: bool = False,
        thinks: bool = False,
    ) -> str:
        """The conversation as text.

        Messages go to the template unchanged, except that a content that it cannot take is turned
        into a string. Thinking is turned on or off only together with the generation prompt.
        """
        thinking = thinks if add_generation_prompt else None
        if any(has_parts(message["content"]) for message in messages) and not self.accepts_parts:
            messages = [
                _with_string_content(message) if has_parts(message["content"]) else message
                for message in messages
            ]
        try:
            return self.apply(messages, tools, add_generation_prompt, thinking)
        except InputError:
            if all(isinstance(message["content"], str) for message in messages):
                raise
        messages = [_with_string_content(message) for message in messages]
        return self.apply(messages, tools, add_generation_prompt, thinking)

    def apply(
        self,
        messages: Sequence[Message],
        tools: Tools = None,
        add_generation_prompt: bool = False,
        thinking: bool | None = False,
    ) -> str:
        """The template's output for the messages. If `thinking` is `None`, its default applies."""
        thinking_option = {} if thinking is None else {"enable_thinking": thinking}
        try:
            text: str = self._tokenizer.apply_chat_template(
                list(messages),
                tools=tools,
                chat_template=self._template_for(tools),
                tokenize=False,
                add_generation_prompt=add_generation_prompt,
                date_string=DATE_STRING,
                **thinking_option,
            )
        except MemoryError:
            raise
        except Exception as error:  # A template is a program, and may fail in any way.
            raise InputError(f"The model's chat template refuses the messages: {error}") from None
        return text

    def _template_for(self, tools: Tools) -> str:
        """The template to use. Some models have a separate one for conversations with tools."""
        if not tools:
            return self._template
        return _with_fixed_date(self._tokenizer.get_chat_template(tools=tools))

    @cached_property
    def _endings(self) -> _Endings:
        """The generation prompt, and the opening of a reply.

        The opening comes from rendering a reply. Only that ending is taken, since some templates
        render the earlier turns differently once there is a reply: Mistral's drops the system
        message.
        """
        generation_prompt = self._text_after_question(add_generation_prompt=True)
        rendered_reply = self._text_after_question(message_from("assistant", _REPLY_MARK))
        shows_replies = _REPLY_MARK in rendered_reply
        opening = rendered_reply.partition(_REPLY_MARK)[0]
        # Some templates open a thinking block even when thinking is off, so it is closed here.
        if generation_prompt.rstrip().endswith("<think>"):
            return _Endings(generation_prompt, generation_prompt + "\n</think>\n\n")
        if self._turns_thinking_off(generation_prompt, opening) or not shows_replies:
            return _Endings(generation_prompt, generation_prompt)
        return _Endings(generation_prompt, opening)

    def _turns_thinking_off(self, generation_prompt: str, reply_opening: str) -> bool:
        """Whether the generation prompt is a reply's opening and markup that turns thinking off."""
        if not generation_prompt.startswith(reply_opening):
            return False
        # The usual markup is an empty thinking block with its closing tag.
        if "</" in generation_prompt.removeprefix(reply_opening):
            return True
        with_thinking = self._text_after_question(add_generation_prompt=True, thinking=True)
        return generation_prompt != with_thinking

    def _text_after_question(
        self, *replies: Message, add_generation_prompt: bool = False, thinking: bool = False
    ) -> str:
        """What the template writes after the content of a user's message."""
        messages = [message_from("user", _MESSAGE_MARK), *replies]
        text = self.apply(messages, None, add_generation_prompt, thinking)
        return text.rpartition(_MESSAGE_MARK)[2]


def _with_fixed_date(template: str) -> str:
    """The template with each call of `strftime_now` replaced by the formatted `_DATE`.

    transformers gives templates the real clock under that name, and has no way to override it.
    """
    for call, date in fixed_dates(template).items():
        template = template.replace(call, date)
    return template


def fixed_dates(template: str) -> dict[str, str]:
    """For each call of `strftime_now` in a template, the literal that takes its place."""
    calls = _CLOCK_CALL.finditer(template)
    return {call[0]: repr(_DATE.strftime(call["format"])) for call in calls}


def _with_string_content(message: Message) -> Message:
    return message | {"content": words_of(message)}
