"""Where a site is in one block."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from torch import Tensor, nn


class Call(NamedTuple):
    """One call of a module in a pass through a block."""

    module: nn.Module
    number: int
    """It counts from 0. A block may call a module, such as a dropout, more than once."""


class BlockSite(NamedTuple):
    """The site's value is `scale` times the sum of the calls' outputs, or of their inputs."""

    calls: Sequence[Call]
    width: int
    scale: float = 1
    reads_input: bool = False
    n_heads: int = 0


def first_tensor(output: Any) -> Any:
    """A module's main output, which may come first in a tuple."""
    return output[0] if isinstance(output, tuple | list) and output else output


def ignore(_stream: Tensor) -> None:
    """A tap that only marks how far a pass must run."""
