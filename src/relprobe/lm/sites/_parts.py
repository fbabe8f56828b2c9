"""The sites `attention` and `mlp`: the parts that a block adds to the residual stream.

A part is an output of one of the block's modules that no later module takes as its input. So where
a norm follows the attention, as in Gemma-2, the part is the norm's output. The parts must add up to
the block's change of the stream. The one that depends on earlier tokens is the attention, which in
a hybrid model may be linear attention or a state-space layer.
"""

from collections import Counter
from contextlib import ExitStack
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from relprobe.errors import InputError
from relprobe.lm.model import LanguageModel
from relprobe.lm.sites._block import BlockSite, Call, first_tensor, ignore

# The error in the parts' sum that rounding can explain, relative to the size of the stream.
_FLOAT32_TOLERANCE = 1e-4
_ROUNDED_TOLERANCE = 1e-2


class _Step(NamedTuple):
    """A call, with those of its tensors that have the stream's shape, as positions × width."""

    call: Call
    inputs: list[Tensor]
    output: Tensor | None


class _Parts(NamedTuple):
    """What one block adds to the stream."""

    attention: list[_Step]
    per_token: list[_Step]
    """The parts that depend only on the stream at their own token."""
    scale: float
    """The factor by which the block multiplies each part, as Granite does."""


def find_attention(model: LanguageModel, ids: Tensor) -> dict[int, BlockSite]:
    sites = {}
    for layer, parts in _find_parts(model, ids).items():
        if len(parts.attention) > 1:
            raise InputError(f"several parts of block {layer} attend to earlier tokens.")
        if parts.attention:
            sites[layer] = BlockSite([parts.attention[0].call], model.width, parts.scale)
    return sites


def find_mlp(model: LanguageModel, ids: Tensor) -> dict[int, BlockSite]:
    """Each block's MLP. Routed and shared experts that get the same input are one MLP."""
    sites = {}
    for layer, parts in _find_parts(model, ids).items():
        if not parts.per_token:
            continue
        first, *others = parts.per_token
        if not all(_is_among(first.inputs[:1], other.inputs) for other in others):
            raise InputError(f"block {layer} has several parts that could be its MLP.")
        calls = [step.call for step in parts.per_token]
        sites[layer] = BlockSite(calls, model.width, parts.scale)
    return sites


def _find_parts(model: LanguageModel, ids: Tensor) -> dict[int, _Parts]:
    if model.active_stream is not None:
        raise InputError("its blocks add to several residual streams.")
    streams, steps_by_layer = _record_pass(model, ids)
    tolerance = _FLOAT32_TOLERANCE if model.precision == "float32" else _ROUNDED_TOLERANCE
    parts_by_layer = {}
    scales = {}
    for layer, steps in steps_by_layer.items():
        parts = _unused_outputs(_outer_steps(model.blocks[layer - 1], steps))
        scale = _scale_of(parts, streams[layer - 1], streams[layer], tolerance)
        if scale is None:
            raise InputError(
                f"the outputs of the modules in block {layer} do not add up to that block's change "
                "of the residual stream."
            )
        parts_by_layer[layer] = parts
        scales[layer] = scale

    attending = _attending_calls(model, ids, parts_by_layer)
    return {
        layer: _Parts(
            attention=[part for part in parts if (layer, part.call) in attending],
            per_token=[part for part in parts if (layer, part.call) not in attending],
            scale=scales[layer],
        )
        for layer, parts in parts_by_layer.items()
    }


def _record_pass(model: LanguageModel, ids: Tensor) -> tuple[list[Tensor], dict[int, list[_Step]]]:
    """The stream at each layer, and the steps of each block's children and grandchildren."""
    shape = (ids.shape[1], model.width)
    streams: list[Tensor] = []
    steps_by_layer: dict[int, list[_Step]] = {layer: [] for layer in range(1, model.depth + 1)}

    def copies(values: list[Any]) -> list[Tensor]:
        tensors = [value for value in values if isinstance(value, Tensor)]
        return [t.reshape(shape).clone() for t in tensors if t.shape in (shape, (1, *shape))]

    def record(module: nn.Module, args: Any, kwargs: dict[str, Any], output: Any) -> None:
        steps = steps_by_layer[len(streams)]  # The streams so far are those before this block.
        number = sum(step.call.module is module for step in steps)
        outputs = copies([first_tensor(output)])
        inputs = copies([*args, *kwargs.values()])
        steps.append(_Step(Call(module, number), inputs, outputs[0] if outputs else None))

    def record_stream(stream: Tensor) -> None:
        streams.append(stream[0].clone())

    children = {child for block in model.blocks for child in block.children()}
    grandchildren = {grandchild for child in children for grandchild in child.children()}
    with ExitStack() as hooks:
        for module in children | grandchildren:
            hooks.enter_context(module.register_forward_hook(record, with_kwargs=True))
        model.run_blocks(ids, dict.fromkeys(range(model.depth + 1), record_stream))
    return streams, steps_by_layer


