"""The config's schema, and how a user's config files are merged with the shipped one."""

from relprobe.config.datasets import Dataset, File, Reading
from relprobe.config.generation import Generation
from relprobe.config.layering import load_config, shipped_folder, validated
from relprobe.config.methods import Display, Intervention, Method
from relprobe.config.queries import MAX_ANSWERS, Example, Paraphrase, Turn
from relprobe.config.schema import Config, Labelling, Layers, Model, Representation, Study

__all__ = [
    "MAX_ANSWERS",
    "Config",
    "Dataset",
    "Display",
    "Example",
    "File",
    "Generation",
    "Intervention",
    "Labelling",
    "Layers",
    "Method",
    "Model",
    "Paraphrase",
    "Reading",
    "Representation",
    "Study",
    "Turn",
    "load_config",
    "shipped_folder",
    "validated",
]
