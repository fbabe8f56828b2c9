"""A fitted probe, and applying it to new texts."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from relprobe import probes
from relprobe.analysis.per_head import AttentionHead
from relprobe.analysis.predictions import predictions
from relprobe.arrays import Array
from relprobe.config import Paraphrase, Representation
from relprobe.data import coerce
from relprobe.data.context import FIELD, check_length, contexts_of, conversation_of, fields_of
from relprobe.data.context_form import ContextForm
from relprobe.data.spans import characters
from relprobe.data.texts import cleaned
from relprobe.errors import InputError
from relprobe.labelling.replies import READS_REPLY
from relprobe.labelling.trace import Trace
from relprobe.plan.checkpoints import checkpoint_of
from relprobe.plan.sources import Origin
from relprobe.scoring.detection import Detector
from relprobe.scoring.targets import DISTRIBUTION, Target, target_of
from relprobe.storage import paths, stamps

if TYPE_CHECKING:
    from relprobe.lm.load import Checkpoint
    from relprobe.lm.model import LanguageModel
    from relprobe.lm.prompt import Prompter
    from relprobe.lm.wrapped import Wrapped

_FIRST_FORMAT_WITHOUT_SINKS = 3
# Every method has at least one of these weights, whose length is the width of its features.
_FEATURE_WIDE_WEIGHTS = ("mean", "origin", "weight")


@dataclass
class Probe:
    """A fitted probe."""

    kind: str
    weights: probes.Weights = field(repr=False)
    labels: list[str]
    """The answers, in the order of the predicted columns."""
    provenance: dict[str, Any] = field(repr=False)
    """A saved probe's provenance, or the notes of a fit on arrays."""
    folder: Path = field(default=Path(), repr=False)
    cell: paths.Cell | None = field(default=None, repr=False)
    scores: dict[str, Any] = field(default_factory=dict, repr=False)
    """The metrics of the probe's cell, on the test part."""
    format: int = field(default=stamps.FORMAT, repr=False)
    _prompter: "Prompter | None" = field(default=None, init=False, repr=False, compare=False)

    def predict(self, features: Any) -> Array:
        """The answers' probabilities, or the numbers, for representations (rows × width)."""
        if "activations" not in probes.kind(self.kind).Settings.needs:
            raise InputError(f"`{self.kind}` reads texts, not representations: use `apply`.")
        head = AttentionHead.read_by(self.weights)
        if head and getattr(features, "ndim", 0) == 3:  # These are rows × heads × a head's width.
            features = features.reshape(len(features), -1)
        matrix = coerce.matrix("features", features, np.float32)
        weight_name = next(name for name in _FEATURE_WIDE_WEIGHTS if name in self.weights)
        width = len(self.weights[weight_name])
        if head:
            width *= head.n_heads
        if matrix.shape[1] != width:
            raise InputError(
                f"`features` has {matrix.shape[1]} columns, and the probe reads {width}."
            )
        return self.target.as_values(self.predictions(matrix))

    def apply(
        self,
        texts: Any = None,
        model: "Wrapped | None" = None,
        fields: Mapping[str, Any] | None = None,
    ) -> pl.DataFrame:
        """A table with each `text`, its likeliest `answer` and each probability `p_{label}`.

        A probe for numbers gives `value_{column}` instead.
        The answer and the probabilities are null for a text that the probe cannot read. The model
        runs only up to the probe's layer. A `model` from `wrap` replaces the probe's own.
        """
        self.check_reads_no_reply()
        if isinstance(texts, str):
            texts = [texts]
        if texts is not None:
            texts = coerce.listed("texts", texts)
        table = self._context_table(texts, fields)
        contexts = contexts_of(table)
        if self.layer is None:
            usable_rows = [row for row, context in enumerate(contexts) if context]
            probs = self._probs(None, contexts, usable_rows)
        else:
            with self.using(model, self.layer) as loaded:
                usable_rows = [
                    row
                    for row, context in enumerate(contexts)
                    if not self.obstacle(loaded, context)
                ]
                probs = self._probs(loaded, contexts, usable_rows)
        are_plain_texts = texts is not None and all(isinstance(text, str) for text in texts)
        text_column = pl.Series("text", texts, pl.String) if are_plain_texts else table["text"]
        return self.answers_table(text_column, probs)

    def _probs(
        self, model: "LanguageModel | None", contexts: list[str], usable_rows: list[int]
    ) -> Array:
        """The answers' probabilities (contexts × answers), with NaN outside `usable_rows`."""
        (predicted,) = predictions_of([self], model, [contexts[row] for row in usable_rows])
        probs = np.full((len(contexts), len(self.labels)), np.nan)
        probs[usable_rows] = self.target.as_values(predicted)
        return probs

    def trace(self, text: str, model: "Wrapped | None" = None) -> Trace:
        """The probe's answer after each token. It was fitted on whole texts, not on prefixes."""
        from relprobe.lm.activations import prefix_vectors

        if not isinstance(text, str) or not text.strip():
            raise InputError("`trace` takes one text that is not empty.")
        (context,) = self._context_table([text], None)["text"]
        if self.layer is None or self.reads.span or self.reads.within != "context":
            raise InputError("Only a probe that reads a whole context alone can be traced.")
        with self.using(model, self.layer) as loaded:
            if reason := self.obstacle(loaded, context):
                raise InputError(f"This text cannot be traced: {reason}.")
            tokens, vectors = prefix_vectors(loaded, context, self.layer, self.reads)
        probs = self.target.as_values(self.predictions(vectors))
        return Trace(self.answers_table(pl.Series("token", tokens), probs))

    def answers_table(self, first_column: pl.Series, values: Array) -> pl.DataFrame:
        """A table of `first_column`, and `answer` and `p_{label}` or else `value_{column}`.

        A row of NaN in `values` is null.
        """
        columns: dict[str, Any] = {first_column.name: first_column}
        if self.target is DISTRIBUTION:
            answers = [None if np.isnan(row[0]) else self.labels[row.argmax()] for row in values]
            columns["answer"] = pl.Series(answers, dtype=pl.String)
        for label, column in zip(self.labels, values.T, strict=True):
            columns[self.target.prefix + label] = column
        return pl.DataFrame(columns).fill_nan(None)

    @property
    def target(self) -> Target:
        return target_of(self.weights)

    def predictions(self, features: Array) -> Array:
        return predictions(self.kind, self.weights, features)

    @property
    def layer(self) -> int | None:
        layer: int | None = self.provenance["layer"]
        return layer

    @cached_property
    def reads(self) -> Representation:
        return Representation(**self.provenance.get("reads", {}))

    @property
    def detector(self) -> Detector | None:
        return Detector.among(self.weights)

    @property
    def reads_conversations(self) -> bool:
        recorded = self.provenance.get("conversations")
        if recorded is None:  # A probe fitted on labels has no prompt that records this.
            recorded = self.provenance["data"].get("form", {}).get("messages")
        return bool(recorded)

    @cached_property
    def form(self) -> ContextForm | None:
        return ContextForm.recorded_in(self.provenance)

    @property
    def strips(self) -> bool:
        """Whether the white space around a text is removed, as it was for the fit."""
        return bool(self.provenance["data"].get("strip", True))

    @property
    def has_prompt(self) -> bool:
        return "paraphrase" in self.provenance

    @property
    def is_of_labels(self) -> bool:
        """Whether it was fitted on a data set's labels or numbers, and not on answers."""
        is_labels_method = "labels" in probes.kind(self.kind).Settings.needs
        return is_labels_method or not self.provenance["prompt"]

    @cached_property
    def paraphrase(self) -> Paraphrase | None:
        return Paraphrase(**self.provenance["paraphrase"]) if self.has_prompt else None

    def check_reads_no_reply(self) -> None:
        if self.reads.within == "reply":
            raise InputError(READS_REPLY)

    def needed_fields(self, asks: bool) -> list[str]:
        """The field of the probe's span and, if the model reads the prompt, the prompt's fields.

        With `asks`, the model is to answer the prompt too, and so always reads it.
        """
        needed = [] if self.reads.span in (None, "context") else [str(self.reads.span)]
        if self.has_prompt and (asks or self.reads.within == "prompt"):
            paraphrase = Paraphrase(**self.provenance["paraphrase"])
            needed += paraphrase.names(self.provenance["fields"])
        return list(dict.fromkeys(needed))

    def check_pooling(self, first_position: int) -> None:
        """Raise an error if an earlier release fitted the probe on a pool with the first token.

        `first_position` is the position of the first token in the span that is pooled.
        """
        is_earlier_format = self.format < _FIRST_FORMAT_WITHOUT_SINKS
        if is_earlier_format and first_position == 0 and self.reads.pool != "last":
            target = self.cell.target if self.cell else "CELL"
            raise InputError(
                f"This probe was fitted on a {self.reads.pool} that included the first token, "
                "which is an attention sink and is now left out. Rebuild it with "
                f"`snakemake -j4 {shlex.quote(target)}`."
            )

    def prompter(self, model: "LanguageModel") -> "Prompter":
        """The prompter that asks the model the question that the probe was fitted on."""
        from relprobe.lm.reply_prompt import prompter_of

        if not self.has_prompt:
            raise InputError(
                f"The probe {self.cell.target if self.cell else ''} has no prompt to ask with: it "
                "was fitted on labels, or was saved in format 1 and must be rebuilt."
            )
        if not self._prompter or self._prompter.tokens is not model.tokens:
            paraphrase = Paraphrase(**self.provenance["paraphrase"])
            self._prompter = prompter_of(
                model.tokens,
                paraphrase,
                paraphrase.answers or {},
                self.provenance["fields"],
                self.provenance["conversations"],
            )
        return self._prompter

    def obstacle(self, model: "LanguageModel | None", text: str, asks: bool = False) -> str | None:
        """Why the probe cannot read this text or, with `asks`, why the model cannot answer it.

        It is None if nothing is in the way. A problem that is not just this text's is an error.
        """
        try:
            check_length(text)
        except InputError as error:
            return str(error).removesuffix(".")
        if not text:
            return "the text is empty"
        if not model:
            return None
        from relprobe.lm.activations import span_read, tokens_read
        from relprobe.lm.answers import longest_row
        from relprobe.lm.conversations import check_roles
        from relprobe.lm.reply_prompt import ReplyPrompter

        reads_prompt = self.reads.within == "prompt"
        prompter = self.prompter(model) if asks or reads_prompt else None
        self._check_form(text, asks)
        check_roles(model.tokens, text)
        try:
            characters(text, self.reads)  # This raises an error if a required span is missing.
            if self.reads.selects_messages:  # So does this, if the messages to read are missing.
                span_read(model.tokens, prompter if reads_prompt else None, text, self.reads)
            if isinstance(prompter, ReplyPrompter):
                n_tokens = prompter.longest_row(text, with_reply=asks)
            elif prompter:
                n_tokens = longest_row(prompter, text)
            else:
                n_tokens = len(tokens_read(model, None, text))
        except InputError as error:
            return str(error).removesuffix(".")
        if not n_tokens:
            return "the text has no tokens"
        if self.format < _FIRST_FORMAT_WITHOUT_SINKS and not model.tokens.lead:
            span = span_read(model.tokens, prompter if reads_prompt else None, text, self.reads)
            self.check_pooling(span.positions[0])
        if model.window and n_tokens > model.window:
            return f"it takes {n_tokens:,} tokens, and the model's window is {model.window:,}"
        return None

    def _check_form(self, context: str, asks: bool) -> None:
        """Raise an error unless the context has the needed fields, and is of the fitted kind."""
        missing = set(self.needed_fields(asks)) - set(fields_of(context))
        if missing:
            raise InputError(f"This probe needs the `fields` {', '.join(sorted(missing))}.")
        if bool(conversation_of(context)) != self.reads_conversations:
            kind = "conversations" if self.reads_conversations else "plain texts"
            raise InputError(f"This probe was fitted on {kind}, and reads nothing else.")

    def _context_table(self, texts: Any, fields: Mapping[str, Any] | None) -> pl.DataFrame:
        """The user's texts and fields as contexts of the form that the probe was fitted on."""
        reads_vectors = "activations" in probes.kind(self.kind).Settings.needs
        if reads_vectors and "model" not in self.provenance:
            raise InputError("This probe was fitted on arrays and has no model: use `predict`.")
        form = self.form
        if not form:
            return coerce.table_of(texts, fields, self.strips)
        if texts is None:
            table = coerce.fields_table(fields)
        else:
            table = coerce.table_of(texts, fields, self.strips)
        missing = [name for name in form.fields if FIELD + name not in table]
        if texts is None:
            if missing:
                raise InputError(f"This probe needs the `fields` {', '.join(missing)}.")
            table = form.from_fields(table)
        elif len(missing) == 1:  # The texts are the values of that field.
            value = pl.col("text").str.strip_chars().alias(FIELD + missing[0])
            table = form.from_fields(table.with_columns(value))
        elif missing:
            table = form.from_texts(table)
        return table.with_columns(cleaned(pl.col("text"), self.strips))

    @contextmanager
    def using(self, model: "Wrapped | None", layer: int | None) -> Iterator["LanguageModel"]:
        """Load `model`, or the probe's own model if it is None, up to `layer`.

        If the probe's own model is one in memory, it must not have changed since the fit.
        """
        if model is not None:
            self._check_compatible(model)
        source = self.source if model is None else model
        with source.use(layer) as loaded:
            if model is None:
                self._check_unchanged(source)
            yield loaded

    def on(self, model: "Wrapped") -> "Probe":
        """A copy of the probe that reads this model, as it is now, instead of its own."""
        with self.using(model, None):
            copy = replace(self, provenance=self.provenance | {"fingerprint": model.fingerprint})
        copy.source = model
        return copy

    def _check_unchanged(self, source: "Checkpoint | Wrapped") -> None:
        if self.provenance.get("fingerprint") not in (None, source.fingerprint):
            raise InputError(
                "The model in memory has changed or moved since this probe was fitted. To "
                "apply the probe to it anyway, give `model=relprobe.wrap(...)`."
            )

    def _check_compatible(self, model: "Wrapped") -> None:
        """Raise an error unless the model is wrapped, and has the recorded depth and width."""
        if not hasattr(model, "has_adapter"):
            raise InputError("`model` must come from `relprobe.wrap(network, tokenizer)`.")
        config = model.network.config.get_text_config()
        recorded = self.provenance["model"]
        has_same_depth = config.num_hidden_layers == recorded["depth"]
        has_same_width = "width" not in recorded or config.hidden_size == recorded["width"]
        if not (has_same_depth and has_same_width):
            raise InputError(
                f"This is not the model that the probe was fitted on, {recorded['source']}."
            )

    @cached_property
    def source(self) -> "Checkpoint | Wrapped":
        """The model that the probe was fitted on, with the recorded weights."""
        recorded = self.provenance["model"]
        origin = Origin.from_record(recorded)
        model_file = self.folder / paths.MODEL.format(model=recorded["name"])
        if origin.content and model_file.exists():  # The same weights may have moved since.
            origin = origin._replace(source=stamps.read_json(model_file)["source"])
        seed = recorded.get("weights_seed")
        return checkpoint_of(origin, recorded["precision"], weights_seed=seed, folder=self.folder)


