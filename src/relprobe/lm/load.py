"""Loading any causal model of transformers, or saying why it cannot be probed."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
import transformers

from relprobe.errors import InputError, listing
from relprobe.lm import architectures, devices, hub, quantisation
from relprobe.lm.adapters import names_a_language_model, with_adapter
from relprobe.lm.cpu_products import with_fast_products
from relprobe.lm.files import adapter_base, loaded_files, refuse_pointers
from relprobe.lm.model import LanguageModel
from relprobe.lm.tokens import Tokens


def _refusal(source: object, reason: object) -> InputError:
    """An error with the first line of the reason, and the second if the first only announces it."""
    first_line, *other_lines = str(reason).split("\n")
    if first_line.endswith(":") and other_lines:
        first_line += f" {other_lines[0].strip()}"
    return InputError(f"{source} cannot be probed: {first_line}")


def _load_config(folder: Path, source: object) -> Any:
    """The config of a causal model. An error message calls the model `source`."""
    try:
        return architectures.load_config(folder)
    except InputError as error:
        raise _refusal(source, error) from None


def read_shape(source: str, revision: str | None) -> dict[str, float]:
    """A model's depth, width and billions of parameters, read without loading its weights."""
    folder = hub.snapshot(source, revision, ["config.json", "adapter_config.json"])
    if base := adapter_base(folder):
        return read_shape(*base)
    config = _load_config(folder, source)
    text_config = config.get_text_config()
    return {
        "depth": text_config.num_hidden_layers,
        "width": text_config.hidden_size,
        "billions": architectures.empty_network(config).num_parameters() / 1e9,
    }


def load_tokens(folder: Path) -> Tokens:
    transformers.logging.set_verbosity_error()
    refuse_pointers(folder)
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
        # Multimodal checkpoints keep the chat template in a file for their processor, which the
        # tokenizer does not read.
        template_file = folder / "chat_template.json"
        if not tokenizer.chat_template and template_file.is_file():
            tokenizer.chat_template = json.loads(template_file.read_bytes())["chat_template"]
    except Exception as error:  # `tokenizers` raises no more specific exception.
        raise _refusal(folder, f"its tokenizer does not load. {error}") from None
    if not hasattr(tokenizer, "backend_tokenizer"):
        raise _refusal(folder, "its tokenizer is not supported by the `tokenizers` library.")
    if len(tokenizer) <= len(tokenizer.added_tokens_decoder):
        raise _refusal(folder, "it has no tokenizer files. Save the tokenizer beside the weights.")
    return Tokens(tokenizer)


def fetch_tokens(source: str, revision: str | None) -> Tokens:
    """A model's tokenizer, without its weights."""
    folder = hub.snapshot(source, revision, hub.CONFIG_AND_TOKENIZER_PATTERNS)
    base = adapter_base(folder)
    if base and not _has_tokenizer(folder):
        return fetch_tokens(*base)
    return load_tokens(folder)


def _has_tokenizer(folder: Path) -> bool:
    return any(folder.glob("tokenizer*"))


def _loading_options(config: Any, precision: str, device: str | dict[str, str]) -> dict[str, Any]:
    """The keyword arguments for `from_pretrained`."""
    # A checkpoint's own choice of attention is overridden. Fused attention ignores a soft-cap.
    is_capped = getattr(config.get_text_config(), "attn_logit_softcapping", None)
    options: dict[str, Any] = {
        "dtype": torch.float32 if precision == "float32" else torch.bfloat16,
        "use_kernels": False,
        "attn_implementation": "eager" if is_capped else None,
    }
    if device != "cpu":
        # On CUDA, the implementation would otherwise depend on the size of the batch.
        options["experts_implementation"] = "eager"
    if device != "cpu" or precision in quantisation.BITSANDBYTES:
        options["device_map"] = "auto" if device == "cuda" else device
    return options | quantisation.configure(config, precision)


def _load_network(
    auto_class: Any, folder: Path, config: Any, options: dict[str, Any], weights_seed: int | None
) -> Any:
    """The transformers model with the folder's weights, or random ones if there is a seed."""
    options = options | {"output_loading_info": True}
    if weights_seed is None:
        network_and_info = auto_class.from_pretrained(
            folder, config=config, trust_remote_code=False, **options
        )
    else:
        with torch.random.fork_rng([]):
            torch.default_generator.manual_seed(weights_seed)
            random_network = auto_class.from_config(config, dtype=options["dtype"])
        network_and_info = type(random_network).from_pretrained(
            None, config=random_network.config, state_dict=random_network.state_dict(), **options
        )
    network, loading_info = network_and_info
    if missing := sorted(loading_info["missing_keys"]):
        raise InputError(f"it lacks weights, which would be random: {listing(missing, most=3)}.")
    quantisation.refuse_unread_scales(network, loading_info["unexpected_keys"])
    return network


def _cover_vocabulary(random_network: Any, tokens: Tokens, weights_seed: int) -> None:
    """Add random weights for the tokens that an adapter's tokenizer adds."""
    size = len(tokens.tokenizer)
    if size > len(random_network.get_input_embeddings().weight):
        with torch.random.fork_rng():
            torch.manual_seed(weights_seed + 1)  # The same seed would repeat the first rows.
            random_network.resize_token_embeddings(size, mean_resizing=False)


