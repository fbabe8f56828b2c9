"""The site `heads`: the input of the attention's output projection.

In a trial pass, the result of every second head is set to NaN. The projection is the first module
that then gets NaN, and it must get it in exactly those heads' columns. This counts the query heads,
however many keys and values they share.
"""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from relprobe.errors import InputError
from relprobe.lm.model import LanguageModel
from relprobe.lm.sites._block import BlockSite, Call

# Each of these gives rows × heads × positions × something, when it computes attention.
_ATTENTION_FUNCTIONS = (
    nn.functional.scaled_dot_product_attention,
    nn.functional.softmax,
    torch.softmax,
    Tensor.softmax,
)


class _HeadTracer(TorchFunctionMode):
    """Follows the heads of each block from the attention to its output projection."""

    def __init__(self, n_positions: int) -> None:
        super().__init__()
        self.sites: dict[int, BlockSite] = {}
        self._n_positions = n_positions
        self._layer = 0
        self._n_marked_heads = 0
        """The attention's number of heads, from when it has run until its projection does."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = func(*args, **kwargs or {})
        if func in _ATTENTION_FUNCTIONS and result.ndim == 4:
            _, n_heads, n_positions, _ = result.shape
            if n_positions == self._n_positions:
                if self._n_marked_heads or self._layer in self.sites:
                    raise InputError(f"block {self._layer} computes attention more than once.")
                self._n_marked_heads = n_heads
                result[:, ::2] = torch.nan
        return result

    def start_block(self, _stream: Tensor) -> None:
        if self._n_marked_heads:
            raise self._unknown_layout()
        self._layer += 1

    def check_input(self, module: nn.Module, inputs: tuple[Any, ...]) -> tuple[Any, ...] | None:
        """A forward pre-hook that records the projection, and keeps the NaN from going further."""
        n_heads = self._n_marked_heads
        if not n_heads or not _has_matrix(module) or not _holds_nan(inputs):
            return None
        width = inputs[0].shape[-1]
        is_marked = (torch.arange(n_heads) % 2 == 0).repeat_interleave(width // n_heads)
        expected = is_marked.expand(self._n_positions, -1)
        if not torch.equal(inputs[0].isnan().cpu().reshape(-1, width), expected):
            raise self._unknown_layout()
        calls = [Call(module, 0)]
        self.sites[self._layer] = BlockSite(calls, width, reads_input=True, n_heads=n_heads)
        self._n_marked_heads = 0
        return (inputs[0].nan_to_num(), *inputs[1:])

    def _unknown_layout(self) -> InputError:
        return InputError(
            f"the heads of block {self._layer} do not lie side by side in the input of an output "
            "projection."
        )


def _has_matrix(module: nn.Module) -> bool:
    """Whether the module may be a projection, unlike a dropout or a norm."""
    return any(weight.ndim > 1 for weight in (*module.parameters(), *module.buffers()))


def _holds_nan(inputs: tuple[Any, ...]) -> bool:
    return bool(inputs and isinstance(inputs[0], Tensor) and inputs[0].isnan().any())


def find_heads(model: LanguageModel, ids: Tensor) -> dict[int, BlockSite]:
    tracer = _HeadTracer(n_positions=ids.shape[1])
    modules = {module for block in model.blocks for module in block.modules()}
    with ExitStack() as hooks:
        for module in modules:
            hooks.enter_context(module.register_forward_pre_hook(tracer.check_input))
        with tracer:
            model.run_blocks(ids, dict.fromkeys(range(model.depth + 1), tracer.start_block))
    return tracer.sites
