"""`relprobe.ask`: trying wordings on a few texts."""

import warnings
from collections.abc import Mapping, Sequence
from types import SimpleNamespace
from typing import Any

import polars as pl

from relprobe.analysis import wording_trial
from relprobe.analysis.reply_trial import try_replies
from relprobe.api.arguments import rows_of, source_of, wording_of
from relprobe.config import Paraphrase, validated
from relprobe.data import coerce
from relprobe.data.context import contexts_of
from relprobe.errors import InputError, located
from relprobe.lm.conversations import check_conversations
from relprobe.lm.reply_prompt import ReplyPrompter
from relprobe.report.preflight import describe_try


class Tries(list[SimpleNamespace]):
    """One result for each wording. If there is only one, the list has its attributes too."""

    def __getattr__(self, name: str) -> Any:
        if len(self) != 1:
            raise AttributeError(name)
        return getattr(self[0], name)

    def __repr__(self) -> str:
        descriptions = ("\n".join(describe_try(trial.name, vars(trial))) for trial in self)
        return "\n\n".join(descriptions)

    def _repr_pretty_(self, printer: Any, _: bool) -> None:
        printer.text(repr(self))


def ask(
    model: Any,
    texts: Any,
    *,
    prompt: str | Sequence[str] | None = None,
    template: str | Sequence[str] | None = None,
    messages: Sequence[Mapping[str, str]] | None = None,
    wordings: Mapping[str, Mapping[str, Any]] | Sequence[Mapping[str, Any]] = (),
    labels: Any = None,
    fields: Mapping[str, Any] | None = None,
    rows: int = 50,
    **paraphrase: Any,
) -> Tries:
    """Put each wording to the model, on the same sample of at most `rows` texts.

    `prompt` and `template` may be lists, and `wordings` holds whole paraphrases. Other keys, such
    as `cue` and `answers`, apply to all of them.
    """
    table = rows_of(texts, labels, groups=None, fields=fields, strip=True)
    table = table.with_columns(pl.col("label").replace("", None))
    named_wordings = _named_wordings(wordings, prompt, template, messages)
    paraphrases = {}
    for name, wording in named_wordings.items():
        common_keys = dict(paraphrase)
        has_replies = "generate" in common_keys or "generate" in wording
        if "template" in wording and len(named_wordings) > 1 and not has_replies:
            # A template ends in its own cue, so a cue for all wordings is meant for the prompts.
            common_keys["cue"] = None
        paraphrases[name] = validated(Paraphrase, wording_of(common_keys | dict(wording)), name)
    return try_all(model, table, paraphrases, rows)


def _named_wordings(
    wordings: Any, prompt: Any, template: Any, messages: Any
) -> dict[str, Mapping[str, Any]]:
    """All of `ask`'s wordings by name. Those that have no name are numbered."""
    named = dict(wordings) if isinstance(wordings, Mapping) else {}
    unnamed = [] if named else coerce.listed("wordings", wordings)
    for key, argument in {"prompt": prompt, "template": template}.items():
        values = argument if isinstance(argument, list | tuple) else [argument]
        unnamed += [{key: value} for value in values if value is not None]
    if messages is not None:
        unnamed.append({"messages": messages})
    for number, wording in enumerate(unnamed, 1):
        named[f"wording {number}"] = wording
    if not named or not all(isinstance(wording, Mapping) for wording in named.values()):
        raise InputError(
            "Give a `prompt`, `messages`, a `template`, or `wordings` that map keys to values."
        )
    return named


def try_all(
    model: Any, table: pl.DataFrame, paraphrases: Mapping[str, Paraphrase], rows: int
) -> Tries:
    """Try each paraphrase on a sample of at most `rows` of the table's texts."""
    table = table.filter(pl.col("text") != "")
    if table.is_empty() or not isinstance(rows, int) or rows < 1:
        raise InputError("Give at least one text that is not empty, and `rows` of 1 or more.")
    tries = Tries()
    source, _ = source_of(model)
    with source.use() as loaded:
        for warning in check_conversations(loaded.tokens, contexts_of(table)):
            warnings.warn(warning, stacklevel=3)
        for name, paraphrase in paraphrases.items():
            with located(name):
                if paraphrase.source != "model":
                    raise InputError(f"`from: {paraphrase.source}` has no wording to try.")
                prompter = wording_trial.prompter_for(loaded.tokens, paraphrase, table, "labels")
            example_texts = [example.context for example in prompter.paraphrase.examples]
            without_examples = table.filter(~pl.col("text").is_in(example_texts))
            sample = wording_trial.sample_of(without_examples, rows)
            if isinstance(prompter, ReplyPrompter):
                summary = try_replies(loaded, prompter, sample, table)
            else:
                summary = wording_trial.try_wording(loaded, prompter, sample)
            tries.append(SimpleNamespace(name=name, **summary))
    return tries
