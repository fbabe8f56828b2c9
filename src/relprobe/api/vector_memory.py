"""Representations that a notebook has extracted, kept for the next query on the same texts."""

from collections.abc import Sequence

import numpy as np

from relprobe.analysis.device_checks import Check
from relprobe.api.arguments import Source
from relprobe.arrays import Array
from relprobe.config import Representation
from relprobe.data.context import fields_of
from relprobe.lm import sites
from relprobe.lm.activations import representations, tokens_read
from relprobe.lm.model import BATCH_TOLERANCE, LanguageModel
from relprobe.lm.prompt import Prompter
from relprobe.storage.stamps import digest_of

_MAX_REMEMBERED = 4  # Each model keeps this many sets of representations.
_COMPARED_ROWS = 4


def remembered_vectors(
    source: Source,
    model: LanguageModel,
    contexts: Sequence[str],
    reads: Representation,
    prompter: Prompter | None,
    title: str,
) -> Array:
    """The contexts' representations, rows × layers × width, from a least-recently-used cache."""
    tokens = [tokens_read(model, prompter, context) for context in contexts]
    spans = [fields_of(context).get(reads.span or "") for context in contexts]
    key = digest_of([tokens, spans]), reads
    vectors: Array | None = source.memory.pop(key, None)
    # A hook of the user's may change the stream in place, which only a comparison shows.
    if vectors is None or (
        source.is_hooked and _has_changed(model, contexts, reads, prompter, vectors)
    ):
        layers = range(model.depth + 1)
        chunks = representations(model, contexts, layers, prompter, title=title, reads=reads)
        vectors = np.concatenate([*chunks])
    source.memory[key] = vectors
    for old_key in list(source.memory)[:-_MAX_REMEMBERED]:
        del source.memory[old_key]
    return vectors


def _has_changed(
    model: LanguageModel,
    contexts: Sequence[str],
    reads: Representation,
    prompter: Prompter | None,
    vectors: Array,
) -> bool:
    """Whether the model now gives other vectors at its last layer, on a few of the contexts."""
    by_length = np.argsort([len(context) for context in contexts])
    evenly_spaced = np.linspace(0, len(by_length) - 1, _COMPARED_ROWS).astype(int)
    rows = by_length[evenly_spaced]
    sample = [contexts[row] for row in rows]
    layer = max(sites.layout(model, reads.site).widths)
    fresh = np.concatenate([*representations(model, sample, [layer], prompter, reads=reads)])
    check = Check.of(fresh, vectors[rows, layer, None], BATCH_TOLERANCE[model.precision])
    return check.error >= check.allowed
