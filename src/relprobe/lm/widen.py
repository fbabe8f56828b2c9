"""bfloat16 on an x86 CPU that has no instructions for it.

PyTorch's own products then run 6 times slower than in float32, and their gradients 40 times. The
instructions multiply exactly, sum in float32 and round once, so doing just that with float32
kernels is the same arithmetic.
"""

from collections.abc import Callable
from functools import wraps
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

_PRODUCTS = {
    nn.functional.linear,
    nn.functional.scaled_dot_product_attention,
    torch.addmm,
    torch.matmul,
}


def lacks_bfloat16() -> bool:
    return not torch.cpu.get_capabilities().get("avx512_bf16", True)


def _is_narrow(value: Any) -> bool:
    return isinstance(value, Tensor) and value.dtype == torch.bfloat16


def _wide(value: Any) -> Any:
    return value.float() if _is_narrow(value) else value


class Widening(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func not in _PRODUCTS or not args or not _is_narrow(args[0]):
            return func(*args, **kwargs)
        named = {name: _wide(value) for name, value in kwargs.items()}
        return func(*map(_wide, args), **named).bfloat16()


def widened(forward: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(forward)
    def run(*args: Any, **kwargs: Any) -> Any:
        with Widening():
            return forward(*args, **kwargs)

    return run
