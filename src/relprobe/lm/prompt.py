"""A paraphrase as one model reads it: the prompt around a context, and the answers' tokens."""

from typing import Any

from relprobe.config import Paraphrase
from relprobe.errors import InputError
from relprobe.lm.chat import Chat
from relprobe.lm.tokens import Tokens

_PLACE = "\ufdd2"  # marks where the context stands
_SAMPLE = "A text."


class Prompter:
    def __init__(self, tokens: Tokens, paraphrase: Paraphrase, answers: dict[str, str]) -> None:
        self.tokens, self.paraphrase, self.labels = tokens, paraphrase, list(answers)
        is_chat = paraphrase.template is None and tokens.tokenizer.chat_template
        self._chat = Chat(tokens.tokenizer) if is_chat else None
        self._lead = [] if is_chat else tokens.lead  # A chat template writes its own BOS.
        self.answers = self._resolve(answers)
        """For each answer, the tokens that are scored."""

    @property
    def form(self) -> str:
        if self.paraphrase.template is not None:
            return "plain template"
        if not self._chat:
            return "plain text, since the model has no chat template"
        if self._chat.has_system_role:
            return "chat template, with the prompt as the system message"
        return "chat template, with the prompt in the user's message"

    def render(self, context: str) -> str:
        """The prompt, with all but the chat template's own words escaped."""
        text = self._until_answer(context)
        # A space that the template puts before a reply is part of the reply's first token.
        return text.rstrip(" ") if self._chat and not self.paraphrase.cue else text

    def _until_answer(self, context: str) -> str:
        paraphrase, escape = self.paraphrase, self.tokens.escape
        if paraphrase.template is not None:
            return escape(paraphrase.template.replace("{context}", context))
        if not self._chat:
            return escape(f"{paraphrase.prompt}\n\n{context}\n{paraphrase.cue}")
        prompt, context = escape(paraphrase.prompt or ""), escape(context)
        if self._chat.has_system_role:
            turns = [("system", prompt), ("user", context)]
        else:
            turns = [("user", f"{prompt}\n\n{context}")]
        return self._chat.until_reply(turns) + escape(paraphrase.cue)

    def encode(self, context: str, answer: str = "") -> list[int]:
        return self._encoded(context, answer)[0]

    def is_spliced(self, context: str) -> bool:
        """Whether the prompt is tokenized in two pieces, to keep the tokens of f(s)."""
        return self.paraphrase.starts_with_context and self._encoded(context, "")[1]

    def _encoded(self, context: str, answer: str) -> tuple[list[int], bool]:
        tokens = self.tokens
        text = self.render(context) + tokens.escape(answer)
        whole = self._lead + tokens.encode(text).ids
        alone = tokens.alone(context) if self.paraphrase.starts_with_context else []
        if whole[: len(alone)] == alone:
            return whole, False
        rest = tokens.escape(tokens.unescape(text)[len(context) :])
        return alone + tokens.encode(rest, continues=True).ids, True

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
            "form": self.form,
            "labels": self.labels,
            "scoring": paraphrase.scoring,
            "answer_tokens": dict(zip(self.labels, shown, strict=True)),
            "answer_ids": dict(zip(self.labels, self.answers, strict=True)),
        }

    def _resolve(self, answers: dict[str, str]) -> list[list[int]]:
        text = self.render(_SAMPLE)
        gap = " " * (self.paraphrase.space and not text[-1].isspace())
        if self._chat and not self.paraphrase.cue:
            gap = self._until_answer(_SAMPLE).removeprefix(text)
        prompt, first = self.encode(_SAMPLE), self.paraphrase.scoring == "first"
        owner: dict[tuple[int, ...], str] = {}
        for answer in answers.values():
            whole = self.encode(_SAMPLE, gap + answer)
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
