"""The keys and values of a batch of texts, from which any number of questions continue.

The texts were padded on the right, so a gap lies between a short text and its question. An
attention mask hides the gap, and the question's positions follow on from the text's.
"""

import copy
import sys
from typing import Any, NamedTuple

import torch
from torch import Tensor
from transformers.cache_utils import DynamicCache, DynamicLayer, DynamicSlidingWindowLayer


class ReadBatch(NamedTuple):
    cache: Any
    lengths: list[int]
    """The number of tokens of each text, without its padding."""
    continued: list[int]
    """For each row of the next pass, the text that it continues."""

    def arguments(self, ids: Tensor) -> dict[str, Tensor]:
        """The attention mask and the positions for a pass over these further tokens."""
        lengths = torch.tensor(self.lengths, device=ids.device)[self.continued, None]
        is_text = torch.arange(max(self.lengths), device=ids.device) < lengths
        return {
            "attention_mask": torch.cat([is_text.long(), torch.ones_like(ids)], dim=1),
            "position_ids": lengths + torch.arange(ids.shape[1], device=ids.device),
        }

    def copy_of_cache(self) -> Any:
        """A cache with a row for each row of the next pass, which may append to it."""
        # These layers replace their tensors and never change them, so the copy may share them.
        cache = copy.copy(self.cache)
        cache.layers = [copy.copy(layer) for layer in cache.layers]
        if self.continued != list(range(len(self.lengths))):
            cache.reorder_cache(torch.tensor(self.continued))
        return cache


def max_tokens_with_gap(cache: Any, config: Any) -> int:
    """The most tokens, with their padding, over which a mask hides a gap in this kind of cache.

    A recurrent state has read the padding, and a sliding window would count it.
    """
    if type(cache) is not DynamicCache:
        return 0
    if any(type(layer) not in (DynamicLayer, DynamicSlidingWindowLayer) for layer in cache.layers):
        return 0
    windows = [getattr(layer, "sliding_window", None) for layer in cache.layers]
    windows.append(getattr(config, "window_size", None))  # GPT-Neo's cache does not know it.
    return min((window for window in windows if isinstance(window, int)), default=sys.maxsize)
