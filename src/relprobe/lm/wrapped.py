"""A model that the user has loaded. It is borrowed for a call, and left as it was found."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import torch

from relprobe.errors import InputError
from relprobe.lm import quantisation
from relprobe.lm.cpu_products import fast_products
from relprobe.lm.model import LanguageModel
from relprobe.lm.tokens import Tokens
from relprobe.storage.stamps import digest_of

_LIBRARY_PREFIXES = ("transformers.", "accelerate.", "peft.", "torch.", "bitsandbytes.")


class _State(NamedTuple):
    """What a network's results depend on. Results can be reused while it stays equal."""

    parameter_versions: list[tuple[int, int]]
    """Each parameter's identity, and its count of changes in place."""
    fingerprint: str
    device: torch.device
    batch_tokens: int | None
    unique_marker: object | None
    """An object that equals no other, if results must never be reused."""


class _Memory(NamedTuple):
    """The results that were computed with a network in one state."""

    state: _State
    results: dict[Any, Any]


class _UserHook(NamedTuple):
    """Where one of the user's hooks is registered."""

    table: Any
    """A module's dict of forward hooks, or of forward pre-hooks."""
    key: int


_MEMORIES: WeakKeyDictionary[Any, _Memory] = WeakKeyDictionary()


class Wrapped:
    def __init__(self, network: Any, tokenizer: Any, batch_tokens: int | None = None) -> None:
        unwrapped = network.get_base_model() if hasattr(network, "get_base_model") else network
        head = None
        if hasattr(unwrapped, "get_output_embeddings"):
            head = unwrapped.get_output_embeddings()
        if not isinstance(head, torch.nn.Module) or not hasattr(tokenizer, "backend_tokenizer"):
            raise InputError(
                "Give a causal model of transformers with its head, as `AutoModelForCausalLM` "
                f"loads it, and then its tokenizer; not {type(network).__name__} and "
                f"{type(tokenizer).__name__}."
            )
        self.network = unwrapped
        self.tokens = Tokens(tokenizer)
        self.batch_tokens = batch_tokens
        self._outer_network = network  # It differs from `network` if peft has wrapped the model.
        _check_adapters(network)
        _check_quantisation(unwrapped)
        self.has_adapter = unwrapped is not network or hasattr(unwrapped, "peft_config")
        self._model: LanguageModel | None = None
        self._state: _State | None = None
        self._chat_template = tokenizer.chat_template
        self.fingerprint: str | None = None
        """A digest of the model as it was when it was last borrowed."""

    @property
    def precision(self) -> str:
        """The name of the network's precision. float64 counts as float32."""
        if getattr(self.network, "is_quantized", False):
            return str(quantisation.stored_format(self.network.config))
        return str(self.network.dtype).removeprefix("torch.").replace("64", "32")

    @property
    def differs_from_its_files(self) -> bool:
        """Whether saving and loading it would lose something: hooks, float16, or cast buffers."""
        has_cast_buffers = any(
            buffer.is_floating_point() and buffer.ndim > 0 and buffer.dtype != torch.float32
            for buffer in self.network.buffers()
        )
        has_usual_dtype = self.network.dtype in (torch.float32, torch.bfloat16)
        return self.is_hooked or self._is_patched or has_cast_buffers or not has_usual_dtype

    @property
    def is_hooked(self) -> bool:
        """Whether the user has registered any forward hook or pre-hook."""
        return bool(self._user_hooks())

    def _user_hooks(self) -> list[_UserHook]:
        hooks = []
        for module in self.network.modules():
            for table in (module._forward_hooks, module._forward_pre_hooks):
                for key, hook in table.items():
                    if _is_user_code(hook):
                        hooks.append(_UserHook(table, key))
        return hooks

    @property
    def _is_patched(self) -> bool:
        """Whether the user has replaced the `forward` of any module."""
        return any(
            "forward" in vars(module) and _is_user_code(module.forward)
            for module in self.network.modules()
        )

    @property
    def memory(self) -> dict[Any, Any]:
        """A cache for this network's results.

        While the network is borrowed, the cache holds nothing from before a change to the network.
        """
        return _MEMORIES[self.network].results

    @contextmanager
    def use(self, layer: int | None = None) -> Iterator[LanguageModel]:
        """Set the network up for probing, and restore its settings afterwards."""
        _check_adapters(self._outer_network)
        network = self.network
        was_training = {module: module.training for module in network.modules()}
        trainable = [parameter for parameter in network.parameters() if parameter.requires_grad]

        def restore_training() -> None:
            for module, training in was_training.items():
                module.training = training
            for parameter in trainable:
                parameter.requires_grad = True

        with ExitStack() as stack:
            stack.callback(restore_training)
            if getattr(network, "use_kernels", False):  # Some hub kernels have no gradient.
                stack.callback(
                    network.set_use_kernels, True, network.kernel_config, network.kernels_mode
                )
                network.reset_kernels()
            network.eval().requires_grad_(False)
            attention = network.config._attn_implementation
            if getattr(network.config.get_text_config(), "attn_logit_softcapping", None):
                stack.callback(network.set_attn_implementation, attention)
                network.set_attn_implementation("eager")  # Fused attention ignores the soft-cap.
            if network.device.type == "cpu":
                stack.enter_context(fast_products(self.precision))
            yield self._current_model()

    def _current_model(self) -> LanguageModel:
        """The model as it is now. If the network has changed, its cached results are dropped."""
        tokenizer = self.tokens.tokenizer
        if self._chat_template != tokenizer.chat_template:
            self.tokens = Tokens(tokenizer)
            self._chat_template = tokenizer.chat_template
        with self._watching_hooks() as hook_replacements:
            model = LanguageModel(self.network, self.tokens, self.precision, self.batch_tokens)
        self.fingerprint = self._fingerprint_of(model)
        # User code that changes the stream may behave differently at any time.
        is_unpredictable = any(hook_replacements) or self._is_patched
        state = _State(
            parameter_versions=_parameter_versions(self.network),
            fingerprint=self.fingerprint,
            device=model.device,
            batch_tokens=self.batch_tokens,
            unique_marker=object() if is_unpredictable else None,
        )
        memory = _MEMORIES.get(self.network)
        if memory is None or memory.state != state:
            _MEMORIES[self.network] = _Memory(state, results={})
        if not self._model or self._state != state:
            self._model = model
            self._state = state
        return self._model

    def _fingerprint_of(self, model: LanguageModel) -> str:
        embedding = self.network.get_input_embeddings().weight
        embedding_sum = 0 if embedding.is_meta else float(embedding.sum(dtype=torch.float32))
        sample_stream = model.sample_stream.flatten().tolist()
        return digest_of([sample_stream, embedding_sum, self._chat_template])

    @contextmanager
    def _watching_hooks(self) -> Iterator[list[bool]]:
        """Give a list that records, for each call of a user's hook, if it returned a new value."""
        replacements: list[bool] = []

        def call_and_record(hook: Any, *args: Any) -> Any:
            result = hook(*args)
            replacements.append(result is not None)
            return result

        def restore_hook(table: Any, key: int, hook: Any) -> None:
            if key in table:  # A hook may remove itself.
                table[key] = hook

        with ExitStack() as stack:
            for table, key in self._user_hooks():
                stack.callback(restore_hook, table, key, table[key])
                table[key] = partial(call_and_record, table[key])
            yield replacements