def _outer_steps(block: nn.Module, steps: list[_Step]) -> list[_Step]:
    """The steps of the block's children.

    A child that is given the stream beside its input adds the two itself, as in BLOOM. The steps
    of its own children take its place.
    """
    modules = set()
    for child in block.children():
        takes_stream = any(step.call.module is child and len(step.inputs) > 1 for step in steps)
        modules |= set(child.children()) if takes_stream else {child}
    return [step for step in steps if step.call.module in modules]


def _is_among(wanted: list[Tensor], tensors: list[Tensor]) -> bool:
    return any(torch.equal(one.to(tensor), tensor) for one in wanted for tensor in tensors)


def _unused_outputs(steps: list[_Step]) -> list[_Step]:
    """The steps whose output has the stream's shape, and is not the input of a later step."""
    unused = []
    for index, step in enumerate(steps):
        later_inputs = [tensor for later in steps[index + 1 :] for tensor in later.inputs]
        if step.output is not None and not _is_among([step.output], later_inputs):
            unused.append(step)
    return unused


def _scale_of(parts: list[_Step], before: Tensor, after: Tensor, tolerance: float) -> float | None:
    """The c in  after = a · before + c · Σ parts, or `None` if no a and c make that true.

    Both are 1 in most models. Each position is measured against its own size, so that the massive
    activations of the first token hide no error at the others.
    """
    outputs = [part.output.cpu().double() for part in parts if part.output is not None]
    if not outputs:
        return None
    before = before.cpu().double()
    after = after.cpu().double()
    size = torch.maximum(before.norm(dim=1), after.norm(dim=1))[:, None]
    terms = torch.stack([before / size, torch.stack(outputs).sum(dim=0) / size], dim=2)
    target = after / size

    def adds_up(factors: Tensor) -> bool:
        return bool((terms @ factors - target).norm(dim=1).max() < tolerance)

    if adds_up(torch.ones(2, dtype=torch.float64)):
        return 1
    factors = torch.linalg.pinv(terms.flatten(end_dim=1)) @ target.flatten()
    return float(factors[1]) if adds_up(factors) else None


def _attending_calls(
    model: LanguageModel, ids: Tensor, parts_by_layer: dict[int, list[_Step]]
) -> set[tuple[int, Call]]:
    """The layer and the call of each part that depends on earlier tokens.

    The earlier tokens are set to NaN, which passes along every connection. A part that brings it
    to the last token is cleaned there, so that no later part inherits it.
    """
    attending = set()
    layer = 0
    n_calls: Counter[nn.Module] = Counter()

    def start_block(next_layer: int, stream: Tensor) -> Tensor:
        nonlocal layer
        layer = next_layer
        n_calls.clear()
        return torch.cat([stream[:, :-1] * torch.nan, stream[:, -1:]], dim=1)

    def clean(module: nn.Module, _inputs: Any, output: Any) -> None:
        call = Call(module, n_calls[module])
        n_calls[module] += 1
        if call in (part.call for part in parts_by_layer[layer]):
            last_token = first_tensor(output)[..., -1, :]
            if last_token.isnan().any():
                attending.add((layer, call))
                last_token.zero_()

    modules = {part.call.module for parts in parts_by_layer.values() for part in parts}
    taps = {before: partial(start_block, before + 1) for before in range(model.depth)}
    with ExitStack() as hooks:
        for module in modules:
            hooks.enter_context(module.register_forward_hook(clean))
        model.run_blocks(ids, {**taps, model.depth: ignore})
    return attending
