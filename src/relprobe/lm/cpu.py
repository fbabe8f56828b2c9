"""Linear layers through oneDNN, whose float32 products beat the default BLAS on many x86 CPUs."""

import platform
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn


def product(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`torch.nn.functional.linear`, by the operator that PyTorch's own compiler emits for it."""
    result: Tensor = torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "")
    return result


class _Linear(torch.autograd.Function):
    """The operator has no gradient of its own. Weights are frozen, so only inputs need one."""

    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.weight = weight
        return product(inputs, weight, bias)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return product(gradient, ctx.weight.T), None, None


def _forward(layer: nn.Linear, inputs: Tensor) -> Tensor:
    function = _Linear.apply if inputs.requires_grad else product
    result: Tensor = function(inputs, layer.weight, layer.bias)
    return result


def use_onednn(network: nn.Module) -> None:
    if platform.machine() != "x86_64" or not torch.backends.mkldnn.is_available():
        return
    for layer in network.modules():
        if type(layer) is nn.Linear and layer.weight.dtype == torch.float32:
            layer.forward = partial(_forward, layer)  # type: ignore[method-assign]
