"""Finds the few texts whose second token is an attention sink, as the first always is.

Each layer is judged by its own stream alone, so a model that is loaded only up to a layer, or an
exported probe, reads the same vector as a study did.
"""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from relprobe.arrays import Array
from relprobe.lm.batch import Batch, in_batches
from relprobe.lm.model import LanguageModel
from relprobe.lm.positions import Located

# In SmolLM2, a sink has 20 to 130 times the usual norm, and other tokens less than 4 times.
_NORM_RATIO = 10


def norm_limit(model: LanguageModel, layer: int) -> float:
    """The norm above which a token's stream at this layer counts as a sink."""
    return _NORM_RATIO * model.usual_norms[layer]


def at_second_token(
    model: LanguageModel, spans: Mapping[int, Located], pool: str, layers: Sequence[int]
) -> dict[int, Array]:
    """For each row whose pool takes in a sink at position 1, a mask of the layers where it does."""
    if model.tokens.lead:
        return {}
    starts = {row: tuple(span.ids[:2]) for row, span in spans.items() if span.first_read(pool) == 1}
    masks = _sink_masks(model, sorted(set(starts.values())), layers)
    return {row: masks[start] for row, start in starts.items() if masks[start].any()}


def _sink_masks(
    model: LanguageModel, starts: Sequence[tuple[int, ...]], layers: Sequence[int]
) -> dict[tuple[int, ...], Array]:
    """For each pair of tokens, whether the second is a sink at each layer."""
    if not starts:
        return {}
    limits = [norm_limit(model, layer) for layer in layers]

    def second_norms(batch: Batch) -> Tensor:
        streams: list[Tensor] = []
        model.run_blocks(batch.ids, dict.fromkeys(layers, streams.append))
        return torch.stack([stream[:, 1].float().norm(dim=-1).cpu() for stream in streams], dim=1)

    masks = {}
    for indices, norms in in_batches(model, [list(start) for start in starts], second_norms):
        for index, layer_norms in zip(indices, norms, strict=True):
            masks[starts[index]] = layer_norms > limits
    return masks
