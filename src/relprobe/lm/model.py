"""One forward pass, with taps on the residual stream. It needs no list of architectures.

Rows are padded on the right and get no attention mask: in a causal model padding can then neither
shift a position nor be seen. Logits come from the model's own `forward`, so its soft-cap and scale
apply; a hook only narrows the head's input to the positions that are wanted.
"""

import copy
import inspect
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from functools import cached_property, lru_cache, partial
from typing import Any

import torch
from accelerate.utils import align_module_device
from torch import Tensor, nn

from relprobe.errors import InputError
from relprobe.lm import devices
from relprobe.lm.quantisation import BITSANDBYTES, unrounded_inputs
from relprobe.lm.read_batch import ReadBatch, max_tokens_with_gap
from relprobe.lm.tokens import Tokens

Tap = Callable[[Tensor], Tensor | None]
"""A function that gets one layer's stream, rows × positions × width, and may return a new one."""

_SAMPLE_TEXT = "The quick brown fox jumps over the lazy dog, and then it sleeps."
_SAMPLE_LENGTH = 8
_SAMPLE_PREFIX_LENGTH = 4
_CPU_BATCH_TOKENS = 1_024
_GPU_BATCH_TOKENS = 8_192
_WINDOW_KEYS = ("max_position_embeddings", "max_seq_len", "max_target_positions")
# transformers is renaming this argument of `forward`, and the field of the output with it.
_CACHE_NAMES = ("cache", "past_key_values")
ROUNDED_PRECISIONS = ("float16", "bfloat16", *BITSANDBYTES)
# The relative error that rounding can explain between rows that differ only in later tokens.
_CAUSAL_TOLERANCE = {"float32": 1e-5} | dict.fromkeys(ROUNDED_PRECISIONS, 0.02)
# The relative error that rounding can explain between batches of different shapes.
BATCH_TOLERANCE = {"float32": 1e-3} | dict.fromkeys(ROUNDED_PRECISIONS, 0.2) | {"int8": 0.3}


class _StopPass(Exception):
    """Ends a pass once the last block that is needed has run."""


def relative_error(actual: Tensor, expected: Tensor) -> float:
    error = (actual - expected).float().norm()
    return float(error / expected.float().norm().clamp(min=1e-30))


