"""The files of a model's folder that are loaded. The Snakefile calls this, so it stays light."""

import json
from pathlib import Path
from typing import Any

from relprobe.errors import InputError, listing

_DESCRIPTION = (
    *("config.json", "adapter_config.json", "chat_template.*", "additional_chat_templates/*"),
    *("tokenizer*", "special_tokens_map.json", "added_tokens.json", "tekken.json"),
    *("vocab*", "merges.txt", "*.model", "*.tiktoken"),
)
_WEIGHTS = (  # in the order in which transformers and peft look for them
    *("adapter_model.safetensors", "adapter_model.bin"),
    *("model.safetensors", "model.safetensors.index.json"),
    *("pytorch_model.bin", "pytorch_model.bin.index.json"),
)
_POINTER = b"version https://git-lfs"


def loaded_files(folder: Path) -> list[Path]:
    """Not its README, its optimiser's state or another form of its weights."""
    files = {path for pattern in _DESCRIPTION for path in folder.glob(pattern)}
    named = _json(folder / "config.json").get("transformers_weights")
    for weights in (folder / name for name in ([named] if named else _WEIGHTS)):
        if weights.is_file():
            shards = _json(weights).get("weight_map", {}) if weights.suffix == ".json" else {}
            files |= {weights, *(folder / name for name in shards.values())}
            break
    return sorted(path for path in files if path.is_file())


def _json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes())) if path.is_file() else {}
    except (ValueError, TypeError) as error:
        raise InputError(f"{path} is damaged: it is not a JSON object ({error}).") from None


def refuse_pointers(folder: Path) -> None:
    small = (path for path in loaded_files(folder) if path.stat().st_size < 1_000)
    if pointers := [path.name for path in small if path.read_bytes().startswith(_POINTER)]:
        raise InputError(
            f"{folder} holds Git LFS pointers in the place of {listing(pointers)}. Fetch the "
            "weights: run `git lfs install` and `git lfs pull` in that folder."
        )


def adapter_base(folder: Path) -> tuple[str, str | None] | None:
    """The source and revision of the model that a LoRA folder changes."""
    if not (adapter := _json(folder / "adapter_config.json")):
        return None
    if not (source := adapter.get("base_model_name_or_path")):
        raise InputError(f"{folder}/adapter_config.json names no `base_model_name_or_path`.")
    return source, adapter.get("revision")
