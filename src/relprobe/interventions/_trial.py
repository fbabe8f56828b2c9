"""What an intervention is given: one question at one layer, and a model to ask again."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from relprobe.arrays import Array
from relprobe.fitting import Features
from relprobe.lm.activations import streams
from relprobe.lm.answers import Edit, Scorer
from relprobe.lm.model import LanguageModel
from relprobe.lm.prompt import Prompter
from relprobe.probes import Weights
from relprobe.rows import Rows
from relprobe.scores import AnsweredRows


@dataclass(frozen=True)
class Trial:
    model: LanguageModel
    prompter: Prompter
    rows: Rows
    layer: int
    features: Features
    """From rows' ids to the representations of their contexts alone."""
    probe: Weights = field(default_factory=dict)
    """The `klrp` probe of this layer, if the intervention `needs` it."""
    all_tokens: bool = False
    seed: int = 0
    title: str | None = None
    """For a progress bar."""

    def ask(
        self, rows: AnsweredRows, change: Callable[[Array, Array], Array]
    ) -> tuple[Array, Array]:
        """The answers and the label mass, with the stream changed at the contexts' tokens.

        `change` maps vectors, tokens × width, and the index in `rows` of each, to new vectors.
        """
        prompts, spans = self._prompts(rows)
        return self._scorer(prompts, Edit(self.layer, spans, change))

    def in_prompt(self, rows: AnsweredRows) -> Array:
        """The vectors that a change meets at each context's last token, inside the prompt.

        They are f_l(s) where the prompt starts with the context.
        """
        found = np.empty((len(rows), self.model.width), np.float32)
        upto = [prompt[: span.stop] for prompt, span in zip(*self._prompts(rows), strict=True)]
        for chosen, vectors in streams(self.model, upto, [self.layer]):
            found[chosen] = vectors[:, 0]
        return found

    @cached_property
    def _scorer(self) -> Scorer:
        return Scorer(self.model, self.prompter.answers)

    def _prompts(self, rows: AnsweredRows) -> tuple[list[list[int]], list[range]]:
        texts = self.rows.texts(rows)
        spans = [self.prompter.span(text)[0 if self.all_tokens else -1 :] for text in texts]
        return [self.prompter.encode(text) for text in texts], spans
