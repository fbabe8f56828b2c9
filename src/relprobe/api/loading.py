"""The loaders of stored results. `folder` is the working folder, which holds `results`."""

import numpy as np
import polars as pl

from relprobe.api.stored import Folder, built, built_parts
from relprobe.arrays import Array
from relprobe.errors import InputError
from relprobe.scoring.targets import prefix_in
from relprobe.storage import paths, store
from relprobe.storage.layout import Layout


def load_metrics(study: str, folder: Folder = ".") -> pl.DataFrame:
    """A study's metrics, with a row for each cell."""
    return store.read_table(built(folder, paths.METRICS.format(study=study)))


def load_comparisons(study: str, folder: Folder = ".") -> pl.DataFrame:
    """A study's paired differences between models, paraphrases and methods."""
    return store.read_table(built(folder, paths.COMPARISONS.format(study=study)))


def load_activations(
    model: str, dataset: str, layer: int, folder: Folder = ".", reads: str = "last"
) -> tuple[pl.DataFrame, Array]:
    """The contexts and, row by row, their representations at one layer."""
    pattern = paths.ACTIVATIONS if reads == "last" else paths.REPRESENTATIONS
    first_part = pattern.format(model=model, dataset=dataset, name=reads, part=0)
    contexts_target = paths.CONTEXTS.format(dataset=dataset)
    parts = built_parts(folder, first_part, contexts_target)
    provenance = store.read_provenance(parts[0])
    depth = provenance["model"]["depth"]
    if layer not in range(depth + 1):
        raise InputError(f"There is no layer {layer}: `{model}` has layers 0 to {depth}.")
    Layout.recorded_in(provenance).width_at(layer)  # This raises an error if it lacks the site.
    contexts = store.read_table(built(folder, contexts_target))
    return contexts, store.read_vectors(parts, f"layer_{layer}", contexts["id"].to_numpy())


def load_answers(
    model: str, dataset: str, query: str, paraphrase: str, folder: Folder = "."
) -> tuple[list[str], Array]:
    """The labels, and the model's probability for each, in the order of the contexts.

    With `from: numbers`, they are the columns and their numbers.
    """
    question = paths.Question(model, dataset, query, paraphrase)
    first_part = question.path(paths.ANSWERS, part=0)
    parts = built_parts(folder, first_part, question.path(paths.TEXTS))
    provenance = store.read_provenance(parts[0])
    labels = provenance["labels"]
    answers = pl.concat(map(store.read_table, parts))
    return labels, np.column_stack([answers[prefix_in(provenance) + label] for label in labels])
