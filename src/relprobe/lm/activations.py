"""The residual stream of each text, for all layers in one pass."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryFile

import numpy as np
import torch
from torch import Tensor

from relprobe import pools
from relprobe.arrays import Array
from relprobe.config import Representation
from relprobe.lm.batch import Batch, distinct_windows, in_batches, progress
from relprobe.lm.model import LanguageModel

_CHUNK_BYTES = 16 << 20
LAST_TOKEN = Representation()


def streams(
    model: LanguageModel,
    rows: Sequence[list[int]],
    layers: Sequence[int],
    reads: Representation = LAST_TOKEN,
) -> Iterator[tuple[list[int], Array]]:
    """For each batch, its rows and their representations, rows × layers × width."""
    pool = pools.kind(reads.pool).pool

    def work(batch: Batch) -> Tensor:
        found: list[Tensor] = []

        def tap(stream: Tensor) -> None:
            stops = batch.last[:, 0].to(stream.device) + 1
            found.append(pool(stream, torch.zeros_like(stops), stops).to(model.device))

        model.run_blocks(batch.ids, dict.fromkeys(layers, tap), batch.prefix)
        return torch.stack(found, dim=1)

    return in_batches(model, rows, work)


def representations(
    model: LanguageModel,
    texts: Sequence[str],
    layers: Sequence[int],
    encode: Callable[[str], list[int]] | None = None,
    scratch: Path | None = None,
    title: str | None = None,
    reads: Representation = LAST_TOKEN,
) -> Iterator[Array]:
    """Chunks of rows × layers × width, in the order of the texts. `layers` must ascend.

    Batches come in order of length. A file in `scratch` puts them back in order, not memory.
    """
    shape = (len(layers), model.width)
    size = 4 * shape[0] * shape[1]
    with TemporaryFile(dir=scratch) as spill:
        with progress(title, len(texts)) as bar:
            for rows, places in distinct_windows(model, texts, encode or model.tokens.alone):
                for chosen, vectors in streams(model, rows, layers, reads):
                    for row, vector in zip(chosen, vectors, strict=True):
                        for place in places[row]:
                            spill.seek(place * size)
                            spill.write(vector.data)
                        bar.update(len(places[row]))
        spill.seek(0)
        while chunk := spill.read(size * max(1, _CHUNK_BYTES // size)):
            yield np.frombuffer(chunk, np.float32).reshape(-1, *shape)
