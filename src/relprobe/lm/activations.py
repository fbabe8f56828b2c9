"""The residual stream of each text: all layers, and any number of representations, in one pass."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO

import numpy as np
import torch
from torch import Tensor

from relprobe import pools
from relprobe.arrays import Array
from relprobe.config import Representation
from relprobe.lm import positions
from relprobe.lm.batch import Batch, distinct_windows, finite, in_batches
from relprobe.lm.model import LanguageModel
from relprobe.lm.prompt import Prompter
from relprobe.progress import progress
from relprobe.spans import characters

_CHUNK_BYTES = 16 << 20
LAST_TOKEN = Representation()

Pooling = tuple[str, Sequence[Sequence[int]]]
"""A pool's name, and for each row the positions that it reads."""


def pooled(
    model: LanguageModel, rows: Sequence[list[int]], layers: Sequence[int], ways: Sequence[Pooling]
) -> Iterator[tuple[list[int], Array]]:
    """For each batch, its rows and their vectors, rows × ways × layers × width.

    The batches do not depend on the ways, so neither does a vector's rounding.
    """

    @cache
    def of_prefix(length: int) -> list[Tensor]:
        found: list[Tensor] = []
        model.run_blocks(model.padded([rows[0][:length]]), dict.fromkeys(layers, found.append))
        return found

    def work(batch: Batch) -> Tensor:
        wanted = torch.zeros(len(ways), len(batch.ids), batch.start + batch.ids.shape[1]).bool()
        for way, (name, places) in enumerate(ways):
            for index, row in enumerate(batch.rows):
                wanted[way, index, list(places[row][-1:] if name == "last" else places[row])] = True
        before = of_prefix(batch.start) if wanted[..., : batch.start].any() else None
        found: list[Tensor] = []

        def tap(stream: Tensor) -> None:
            if before:
                stream = torch.cat([before[len(found)].expand(len(stream), -1, -1), stream], dim=1)
            masks = wanted[..., -stream.shape[1] :].to(stream.device)
            each = [
                pools.kind(w[0]).pool(stream, m).float() for w, m in zip(ways, masks, strict=True)
            ]
            found.append(torch.stack(each, dim=1).to(model.device))

        model.run_blocks(batch.ids, dict.fromkeys(layers, tap), batch.prefix)
        return torch.stack(found, dim=2)

    return in_batches(model, rows, work)


def positions_read(
    model: LanguageModel, text: str, reads: Representation, prompter: Prompter | None
) -> Sequence[int]:
    chars = characters(text, reads)
    if not prompter:
        return positions.alone(model.tokens, text, chars).positions
    if reads.span is None and reads.pool == "last":
        return [len(prompter.encode(text)) - 1]
    return prompter.positions(text, chars)


def tokens_read(model: LanguageModel, prompter: Prompter | None, text: str) -> list[int]:
    return prompter.encode(text) if prompter else positions.alone(model.tokens, text).ids


@contextmanager
def read_together(
    model: LanguageModel,
    texts: Sequence[str],
    layers: Sequence[int],
    reads: Sequence[Representation],
    prompter: Prompter | None = None,
    scratch: Path | None = None,
    title: str | None = None,
) -> Iterator[list[Iterator[Array]]]:
    """For each representation, chunks of rows × layers × width, in the order of the texts.

    With a `prompter` the model reads its prompts. `layers` must ascend. Batches come in order of
    length, and files in `scratch` put them back in order, so that memory need not.
    """
    shape, encode = (len(layers), model.width), partial(tokens_read, model, prompter)
    size = 4 * shape[0] * shape[1]

    def chunks(spill: IO[bytes]) -> Iterator[Array]:
        spill.seek(0)
        while chunk := spill.read(size * max(1, _CHUNK_BYTES // size)):
            yield np.frombuffer(chunk, np.float32).reshape(-1, *shape)

    with ExitStack() as stack:
        spills = [stack.enter_context(TemporaryFile(dir=scratch)) for _ in reads]
        with progress(title, len(texts)) as bar:
            for window, places in distinct_windows(model, texts, lambda text: len(encode(text))):
                ways = [
                    (own.pool, [positions_read(model, text, own, prompter) for text in window])
                    for own in reads
                ]
                for chosen, vectors in pooled(model, [*map(encode, window)], layers, ways):
                    for row, each in zip(chosen, vectors, strict=True):
                        for spill, vector in zip(spills, each, strict=True):
                            for place in places[row]:
                                spill.seek(place * size)
                                spill.write(vector.data)
                        bar.update(len(places[row]))
        yield [chunks(spill) for spill in spills]


def representations(
    model: LanguageModel,
    texts: Sequence[str],
    layers: Sequence[int],
    encode: Callable[[str], list[int]] | Prompter | None = None,
    scratch: Path | None = None,
    title: str | None = None,
    reads: Representation = LAST_TOKEN,
) -> Iterator[Array]:
    """One representation, as `read_together` gives it. `encode` is a prompter, or its `encode`."""
    prompter = getattr(encode, "__self__", encode)
    assert isinstance(prompter, Prompter | None)
    with read_together(model, texts, layers, [reads], prompter, scratch, title) as (found,):
        yield from found


@torch.no_grad()
def running(model: LanguageModel, text: str, layer: int, pool: str) -> tuple[list[str], Array]:
    """A text's tokens, and the representation of the text up to each of them."""
    (ids, own), seen = positions.alone(model.tokens, text), list[Tensor]()
    model.run_blocks(model.padded([ids]), {layer: seen.append})
    stream, places = seen[0][:, own[0] :], torch.arange(len(own), device=seen[0].device)
    vectors = [pools.kind(pool).pool(stream, (places <= end)[None]) for end in range(len(own))]
    # A character that takes several tokens is shown with the last of them.
    starts = [left for left, _ in model.tokens.encode(model.tokens.escape(text)).offsets]
    is_plain = model.tokens.escape(text) == text
    pieces = [text[a:b] for a, b in zip([0, *starts[1:]], [*starts[1:], None], strict=True)]
    return pieces if is_plain else model.tokens.show(ids[own[0] :]), finite(torch.cat(vectors))