@hub.offline()
@devices.exact_products()
def load_model(
    folder: Path,
    tokens: Tokens,
    precision: str = "float32",
    batch_tokens: int | None = None,
    device: str | dict[str, str] | None = None,
    adapter: Path | None = None,
    weights_seed: int | None = None,
    depth: int | None = None,
) -> LanguageModel:
    """The model, on the GPUs if there are any and no `device` or map of devices is given.

    With a `weights_seed`, its weights are random. With a `depth`, later blocks may be left
    unloaded, and its logits are then meaningless. Weights that bitsandbytes has stored run in
    their own precision.
    """
    transformers.logging.disable_progress_bar()
    config = _load_config(folder, folder)
    has_trained_weights = weights_seed is None
    if not has_trained_weights:
        quantisation.forget_stored_format(config)
    stored_format = quantisation.stored_format(config)
    try:
        precision = quantisation.running_precision(stored_format, precision)
    except InputError as error:
        raise _refusal(folder, error) from None
    if not isinstance(device, dict):
        device = devices.choose(device or "auto", precision in quantisation.BITSANDBYTES)
    if adapter or precision in quantisation.BITSANDBYTES:  # peft imports bitsandbytes too.
        quantisation.silence_bitsandbytes()
    try:
        quantisation.refuse_partial_blocks(config, loaded_files(folder))
        options = _loading_options(config, precision, device)
        if has_trained_weights and depth is not None and not adapter:
            config = architectures.truncated_config(config, depth)
        is_multimodal_adapter = adapter is not None and names_a_language_model(adapter)
        auto_class = architectures.auto_class(config, is_multimodal_adapter)
        network = _load_network(auto_class, folder, config, options, weights_seed)
        if adapter and weights_seed is None:
            network = with_adapter(network, adapter)
        elif adapter and weights_seed is not None:
            _cover_vocabulary(network, tokens, weights_seed)
    except (MemoryError, torch.OutOfMemoryError):
        raise
    except InputError as error:
        raise _refusal(adapter or folder, error) from None
    except Exception as error:
        raise _refusal(adapter or folder, f"its weights do not load. {error}") from error
    network.eval().requires_grad_(False)
    quantisation.avoid_faulty_cpu_kernels(network)
    if device == "cpu":
        network.forward = with_fast_products(network.forward, precision)
    try:
        return LanguageModel(network, tokens, precision, batch_tokens, stored_format)
    except InputError as error:
        raise _refusal(folder, error) from None


class Checkpoint:
    """A fetched model. Its tokenizer loads first, so that mistakes show before the weights load.

    For an adapter, `base` is the source and commit of the model that it changes.
    """

    def __init__(
        self,
        source: str,
        commit: str | None,
        precision: str,
        batch_tokens: int | None = None,
        device: str | None = None,
        base: tuple[str, str | None] | None = None,
        weights_seed: int | None = None,
    ) -> None:
        self.folder = hub.folder_of(source, commit)
        base = base or adapter_base(self.folder)
        self._weights_folder = hub.folder_of(*base) if base else self.folder
        self._adapter_folder = self.folder if base else None
        self._precision = precision
        self._batch_tokens = batch_tokens
        self._device = device
        self._weights_seed = weights_seed
        self._truncated_model: LanguageModel | None = None
        self.memory: dict[Any, Any] = {}
        # These two match the interface of `Wrapped`, whose model can change.
        self.fingerprint = None
        self.is_hooked = False
        tokenizer_folder = self.folder if _has_tokenizer(self.folder) else self._weights_folder
        self.tokens = load_tokens(tokenizer_folder)

    @cached_property
    def stored_config(self) -> Any:
        """The config beside the weights, which for an adapter is that of its base model."""
        return _load_config(self._weights_folder, self._weights_folder)

    @property
    def is_stored_quantised(self) -> bool:
        return quantisation.stored_format(self.stored_config) is not None

    @property
    def resizes_vocabulary(self) -> bool:
        """Whether an adapter changes the number of tokens. This loads the model."""
        base_size: int = self.stored_config.get_text_config().vocab_size
        return self._model_up_to(0).vocabulary_size != base_size

    @cached_property
    def model(self) -> LanguageModel:
        return self._load()

    @contextmanager
    def use(self, layer: int | None = None) -> Iterator[LanguageModel]:
        """Give the model. With a `layer`, it is valid only for representations up to that layer."""
        yield self.model if layer is None else self._model_up_to(layer)

    def _model_up_to(self, layer: int) -> LanguageModel:
        is_fully_loaded = "model" in vars(self)
        if is_fully_loaded:
            return self.model
        if not self._truncated_model or self._truncated_model.depth < layer:
            self._truncated_model = self._load(depth=layer)
        return self._truncated_model

    def _load(self, depth: int | None = None) -> LanguageModel:
        return load_model(
            self._weights_folder,
            self.tokens,
            self._precision,
            self._batch_tokens,
            self._device,
            self._adapter_folder,
            self._weights_seed,
            depth=depth,
        )
