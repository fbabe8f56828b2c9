"""A paraphrase as one model reads it: the prompt around a context, and the answers' tokens."""

from collections.abc import Sequence
from typing import Any

from relprobe.config import Paraphrase
from relprobe.config.values import fold
from relprobe.context import Context, Turn, fields_of, fill, turns_of
from relprobe.errors import InputError, located
from relprobe.lm import positions
from relprobe.lm.tokens import Tokens

_SAMPLE = "A text."


class Prompter:
    """The paraphrase's `shots` must already have been drawn, as its `examples`."""

    def __init__(
        self,
        tokens: Tokens,
        paraphrase: Paraphrase,
        answers: dict[str, str],
        fields: Sequence[str] = (),
        conversations: bool = False,
    ) -> None:
        self.tokens, self.paraphrase, self.labels = tokens, paraphrase, list(answers)
        self._chat = tokens.chat if paraphrase.template is None else None
        self._lead = [] if self._chat else tokens.lead  # A chat template writes its own BOS.
        self._words, self._fields, self._conversations = answers, list(fields), conversations
        by_label = {fold(label): answer for label, answer in answers.items()}
        self._examples = [
            (Context(own.context, own.fields), fill(by_label[fold(own.label)], own.fields))
            for own in paraphrase.examples
        ]
        self.answers_vary = paraphrase.answers_vary(self._fields)
        sample = Context(_SAMPLE, dict.fromkeys(fields, _SAMPLE))
        self.answers = [] if self.answers_vary else self._resolve(sample)
        """For each answer, the tokens that are scored, unless they vary with the row."""

    def answers_of(self, context: str) -> list[list[int]]:
        with located(f"the row {context[:60]!r}"):
            return self.answers or self._resolve(context)

    @property
    def form(self) -> str:
        if self.paraphrase.template is not None:
            return "plain template"
        if not self._chat:
            return "plain text, since the model has no chat template"
        if self._conversations:
            return "chat template, with the prompt as the user's next message"
        if self._as_system:
            return "chat template, with the prompt as the system message"
        return "chat template, with the prompt in the user's message"

    @property
    def _as_system(self) -> bool:
        """A prompt that differs from row to row cannot stand above the examples of other rows."""
        varies = any(f"{{{name}}}" in (self.paraphrase.prompt or "") for name in self._fields)
        return bool(self._chat and self._chat.has_system_role and not (varies and self._examples))

    def render(self, context: str) -> str:
        """The prompt, with all but the chat template's own words escaped."""
        text = self._until_answer(context)
        # A space that the template puts before a reply is part of the reply's first token.
        return text.rstrip(" ") if self._chat and not self.paraphrase.cue else text

    def _until_answer(self, context: str) -> str:
        escape = self.tokens.escape
        if self._chat:
            turns = [(escape(role), escape(words)) for role, words in self._turns(context)]
            return self._chat.until_reply(turns) + escape(self._filled("cue", context))
        solved = [self._joined(self._plain(own), answer) for own, answer in self._examples]
        between = "\n" if self.paraphrase.template else "\n\n"
        return escape(between.join([*solved, self._plain(context)]))

    def _filled(self, part: str, context: str) -> str:
        return fill(getattr(self.paraphrase, part), fields_of(context))

    def _joined(self, text: str, answer: str) -> str:
        return text + " " * (self.paraphrase.space and bool(text[-1:].strip())) + answer

    def _plain(self, context: str) -> str:
        if self.paraphrase.template is not None:
            return fill(self.paraphrase.template, {**fields_of(context), "context": context})
        prompt, cue = self._filled("prompt", context), self._filled("cue", context)
        first, second = (context, prompt) if turns_of(context) else (prompt, context)
        return f"{first}\n\n{second}\n{cue}"

    def _turns(self, context: str) -> list[Turn]:
        prompt = self._filled("prompt", context)
        if self._chat and (turns := turns_of(context)):
            if turns[-1][0] == "user" and not self._chat.lets_a_user_go_on:
                return [*turns[:-1], ("user", f"{turns[-1][1]}\n\n{prompt}")]
            return [*turns, ("user", prompt)]

        def asked(own: str) -> Turn:
            return "user", own if self._as_system else f"{self._filled('prompt', own)}\n\n{own}"

        found = [("system", prompt)] if self._as_system else []
        for own, answer in self._examples:
            found += [asked(own), ("assistant", self._joined(self._filled("cue", own), answer))]
        return [*found, asked(context)]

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

    def positions(self, context: str, chars: range | None = None) -> Sequence[int]:
        """Where the context's tokens, or those of these characters, stand in its prompt."""
        if self.paraphrase.starts_with_context:
            return positions.alone(self.tokens, "".join(context), chars).positions
        turns = turns_of(context) if self._chat else ()

        def render(contents: list[str]) -> str:
            if not turns:
                return self.render(Context(contents[0], fields_of(context), turns_of(context)))
            changed = tuple((role, own) for (role, _), own in zip(turns, contents, strict=True))
            return self.render(Context(context, fields_of(context), changed))

        contents = [content for _, content in turns] or [context]
        found = positions.locate(self.tokens, render, contents, chars)
        return [len(self._lead) + position for position in found]

    def span(self, context: str) -> range:
        found = self.positions(context)
        return range(found[0], found[-1] + 1)

    def describe(self) -> dict[str, Any]:
        """What is recorded of the prompt and the answers. `paraphrase` is enough to ask again."""
        paraphrase = self.paraphrase
        shown = [*map(self.tokens.show, self.answers)] or [[word] for word in self._words.values()]
        turns = (("user", "{context}"),) if self._conversations else ()
        return {
            "wording": paraphrase.template or f"{paraphrase.prompt} {{context}} {paraphrase.cue}",
            "prompt": self.tokens.unescape(self.render(Context("{context}", None, turns))),
            "form": self.form,
            "labels": self.labels,
            "scoring": paraphrase.scoring,
            "answer_tokens": dict(zip(self.labels, shown, strict=True)),
            "answer_ids": dict(zip(self.labels, self.answers, strict=False)),
            "paraphrase": paraphrase.model_dump(exclude_defaults=True) | {"answers": self._words},
            "fields": self._fields,
            "conversations": self._conversations,
        }

    def _resolve(self, context: str) -> list[list[int]]:
        text = self.render(context)
        gap = " " * (self.paraphrase.space and not text[-1].isspace())
        if self._chat and not self.paraphrase.cue:
            gap = self._until_answer(context).removeprefix(text)
        prompt, first = self.encode(context), self.paraphrase.scoring == "first"
        owner: dict[tuple[int, ...], str] = {}
        for answer in (fill(word, fields_of(context)) for word in self._words.values()):
            if not answer:
                raise InputError("An answer is empty.")
            whole = self.encode(context, gap + answer)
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
