"""LRE's first-order expansion of the final representation z around each layer's h = f_l(s).

A backward pass from one coordinate of z gives that row of ∂z/∂h at every layer at once. Tokens
before the context's last one cannot depend on h, so they are a cached prefix, outside the
backward pass, if the model's cache allows it. A batch holds copies of the row, and each copy takes
a different coordinate. This needs only plain autograd, which works for int8 and every attention
kernel, unlike `torch.func`.
"""

from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from relprobe.arrays import Array
from relprobe.data.context import contexts_of
from relprobe.errors import InputError
from relprobe.lm.batch import distinct_windows, finite, halving
from relprobe.lm.devices import exact_products
from relprobe.lm.model import LanguageModel
from relprobe.lm.prompt import Prompter
from relprobe.lm.reach import unreachable_layers, why_unreachable
from relprobe.lm.readout import head_for
from relprobe.lm.sinks import prompts_to_change
from relprobe.progress import progress

if TYPE_CHECKING:
    import polars as pl

# For the backward pass, each copy of a row keeps the keys and values of all its tokens, and every
# block's inputs at the tokens after the prefix. One of those counts as this many cached tokens.
_UNCACHED_TOKEN_COST = 3


class _ExpansionRows(NamedTuple):
    """The part of one context's expansion that belongs to some coordinates of z."""

    coordinates: list[int]
    jacobian: Array
    """Rows of W, layers × coordinates × width."""
    offset: Array
    """Entries of b, layers × coordinates."""


def sampled_expansion(
    model: LanguageModel,
    prompter: Prompter,
    contexts: "pl.DataFrame",
    samples: int,
    layers: Sequence[int],
    seed: int,
    title: str | None = None,
) -> dict[str, Array]:
    """All that LRE needs of the model: W and b from some training contexts, and the head."""
    example_texts = [example.context for example in prompter.paraphrase.examples]
    train = contexts.filter(~contexts["text"].is_in(example_texts), split="train")
    train = train.unique("text", keep="first", maintain_order=True)
    if samples > len(train):
        raise InputError(
            f"`samples` is {samples}, but there are {len(train)} distinct training texts."
        )
    sample_rows = np.random.default_rng(seed).permutation(len(train))[:samples]
    sample = train[np.sort(sample_rows)]
    arrays = head_for(model, prompter, contexts_of(contexts)).arrays()
    jacobians, offsets = expansion(model, prompter, contexts_of(sample), layers, title)
    for layer, jacobian, offset in zip(layers, jacobians, offsets, strict=True):
        arrays[f"jacobian_{layer}"] = jacobian
        arrays[f"offset_{layer}"] = offset
    arrays["sample_ids"] = sample["id"].to_numpy()
    return arrays


def expansion(
    model: LanguageModel,
    prompter: Prompter,
    texts: Sequence[str],
    layers: Sequence[int],
    title: str | None = None,
) -> tuple[Array, Array]:
    """W = mean ∂z/∂h, layers × width × width, and b = mean (z − ∂z/∂h · h), layers × width.

    It is an error if LRE can apply at none of the layers.
    """
    # Taking the first window checks all texts, and refuses those that are too long.
    next(distinct_windows(model, texts, lambda text: len(prompter.located(text).ids)))
    if set(layers) <= set(unreachable_layers(model, prompter, texts)):
        raise InputError(why_unreachable(model, layers[0]))
    jacobians = np.zeros((len(layers), model.width, model.width), np.float32)
    offsets = np.zeros((len(layers), model.width), np.float32)
    budget = model.batch_tokens
    with progress(title, len(texts), "context") as bar:
        for prompt, (position,) in prompts_to_change(model, prompter, texts):
            n_cached = _prefix_length(model, position)
            copy_cost = _UNCACHED_TOKEN_COST * (len(prompt) - n_cached) + n_cached
            n_copies = min(model.width, max(1, budget // copy_cost))
            expand = partial(_expansion_rows, model, prompt, position, layers, n_copies)
            n_batches = 0
            for coordinates, jacobian, offset in halving(list(range(n_copies)), expand):
                n_batches += 1
                jacobian /= len(texts)
                for layer_index, layer_rows in enumerate(jacobian):
                    jacobians[layer_index, coordinates] += layer_rows
                offsets[:, coordinates] += offset / len(texts)
            if n_batches > 1:  # The batch ran out of memory, so later texts get a smaller one.
                budget = copy_cost * (n_copies // n_batches)
            bar.update()
    return jacobians, offsets


def _prefix_length(model: LanguageModel, position: int) -> int:
    """The number of tokens that are cached when h is the stream at `position`."""
    return position if model.differentiates_after_prefix else 0


@torch.enable_grad()
@exact_products()
def _expansion_rows(
    model: LanguageModel,
    prompt: list[int],
    position: int,
    layers: Sequence[int],
    stride: int,
    first_coordinates: list[int],
) -> _ExpansionRows:
    """The rows of W and b for some coordinates of z, from one batch of copies of the prompt.

    Each copy starts at one of `first_coordinates`, and advances by `stride` with every backward
    pass.
    """
    prefix_length = _prefix_length(model, position)
    streams = _differentiable_streams(model, prompt, prefix_length, len(first_coordinates), layers)
    final = streams[model.depth][:, -1]
    inputs = [streams[layer] for layer in layers]
    position_after_prefix = position - prefix_length

    coordinates_by_pass = []
    for shift in range(0, model.width - first_coordinates[0], stride):
        shifted = [first + shift for first in first_coordinates if first + shift < model.width]
        coordinates_by_pass.append(shifted)
    coordinates = list(chain.from_iterable(coordinates_by_pass))

    jacobian = np.empty((len(layers), len(coordinates), model.width), np.float32)
    start = 0
    for pass_coordinates in coordinates_by_pass:
        n_copies = len(pass_coordinates)
        # The copies are independent, so each gets the gradient of its own term of the sum.
        total = final[range(n_copies), pass_coordinates].float().sum()
        for index, gradient in enumerate(torch.autograd.grad(total, inputs, retain_graph=True)):
            rows = finite(gradient[:n_copies, position_after_prefix])
            jacobian[index, start : start + n_copies] = rows
        start += n_copies

    h = np.stack([finite(stream[0, position_after_prefix]) for stream in inputs])
    z = finite(final[0, coordinates])
    offset = z - (jacobian @ h[:, :, None])[:, :, 0]
    return _ExpansionRows(coordinates, jacobian, offset)


def _differentiable_streams(
    model: LanguageModel,
    prompt: list[int],
    prefix_length: int,
    n_copies: int,
    layers: Sequence[int],
) -> dict[int, Tensor]:
    """Run copies of the prompt, and return the streams of `layers` and of the last layer.

    The streams cover the tokens after the prefix, and are part of autograd's graph.
    """
    streams: dict[int, Tensor] = {}

    def tap(layer: int, stream: Tensor) -> Tensor:
        streams[layer] = stream if stream.requires_grad else stream.detach().requires_grad_()
        return streams[layer]

    ids = model.padded([prompt[prefix_length:]] * n_copies)
    taps = {layer: partial(tap, layer) for layer in {*layers, model.depth}}
    prefix = model.prefix(prompt[:prefix_length])
    with ExitStack() as stack:
        if model.device.type == "cpu" and model.precision != "float32":
            # In bfloat16, the gradient of the CPU's fused attention sets up a new matrix product
            # for every row and head, which takes longer than everything else.
            stack.enter_context(sdpa_kernel(SDPBackend.MATH))
        stack.enter_context(model.gradient_memory())
        model.run_blocks(ids, taps, prefix)
    return streams
