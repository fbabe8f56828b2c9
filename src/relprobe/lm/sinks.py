"""Finds the few texts whose second token is an attention sink, as the first always is.

No layer is judged by a later one, so a model that is loaded only up to a layer reads the same
vector as a study did.
"""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from relprobe.arrays import Array
from relprobe.config import Representation
from relprobe.lm.batch import Batch, in_batches
from relprobe.lm.model import LanguageModel
from relprobe.lm.positions import Located
from relprobe.lm.prompt import Prompter

# A full sink has over 100 times the usual norm. In SmolLM2-135M, some form only in part.
_NORM_RATIO = 4


def norm_limit(model: LanguageModel, layer: int) -> float:
    """The norm above which a token's stream at this layer counts as a sink."""
    return _NORM_RATIO * model.usual_norms[layer]


def at_second_token(
    model: LanguageModel, spans: Mapping[int, Located], reads: Representation, layers: Sequence[int]
) -> dict[int, Array]:
    """For each row that is read at a sink at position 1, a mask of the `layers` where it is."""
    tokens = model.tokens
    # After BOS, a control token or the neutral one, the first token is the only sink.
    safe_starts = {*tokens.lead, *tokens.special, tokens.neutral[0]}
    starts = {
        row: tuple(span.ids[:2])
        for row, span in spans.items()
        if span.first_read(reads.pool) == 1 and span.ids[0] not in safe_starts
    }
    masks = {}
    for start, is_sink in _sink_layers(model, sorted(set(starts.values())), max(layers)).items():
        if reads.site != "stream":
            # Blocks keep adding to a sink, or cancel it, where the stream no longer shows it.
            is_sink = np.logical_or.accumulate(is_sink)
        masks[start] = is_sink[list(layers)]
    return {row: masks[start] for row, start in starts.items() if masks[start].any()}


def prompts_to_change(
    model: LanguageModel, prompter: Prompter, texts: Sequence[str], all_tokens: bool = False
) -> list[Located]:
    """Each text's prompt, with the positions at which its stream is changed or differentiated.

    Those are the context's last token or all its tokens. If they would include a sink at any layer,
    a neutral token goes first.
    """
    prompts = [prompter.located(text) for text in texts]
    if not all_tokens:
        prompts = [Located(prompt.ids, prompt.positions[-1:]) for prompt in prompts]
    all_positions = Representation(pool="mean")
    all_layers = range(model.depth + 1)
    for row in at_second_token(model, dict(enumerate(prompts)), all_positions, all_layers):
        prompts[row] = prompts[row].after(model.tokens.neutral)
    return prompts


def _sink_layers(
    model: LanguageModel, starts: Sequence[tuple[int, ...]], last_layer: int
) -> dict[tuple[int, ...], Array]:
    """For each pair of tokens, whether the second is a sink at each layer up to the last."""
    if not starts:
        return {}
    layers = range(last_layer + 1)
    limits = [norm_limit(model, layer) for layer in layers]

    def second_norms(batch: Batch) -> Tensor:
        streams: list[Tensor] = []
        model.run_blocks(batch.ids, dict.fromkeys(layers, streams.append))
        return torch.stack([stream[:, 1].float().norm(dim=-1).cpu() for stream in streams], dim=1)

    is_sink = {}
    for indices, norms in in_batches(model, [list(start) for start in starts], second_norms):
        for index, layer_norms in zip(indices, norms, strict=True):
            is_sink[starts[index]] = layer_norms > limits
    return is_sink
