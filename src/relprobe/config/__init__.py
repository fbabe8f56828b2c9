"""What a user can define and select, and how their files are laid over the shipped one."""

from relprobe.config.load import load_config, shipped_folder, validated
from relprobe.config.methods import Erase, Method, Steer
from relprobe.config.schema import (
    MAX_ANSWERS,
    Config,
    Dataset,
    File,
    Layers,
    Model,
    Paraphrase,
    Reading,
    Study,
)

__all__ = [
    "MAX_ANSWERS",
    "Config",
    "Dataset",
    "Erase",
    "File",
    "Layers",
    "Method",
    "Model",
    "Paraphrase",
    "Reading",
    "Steer",
    "Study",
    "load_config",
    "shipped_folder",
    "validated",
]
