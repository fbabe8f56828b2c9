"""A batch of prompts that grow by a token at a time, and from which rows can be dropped."""

import copy
from collections.abc import Sequence
from functools import cached_property
from typing import Any, Protocol

import torch
from torch import Tensor
from transformers.cache_utils import DynamicLayer

from relprobe.lm.batch import shared_length
from relprobe.lm.model import BATCH_TOLERANCE, LanguageModel, relative_error
from relprobe.lm.quantisation import unrounded_inputs

_GROWTH_TOKENS = 32
_SAMPLE_TEXT = "The quick brown fox jumps over the lazy dog."


class Decoder(Protocol):
    logits: Tensor
    """The next-token logits of each row, in float32."""

    def advance(self, rows: list[int], tokens: Tensor) -> None:
        """Keep only these rows, and append a token to each."""


class Prompts:
    """Starts decoders for batches of some prompts, in the fastest way that suits the model.

    Prompts of different lengths are padded on the right, after the cached prefix that they all
    share, if a mask can hide that gap. Sliding windows and recurrent layers need the padding on the
    left instead, where it rules out a shared prefix.
    """

    def __init__(self, model: LanguageModel, prompts: Sequence[list[int]], max_tokens: int) -> None:
        self._model = model
        self._max_tokens = max_tokens
        shared = shared_length(prompts)
        self._prefix_ids = prompts[0][:shared] if shared > 1 and model.shares_prefixes else []

    @cached_property
    def _prefix(self) -> Any:
        return self._model.prefix(self._prefix_ids)

    def _hides_gap(self, longest: int) -> bool:
        return longest + self._max_tokens <= self._model.max_continued_tokens

    def tokens_read(self, longest: int) -> int:
        """The most tokens that are read for each row of a batch with this longest prompt."""
        return longest - len(self._prefix_ids) if self._hides_gap(longest) else longest

    def may_differ_in_length(self, longest: int) -> bool:
        """Whether a batch with this longest prompt may hold shorter ones."""
        return not self._model.shares_prefixes or self._hides_gap(longest) or self._pads_on_left

    @cached_property
    @torch.no_grad()
    def _pads_on_left(self) -> bool:
        """Whether a row that is padded on the left gets the logits that it gets alone."""
        model = self._model
        sample = model.tokens.alone(_SAMPLE_TEXT)
        short = sample[:3]
        expected = _UncachedDecoder(model, [sample[:4]]).logits[0]
        try:
            with unrounded_inputs(model.network):
                decoder = _CachedDecoder(model, [sample, short], pads_on_left=True)
                decoder.advance([1], torch.tensor(sample[3:4]))
        except torch.OutOfMemoryError:
            raise
        except (TypeError, ValueError, IndexError, RuntimeError):
            return False  # The model takes another kind of mask.
        actual = decoder.logits[0]
        error = relative_error(actual - actual.mean(), expected - expected.mean())
        return error < BATCH_TOLERANCE[model.precision]

    def start(self, batch: Sequence[list[int]]) -> Decoder:
        """Read a batch of the prompts."""
        if not self._model.shares_prefixes:
            return _UncachedDecoder(self._model, batch)
        lengths = {len(prompt) for prompt in batch}
        if len(lengths) == 1 or self._hides_gap(max(lengths)):
            return _CachedDecoder(self._model, batch, len(self._prefix_ids), self._prefix)
        return _CachedDecoder(self._model, batch, pads_on_left=True)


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
    """Equal prompts are read once. A mask hides the padding."""

    def __init__(
        self,
        model: LanguageModel,
        prompts: Sequence[list[int]],
        prefix_length: int = 0,
        prefix: Any = None,
        pads_on_left: bool = False,
    ) -> None:
        """`prefix` is the cache after the first `prefix_length` tokens of every prompt."""
        self._model = model
        index_of = {row: index for index, row in enumerate(dict.fromkeys(map(tuple, prompts)))}
        distinct = [list(prompt) for prompt in index_of]
        longest = max(map(len, distinct))
        self._is_padded = min(map(len, distinct)) < longest
        self._positions = torch.tensor([[len(row)] for row in distinct], device=model.device)
        self._mask = (torch.arange(longest, device=model.device) < self._positions).long()
        if pads_on_left:
            self._mask = self._mask.flip(1)
            self._read_padded_on_left(distinct)
        else:
            self._read_after(prefix, [prompt[prefix_length:] for prompt in distinct])
        if len(distinct) < len(prompts):
            self._keep([index_of[tuple(prompt)] for prompt in prompts])

        layers = getattr(self._cache, "layers", [])
        for index, layer in enumerate(layers):
            if type(layer) is DynamicLayer and layer.get_seq_length():
                layers[index] = _GrowingLayer(layer)

    def _read_after(self, prefix: Any, suffixes: list[list[int]]) -> None:
        model = self._model
        cache = copy.deepcopy(prefix)
        if cache is not None:
            cache.reorder_cache(torch.zeros(len(suffixes), dtype=torch.long, device=model.device))
        last = _last_positions(model, suffixes)
        self.logits, self._cache = model.extend(model.padded(suffixes), last, cache)

    def _read_padded_on_left(self, prompts: list[list[int]]) -> None:
        model = self._model
        ids = model.padded([prompt[::-1] for prompt in prompts]).flip(1)
        last = torch.full_like(self._positions, ids.shape[1] - 1)
        positions = (self._mask.cumsum(dim=1) - 1).clamp(min=0)
        self.logits, self._cache = model.extend(
            ids, last, None, attention_mask=self._mask, position_ids=positions
        )

    def _keep(self, rows: list[int]) -> None:
        kept = torch.tensor(rows, device=self._model.device)
        self._cache.reorder_cache(kept)
        self._mask = self._mask[kept]
        self._positions = self._positions[kept]
        self.logits = self.logits[kept]

    def advance(self, rows: list[int], tokens: Tensor) -> None:
        if rows != list(range(len(self._mask))):
            self._keep(rows)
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
