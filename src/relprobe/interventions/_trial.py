"""What an intervention is given: one question at one layer, and a model to ask again."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from relprobe import interventions
from relprobe.arrays import Array
from relprobe.config import Intervention
from relprobe.data.rows import Rows
from relprobe.lm.activations import Pooling, pooled
from relprobe.lm.model import LanguageModel
from relprobe.lm.positions import Located
from relprobe.lm.prompt import Prompter
from relprobe.lm.reach import unreachable_layers, why_unreachable
from relprobe.lm.scorer import Edit, Scorer
from relprobe.lm.sinks import prompts_to_change
from relprobe.probes import Features, Weights
from relprobe.scoring.scores import PROBE_METRICS, AnsweredRows

log = logging.getLogger(__name__)


class Outcome(NamedTuple):
    """The model's answers under an intervention."""

    probs: Array
    """The probabilities, rows × answers."""
    label_mass: Array


@dataclass(frozen=True)
class Trial:
    model: LanguageModel
    prompter: Prompter
    rows: Rows
    layer: int
    features: Features
    """Maps the ids of rows to the representations of their contexts alone."""
    probe: Weights = field(default_factory=dict)
    """The `klrp` probe of this layer, if the intervention `needs` it."""
    all_tokens: bool = False
    seed: int = 0
    title: str | None = None
    """The title of the progress bar."""

    def cell(self, settings: Intervention) -> dict[str, Any]:
        """The values of this intervention's cell. Where it cannot apply, they are null."""
        sizes = {"n_train": len(self.rows.train), "n_test": len(self.rows.test)}
        texts = self.rows.contexts(self.rows.test)
        if self.layer in unreachable_layers(self.model, self.prompter, texts):
            note = why_unreachable(self.model, self.layer)
            log.warning(note)
            values = dict.fromkeys(settings.display.columns) | {"note": note}
        else:
            trial = replace(self, rows=self._rows_with_matching_baseline())
            values = interventions.kind(settings.kind).run(trial, settings)
        return dict.fromkeys(PROBE_METRICS) | values | sizes

    def _rows_with_matching_baseline(self) -> Rows:
        """The rows, with the answers to exactly the prompts that the intervention changes.

        A context with a sink is changed after a neutral token, so its baseline needs one too.
        """
        texts = self.rows.contexts(self.rows.all)
        if self.model.tokens.lead:
            return self.rows
        prompts = [prompt.ids for prompt in self._all_prompts]
        shifted_rows = [
            row for row, text in enumerate(texts) if prompts[row] != self.prompter.encode(text)
        ]
        if not shifted_rows:
            return self.rows
        shifted_texts = [texts[row] for row in shifted_rows]
        shifted_prompts = [prompts[row] for row in shifted_rows]
        scored = self._scorer(shifted_texts, shifted_prompts)
        return self.rows.with_answers(self.rows.all.ids[shifted_rows], scored)

    def ask(self, rows: AnsweredRows, change: Callable[[Array, Array], Array]) -> Outcome:
        """The answers and the label mass, with the stream changed at the contexts' tokens.

        `change` maps vectors, tokens × width, and the index in `rows` of each, to new vectors.
        """
        located = self._located_prompts(rows)
        prompts = [prompt.ids for prompt in located]
        spans = [prompt.positions for prompt in located]
        scored = self._scorer(self.rows.contexts(rows), prompts, Edit(self.layer, spans, change))
        return Outcome(scored.probs, scored.mass)

    def in_prompt(self, rows: AnsweredRows) -> Array:
        """The vectors that a change is applied to at each context's last token, inside the prompt.

        They are f_l(s) where the prompt starts with the context and has no sink in it.
        """
        vectors = np.empty((len(rows), self.model.width), np.float32)
        located = self._located_prompts(rows)
        token_lists = [prompt.ids_through_span() for prompt in located]
        pooling = Pooling("last", [prompt.positions for prompt in located])
        for batch_rows, batch_vectors in pooled(self.model, token_lists, [self.layer], [pooling]):
            vectors[batch_rows] = batch_vectors[:, 0, 0]
        return vectors

    @cached_property
    def _scorer(self) -> Scorer:
        return Scorer(self.model, self.prompter)

    @cached_property
    def _all_prompts(self) -> list[Located]:
        texts = self.rows.contexts(self.rows.all)
        return prompts_to_change(self.model, self.prompter, texts, self.all_tokens)

    def _located_prompts(self, rows: AnsweredRows) -> list[Located]:
        """Each row's prompt, with the positions at which the stream is changed."""
        return [self._all_prompts[place] for place in self.rows.places(rows.ids)]
