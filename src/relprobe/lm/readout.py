"""Measuring a model's final norm and head, so that fits can apply them without the model."""

import copy
from contextlib import ExitStack
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from relprobe.errors import InputError
from relprobe.head import Head
from relprobe.lm.model import LanguageModel, relative_error

_TOLERANCE = {"float32": 1e-4, "bfloat16": 0.05, "int8": 0.05}


@torch.no_grad()
def measure_head(model: LanguageModel, answers: list[int], prompt: list[int]) -> Head:
    """The head for these answer tokens, checked against the model's own pass over the prompt."""
    final, norm, own = _trace(model, prompt)
    gain, offset, centred, epsilon = _measure_norm(norm, model.width)
    layer = model.network.get_output_embeddings()
    # The check also takes tokens from across the vocabulary: two answers alone prove little.
    tokens = [*answers, *range(0, len(layer.weight), max(1, len(layer.weight) // 64))]
    rows = layer.weight[tokens].float().cpu()
    bias = rows @ offset + (0 if layer.bias is None else layer.bias[tokens].float().cpu())
    cap = getattr(model.config, "final_logit_softcapping", None) or 0

    def head(scale: float, cap: float, count: int | None = None) -> Head:
        parts = (scale * (rows * gain)[:count].T, scale * bias[:count], centred, epsilon, cap)
        return Head(*(np.asarray(part, np.float32) for part in parts))

    own = own[:, tokens]
    raw = torch.from_numpy(head(1, 0).logits(final.numpy()))
    uncapped = cap * torch.atanh((own / cap).clamp(-0.9999, 0.9999)) if cap else own
    scale = float((uncapped / raw).nanmedian())  # Some models multiply their logits by a constant.
    scale = 1 if abs(scale - 1) < _TOLERANCE[model.precision] else scale
    found = torch.from_numpy(head(scale, cap).logits(final.numpy()))
    if not relative_error(found, own) < _TOLERANCE[model.precision]:
        raise InputError(_UNUSUAL)
    return head(scale, cap, len(answers))


_UNUSUAL = (
    "This model's logits are not one norm and one linear head after its last block, which `lre` "
    "and `ridge` need. The other methods work."
)


def _trace(model: LanguageModel, prompt: list[int]) -> tuple[Tensor, nn.Module, Tensor]:
    """The last block's output, the first leaf module to run after it, and the logits."""
    finals: list[Tensor] = []
    after: list[nn.Module] = []

    def note(module: nn.Module, _: Any) -> None:
        if finals and not isinstance(module, nn.Dropout):
            after.append(module)

    with ExitStack() as hooks, model.tapped({model.depth: finals.append}):
        for module in model.network.modules():
            if not any(module.children()):
                hooks.enter_context(module.register_forward_pre_hook(note))
        logits = model.network(input_ids=model.padded([prompt]), use_cache=False).logits
    if isinstance(after[0], nn.Linear):
        raise InputError(_UNUSUAL)
    return finals[0][0, -4:].float().cpu(), after[0], logits[0, -4:].float().cpu()


def _measure_norm(norm: nn.Module, width: int) -> tuple[Tensor, Tensor, bool, float]:
    """Gain, offset, centring and ε of  gain · x / √(mean x² + ε) + offset, from four inputs."""
    from accelerate.hooks import remove_hook_from_module

    norm = remove_hook_from_module(copy.deepcopy(norm)).float().cpu()
    signs = torch.tensor([1.0, -1.0]).repeat(width)[:width]
    inputs = torch.stack([0 * signs, 1024 * signs, torch.full_like(signs, 1024), signs / 1024])
    offset, large, level, small = norm(inputs[None])[0]
    gain = (large - offset) * signs
    shrunk = float((small - offset).norm() / gain.norm())
    return gain, offset, bool((level - offset).norm() < gain.norm() / 2), (shrunk**-2 - 1) / 1024**2
