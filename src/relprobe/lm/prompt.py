"""A paraphrase as one model reads it: the prompt around a context, and the answers' tokens."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from relprobe.config import Paraphrase
from relprobe.config.placeholders import fill, used_in
from relprobe.config.values import fold
from relprobe.data.context import (
    Context,
    Conversation,
    Message,
    conversation_of,
    fields_of,
    message_from,
    words_of,
)
from relprobe.errors import InputError, listing, located
from relprobe.lm import positions, turns
from relprobe.lm.positions import Located
from relprobe.lm.tokens import Tokens
from relprobe.lm.turns import SolvedExample

_SAMPLE_TEXT = "A text."


class _EncodedPrompt(NamedTuple):
    ids: list[int]
    is_spliced: bool
    """Whether the context and the rest of the prompt were tokenized separately."""


class Prompter:
    """Builds one paraphrase's prompts for one tokenizer, and tokenizes its answers.

    The paraphrase's `shots` must already have been drawn, as its `examples`.
    """

    def __init__(
        self,
        tokens: Tokens,
        paraphrase: Paraphrase,
        answers: dict[str, str],
        fields: Sequence[str] = (),
        conversations: bool = False,
    ) -> None:
        chosen_template = paraphrase.chat_template_for(str(tokens.tokenizer.chat_template))
        if chosen_template:
            tokens = tokens.with_chat_template(chosen_template)
        self.tokens = tokens
        self._has_chosen_template = bool(chosen_template)
        self.paraphrase = paraphrase
        self.labels = list(answers)
        self._chat = tokens.chat if paraphrase.template is None else None
        self._lead = [] if self._chat else tokens.lead  # A chat template writes its own BOS.
        self._thinks = bool(self._chat and paraphrase.generate and paraphrase.generate.thinking)
        self._answer_texts = answers
        self._fields = list(fields)
        self._has_conversations = conversations

        answers_by_label = {fold(label): answer for label, answer in answers.items()}
        self._examples: list[SolvedExample] = []
        for example in paraphrase.examples:
            context = Context(example.context, example.fields)
            answer = fill(answers_by_label[fold(example.label)], example.fields)
            self._examples.append(SolvedExample(context, answer))

        self.answers_vary = paraphrase.answers_vary(self._fields)
        placeholders = used_in(paraphrase.wording, fields)
        sample_fields = {placeholder.name: _SAMPLE_TEXT for placeholder in placeholders}
        sample = Context(_SAMPLE_TEXT, sample_fields)
        self._check_roles(sample)
        self.answers = [] if self.answers_vary else self._tokenize_answers(sample)
        """For each answer, the tokens that are scored, unless they vary with the row."""

    def _check_roles(self, context: str) -> None:
        """Refuse a message of the paraphrase that the chat template would leave out."""
        if not self._chat or not self.paraphrase.messages:
            return
        dropped = self._chat.dropped_roles(self._chat_prompt(context).messages).without_query
        if dropped:
            roles = listing(f"`{role}`" for role in dropped)
            raise InputError(
                f"The chat template ignores a message of the role {roles}, so the model would "
                "never see it. Give it another role or place, or set `chat_template`."
            )

    def answers_of(self, context: str) -> list[list[int]]:
        """The scored tokens of each answer for this row. An option that the row lacks has none."""
        with located(f"the row {context[:60]!r}"):
            return self.answers or self._tokenize_answers(context)

    def words_of(self, context: str) -> list[str]:
        """The text of each answer for this row.

        An answer whose fields are all empty is a missing option, and its text is empty.
        """
        fields = fields_of(context)

        def filled(answer: str) -> str:
            values = [placeholder.value(fields) for placeholder in used_in(answer, fields)]
            is_missing = values and not any(values)
            return "" if is_missing else fill(answer, fields)

        return [filled(answer) for answer in self._answer_texts.values()]

    def unnormalised(self) -> "Prompter":
        """A copy whose scores are not normalised by the answers' lengths."""
        paraphrase = self.paraphrase.model_copy(update={"normalise": None})
        return Prompter(
            self.tokens, paraphrase, self._answer_texts, self._fields, self._has_conversations
        )

    def row_counts(self, contexts: Sequence[str]) -> dict[str, int]:
        """Counts of the rows that are asked in an unusual way, under the keys of `ROW_COUNTS`."""
        answers_by_row = map(self.words_of, contexts) if self.answers_vary else ()
        options = [[answer for answer in row if answer] for row in answers_by_row]
        return {
            "spliced_rows": sum(map(self.is_spliced, contexts)),
            "rows_with_missing_options": sum(len(row) < len(self.labels) for row in options),
            "rows_with_equal_options": sum(len(set(row)) < len(row) for row in options),
        }

    @property
    def form(self) -> str:
        """A description of how the prompt is given to the model."""
        if self.paraphrase.template is not None:
            return "plain template"
        if not self._chat:
            return "plain text, since the model has no chat template"
        template = "chosen chat template" if self._has_chosen_template else "chat template"
        if self.paraphrase.messages:
            has_system = any(turn.role == "system" for turn in self.paraphrase.messages)
            if has_system and not self._chat.has_system_role:
                return f"{template}, with the system message joined to the user's"
            return f"{template}, with the messages as written"
        if self._has_conversations:
            return f"{template}, with the prompt as the user's next message"
        if self._prompt_is_system_message:
            return f"{template}, with the prompt as the system message"
        return f"{template}, with the prompt in the user's message"

    def continues_conversation(self, context: str) -> bool:
        """Whether the context's own messages are turns of the prompt, and not quoted as text."""
        return bool(self._chat and conversation_of(context) and not self.paraphrase.messages)

    @property
    def _prompt_is_system_message(self) -> bool:
        """Whether the paraphrase's prompt is given as the system message.

        A prompt that differs from row to row is not, if the examples of other rows would follow it.
        """
        placeholders = used_in(self.paraphrase.prompt or "", self._fields)
        if not self._chat or not self._chat.has_system_role:
            return False
        return not (placeholders and self._examples)

    def render(self, context: str) -> str:
        """The prompt, with everything but the chat template's own text escaped."""
        text = self._until_answer(context)
        # A space that the template puts before a reply is part of the reply's first token.
        return text.rstrip(" ") if self._chat and not self.paraphrase.cue else text

    def _until_answer(self, context: str) -> str:
        """All the escaped text before the answer, including any space that a template adds."""
        escape = self.tokens.escape
        if self._chat:
            is_logged = self.continues_conversation(context)
            escaped = self.tokens.escape_conversation(self._chat_prompt(context), is_logged)
            render = self._chat.until_thought if self._thinks else self._chat.until_reply
            text = render(escaped.messages, escaped.tools)
            return text + escape(self._fill("cue", context))
        if self.paraphrase.messages:
            messages = turns.turns(self.paraphrase, self._examples, context)
            text = turns.as_plain_text(messages, self.paraphrase.space)
            if self.paraphrase.cue:
                text = self._append_answer(text, self._fill("cue", context))
            return escape(text)
        solved_examples = [
            self._append_answer(self._plain_prompt(example.context), example.answer)
            for example in self._examples
        ]
        separator = "\n" if self.paraphrase.template else "\n\n"
        return escape(separator.join([*solved_examples, self._plain_prompt(context)]))

    def _fill(self, part: Literal["prompt", "cue"], context: str) -> str:
        """A part of the paraphrase, with the context's fields in its placeholders."""
        return fill(getattr(self.paraphrase, part), fields_of(context))

    def _append_answer(self, text: str, answer: str) -> str:
        return turns.followed_by(text, answer, self.paraphrase.space)

    def _plain_prompt(self, context: str) -> str:
        """The prompt for one context, without examples and without a chat template."""
        if self.paraphrase.template is not None:
            return fill(self.paraphrase.template, {**fields_of(context), "context": context})
        prompt = self._fill("prompt", context)
        cue = self._fill("cue", context)
        if conversation_of(context):
            return f"{context}\n\n{prompt}\n{cue}"
        return f"{prompt}\n\n{context}\n{cue}"

    def _chat_prompt(self, context: str) -> Conversation:
        """The messages that ask the query about one context, including any examples."""
        assert self._chat
        if self.paraphrase.messages:
            messages = turns.turns(self.paraphrase, self._examples, context)
            if not self._chat.has_system_role:
                messages = turns.without_system_role(messages)
            return Conversation(messages)

        prompt = self._fill("prompt", context)
        if conversation := conversation_of(context):
            return self._append_prompt(conversation, prompt)

        def user_message(text: str) -> Message:
            if self._prompt_is_system_message:
                return message_from("user", text)
            return message_from("user", f"{self._fill('prompt', text)}\n\n{text}")

        messages = [message_from("system", prompt)] if self._prompt_is_system_message else []
        for example in self._examples:
            reply = self._append_answer(self._fill("cue", example.context), example.answer)
            messages += [user_message(example.context), message_from("assistant", reply)]
        return Conversation([*messages, user_message(context)])

    def _append_prompt(self, conversation: Conversation, prompt: str) -> Conversation:
        """The conversation with the prompt as the user's next message, or within the last one."""
        assert self._chat
        *earlier, last = conversation.messages
        if last["role"] == "user" and not self._chat.allows_consecutive_user_messages:
            ending = [last | {"content": f"{words_of(last)}\n\n{prompt}"}]
        else:
            ending = [last, message_from("user", prompt)]
        return conversation._replace(messages=[*earlier, *ending])

    def encode(self, context: str, answer: str = "") -> list[int]:
        """The tokens of the context's prompt, followed by the `answer`."""
        return self._encode(context, answer).ids

    @property
    def starts_with_text(self) -> bool:
        """Whether every prompt starts with the tokens that the model reads for f(s)."""
        return self.paraphrase.starts_with_context and not self._has_conversations

    def is_spliced(self, context: str) -> bool:
        """Whether the prompt is tokenized in two pieces, to keep the tokens of f(s)."""
        return self.paraphrase.starts_with_context and self._encode(context, "").is_spliced

    def _encode(self, context: str, answer: str) -> _EncodedPrompt:
        tokens = self.tokens
        text = self.render(context) + tokens.escape(answer)
        ids = self._lead + tokens.encode(text).ids
        context_ids = tokens.alone(context) if self.paraphrase.starts_with_context else []
        if ids[: len(context_ids)] == context_ids:
            return _EncodedPrompt(ids, is_spliced=False)
        text_after_context = tokens.escape(tokens.unescape(text)[len(context) :])
        ids_after_context = tokens.encode(text_after_context, continues=True).ids
        return _EncodedPrompt(context_ids + ids_after_context, is_spliced=True)

    def positions(
        self, context: str, chars: range | None = None, messages: Sequence[int] = ()
    ) -> Sequence[int]:
        """The positions in the prompt of the context, or of its `chars` or its `messages`."""
        if self.paraphrase.starts_with_context:
            plain_text = "".join(context)  # This drops the conversation that a context may carry.
            return positions.alone(self.tokens, plain_text, chars).positions
        fields = fields_of(context)
        conversation = conversation_of(context)

        def render_with_messages(replacement: Conversation) -> str:
            return self.render(Context(context, fields, replacement))

        def render_with_text(replacement: str) -> str:
            return self.render(Context(replacement, fields, conversation))

        if conversation and self.continues_conversation(context):
            span = positions.locate_messages(
                self.tokens, render_with_messages, conversation, messages
            )
        else:
            span = positions.locate_text(self.tokens, render_with_text, context, chars)
        return [len(self._lead) + position for position in span]

    def located(self, context: str) -> Located:
        """The prompt's tokens and the context's positions, which avoid the attention sink.

        The residual stream is read, changed and differentiated at these positions.
        """
        prompt = Located(self.encode(context), self.positions(context))
        return positions.off_the_sink(self.tokens, prompt)

    def shown_prompt(self) -> str:
        """The whole prompt, with `{context}` in the place of the context."""
        conversation = None
        if self._has_conversations:
            conversation = Conversation([message_from("user", "{context}")])
        return self.tokens.unescape(self.render(Context("{context}", None, conversation)))

    def describe(self) -> dict[str, Any]:
        """What is recorded of the prompt and the answers. `paraphrase` is enough to ask again."""
        paraphrase = self.paraphrase
        if self.answers:
            answer_tokens = [self.tokens.show(answer) for answer in self.answers]
        else:
            answer_tokens = [[text] for text in self._answer_texts.values()]
        settings = paraphrase.model_dump(exclude_defaults=True) | {"answers": self._answer_texts}
        return {
            "wording": paraphrase.outline,
            "prompt": self.shown_prompt(),
            "form": self.form,
            "labels": self.labels,
            "scoring": paraphrase.scoring,
            "answer_tokens": dict(zip(self.labels, answer_tokens, strict=True)),
            "answer_ids": dict(zip(self.labels, self.answers, strict=False)),
            "paraphrase": settings,
            "fields": self._fields,
            "conversations": self._has_conversations,
        }

    def _tokenize_answers(self, context: str) -> list[list[int]]:
        """The scored tokens of each answer after this context's prompt."""
        gap = self._gap_before_answer(context)
        prompt = self.encode(context)
        answers = self.words_of(context)
        if not any(answers):
            raise InputError("All of its options are empty.")
        answer_ids = [
            self._scored_tokens(context, prompt, gap, answer) if answer else []
            for answer in answers
        ]
        self._check_distinct(answers, answer_ids)
        for answer, ids in zip(answers, answer_ids, strict=True):
            if answer and "".join(self.tokens.show(ids)) in ("", " "):
                raise InputError(
                    f"The first token of the answer `{answer}` is a bare space, which any number "
                    "or rare word starts with. Reword it, or set `scoring: sequence`."
                )
        return answer_ids

    def _gap_before_answer(self, context: str) -> str:
        """The spaces between the rendered prompt and an answer."""
        text = self.render(context)
        needs_space = self.paraphrase.space and not text[-1].isspace()
        if self._chat and not self.paraphrase.cue:
            return self._until_answer(context).removeprefix(text)
        return " " if needs_space else ""

    def _scored_tokens(self, context: str, prompt: list[int], gap: str, answer: str) -> list[int]:
        """The tokens that the answer adds to the prompt, or only the first of them."""
        with_answer = self.encode(context, gap + answer)
        answer_ids = with_answer[len(prompt) :]
        if with_answer[: len(prompt)] != prompt or not answer_ids:
            raise InputError(
                f"The answer `{answer}` merges with the prompt's last token, "
                f"{self.tokens.show(prompt[-1:])[0]!r}, so it has no token of its own. End the "
                "`cue` or `template` with a word or a colon and no space, and leave `space` on."
            )
        return answer_ids[:1] if self.paraphrase.scoring == "first" else answer_ids

    def _check_distinct(self, answers: list[str], answer_ids: list[list[int]]) -> None:
        """Refuse answers whose scored tokens are the same.

        Two options of one row may be the same, but two answers of the config may not.
        """
        answer_by_ids: dict[tuple[int, ...], str] = {}
        for answer, ids in zip(answers, answer_ids, strict=True):
            earlier = answer_by_ids.get(tuple(ids))
            if earlier and earlier != answer and self.paraphrase.scoring == "first":
                raise InputError(
                    f"The answers `{earlier}` and `{answer}` share their first token, "
                    f"{''.join(self.tokens.show(ids))!r}. Reword one, or set `scoring: sequence` "
                    "to score all of their tokens."
                )
            if earlier and not self.answers_vary:
                raise InputError(
                    f"The answers `{earlier}` and `{answer}` have the same tokens. Give each label "
                    "an answer of its own."
                )
            answer_by_ids[tuple(ids)] = answer
