"""The sites that a representation can read: the residual stream, and three inside each block.

Those three are found by watching the model run, so no list of architectures is needed.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn

from relprobe.errors import InputError
from relprobe.lm.model import LanguageModel
from relprobe.lm.quantisation import unrounded_inputs
from relprobe.lm.sites._block import BlockSite, first_tensor, ignore
from relprobe.lm.sites._heads import find_heads
from relprobe.lm.sites._parts import find_attention, find_mlp
from relprobe.storage.layout import Layout


class Place(NamedTuple):
    site: str
    layer: int


Reader = Callable[[Place, Tensor], None]
"""A function that gets the values at a place, rows × positions × width."""

_FINDERS = {"attention": find_attention, "mlp": find_mlp, "heads": find_heads}
_ABSENT = {
    "attention": "no part of a block depends on earlier tokens.",
    "mlp": "no block has an MLP.",
    "heads": "no block computes softmax attention, in its `sdpa` or `eager` implementation.",
}
_SAMPLE_TEXT = "Each block adds something to the stream, and this text shows what."
_SAMPLE_LENGTH = 11
_SITES_BY_MODEL: WeakKeyDictionary[LanguageModel, dict[str, dict[int, BlockSite]]]
_SITES_BY_MODEL = WeakKeyDictionary()


def layout(model: LanguageModel, site: str) -> Layout:
    """The layers that have the site. It raises an error if the site cannot be read reliably."""
    if site == "stream":
        return Layout.of_stream(model.depth, model.width)
    by_layer = _block_sites(model, site)
    widths = {layer: block_site.width for layer, block_site in by_layer.items()}
    n_heads = {layer: block_site.n_heads for layer, block_site in by_layer.items()}
    return Layout(site, widths, n_heads if site == "heads" else {})


@contextmanager
def reading(model: LanguageModel, places: Sequence[Place], reader: Reader) -> Iterator[None]:
    """Call the reader for each of these places in every pass. The model must have them all."""
    in_blocks = {
        place: _block_sites(model, place.site)[place.layer]
        for place in places
        if place.site != "stream"
    }
    with ExitStack() as hooks:
        for place in places:
            read_values = partial(reader, place)
            if place in in_blocks:
                _attach(hooks, model.blocks[place.layer - 1], in_blocks[place], read_values)
            else:
                hooks.enter_context(model.tapped({place.layer: read_values}))
        yield


def values_at(model: LanguageModel, places: Sequence[Place], ids: Tensor) -> dict[Place, Tensor]:
    """The values at these places, from a pass that goes no deeper."""
    values: dict[Place, Tensor] = {}
    with reading(model, places, values.__setitem__):
        run_up_to(model, max((place.layer for place in places), default=0), ids)
    return values


def run_up_to(model: LanguageModel, layer: int, ids: Tensor, prefix: Any = None) -> None:
    model.run_blocks(ids, {layer: ignore}, prefix)


@torch.no_grad()
def _block_sites(model: LanguageModel, site: str) -> dict[int, BlockSite]:
    sites = _SITES_BY_MODEL.setdefault(model, {})
    if site not in sites:
        # The text is repeated in case it has too few tokens.
        sample_ids = (model.tokens.alone(_SAMPLE_TEXT) * _SAMPLE_LENGTH)[:_SAMPLE_LENGTH]
        try:
            with unrounded_inputs(model.network):
                by_layer = _FINDERS[site](model, model.padded([sample_ids]))
            if not by_layer:
                raise InputError(_ABSENT[site])
        except InputError as error:
            raise InputError(f"The site `{site}` cannot be read in this model: {error}") from None
        sites[site] = by_layer
    return sites[site]


def _attach(
    hooks: ExitStack, block: nn.Module, site: BlockSite, reader: Callable[[Tensor], None]
) -> None:
    values_by_module: dict[nn.Module, list[Tensor]] = {call.module: [] for call in site.calls}

    def forget(*_: Any) -> None:
        for values in values_by_module.values():
            values.clear()

    def keep(module: nn.Module, inputs: tuple[Any, ...], output: Any) -> None:
        value = inputs[0] if site.reads_input else first_tensor(output)
        # Some blocks add to a module's output in place, so it is copied.
        values_by_module[module].append(value.to(torch.float32, copy=True))

    def read(_block: nn.Module, _inputs: Any, output: Any) -> None:
        n_rows, n_positions = first_tensor(output).shape[-3:-1]
        parts = [
            values_by_module[call.module][call.number].reshape(n_rows, n_positions, site.width)
            for call in site.calls
        ]
        forget()
        reader(site.scale * sum(parts[1:], start=parts[0]))

    # Another block may share a module with this one, so what came before the block is dropped.
    hooks.enter_context(block.register_forward_pre_hook(forget))
    for module in values_by_module:
        hooks.enter_context(module.register_forward_hook(keep))
    hooks.enter_context(block.register_forward_hook(read))
