"""Test whether a language model holds a relation linearly. docs/api.md describes these names."""

import sys
from importlib import import_module
from typing import Any

from relprobe.renamed import EarlierNames

sys.meta_path.append(EarlierNames())

__all__ = ["Probe", "fit_probe", "load_activations", "load_answers", "load_metrics", "load_probe"]


def __getattr__(name: str) -> Any:
    """The API is imported on first use, so that parsing the Snakefile stays light."""
    if name in __all__:
        return getattr(import_module("relprobe.api"), name)
    raise AttributeError(f"module 'relprobe' has no attribute '{name}'")
