"""A batch of prompts that grow by a token at a time, and from which rows can be dropped."""

import copy
from collections.abc import Sequence
from typing import Any, Protocol

import torch
from torch import Tensor
from transformers.cache_utils import DynamicLayer

from relprobe.lm.model import LanguageModel

_GROWTH_TOKENS = 32


class Decoder(Protocol):
    logits: Tensor
    """The next-token logits of each row, in float32."""

    def advance(self, rows: list[int], tokens: Tensor) -> None:
        """Keep only these rows, and append a token to each."""


def start(
    model: LanguageModel, prompts: Sequence[list[int]], prefix_length: int, prefix: Any
) -> Decoder:
    """Read the prompts, whose first `prefix_length` tokens are in the cache `prefix`."""
    if model.shares_prefixes:
        return _CachedDecoder(model, prompts, prefix_length, prefix)
    return _UncachedDecoder(model, prompts)


def _last_positions(model: LanguageModel, rows: Sequence[list[int]]) -> Tensor:
    return torch.tensor([[len(row) - 1] for row in rows], device=model.device)


class _GrowingLayer(DynamicLayer):
    """A layer of the cache with spare room. Its base class copies all keys for every new token."""

    def __init__(self, layer: Any) -> None:
        vars(self).update(vars(layer))
        self._stores: list[Tensor] = [layer.keys, layer.values]

    def update(
        self, key_states: Tensor, value_states: Tensor, *_args: Any, **_kwargs: Any
    ) -> tuple[Tensor, Tensor]:
        length = self.get_seq_length()
        new_length = length + key_states.shape[-2]
        for index, states in enumerate((key_states, value_states)):
            if self._stores[index].shape[-2] < new_length:
                room = (0, 0, 0, new_length - length + _GROWTH_TOKENS)
                self._stores[index] = torch.nn.functional.pad(self._stores[index], room)
            self._stores[index][..., length:new_length, :] = states
        return self._show(len(key_states), new_length)

    def reorder_cache(self, beam_idx: Tensor) -> None:
        """Keep these rows. Only those that change their place are copied."""
        rows = beam_idx.to(self._stores[0].device)
        places = torch.arange(len(rows), device=rows.device)
        moved = places[rows != places]
        for store in self._stores:
            store[moved] = store[rows[moved]]
        self._show(len(rows), self.get_seq_length())

    def _show(self, n_rows: int, length: int) -> tuple[Tensor, Tensor]:
        self._stores = [store[:n_rows] for store in self._stores]
        keys, values = (store[..., :length, :] for store in self._stores)
        self.keys = keys
        self.values = values
        return keys, values


class _CachedDecoder:
    """Equal prompts are read once. A mask hides the padding between a prompt and its reply."""

    def __init__(
        self, model: LanguageModel, prompts: Sequence[list[int]], prefix_length: int, prefix: Any
    ) -> None:
        self._model = model
        suffixes = [tuple(prompt[prefix_length:]) for prompt in prompts]
        index_of = {suffix: index for index, suffix in enumerate(dict.fromkeys(suffixes))}
        distinct = [list(suffix) for suffix in index_of]
        cache = copy.deepcopy(prefix)
        if cache is not None:
            cache.reorder_cache(torch.zeros(len(distinct), dtype=torch.long, device=model.device))
        ids = model.padded(distinct)
        self.logits, self._cache = model.extend(ids, _last_positions(model, distinct), cache)
        if len(distinct) < len(prompts):
            sources = torch.tensor([index_of[suffix] for suffix in suffixes], device=model.device)
            self._cache.reorder_cache(sources)
            self.logits = self.logits[sources]

        layers = getattr(self._cache, "layers", [])
        for index, layer in enumerate(layers):
            if type(layer) is DynamicLayer and layer.get_seq_length():
                layers[index] = _GrowingLayer(layer)

        lengths = [len(prompt) for prompt in prompts]
        self._is_padded = min(lengths) < max(lengths)
        self._positions = torch.tensor(lengths, device=model.device)[:, None]
        self._mask = (torch.arange(max(lengths), device=model.device) < self._positions).long()

    def advance(self, rows: list[int], tokens: Tensor) -> None:
        if rows != list(range(len(self._mask))):
            kept = torch.tensor(rows, device=self._model.device)
            self._cache.reorder_cache(kept)
            self._mask = self._mask[kept]
            self._positions = self._positions[kept]
        ids = tokens.to(self._model.device)[:, None]
        self._mask = torch.cat([self._mask, torch.ones_like(ids)], dim=1)
        arguments = {}
        if self._is_padded:
            arguments = {"attention_mask": self._mask, "position_ids": self._positions}
        first_position = torch.zeros_like(ids)
        self.logits, self._cache = self._model.extend(ids, first_position, self._cache, **arguments)
        self._positions = self._positions + 1


class _UncachedDecoder:
    """For a model whose cache cannot be continued. It reads the whole rows again at each step."""

    def __init__(self, model: LanguageModel, prompts: Sequence[list[int]]) -> None:
        self._model = model
        self._read(list(prompts))

    def _read(self, rows: list[list[int]]) -> None:
        self._rows = rows
        last = _last_positions(self._model, rows)
        self.logits = self._model.logits(self._model.padded(rows), last)[:, 0]

    def advance(self, rows: list[int], tokens: Tensor) -> None:
        pairs = zip(rows, tokens.tolist(), strict=True)
        self._read([[*self._rows[row], token] for row, token in pairs])
