"""The vectors of each text: all layers, and any number of representations, in one pass."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, NamedTuple

import numpy as np
import torch
from torch import Tensor

from relprobe.arrays import Array
from relprobe.config import Representation
from relprobe.data.messages_read import messages_read
from relprobe.data.spans import characters
from relprobe.lm import pools, positions, sinks, sites
from relprobe.lm.batch import Batch, Window, distinct_windows, finite, in_batches
from relprobe.lm.message_spans import message_span
from relprobe.lm.model import LanguageModel
from relprobe.lm.positions import Located
from relprobe.lm.prompt import Prompter
from relprobe.lm.read_batch import ReadBatch
from relprobe.lm.reply_prompt import ReplyPrompter
from relprobe.lm.sites import Place
from relprobe.lm.tokens import Tokens
from relprobe.progress import progress

_CHUNK_BYTES = 16 * 1024**2
_FLOAT32_BYTES = 4
LAST_TOKEN = Representation()

Listener = Callable[[Window, ReadBatch], object]
"""A function that gets each batch of texts, with their keys and values, once they are read."""


class Pooling(NamedTuple):
    """How to reduce the tokens of each row to one vector."""

    pool: str
    """The name of a module in `pools`."""
    positions: Sequence[Sequence[int]]
    """For each row, the positions to pool."""
    site: str = "stream"


class _TextVectors(NamedTuple):
    """One representation of one text."""

    representation_index: int
    row: int
    vectors: Array
    """Layers × width."""


class _Replacement(NamedTuple):
    """One text's vectors after a neutral token, for the layers where its second token is a sink."""

    is_sink: Array
    """One boolean for each layer."""
    vectors: Array
    """Layers × width."""

    def applied_to(self, vectors: Array) -> Array:
        return np.where(self.is_sink[:, None], self.vectors, vectors[:, : self.vectors.shape[1]])


def pooled(
    model: LanguageModel,
    rows: Sequence[list[int]],
    layers: Sequence[int],
    poolings: Sequence[Pooling],
    on_read: Callable[[list[int], ReadBatch], None] | None = None,
) -> Iterator[tuple[list[int], Array]]:
    """Yield each batch's row indices and its vectors, rows × poolings × layers × width.

    The batches do not depend on the poolings, so neither does a vector's rounding. The width is
    that of the widest site. Zeros fill the rest, and any layer that lacks a pooling's site.
    """
    layouts = {pooling.site: sites.layout(model, pooling.site) for pooling in poolings}
    width = max(layout.max_width for layout in layouts.values())
    places = [
        Place(site, layer) for site in layouts for layer in layers if layer in layouts[site].widths
    ]

    @cache
    def values_in_prefix(length: int) -> dict[Place, Tensor]:
        return sites.values_at(model, places, model.padded([rows[0][:length]]))

    def pool_batch(batch: Batch) -> Tensor:
        masks = _pooling_masks(batch, poolings)
        reads_prefix = masks[..., : batch.start].any()
        prefix_values = values_in_prefix(batch.start) if reads_prefix else None
        shape = (len(batch.ids), len(poolings), len(layers), width)
        vectors = torch.zeros(shape, dtype=torch.float32, device=model.device)

        def pool_values(place: Place, values: Tensor) -> None:
            if prefix_values:
                values = torch.cat([prefix_values[place].expand(len(values), -1, -1), values], 1)
            value_masks = masks[..., -values.shape[1] :].to(values.device)
            layer_vectors = vectors[:, :, layers.index(place.layer), : values.shape[-1]]
            for index, pooling in enumerate(poolings):
                if pooling.site == place.site:
                    pool = pools.kind(pooling.pool).pool
                    layer_vectors[:, index] = pool(values, value_masks[index])

        with sites.reading(model, places, pool_values):
            if on_read:
                key_values = model.cache_after(batch.ids, batch.prefix)
            else:
                sites.run_up_to(model, max(layers), batch.ids, batch.prefix)
        if on_read:
            lengths = [len(rows[row]) for row in batch.rows]
            on_read(batch.rows, ReadBatch(key_values, lengths, continued=[]))
        return vectors

    return in_batches(model, rows, pool_batch)


def _pooling_masks(batch: Batch, poolings: Sequence[Pooling]) -> Tensor:
    """Which tokens are read, poolings × rows × positions. The positions include the prefix."""
    length = batch.start + batch.ids.shape[1]
    masks = torch.zeros(len(poolings), len(batch.ids), length).bool()
    for pooling_index, pooling in enumerate(poolings):
        for batch_row, row in enumerate(batch.rows):
            row_positions = pooling.positions[row]
            if pooling.pool == "last":
                row_positions = row_positions[-1:]
            masks[pooling_index, batch_row, list(row_positions)] = True
    return masks


