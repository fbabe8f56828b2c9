"""The replies of a notebook's question, and what is computed from them."""

from functools import cache

import numpy as np
import polars as pl

from relprobe.analysis import replying
from relprobe.analysis.fit_cell import Layer
from relprobe.analysis.settling import settling_curve
from relprobe.config import Paraphrase
from relprobe.data.context import contexts_of, field_names
from relprobe.data.replies import SHARES_OF_REPLY, by_sample
from relprobe.lm.model import LanguageModel
from relprobe.lm.prompt import Prompter
from relprobe.storage.paths import layers_along_replies


class SessionReplies:
    """Generates the replies to the contexts of a table, and finds their outcomes."""

    def __init__(
        self, model: LanguageModel, prompter: Prompter, paraphrase: Paraphrase, table: pl.DataFrame
    ) -> None:
        self._model = model
        self._prompter = prompter
        self._fields = paraphrase.names(field_names(table))
        contexts = contexts_of(table)
        self.table = replying.generate(model, prompter, table["id"].to_list(), contexts, "replies")
        self.samples = by_sample(table, self.table)
        """The contexts, repeated for each reply."""
        labels = table["label"].to_list()
        self.outcomes = replying.outcomes_of(model, prompter, contexts, labels, self.table, "cue")
        self.rows_at = cache(lambda share: self.outcomes.rows(table, paraphrase, share))
        """The rows of a probe that reads this share of each reply, or no reply with `None`."""

    def find_settling(self, folds: int | None, seed: int) -> None:
        """Fill `settling` with the curve along the replies."""
        chunks = replying.vectors_along_replies(
            self._model, self._prompter, self.samples, "along the replies"
        )
        vectors = np.concatenate([*chunks])
        layers = layers_along_replies(self._model.depth)

        def features(share: float, layer: int) -> Layer:
            at_point = vectors[:, SHARES_OF_REPLY.index(share), layers.index(layer)]
            return Layer(lambda _: at_point, self.samples["id"].to_numpy())

        self.settling = settling_curve(self.rows_at, features, layers, folds, seed, self._fields)
