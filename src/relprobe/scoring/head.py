"""A model's final norm and the answers' rows of its head, as plain arrays."""

from typing import NamedTuple

import numpy as np

from relprobe.arrays import Array, log_softmax


class Head(NamedTuple):
    """Maps the last block's output to the answers' log-probabilities, without the model.

    The norm's gain and offset and any logit scale are folded into `rows` and `bias`.
    """

    rows: Array  # width × answers
    bias: Array
    centred: Array  # LayerNorm subtracts the mean, RMSNorm does not
    epsilon: Array
    cap: Array  # the soft-cap, or 0 for none

    def logits(self, final: Array) -> Array:
        if self.centred:
            final = final - final.mean(axis=1, keepdims=True)
        return self.logits_from(final @ self.rows, np.square(final).mean(axis=1))

    def logits_from(self, products: Array, mean_squares: Array) -> Array:
        """The logits of states that are centred already, given their products with `rows`."""
        rms = np.sqrt(mean_squares[:, None] + self.epsilon)
        logits: Array = products / rms + self.bias
        return self.cap * np.tanh(logits / self.cap) if self.cap else logits

    def __call__(self, final: Array) -> Array:
        return np.asarray(log_softmax(self.logits(final).astype(np.float64)))

    def arrays(self) -> dict[str, Array]:
        """The fields as named arrays, to be stored beside others."""
        return {f"head_{name}": np.asarray(value) for name, value in self._asdict().items()}

    @classmethod
    def among(cls, arrays: dict[str, Array]) -> "Head":
        """The head that is stored among these named arrays."""
        return cls(*(arrays[f"head_{name}"] for name in cls._fields))