class LanguageModel:
    """A causal model of transformers, with its tokenizer and access to its residual stream."""

    def __init__(
        self,
        network: Any,
        tokens: Tokens,
        precision: str,
        batch_tokens: int | None,
        stored_format: str | None = None,
    ):
        self.network = network
        self.tokens = tokens
        self.precision = precision
        self.stored_format = stored_format
        """The format of the checkpoint's weights, if they were stored quantised."""
        # If the weights do not fit, accelerate keeps some on `meta` and fetches them when needed.
        self.is_offloaded = any(parameter.is_meta for parameter in network.parameters())
        embedding = network.get_input_embeddings()
        with align_module_device(embedding):
            self.device: torch.device = embedding.weight.device
            self.vocabulary_size: int = len(embedding.weight)
        default_batch_tokens = _CPU_BATCH_TOKENS if self.device.type == "cpu" else _GPU_BATCH_TOKENS
        self.batch_tokens = batch_tokens or default_batch_tokens
        self.config = network.config.get_text_config()
        self.depth: int = self.config.num_hidden_layers
        self.width: int = self.config.hidden_size
        self.blocks = self._find_blocks()
        self.active_stream: int | None = getattr(self.config, "altup_active_idx", None)
        """Of parallel residual streams, as in Gemma-3n, the one that attention and the MLP read."""
        arguments = inspect.signature(network.forward).parameters
        self._takes_positions = "position_ids" in arguments
        self._cache_name = next((name for name in _CACHE_NAMES if name in arguments), None)
        # The text is repeated in case it has too few tokens.
        self._sample_ids = (tokens.alone(_SAMPLE_TEXT) * _SAMPLE_LENGTH)[:_SAMPLE_LENGTH]
        self._cached_head_rows = lru_cache(maxsize=1)(self.head_rows)
        self.sample_stream = self._check_causal()
        """The last layer's stream for a fixed text, which changes when the model does."""

    @property
    def window(self) -> int | None:
        """The most tokens that a row may have, or `None` if the config states no limit.

        For LongRoPE it is the original window, beyond which results depend on the batch.
        """
        rope = getattr(self.config, "rope_parameters", None) or {}
        if rope.get("rope_type") == "longrope":
            return int(rope["original_max_position_embeddings"])
        for key in _WINDOW_KEYS:
            n_tokens = getattr(self.config, key, None) or 0
            if n_tokens > 0:
                return n_tokens
        return None

    @cached_property
    @torch.no_grad()
    def usual_norms(self) -> list[float]:
        """For each layer, the median norm of the stream over the tokens of a fixed text."""
        streams: list[Tensor] = []
        taps = dict.fromkeys(range(self.depth + 1), streams.append)
        self.run_blocks(self.padded([self._sample_ids]), taps)
        return [float(stream.float().norm(dim=-1).median()) for stream in streams]

    def describe(self) -> dict[str, Any]:
        quantised = {"stored_format": self.stored_format} if self.stored_format else {}
        return quantised | {
            "precision": self.precision,
            "device": self.device.type,
            "device_name": devices.name_of(self.device),
            "offloaded": self.is_offloaded,
            "depth": self.depth,
            "width": self.width,
            "batch_tokens": self.batch_tokens,
        }

    def head_rows(self, tokens: Sequence[int]) -> tuple[Tensor, Tensor]:
        """The head's weights and biases for these tokens, in float32."""
        head = self.network.get_output_embeddings()
        # peft wraps a head that it trains, and keeps the trained copy in `modules_to_save`.
        module = head.modules_to_save["default"] if hasattr(head, "modules_to_save") else head
        with align_module_device(module):
            rows = head.weight[list(tokens)].detach().float()
            bias = rows[:, 0] * 0 if head.bias is None else head.bias[list(tokens)].detach()
        return rows, bias.float()

    def padded(self, rows: Sequence[Sequence[int]]) -> Tensor:
        """The rows as one tensor, each padded on the right with copies of its last token."""
        highest_token = max(map(max, rows))
        if highest_token >= self.vocabulary_size:
            raise InputError(
                f"The model has no weights for its tokenizer's token "
                f"{self.tokens.tokenizer.decode([highest_token])!r}. If an adapter added the "
                "token, save the adapter with `save_embedding_layers=True`."
            )
        longest = max(map(len, rows))
        padded_rows = []
        for row in rows:
            padding = [row[-1]] * (longest - len(row))
            padded_rows.append([*row, *padding])
        return torch.tensor(padded_rows, device=self.device)

    @contextmanager
    def tapped(self, taps: Mapping[int, Tap]) -> Iterator[None]:
        """Attach a tap to each of some layers, for the duration of the `with` block.

        Layer 0 is the input of the first block, and layer l is the output of block l.
        """
        with ExitStack() as hooks:
            for layer, tap in taps.items():
                if self.active_stream is not None:
                    tap = partial(_tap_one_stream, tap, self.active_stream)
                if layer == 0:
                    pre_hook = partial(_tap_input, tap)
                    handle = self.blocks[0].register_forward_pre_hook(pre_hook, with_kwargs=True)
                else:
                    handle = self.blocks[layer - 1].register_forward_hook(partial(_tap_output, tap))
                hooks.enter_context(handle)
            yield

    def run_blocks(self, ids: Tensor, taps: Mapping[int, Tap], prefix: Any = None) -> None:
        """Run a forward pass only for its taps, and stop after the deepest of them."""

        def stop(_: Tensor) -> None:
            raise _StopPass

        with self.tapped(taps), self.tapped({max(taps): stop}), suppress(_StopPass):
            self._forward(ids, prefix)

    def logits(
        self, ids: Tensor, positions: Tensor, prefix: Any = None, exact: Sequence[int] = ()
    ) -> Tensor:
        """The next-token logits at some positions of each row, in float32.

        bfloat16 rounds logits near 20 to eighths, so that answers would tie and the first listed
        would win. The head's product is therefore redone in float32 for the tokens in `exact`.
        """

        def select_positions(_: nn.Module, inputs: tuple[Tensor, ...]) -> Tensor:
            return at_positions(inputs[0], positions)

        def redo_in_float32(_: nn.Module, inputs: tuple[Tensor, ...], rounded: Tensor) -> Tensor:
            if rounded.dtype == torch.float32 or not exact:
                return rounded
            logits = rounded.float()
            weight, bias = self._cached_head_rows(tuple(exact))
            logits[..., list(exact)] = nn.functional.linear(
                inputs[0].to(logits), weight.to(logits), bias.to(logits)
            )
            return logits

        head = self.network.get_output_embeddings()
        with (
            head.register_forward_pre_hook(select_positions),
            head.register_forward_hook(redo_in_float32),
        ):
            logits: Tensor = self._forward(ids, prefix).logits
        return logits.float()

    def prefix(self, ids: Sequence[int]) -> Any:
        """The key-value cache after some tokens, for any number of later passes to start from."""
        return self.cache_after(self.padded([ids])) if ids else None

    @torch.no_grad()
    def cache_after(self, ids: Tensor, prefix: Any = None) -> Any:
        """Run a batch, and return its key-value cache."""
        head = self.network.get_output_embeddings()
        # No logits are needed, so the head gets only the last position.
        with head.register_forward_pre_hook(lambda _, inputs: inputs[0][:, -1:]):
            output = self._forward(ids, prefix, use_cache=True)
        return getattr(output, str(self._cache_name))

    @torch.no_grad()
    @devices.exact_products()
    def extend(self, ids: Tensor, last: Tensor, cache: Any, **arguments: Any) -> tuple[Tensor, Any]:
        """Append tokens to a cache or to `None`. Return the logits at `last`, and the cache."""
        head = self.network.get_output_embeddings()
        arguments[str(self._cache_name)] = cache
        if not self._takes_positions:
            arguments.pop("position_ids", None)
        with head.register_forward_pre_hook(lambda _, inputs: at_positions(inputs[0], last)):
            output = self.network(input_ids=ids, use_cache=True, **arguments)
        logits = output.logits[:, 0].to(self.device, torch.float32)
        return logits, getattr(output, str(self._cache_name))

    @cached_property
    @torch.no_grad()
    @devices.exact_products()
    def shares_prefixes(self) -> bool:
        """Whether a cached prefix gives the logits of the model's own pass over the whole row."""
        with unrounded_inputs(self.network):
            return self._prefix_gives_same_logits()

    def _prefix_gives_same_logits(self) -> bool:
        ids = self.padded([self._sample_ids] * 2)
        uncached = self.network(input_ids=ids, use_cache=False).logits[:, -1:]
        suffixes = ids[:, _SAMPLE_PREFIX_LENGTH:]
        last_position = _SAMPLE_LENGTH - _SAMPLE_PREFIX_LENGTH - 1
        try:
            positions = torch.full((len(ids), 1), last_position, device=self.device)
            prefix = self.prefix(self._sample_ids[:_SAMPLE_PREFIX_LENGTH])
            cached = self.logits(suffixes, positions, prefix)
        except torch.OutOfMemoryError:
            raise
        except (AttributeError, TypeError, ValueError, RuntimeError):
            return False  # The model has another kind of cache.
        return self._logits_agree(cached, uncached.float())

    @cached_property
    @torch.no_grad()
    def max_continued_tokens(self) -> int:
        """The most tokens, with their padding, for which a `ReadBatch` may be continued.

        It is 0 if that does not give the logits of a pass over the whole row.
        """
        if not self.shares_prefixes or not self._takes_positions:
            return 0
        limit = max_tokens_with_gap(self.prefix(self._sample_ids[:1]), self.config)
        if limit <= _SAMPLE_LENGTH:
            return 0
        with unrounded_inputs(self.network):
            is_exact = self._gap_gives_same_logits()
        return min(limit, self.window or limit) if is_exact else 0

    def _gap_gives_same_logits(self) -> bool:
        short_text = self._sample_ids[:2]
        long_text = self._sample_ids[:-2]
        question = self._sample_ids[-2:]
        whole_row = self.padded([short_text + question])
        uncached = self._forward(whole_row, prefix=None).logits[:, -1:].float()
        cache = self.cache_after(self.padded([long_text, short_text]))
        read = ReadBatch(cache, [len(long_text), len(short_text)], continued=[1])
        last_position = torch.tensor([[len(question) - 1]], device=self.device)
        try:
            cached = self.logits(self.padded([question]), last_position, read)
        except torch.OutOfMemoryError:
            raise
        except (TypeError, ValueError, IndexError, RuntimeError):
            return False  # The model takes another kind of mask or of positions.
        return self._logits_agree(cached, uncached)

    def _logits_agree(self, actual: Tensor, expected: Tensor) -> bool:
        error = relative_error(actual - actual.mean(), expected - expected.mean())
        return error < BATCH_TOLERANCE[self.precision]

    @cached_property
    def differentiates_after_prefix(self) -> bool:
        """Whether a pass after a cached prefix has gradients.

        Linear attention overwrites the state in its cache, which the backward pass needs.
        """
        if not self.shares_prefixes:
            return False
        try:
            self._differentiate_after(_SAMPLE_PREFIX_LENGTH)
            self._differentiate_after(_SAMPLE_LENGTH - 1)  # A single token has its own code path.
        except torch.OutOfMemoryError:
            raise
        except RuntimeError:
            return False
        return True

    @torch.enable_grad()
    def _differentiate_after(self, prefix_length: int) -> None:
        streams: list[Tensor] = []

        def start_graph(stream: Tensor) -> Tensor:
            streams.append(stream.detach().requires_grad_())
            return streams[0]

        prefix = self.prefix(self._sample_ids[:prefix_length])
        ids = self.padded([self._sample_ids[prefix_length:]])
        with self.gradient_memory():
            self.run_blocks(ids, {0: start_graph, self.depth: streams.append}, prefix)
        first, final = streams
        torch.autograd.grad(final.sum(), first)

    def gradient_memory(self) -> AbstractContextManager[Any]:
        """A context for a pass with gradients. It keeps offloaded weights off the GPU."""
        return torch.autograd.graph.save_on_cpu() if self.is_offloaded else nullcontext()

    @cached_property
    @torch.no_grad()
    def last_attended_layer(self) -> int:
        """The last layer at which a token's stream can affect later tokens, or -1 if none can.

        It is usually the input of the last block. It is earlier if the last blocks reuse the keys
        and values of earlier ones, as in Gemma-4, or have no attention.
        """

        def final_state(taps: Mapping[int, Tap]) -> Tensor:
            finals: list[Tensor] = []
            self.run_blocks(self.padded([self._sample_ids]), {**taps, self.depth: finals.append})
            return finals[0][:, -1]

        def spoil_earlier_tokens(stream: Tensor) -> Tensor:
            # NaN passes along every connection, however small its weights are.
            return torch.cat([stream[:, :-1] * torch.nan, stream[:, -1:]], dim=1)

        with unrounded_inputs(self.network):
            unspoiled = final_state({})
            for layer in reversed(range(self.depth)):
                change = relative_error(final_state({layer: spoil_earlier_tokens}), unspoiled)
                if math.isnan(change) or change > _CAUSAL_TOLERANCE[self.precision]:
                    return layer
        return -1

    @devices.exact_products()
    def _forward(self, ids: Tensor, prefix: Any, use_cache: bool = False) -> Any:
        """A pass after a `prefix`: the cache of one row, a `ReadBatch`, or `None`."""
        if prefix is None:
            return self.network(input_ids=ids, use_cache=use_cache)
        if isinstance(prefix, ReadBatch):
            cache = prefix.copy_of_cache()
            arguments = prefix.arguments(ids)
        else:
            cache = copy.deepcopy(prefix)  # A pass appends to the cache that it is given.
            # This repeats the cache's only row for every row of the batch.
            cache.reorder_cache(torch.zeros(len(ids), dtype=torch.long, device=self.device))
            arguments = {}
        arguments[str(self._cache_name)] = cache
        return self.network(input_ids=ids, use_cache=True, **arguments)

    def _find_blocks(self) -> nn.ModuleList:
        for module in self.network.get_decoder().modules():
            if isinstance(module, nn.ModuleList) and len(module) == self.depth:
                return module
        raise InputError(f"it has no list of {self.depth} blocks to read the layers from.")

    @torch.no_grad()
    def _check_causal(self) -> Tensor:
        """Check that the model is causal and has one residual stream. Return the last layer's."""
        streams: list[Tensor] = []
        n_shared_tokens = 2
        ids = self.padded([self._sample_ids, self._sample_ids[:n_shared_tokens]])
        n_layers = self.depth + 1
        with unrounded_inputs(self.network):
            self.run_blocks(ids, dict.fromkeys(range(n_layers), streams.append))
        expected_shapes = [(*ids.shape, self.width)] * n_layers
        if [stream.shape for stream in streams] != expected_shapes:
            raise InputError("its blocks do not each run once on a single residual stream.")
        in_long_row, in_short_row = streams[-1][:, n_shared_tokens - 1]
        if relative_error(in_short_row, in_long_row) > _CAUSAL_TOLERANCE[self.precision]:
            raise InputError("it is not causal: a token's representation depends on later tokens.")
        return streams[-1]


def at_positions(stream: Tensor, positions: Tensor) -> Tensor:
    """Select from a stream, rows × positions × width, the given positions of each row."""
    rows = torch.arange(len(stream), device=stream.device)[:, None]
    return stream[rows, positions.to(stream.device)]


def _tap_one_stream(tap: Tap, index: int, streams: Tensor) -> Tensor | None:
    """Apply the tap to one of several streams, streams × rows × positions × width."""
    changed = tap(streams[index])
    if changed is None:
        return None
    return torch.cat([streams[:index], changed[None], streams[index + 1 :]])


def _tap_input(tap: Tap, _module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """A forward pre-hook that applies the tap to a block's input."""
    changed = tap(args[0] if args else kwargs["hidden_states"])
    if changed is None:
        return None
    if args:
        return (changed, *args[1:]), kwargs
    return args, kwargs | {"hidden_states": changed}


def _tap_output(tap: Tap, _module: nn.Module, _inputs: Any, output: Any) -> Any:
    """A forward hook that applies the tap to a block's output, which may come first in a tuple."""
    if isinstance(output, Tensor):
        return tap(output)
    changed = tap(output[0])
    return None if changed is None else (changed, *output[1:])