def tokens_read(model: LanguageModel, prompter: Prompter | None, text: str) -> list[int]:
    """The tokens of the text's prompt or, without a `prompter`, of the text alone."""
    return prompter.encode(text) if prompter else positions.ids_alone(model.tokens, text)


def span_read(
    tokens: Tokens, prompter: Prompter | None, text: str, reads: Representation
) -> Located:
    """The tokens that the model is given, and all positions that the representation covers."""
    if indices := messages_read(text, reads):
        return message_span(tokens, prompter, text, indices)
    if reads.share_of_reply is not None:
        assert isinstance(prompter, ReplyPrompter)
        return prompter.reply_span(text, reads.share_of_reply)
    if reads.span is None and reads.pool == "last":
        ids = prompter.encode(text) if prompter else positions.ids_alone(tokens, text)
        return Located(ids, [len(ids) - 1])
    chars = characters(text, reads)
    if prompter:
        return Located(prompter.encode(text), prompter.positions(text, chars))
    return positions.alone(tokens, text, chars)


def _window_vectors(
    model: LanguageModel,
    window: Window,
    layers: Sequence[int],
    reads: Sequence[Representation],
    prompter: Prompter | None,
    listeners: Sequence[Listener],
) -> Iterator[_TextVectors]:
    """Yield every representation of every text, in the order in which they are computed.

    All representations share one pass over the texts as they are. The few texts that need a neutral
    token first are then run again, so that they change no other text's batch.
    """
    texts = window.texts
    rows = [tokens_read(model, prompter, text) for text in texts]
    poolings: list[Pooling] = []
    reruns: list[dict[int, Located]] = []
    replacements: list[dict[int, _Replacement]] = []
    for representation in reads:
        first_pass_spans: dict[int, Located] = {}
        rerun_spans: dict[int, Located] = {}
        for row, text in enumerate(texts):
            span = span_read(model.tokens, prompter, text, representation)
            span = positions.off_the_sink(model.tokens, span)
            if span.ids == rows[row]:
                first_pass_spans[row] = span
            else:
                rerun_spans[row] = span
        # A row that is run again gets a placeholder, whose vector is discarded.
        first_pass_positions = [
            first_pass_spans[row].positions if row in first_pass_spans else [0]
            for row in range(len(rows))
        ]
        poolings.append(Pooling(representation.pool, first_pass_positions, representation.site))
        reruns.append(rerun_spans)
        replacements.append(_sink_replacements(model, first_pass_spans, layers, representation))

    def tell_listeners(batch_rows: list[int], read: ReadBatch) -> None:
        for listener in listeners:
            listener(window.part(batch_rows), read)

    on_read = tell_listeners if listeners else None
    for batch_rows, batch_vectors in pooled(model, rows, layers, poolings, on_read):
        for row, row_vectors in zip(batch_rows, batch_vectors, strict=True):
            for index, vectors in enumerate(row_vectors):
                if row in replacements[index]:
                    yield _TextVectors(index, row, replacements[index][row].applied_to(vectors))
                elif row not in reruns[index]:
                    yield _TextVectors(index, row, vectors)

    for index, rerun_spans in enumerate(reruns):
        for row, vectors in _rerun_vectors(model, rerun_spans, layers, reads[index]):
            yield _TextVectors(index, row, vectors)


def _sink_replacements(
    model: LanguageModel, spans: dict[int, Located], layers: Sequence[int], reads: Representation
) -> dict[int, _Replacement]:
    """The replacement for each row whose representation would take in a sink at position 1."""
    masks = sinks.at_second_token(model, spans, reads, layers)
    moved_spans = {row: spans[row].after(model.tokens.neutral) for row in masks}
    return {
        row: _Replacement(masks[row], vectors)
        for row, vectors in _rerun_vectors(model, moved_spans, layers, reads)
    }


def _rerun_vectors(
    model: LanguageModel, spans: dict[int, Located], layers: Sequence[int], reads: Representation
) -> Iterator[tuple[int, Array]]:
    """Yield each row that is a key of `spans`, with the vectors of its span, layers × width."""
    if not spans:
        return
    rows = list(spans)
    token_lists = [span.ids_through_span() for span in spans.values()]
    pooling = Pooling(reads.pool, [span.positions for span in spans.values()], reads.site)
    for indices, batch_vectors in pooled(model, token_lists, layers, [pooling]):
        for index, (vectors,) in zip(indices, batch_vectors, strict=True):
            yield rows[index], vectors


