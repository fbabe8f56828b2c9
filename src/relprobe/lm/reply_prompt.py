"""The prompt of a paraphrase that has `generate`: before the reply, along it, and after it."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

from relprobe.config import Paraphrase
from relprobe.config.placeholders import fill
from relprobe.config.queries import CONTEXT
from relprobe.data.context import fields_of, reply_of
from relprobe.data.reply_parts import THOUGHT_END, THOUGHT_START, tokens_up_to
from relprobe.errors import InputError
from relprobe.lm.positions import Located
from relprobe.lm.prompt import Prompter
from relprobe.lm.tokens import Tokens


def prompter_of(
    tokens: Tokens,
    paraphrase: Paraphrase,
    answers: dict[str, str],
    fields: Sequence[str] = (),
    conversations: bool = False,
) -> Prompter:
    """The prompter of any paraphrase."""
    prompter_class = ReplyPrompter if paraphrase.generate else Prompter
    return prompter_class(tokens, paraphrase, answers, fields, conversations)


class ReplyPrompter(Prompter):
    """Builds prompts that end where the reply starts, and so hold neither cue nor answers.

    A context that carries a reply is encoded with that reply's tokens after its prompt.
    """

    def __init__(
        self,
        tokens: Tokens,
        paraphrase: Paraphrase,
        answers: dict[str, str],
        fields: Sequence[str] = (),
        conversations: bool = False,
    ) -> None:
        assert paraphrase.generate
        self.generation = paraphrase.generate
        self.whole_paraphrase = paraphrase
        self._model_tokens = tokens
        self._answers_by_label = answers
        example_replies = {example.label: example.label for example in paraphrase.examples}
        super().__init__(tokens, paraphrase.before_reply(), example_replies, fields, conversations)
        self.labels = list(answers)
        if paraphrase.grade:
            self._check_thoughts_are_marked()
        # A mistake in the cue or the answers shows here, before any reply is written.
        self.cue_prompter = self._prompter_of_cue() if paraphrase.cue else None
        """A prompter that ends in the cue, and so has the answers' tokens."""

    def _prompter_of_cue(self) -> Prompter:
        keys = {"answers", "space", "scoring", "normalise"}
        template = f"{CONTEXT}\n{self.whole_paraphrase.cue}"
        paraphrase = Paraphrase(template=template, **self.whole_paraphrase.model_dump(include=keys))
        return Prompter(self.tokens, paraphrase, self._answers_by_label, self._fields)

    def _check_thoughts_are_marked(self) -> None:
        """Refuse a thinking mode whose thoughts a grade would take for the answer."""
        template = str(self.tokens.tokenizer.chat_template)
        has_thinking_mode = "enable_thinking" in template or "reasoning_effort" in template
        if self._thinks and has_thinking_mode and THOUGHT_END not in template:
            raise InputError(
                f"This chat template does not end its thinking with `{THOUGHT_END}`, so a `grade` "
                "cannot tell it from the answer. Use a `cue` and `answers`, or turn `thinking` off."
            )

    def _tokenize_answers(self, context: str) -> list[list[int]]:
        return []  # No answer follows the prompt.

    def encode(self, context: str, answer: str = "") -> list[int]:
        return super().encode(context, answer) + list(reply_of(context))

    def reply_span(self, context: str, share: float) -> Located:
        """The prompt and the reply, with the positions of this share of the reply.

        If that holds no token, it is the position before the reply.
        """
        ids = self.encode(context)
        n_reply = len(reply_of(context))
        start = len(ids) - n_reply
        positions = range(start, start + tokens_up_to(share, n_reply))
        return Located(ids, positions or [start - 1])

    def with_cue(self, context: str) -> list[int]:
        """The tokens of the prompt, of the context's reply, and of the cue on a new line."""
        reply = self.tokens.text_of(list(reply_of(context)))
        line_break = "" if reply.endswith("\n") else "\n"
        cue = self.tokens.escape(line_break + self._cue(context))
        return self.encode(context) + self.tokens.encode(cue, continues=True).ids

    def with_cue_at_once(self, context: str) -> list[int]:
        """The tokens of the prompt with thinking off, and of the cue as the start of the reply."""
        prompter = self._without_thinking
        return prompter.encode(context, prompter._gap_before_answer(context) + self._cue(context))

    def _cue(self, context: str) -> str:
        return fill(self.whole_paraphrase.cue, fields_of(context))

    @cached_property
    def _without_thinking(self) -> Prompter:
        generation = self.generation.model_copy(update={"thinking": False})
        paraphrase = self.paraphrase.model_copy(update={"generate": generation})
        return ReplyPrompter(
            self._model_tokens, paraphrase, {}, self._fields, self._has_conversations
        )

    def longest_row(self, context: str, with_reply: bool) -> int:
        """The most tokens that the model reads for this context, without or with its reply."""
        if not with_reply:
            return len(self.encode(context))
        if not self.cue_prompter:
            return len(self.encode(context)) + self.generation.max_tokens
        longest_answer = max(map(len, self.cue_prompter.answers_of(context)))
        return len(self.with_cue(context)) + self.generation.max_tokens + longest_answer

    def row_counts(self, contexts: Sequence[str]) -> dict[str, int]:
        if not self.cue_prompter:
            return super().row_counts(contexts)
        counts = self.cue_prompter.row_counts(contexts)
        return counts | {"spliced_rows": sum(map(self.is_spliced, contexts))}

    def describe(self) -> dict[str, Any]:
        paraphrase = self.whole_paraphrase
        prompt = self.shown_prompt()
        record = {
            "wording": paraphrase.outline,
            "prompt": prompt,
            "form": self.form,
            "labels": self.labels,
            "scoring": paraphrase.scoring,
            "answer_tokens": {},
            "answer_ids": {},
            "paraphrase": paraphrase.model_dump(exclude_defaults=True)
            | {"answers": self._answers_by_label or None},
            "fields": self._fields,
            "conversations": self._has_conversations,
            "starts_in_thought": self._thinks and prompt.rstrip().endswith(THOUGHT_START),
        }
        if self.cue_prompter:
            of_cue = self.cue_prompter.describe()
            record |= {key: of_cue[key] for key in ("answer_tokens", "answer_ids")}
        return record
