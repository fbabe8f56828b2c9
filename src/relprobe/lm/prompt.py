"""A paraphrase as one model reads it: the prompt around a context, and the answers' tokens."""

import re
from datetime import datetime
from functools import cached_property
from typing import Any

from jinja2 import TemplateError

from relprobe.config import Paraphrase
from relprobe.errors import InputError
from relprobe.lm.tokens import Tokens

# Templates that write today's date into the prompt get the one that Llama-3.1's defaults to.
_DATE = datetime(2024, 7, 26)
_PLACE = "\ufdd2"  # marks where the context stands
_SAMPLE = "A text."


class Prompter:
    def __init__(self, tokens: Tokens, paraphrase: Paraphrase, answers: dict[str, str]) -> None:
        self.tokens, self.paraphrase, self.labels = tokens, paraphrase, list(answers)
        self._chat = paraphrase.template is None and bool(tokens.tokenizer.chat_template)
        self._lead = [] if self._chat else tokens.lead  # A chat template writes its own BOS.
        self.answers = self._resolve(answers)
        """For each answer, the tokens that are scored."""

    def render(self, context: str) -> str:
        """The prompt, with all but the chat template's own words escaped."""
        paraphrase, escape = self.paraphrase, self.tokens.escape
        if paraphrase.template is not None:
            return escape(paraphrase.template.replace("{context}", context))
        if not self._chat:
            return escape(f"{paraphrase.prompt}\n\n{context}\n{paraphrase.cue}")
        prompt, context = escape(paraphrase.prompt or ""), escape(context)
        if self._has_system_role:
            chat = self._template(system=prompt, user=context)
        else:
            chat = self._template(user=f"{prompt}\n\n{context}")
        if chat.rstrip().endswith("<think>"):  # Some templates open it whatever they are told.
            chat += "\n</think>\n\n"
        return chat + escape(paraphrase.cue)

    def encode(self, context: str, answer: str = "") -> list[int]:
        tokens = self.tokens
        if self.paraphrase.starts_with_context:
            rest = str(self.paraphrase.template).removeprefix("{context}")
            rest = rest.replace("{context}", context) + answer
            return tokens.alone(context) + tokens.encode(tokens.escape(rest)).ids
        return self._lead + tokens.encode(self.render(context) + tokens.escape(answer)).ids

    def span(self, context: str) -> range:
        """The positions of the context's tokens in its prompt."""
        if self.paraphrase.starts_with_context:
            return range(len(self._lead), len(self.tokens.alone(context)))
        prompt, own = self.render(context), self.tokens.escape(context)
        first = self.render(_PLACE).index(_PLACE)
        if not prompt.startswith(own, first):
            raise InputError(f"The chat template rewrites the context {context!r}.")
        start, end = (self.tokens.position(prompt, at) for at in (first, first + len(own)))
        offsets = enumerate(self.tokens.encode(prompt).offsets, len(self._lead))
        inside = [index for index, (left, right) in offsets if left < end and right > start]
        return range(inside[0], inside[-1] + 1)

    def describe(self) -> dict[str, Any]:
        """What is recorded of the prompt and the answers."""
        paraphrase, shown = self.paraphrase, map(self.tokens.show, self.answers)
        return {
            "wording": paraphrase.template or f"{paraphrase.prompt} {{context}} {paraphrase.cue}",
            "prompt": self.tokens.unescape(self.render("{context}")),
            "scoring": paraphrase.scoring,
            "answer_tokens": dict(zip(self.labels, shown, strict=True)),
            "answer_ids": dict(zip(self.labels, self.answers, strict=True)),
        }

    def _template(self, **messages: str) -> str:
        return str(
            self.tokens.tokenizer.apply_chat_template(
                [{"role": role, "content": content} for role, content in messages.items()],
                chat_template=self._dated_template,
                tokenize=False,
                add_generation_prompt=True,
                enable_thinking=False,
                date_string=_DATE.strftime("%d %b %Y"),
            )
        )

    @cached_property
    def _dated_template(self) -> str:
        """transformers gives a template the clock as `strftime_now`, and takes no other."""
        template = self.tokens.tokenizer.get_chat_template()
        clock = r"""strftime_now\(\s*(['"])(.*?)\1\s*\)"""
        return re.sub(clock, lambda call: repr(_DATE.strftime(call[2])), template)

    @cached_property
    def _has_system_role(self) -> bool:
        """A template without one raises an error, or leaves the message out."""
        try:
            return _PLACE in self._template(system=_PLACE, user=_SAMPLE)
        except TemplateError:
            return False

    def _resolve(self, answers: dict[str, str]) -> list[list[int]]:
        spaced = self.paraphrase.space and not self.render(_SAMPLE)[-1].isspace()
        prompt, first = self.encode(_SAMPLE), self.paraphrase.scoring == "first"
        owner: dict[tuple[int, ...], str] = {}
        for answer in answers.values():
            whole = self.encode(_SAMPLE, " " * spaced + answer)
            if whole[: len(prompt)] != prompt or len(whole) == len(prompt):
                raise InputError(
                    f"The answer `{answer}` merges with the prompt's last token, "
                    f"{self.tokens.show(prompt[-1:])[0]!r}, so it has no token of its own. End the "
                    "`cue` or `template` with a word or a colon and no space, and leave `space` on."
                )
            added = tuple(whole[len(prompt) :][: 1 if first else None])
            if added in owner:
                shared = "".join(self.tokens.show(list(added)))
                raise InputError(
                    f"The answers `{owner[added]}` and `{answer}` "
                    + (
                        f"share their first token, {shared!r}. Reword one, or set "
                        "`scoring: sequence` to score all of their tokens."
                        if first and owner[added] != answer
                        else "have the same tokens. Give each label an answer of its own."
                    )
                )
            owner[added] = answer
        for added, answer in owner.items():
            if "".join(self.tokens.show(list(added))) in ("", " "):
                raise InputError(
                    f"The first token of the answer `{answer}` is a bare space, which any number "
                    "or rare word starts with. Reword it, or set `scoring: sequence`."
                )
        return [list(added) for added in owner]
