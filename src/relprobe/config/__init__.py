"""What a user can define and select, and how their files are laid over the shipped one."""

from importlib import import_module

from relprobe.config.layering import load_config, shipped_folder, validated
from relprobe.config.methods import Display, Intervention, Method
from relprobe.config.queries import Example
from relprobe.config.schema import (
    MAX_ANSWERS,
    Config,
    Dataset,
    File,
    Labelling,
    Layers,
    Model,
    Paraphrase,
    Reading,
    Representation,
    Study,
)

__all__ = [
    "MAX_ANSWERS",
    "Config",
    "Dataset",
    "Display",
    "Example",
    "File",
    "Intervention",
    "Labelling",
    "Layers",
    "Method",
    "Model",
    "Paraphrase",
    "Reading",
    "Representation",
    "Study",
    "load_config",
    "shipped_folder",
    "validated",
]


def __getattr__(name: str) -> object:
    """`Steer` and `Erase` are now the `Settings` of their plug-ins."""
    if name in ("Steer", "Erase"):
        return import_module(f"relprobe.interventions.{name.lower()}").Settings
    raise AttributeError(f"module '{__name__}' has no attribute '{name}'")
