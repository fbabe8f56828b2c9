"""Faster matrix products for the x86 CPUs on which PyTorch's own are slow.

PyTorch multiplies float32 with MKL, which runs at under half speed on AMD CPUs. oneDNN, which is
also part of PyTorch, does not. On Intel CPUs MKL is a little faster, and is left alone.

Without bfloat16 instructions, bfloat16 products run 6 times slower than in float32, and their
gradients 40 times slower. The missing instructions multiply exactly, sum in float32 and round once,
so doing just that with float32 kernels is the same arithmetic.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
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


def prefers_onednn() -> bool:
    cpu = torch.cpu.get_capabilities()
    is_x86 = cpu.get("architecture") == "x86_64"
    is_intel = "Intel" in cpu.get("cpu_name", "")
    return is_x86 and not is_intel and torch.backends.mkldnn.is_available()


class OneDnnLinear(torch.autograd.Function):
    """`linear` by oneDNN, with a gradient for its input only, since models run frozen."""

    @staticmethod
    def forward(context: Any, inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Any:
        context.save_for_backward(weight)
        return torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "")

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Any:
        (weight,) = context.saved_tensors
        product = torch.ops.mkldnn._linear_pointwise(gradient, weight.T, None, "none", [], "")
        return product, None, None


def _is_plain(value: Any, dtype: torch.dtype) -> bool:
    """Whether the value is an ordinary tensor of this type on the CPU."""
    return type(value) in (Tensor, nn.Parameter) and value.dtype == dtype and value.is_cpu


def _by_onednn(function: Any, *args: Any, **kwargs: Any) -> Any:
    """The result of a product. That of a float32 layer's inputs and weights comes from oneDNN."""
    if kwargs or not all(arg is None or _is_plain(arg, torch.float32) for arg in args):
        return function(*args, **kwargs)
    if function is nn.functional.linear:
        inputs, weight, bias, *_ = (*args, None)
    elif function is torch.addmm and args[0].ndim == 1:  # GPT-2's layers call this.
        bias, inputs, transposed_weight = args
        weight = transposed_weight.T
    else:
        return function(*args)
    if weight.requires_grad or weight.ndim != 2 or inputs.ndim < 2 or not inputs.numel():
        return function(*args)
    return OneDnnLinear.apply(inputs, weight, bias)  # type: ignore[no-untyped-call]


def _by_pytorch(function: Any, *args: Any, **kwargs: Any) -> Any:
    return function(*args, **kwargs)


def _widened(value: Any) -> Any:
    return value.float() if _is_plain(value, torch.bfloat16) else value


class _FastProducts(TorchFunctionMode):
    def __init__(self, widens: bool, uses_onednn: bool) -> None:
        super().__init__()
        self._widens = widens
        self._multiply = _by_onednn if uses_onednn else _by_pytorch

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func not in _PRODUCTS or not args:
            return func(*args, **kwargs)
        if self._widens and _is_plain(args[0], torch.bfloat16):
            float32_kwargs = {name: _widened(value) for name, value in kwargs.items()}
            return self._multiply(func, *map(_widened, args), **float32_kwargs).bfloat16()
        return self._multiply(func, *args, **kwargs)


def fast_products(precision: str) -> AbstractContextManager[Any]:
    """A context in which a model of this precision multiplies as fast as this CPU allows."""
    widens = precision == "bfloat16" and lacks_bfloat16()
    uses_onednn = (widens or precision == "float32") and prefers_onednn()
    return _FastProducts(widens, uses_onednn) if widens or uses_onednn else nullcontext()


def with_fast_products(forward: Callable[..., Any], precision: str) -> Callable[..., Any]:
    """The function `forward`, run in the context of `fast_products`."""

    @wraps(forward)
    def run(*args: Any, **kwargs: Any) -> Any:
        with fast_products(precision):
            return forward(*args, **kwargs)

    return run
