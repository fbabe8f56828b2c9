"""A model's chat template: a conversation as text, up to the place where the reply starts."""

import re
from collections.abc import Sequence
from datetime import datetime
from functools import cached_property
from typing import Any

from jinja2 import TemplateError

from relprobe.context import Turn
from relprobe.errors import InputError

# Templates that write today's date into the prompt get the one that Llama-3.1's defaults to.
_DATE = datetime(2024, 7, 26)
_ASKED, _REPLY = "\ufdd3", "\ufdd4"  # Unicode reserves these for a program's internal use.


class Chat:
    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = tokenizer
        # transformers gives a template the clock as `strftime_now`, and takes no other.
        self._template = re.sub(
            r"""strftime_now\(\s*(['"])(.*?)\1\s*\)""",
            lambda call: repr(_DATE.strftime(call[2])),
            tokenizer.get_chat_template(),
        )

    @cached_property
    def has_system_role(self) -> bool:
        """A template without one raises an error, or leaves the message out."""
        try:
            return _ASKED in self.render([("system", _ASKED), ("user", "A text.")])
        except InputError:
            return False

    @cached_property
    def lets_a_user_go_on(self) -> bool:
        """Some templates insist that the roles alternate."""
        try:
            return _ASKED in self.render([("user", _ASKED), ("user", "A text.")])
        except InputError:
            return False

    def until_reply(self, turns: Sequence[Turn]) -> str:
        """The conversation, and all that stands between its last message and a reply's words."""
        invitation, opening = self._endings
        text = self.render(turns, invite=True)
        if not text.endswith(invitation):
            raise InputError("The chat template starts its replies in more than one way.")
        return text.removesuffix(invitation) + opening

    def render(self, turns: Sequence[Turn], invite: bool = False, thinking: bool = False) -> str:
        try:
            return str(
                self._tokenizer.apply_chat_template(
                    [{"role": role, "content": content} for role, content in turns],
                    chat_template=self._template,
                    tokenize=False,
                    add_generation_prompt=invite,
                    enable_thinking=thinking,
                    date_string=_DATE.strftime("%d %b %Y"),
                )
            )
        except TemplateError as error:
            raise InputError(f"The model's chat template refuses the prompt: {error}") from None

    @cached_property
    def _endings(self) -> tuple[str, str]:
        """After the last message: the generation prompt, and what leads up to a reply's words.

        The second comes from rendering a reply. Only that ending is taken, since some templates
        treat the earlier turns otherwise once there is a reply: Mistral's drops the system message.
        """

        def ending(*reply: Turn, **options: bool) -> str:
            return self.render([("user", _ASKED), *reply], **options).rpartition(_ASKED)[2]

        invitation = ending(invite=True)
        opening, shows_replies, _ = ending(("assistant", _REPLY)).partition(_REPLY)
        if invitation.rstrip().endswith("<think>"):  # Some open it whatever they are told.
            return invitation, invitation + "\n</think>\n\n"
        # An empty, closed block of thought is how a generation prompt turns thinking off.
        skips_thought = invitation.startswith(opening) and (
            "</" in invitation.removeprefix(opening)
            or invitation != ending(invite=True, thinking=True)
        )
        return invitation, opening if shows_replies and not skips_thought else invitation