def predictions_of(
    fitted: Sequence[Probe], model: "LanguageModel | None", texts: Sequence[str]
) -> list[Array]:
    """The predictions (texts × columns) of each of some probes that read the same model.

    All probes that read the context alone share one forward pass. A probe that reads within its
    prompt has a pass of its own.
    """
    if not texts:
        return [np.empty((0, len(probe.labels))) for probe in fitted]
    predicted: dict[int, Array] = {}
    # A pass is keyed by the index of the probe whose prompt it reads, or by None without a prompt.
    passes: dict[int | None, list[int]] = {}
    for index, probe in enumerate(fitted):
        if probe.layer is None:
            predicted[index] = probe.predictions(np.array([str(text) for text in texts], object))
        else:
            prompt_owner = index if probe.reads.within == "prompt" else None
            passes.setdefault(prompt_owner, []).append(index)
    for prompt_owner, indexes in passes.items():
        assert model
        prompter = None if prompt_owner is None else fitted[prompt_owner].prompter(model)
        results = _predictions_in_one_pass(
            [fitted[index] for index in indexes], model, texts, prompter
        )
        predicted.update(zip(indexes, results, strict=True))
    return [predicted[index] for index in range(len(fitted))]


def _predictions_in_one_pass(
    fitted: Sequence[Probe],
    model: "LanguageModel",
    texts: Sequence[str],
    prompter: "Prompter | None",
) -> list[Array]:
    from relprobe.lm import sites
    from relprobe.lm.activations import read_together

    layers = sorted({probe.layer or 0 for probe in fitted})
    representations = list(dict.fromkeys(probe.reads for probe in fitted))
    widths = [sites.layout(model, probe.reads.site).width_at(probe.layer or 0) for probe in fitted]
    predicted = [np.empty((0, len(probe.labels))) for probe in fitted]
    with read_together(model, texts, layers, representations, prompter) as vectors:
        for representation, chunks in zip(representations, vectors, strict=True):
            for chunk in chunks:
                for index, probe in enumerate(fitted):
                    if probe.reads == representation:
                        features = chunk[:, layers.index(probe.layer or 0), : widths[index]]
                        predicted[index] = np.vstack(
                            [predicted[index], probe.predictions(features)]
                        )
    return predicted
