"""Loading any causal model of transformers, or saying why it cannot be probed."""

import json
import logging
import warnings
from pathlib import Path
from typing import Any

import torch
import transformers

from relprobe.errors import InputError, listing
from relprobe.lm import hub
from relprobe.lm.files import refuse_pointers
from relprobe.lm.model import LanguageModel
from relprobe.lm.tokens import Tokens
from relprobe.lm.widen import lacks_bfloat16, widened


def _refusal(source: object, reason: object) -> InputError:
    return InputError(f"{source} cannot be probed: {str(reason).partition(chr(10))[0]}")


def _config(folder: Path, source: object) -> Any:
    if (folder / "adapter_config.json").is_file():
        raise _refusal(source, "it is a LoRA adapter. Merge it into its base model, and name that.")
    try:
        config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
    except Exception as error:
        raise _refusal(source, error) from None
    if config.is_encoder_decoder:
        raise _refusal(source, "it is an encoder-decoder, and the method needs a causal model.")
    if type(config) not in transformers.MODEL_FOR_CAUSAL_LM_MAPPING:
        raise _refusal(source, f"transformers has no causal model of type `{config.model_type}`.")
    return config


def read_shape(source: str, revision: str | None) -> dict[str, float]:
    """Depth, width and billions of parameters, without the weights."""
    config = _config(hub.snapshot(source, revision, ["config.json"]), source)
    with torch.device("meta"):
        empty = transformers.AutoModelForCausalLM.from_config(config)
    text = config.get_text_config()
    return {
        "depth": text.num_hidden_layers,
        "width": text.hidden_size,
        "billions": empty.num_parameters() / 1e9,
    }


def load_tokens(folder: Path) -> Tokens:
    transformers.logging.set_verbosity_error()
    refuse_pointers(folder)
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
        # Multimodal checkpoints keep it for their processor, and the tokenizer does not look there.
        if not tokenizer.chat_template and (kept := folder / "chat_template.json").is_file():
            tokenizer.chat_template = json.loads(kept.read_bytes())["chat_template"]
    except Exception as error:  # `tokenizers` raises no narrower kind.
        raise _refusal(folder, f"its tokenizer does not load. {error}") from None
    if not hasattr(tokenizer, "backend_tokenizer"):
        raise _refusal(folder, "its tokenizer has no form for the `tokenizers` library.")
    if len(tokenizer) <= len(tokenizer.added_tokens_decoder):
        raise _refusal(folder, "it has no tokenizer files. Save the tokenizer beside the weights.")
    return Tokens(tokenizer)


def load_model(
    folder: Path,
    tokens: Tokens,
    precision: str = "float32",
    batch_tokens: int | None = None,
    device: str | None = None,
) -> LanguageModel:
    """The model, on the GPUs if there are any and no other `device` is named."""
    transformers.logging.disable_progress_bar()
    config = _config(folder, folder)
    device = device or ("auto" if torch.cuda.is_available() else "cpu")
    options: dict[str, Any] = {"dtype": torch.float32 if precision == "float32" else torch.bfloat16}
    if device != "cpu":
        options["device_map"] = device
    if getattr(config.get_text_config(), "attn_logit_softcapping", None):
        options["attn_implementation"] = "eager"  # The fused kernels leave the soft-cap out.
    if precision == "int8":
        options["quantization_config"] = transformers.BitsAndBytesConfig(load_in_8bit=True)
        options["device_map"] = device
        # bitsandbytes announces a cast at every product.
        warnings.filterwarnings("ignore", module="bitsandbytes")
        logging.getLogger("bitsandbytes").setLevel(logging.ERROR)
    try:
        loaded: Any = transformers.AutoModelForCausalLM.from_pretrained(
            folder, output_loading_info=True, trust_remote_code=False, **options
        )
    except (MemoryError, torch.OutOfMemoryError):
        raise
    except Exception as error:
        raise _refusal(folder, f"its weights do not load. {error}") from error
    network, report = loaded
    if missing := sorted(report["missing_keys"]):
        raise _refusal(folder, f"it lacks weights, which would be random: {listing(missing, 3)}.")
    network.eval().requires_grad_(False)
    if precision == "bfloat16" and device == "cpu" and lacks_bfloat16():
        network.forward = widened(network.forward)
    try:
        return LanguageModel(network, tokens, precision, batch_tokens)
    except InputError as error:
        raise _refusal(folder, error) from None
