"""LoRA adapters, through peft. They stay beside the weights: a merge would round them away."""

from pathlib import Path
from typing import Any

from relprobe.errors import InputError, listing


def with_adapter(network: Any, folder: Path) -> Any:
    import peft

    config: Any = peft.PeftConfig.from_pretrained(str(folder))
    if config.peft_type != "LORA" or getattr(config, "alora_invocation_tokens", None):
        raise InputError("of peft's adapters, only a LoRA that acts on every token can be loaded.")
    wrapped = peft.PeftModel(network, config)
    if missing := wrapped.load_adapter(str(folder), "default").missing_keys:
        raise InputError(f"its adapter lacks weights: {listing(missing, 3)}.")
    network = wrapped.get_base_model()
    if isinstance(network.get_output_embeddings(), peft.tuners.lora.LoraLayer):
        raise InputError("its adapter changes the head. Merge it into its base, and name that.")
    return network