def _parameter_versions(network: Any) -> list[tuple[int, int]]:
    """Each parameter's identity and version. Tensors made in inference mode have no version."""
    return [
        (id(parameter), 0 if parameter.is_inference() else parameter._version)
        for parameter in network.parameters()
    ]


def _check_adapters(network: Any) -> None:
    """Refuse adapters that only peft's own `forward` applies, since the inner model is run."""
    configs = getattr(network, "peft_config", None) or {}
    for config in configs.values():
        kind = getattr(config.peft_type, "value", config.peft_type)
        invocation_tokens = getattr(config, "alora_invocation_tokens", None)
        if config.is_prompt_learning or kind in ("XLORA", "POLY") or invocation_tokens:
            raise InputError(
                f"A peft adapter of the kind {kind} cannot be probed: it adds to the prompt or "
                "depends on it, and the model would run without it. A LoRA that acts on every "
                "token works."
            )


def _check_quantisation(network: Any) -> None:
    stored_format = quantisation.stored_format(network.config)
    if stored_format and stored_format not in quantisation.BITSANDBYTES:
        raise InputError(
            f"A model that is quantised with {stored_format} cannot be probed in memory. Load it "
            "dequantised, or with bitsandbytes."
        )


def _is_user_code(function: Any) -> bool:
    """Whether a function, or the one inside a `partial`, comes from none of the known libraries."""
    inner_function = getattr(function, "func", function)
    module_name = getattr(inner_function, "__module__", None) or ""
    return not module_name.startswith(_LIBRARY_PREFIXES)
