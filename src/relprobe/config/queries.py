"""The schema of a query's paraphrases. Its docstrings are the config reference."""

from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, TypeAdapter, field_validator, model_validator

from relprobe.config.generation import Generation, grade_parts
from relprobe.config.placeholders import fields_in
from relprobe.config.values import Distinct, Entry, OneOrMore, Text, Whole, fold
from relprobe.errors import InputError

MAX_ANSWERS = 2_000
CONTEXT = "{context}"
REPLY_FIELD = "{reply}"  # The braces keep it apart from the fields of a data set.


def _answers_by_label(value: object) -> object:
    """Each label's answer, or `None` if the data set's labels are the answers."""
    if isinstance(value, list):
        answers = TypeAdapter(list[Text]).validate_python(value)
        return {answer: answer for answer in answers}
    if value == "labels":
        return None
    if not isinstance(value, dict | None):
        raise ValueError("write `{label: answer, ...}`, a list of answers, or `labels`")
    return value


class Example(Entry):
    """A worked (few-shot) example, which comes before the context in every prompt."""

    context: Text
    """The example's text."""
    label: Text
    """The example's label. The prompt shows the answer for this label or, with `generate`, this
    text as the whole reply."""
    fields: dict[Text, Text] = Field(default_factory=dict)
    """The example's values for the fields that the paraphrase uses."""


class Turn(Entry):
    """One of a paraphrase's `messages`."""

    role: Text
    """Who writes the message, such as `system`, `user` or `assistant`."""
    content: Text
    """The message's text, in which `{context}` is replaced by the context."""


