"""Any kind of probe, fitted on each attention head alone.

A vector of the site `heads` holds the heads side by side, all of one width. A probe of one head
records which it reads, and so applies to the whole vector like any other probe.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from relprobe import probes
from relprobe.arrays import Array
from relprobe.config import Method
from relprobe.errors import InputError
from relprobe.probes import Fit, Training, Weights

_KEY = "attention_head"


class AttentionHead(NamedTuple):
    number: int
    """Heads are numbered from 0 in each layer."""
    n_heads: int

    @classmethod
    def read_by(cls, weights: Weights) -> "AttentionHead | None":
        """The head that a probe reads, or `None` if it reads the whole vector."""
        return cls(*weights[_KEY].tolist()) if _KEY in weights else None

    def columns(self, features: Array) -> Array:
        """The head's part of the features, which are rows × the width of all heads."""
        width = features.shape[1] // self.n_heads
        return np.ascontiguousarray(features[:, self.number * width : (self.number + 1) * width])


def fit_method(training: Training, settings: Method) -> Fit:
    """Fit a method. With `per_head`, keep the head that has the lowest validation loss."""
    if not settings.per_head:
        return probes.kind(settings.kind).fit(training, settings)
    if not training.n_heads:
        raise InputError("`per_head` needs vectors that consist of attention heads.")
    heads = [AttentionHead(number, training.n_heads) for number in range(training.n_heads)]
    fits = [_fit_head(training, settings, head) for head in heads]
    best = min(fits, key=lambda fit: fit.notes["validation_kl"])
    return replace(best, by_head=fits)


def _fit_head(training: Training, settings: Method, head: AttentionHead) -> Fit:
    on_head = replace(training, features=head.columns(training.features), n_heads=None, memory={})
    fit = probes.kind(settings.kind).fit(on_head, settings)
    return Fit(fit.weights | {_KEY: np.array(head)}, {"head": head.number} | fit.notes)
