"""The last token, which in a causal model is the only one that has seen all the others."""

import torch
from torch import Tensor


def pool(stream: Tensor, starts: Tensor, stops: Tensor) -> Tensor:
    return stream[torch.arange(len(stream), device=stream.device), stops - 1]