class Paraphrase(Entry):
    """One wording of a query. It has a `prompt`, `messages`, a `template`, or a `from`.

    In its texts and answers, `{name}` is replaced by a field of the data set, and `{name[0]}` or
    `{name.key[0]}` by an item inside one.
    """

    prompt: Text | None = None
    """The system message. The context is the user's message."""
    messages: Annotated[list[Turn], Field(min_length=1)] | None = None
    """The turns of a chat, one of which contains `{context}`. The answer starts the reply."""
    chat_template: Text | dict[Text, Text] | None = None
    """A Jinja chat template to use instead of the model's own. For one template per family of
    models, give a mapping whose keys are markup of the families' own templates, such as
    `<start_of_turn>`. A model that matches no key keeps its own template."""
    cue: Text = ""
    """The start of the model's reply, which the answer continues. With `generate`, it follows the
    reply instead."""
    template: Text | None = None
    """A plain-text prompt, in which `{context}` is replaced by the context."""
    answers: Annotated[dict[Text, Text] | None, BeforeValidator(_answers_by_label)]
    """A mapping from each label to its answer, a list of answers, or `labels` to use the data set's
    labels as the answers. Leave it out with a `grade`, `from: labels` or `from: numbers`."""
    space: bool = True
    """Put a space before the answer, unless the prompt ends in white space."""
    scoring: Literal["first", "sequence"] = "first"
    """Whether to score an answer by its first token or by all of its tokens."""
    normalise: Literal["characters", "tokens"] | None = None
    """With `scoring: sequence`, divide an answer's log-probability by its length in `characters` or
    `tokens`, so that short answers are not favoured."""
    examples: list[Example] = Field(default_factory=list)
    """Worked (few-shot) examples. They become earlier turns in a chat, or earlier lines in a
    template."""
    shots: Whole = 0
    """The number of worked examples to draw from the data set. They are balanced across the labels,
    and do not depend on `seed`."""
    inline_examples: bool = False
    """Put the worked examples inside the one of the `messages` that has the context. The text from
    that paragraph on is repeated for each example, followed by its answer."""
    ordered: bool = False
    """Treat the answers as ratings on a scale. A rating is the label's number or, if the labels are
    words, its position."""
    positive: Text | None = None
    """With two answers, the label of the one to detect. Cells then report its recall at 1% and 5%
    false positives. The validation rows set those thresholds, and so stay out of every fit."""
    generate: Generation | None = None
    """Have the model write a reply, which a `grade` judges or a `cue` follows."""
    grade: Text | dict[Text, Text] | None = None
    """How a reply is judged. `contains`, `exact` and `number` compare it with the row's label, and
    give the answers `right` and `wrong`. `{pattern: REGEX}` gives `match` and `no_match`."""
    source: Literal["model", "labels", "numbers"] = Field(default="model", alias="from")
    """Where the probe's targets come from. With `labels`, they are the data set's labels, and with
    `numbers` the values of its `columns`. The model is then not asked."""
    columns: Annotated[list[Text], OneOrMore, Distinct] = []  # noqa: RUF012
    """With `from: numbers`, the fields of the data set that hold the numbers to predict."""

    @model_validator(mode="before")
    @classmethod
    def _default_answers_to_labels(cls, value: object) -> object:
        if isinstance(value, dict) and value.get("from") in ("labels", "numbers"):
            return {"answers": None} | value
        return value

    @model_validator(mode="before")
    @classmethod
    def _take_answers_from_grade(cls, value: object) -> object:
        if not isinstance(value, dict) or value.get("grade") is None:
            return value
        module, _ = grade_parts(value["grade"])
        answers = {answer: answer for answer in module.ANSWERS}
        if value.get("answers") not in (None, answers):
            raise ValueError(f"a `grade` has its own answers, {', '.join(answers)}: omit `answers`")
        return value | {"answers": answers}

    @model_validator(mode="after")
    def _check_generation(self) -> Self:
        if self.grade and not self.generate:
            raise ValueError("a `grade` judges a reply: add `generate: {max_tokens: ...}`")
        if not self.generate:
            return self
        if self.source != "model":
            raise ValueError(f"`from: {self.source}` asks no model, so it cannot `generate`")
        if bool(self.grade) == bool(self.cue):
            raise ValueError("with `generate`, give either a `grade`, or a `cue` and `answers`")
        if self.cue and self.shots:
            raise ValueError(
                "`shots` would show replies without reasoning: write `examples`, each with its "
                "whole reply as its `label`"
            )
        return self

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        forms = [form for form in (self.prompt, self.messages, self.template) if form is not None]
        if bool(self.columns) != (self.source == "numbers"):
            raise ValueError("`from: numbers` and `columns` go together: give both")
        if self.columns and (self.answers or self.ordered or self.positive is not None):
            raise ValueError("`from: numbers` has no `answers`, `ordered` or `positive`")
        if self.source != "model":
            if any(forms) or self.cue or self.chat_template or self.examples or self.shots:
                raise ValueError(
                    f"`from: {self.source}` does not ask the model, so it cannot have a prompt, "
                    "messages, template, cue or examples"
                )
            return self
        if self.normalise and self.scoring != "sequence":
            raise ValueError("`normalise` only works with `scoring: sequence`: set that too")
        if self.examples and self.shots:
            raise ValueError("give `examples` or `shots`, not both")
        if len(forms) != 1:
            raise ValueError(
                "give one of `prompt` (chat), `messages` (chat) and `template` (plain)"
            )
        if self.inline_examples and not self.messages:
            raise ValueError("`inline_examples` only works with `messages`")
        if self.template is not None:
            self._check_plain_form(self.template)
        return self

    @model_validator(mode="after")
    def _check_positive(self) -> Self:
        if self.positive is not None and self.answers:
            try:
                positive_index(self.positive, list(self.answers))
            except InputError as error:
                raise ValueError(str(error).removesuffix(".")) from None
        return self

    def _check_plain_form(self, template: str) -> None:
        if CONTEXT not in template:
            raise ValueError("`template` must contain {context}")
        if self.cue and not self.generate:
            raise ValueError("a `template` cannot have a `cue`: end the template with those words")
        if self.chat_template:
            raise ValueError("a `template` is plain text, so it cannot have a `chat_template`")

    @field_validator("messages")
    @classmethod
    def _check_messages(cls, messages: list[Turn] | None) -> list[Turn] | None:
        if messages is None:
            return None
        if sum(CONTEXT in turn.content for turn in messages) != 1:
            raise ValueError("exactly one message must contain {context}")
        if messages[-1].role == "assistant":
            raise ValueError("the last message cannot be the assistant's: start the reply by `cue`")
        return messages

    @field_validator("chat_template")
    @classmethod
    def _check_chat_template(cls, value: str | dict[str, str] | None) -> object:
        templates = [value] if isinstance(value, str) else list((value or {}).values())
        if not all("{{" in template and "messages" in template for template in templates):
            raise ValueError("give the text of a Jinja template that prints the `messages`")
        return value

    @field_validator("answers")
    @classmethod
    def _check_answers(cls, answers: dict[str, str] | None) -> dict[str, str] | None:
        if answers is None:
            return None
        if not 2 <= len(answers) <= MAX_ANSWERS:
            raise ValueError(f"give 2 to {MAX_ANSWERS:,} answers, not {len(answers):,}")
        if len({fold(label) for label in answers}) < len(answers):
            raise ValueError("two labels differ only in case or spaces, and would count as one")
        if not all(answer.strip() for answer in answers.values()):
            raise ValueError("an answer is empty")
        return {label: answer.strip() for label, answer in answers.items()}

    @property
    def grades_by_label(self) -> bool:
        """Whether it has a grade that compares a reply with the row's label."""
        if not self.grade:
            return False
        module, _ = grade_parts(self.grade)
        return bool(module.NEEDS_LABELS)

    def before_reply(self) -> Self:
        """A copy without what follows a generated reply, and so cannot change it."""
        if not self.generate:
            return self
        unused = ["cue", "grade", "scoring", "normalise", "ordered"]
        if not self.examples and not self.shots:
            unused.append("space")
        defaults = {key: type(self).model_fields[key].default for key in unused}
        return self.model_copy(update=defaults | {"answers": None})

    @property
    def target(self) -> Literal["answers", "numbers"]:
        """The name of what its probes predict."""
        return "numbers" if self.source == "numbers" else "answers"

    @property
    def starts_with_context(self) -> bool:
        """Whether nothing comes before the context in the prompt."""
        has_examples = bool(self.examples or self.shots)
        return not has_examples and (self.template or "").startswith(CONTEXT)

    @property
    def wording(self) -> str:
        """All of the paraphrase's texts that may contain a placeholder, joined by line breaks."""
        answers = (self.answers or {}).values()
        contents = [turn.content for turn in self.messages or ()]
        texts = [self.prompt, *contents, self.cue, self.template, *answers]
        return "\n".join(text for text in texts if text)

    @property
    def outline(self) -> str:
        """The prompt without a chat template or worked examples, with `{context}` in its place."""
        if self.messages:
            texts = [*(turn.content for turn in self.messages), self.cue]
            return "\n".join(text for text in texts if text)
        return self.template or f"{self.prompt} {CONTEXT} {self.cue}"

    def chat_template_for(self, model_template: str) -> str | None:
        """The chat template that replaces this one of a model's, or `None` if it keeps its own."""
        if not isinstance(self.chat_template, dict):
            return self.chat_template
        for markup, template in self.chat_template.items():
            if markup in model_template:
                return template
        return None

    def names(self, fields: list[str]) -> list[str]:
        """The fields that the paraphrase uses."""
        return fields_in(self.wording, fields)

    def fields_seen(self, fields: list[str], within: str) -> list[str]:
        """The fields that a representation sees besides the text, which n-grams must get too."""
        if within == "reply":
            return [*self.names(fields), REPLY_FIELD]
        return self.names(fields) if within == "prompt" else []

    def answers_vary(self, fields: list[str]) -> bool:
        """Whether any answer uses a field, and so differs from row to row."""
        return any(fields_in(answer, fields) for answer in (self.answers or {}).values())


def positive_index(positive: str, labels: list[str]) -> int:
    """The index of the label to detect. It is an error unless that is one of two labels."""
    if len(labels) != 2:
        raise InputError(f"`positive` needs two answers, and there are {len(labels):,}.")
    folded_labels = [fold(label) for label in labels]
    if fold(positive) not in folded_labels:
        raise InputError(f"`positive` must be the label `{labels[0]}` or `{labels[1]}`.")
    return folded_labels.index(fold(positive))


def check_examples(paraphrase: Paraphrase, has_conversations: bool) -> None:
    if has_conversations and (paraphrase.examples or paraphrase.shots):
        raise InputError("worked examples cannot precede conversations.")
