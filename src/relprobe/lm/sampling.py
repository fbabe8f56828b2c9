"""Choosing the next token, so that a reply's draws depend on its own seed alone."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn


def draw(logits: Tensor, generators: Sequence[np.random.Generator]) -> Tensor:
    """A token from the softmax of each row of logits, drawn with that row's generator.

    This is the Gumbel-max trick: rounding changes a draw only at a near tie, whereas it would shift
    the whole tail of a cumulative distribution. Drawing a block of the vocabulary, and then a token
    of that block, needs few random numbers.
    """
    n_rows, vocabulary_size = logits.shape
    side = math.ceil(math.sqrt(vocabulary_size))
    padded = nn.functional.pad(logits, (0, side * side - vocabulary_size), value=-math.inf)
    blocks = padded.view(n_rows, side, side)
    gumbels = np.stack([generator.gumbel(size=(2, side)) for generator in generators])
    noise = torch.from_numpy(gumbels.astype(np.float32)).to(logits.device)
    block = (blocks.logsumexp(dim=2) + noise[:, 0]).argmax(dim=1)
    rows = torch.arange(n_rows, device=logits.device)
    within_block = (blocks[rows, block] + noise[:, 1]).argmax(dim=1)
    return block * side + within_block