@contextmanager
def read_together(
    model: LanguageModel,
    texts: Sequence[str],
    layers: Sequence[int],
    reads: Sequence[Representation],
    prompter: Prompter | None = None,
    scratch: Path | None = None,
    title: str | None = None,
    listeners: Sequence[Listener] = (),
) -> Iterator[list[Iterator[Array]]]:
    """Give, for each representation, chunks of rows × layers × width in the order of the texts.

    With a `prompter`, the model reads its prompts. `layers` must ascend. Batches come in order of
    length. Temporary files in `scratch` restore the order of the texts, so that the vectors need
    not all be in memory.

    The width is the largest of the site's `sites.layout`, and narrower layers end in zeros.
    """
    n_layers = len(layers)
    widths = [sites.layout(model, representation.site).max_width for representation in reads]

    def count_tokens(text: str) -> int:
        return len(tokens_read(model, prompter, text))

    def read_chunks(file: IO[bytes], width: int) -> Iterator[Array]:
        row_bytes = _FLOAT32_BYTES * n_layers * width
        rows_per_chunk = max(1, _CHUNK_BYTES // row_bytes)
        file.seek(0)
        while chunk := file.read(row_bytes * rows_per_chunk):
            yield np.frombuffer(chunk, np.float32).reshape(-1, n_layers, width)

    with ExitStack() as stack:
        files = [stack.enter_context(TemporaryFile(dir=scratch)) for _ in reads]
        with progress(title, len(texts)) as bar:
            for window in distinct_windows(model, texts, count_tokens):
                for result in _window_vectors(model, window, layers, reads, prompter, listeners):
                    file = files[result.representation_index]
                    occurrences = window.occurrences[result.row]
                    data = result.vectors[:, : widths[result.representation_index]].tobytes()
                    for row in occurrences:
                        file.seek(row * len(data))
                        file.write(data)
                    if result.representation_index == 0:
                        bar.update(len(occurrences))
        yield [read_chunks(file, width) for file, width in zip(files, widths, strict=True)]


def read_for(
    model: LanguageModel, texts: Sequence[str], listeners: Sequence[Listener], title: str | None
) -> None:
    """Read the texts only for the listeners, in the batches of any other reading."""
    with read_together(model, texts, [0], [LAST_TOKEN], title=title, listeners=listeners):
        pass


def representations(
    model: LanguageModel,
    texts: Sequence[str],
    layers: Sequence[int],
    prompter: Prompter | None = None,
    scratch: Path | None = None,
    title: str | None = None,
    reads: Representation = LAST_TOKEN,
) -> Iterator[Array]:
    """Yield the chunks of a single representation, as `read_together` gives them."""
    with read_together(model, texts, layers, [reads], prompter, scratch, title) as (chunks,):
        yield from chunks


@torch.no_grad()
def prefix_vectors(
    model: LanguageModel, text: str, layer: int, reads: Representation
) -> tuple[list[str], Array]:
    """A text's tokens, and the representation of the text up to each of them."""
    ids, text_positions = positions.alone(model.tokens, text)
    place = Place(reads.site, layer)
    sites.layout(model, reads.site).width_at(layer)  # It raises an error if the site is missing.

    @cache
    def values_of(row: tuple[int, ...]) -> Tensor:
        return sites.values_at(model, [place], model.padded([row]))[place]

    spans = {
        count: positions.off_the_sink(model.tokens, Located(ids, text_positions[:count]))
        for count in range(1, len(text_positions) + 1)
    }
    for count in sinks.at_second_token(model, spans, reads, [layer]):
        spans[count] = spans[count].after(model.tokens.neutral)

    vectors = []
    for span in spans.values():
        # The prefixes share one pass over the whole text, or one after the neutral token.
        values = values_of(tuple(span.ids[: model.window]))
        mask = torch.zeros(values.shape[:2], dtype=torch.bool)
        mask[0, list(span.positions)] = True
        vectors.append(pools.kind(reads.pool).pool(values, mask.to(values.device)))

    escaped = model.tokens.escape(text)
    offsets = model.tokens.encode(escaped).offsets
    if escaped == text:
        token_texts = _split_at_tokens(text, offsets)
    else:
        token_texts = model.tokens.show(ids[text_positions[0] :])
    return token_texts, finite(torch.cat(vectors))


def _split_at_tokens(text: str, offsets: list[tuple[int, int]]) -> list[str]:
    """Each token's part of the text. A character of several tokens goes to the last of them."""
    cuts = [start for start, _ in offsets[1:]]
    return [text[start:stop] for start, stop in zip([0, *cuts], [*cuts, None], strict=True)]
