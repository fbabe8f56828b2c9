"""Batches: sorted by length, under a token budget, after the prefix that all rows share."""

import logging
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

from relprobe.arrays import Array
from relprobe.errors import InputError, listing
from relprobe.lm.model import LanguageModel
from relprobe.lm.read_batch import ReadBatch

WINDOW_ROWS = 4_096  # This many rows are tokenized and sorted at a time.
_MAX_ROWS = 512  # This bounds the memory of the logits, of which each row has a whole vocabulary.
# Each row has its own copy of the prefix's cache. Counting those, a batch may hold this many times
# its budget of tokens.
_CACHE_BUDGETS = 8
_QUOTED_CHARS = 40  # An error message quotes this much of a context.

Result = TypeVar("Result")
log = logging.getLogger(__name__)


class Batch(NamedTuple):
    rows: list[int]
    """Indices into the token lists that were given."""
    ids: Tensor
    """The tokens after the prefix, padded on the right."""
    last: Tensor
    """Each row's last position in `ids`, as a column."""
    start: int
    """The length of the prefix."""
    prefix: Any
    """The key-value cache of the prefix, or `None` if there is no prefix."""

    @classmethod
    def of(
        cls,
        model: LanguageModel,
        rows: list[int],
        suffixes: list[list[int]],
        start: int,
        prefix: Any,
    ) -> "Batch":
        last = torch.tensor([[len(suffix) - 1] for suffix in suffixes], device=model.device)
        return cls(rows, model.padded(suffixes), last, start, prefix)


class Window(NamedTuple):
    """Distinct texts that are tokenized and batched together."""

    texts: list[str]
    occurrences: list[list[int]]
    """For each text, its indices among all the texts, which may repeat."""

    def part(self, rows: list[int]) -> "Window":
        return Window([self.texts[row] for row in rows], [self.occurrences[row] for row in rows])


def shared_length(rows: Sequence[list[int]]) -> int:
    """The length of the rows' common prefix, leaving each row at least one token after it."""
    # The first and the last row in lexicographic order share only what all rows share.
    common_length = 0
    for first_token, last_token in zip(min(rows), max(rows), strict=False):
        if first_token != last_token:
            break
        common_length += 1
    shortest = min(map(len, rows))
    return min(common_length, shortest - 1)


def group_by_length(lengths: Sequence[int], shared: int, budget: int) -> Iterator[list[int]]:
    """Yield the row indices of each batch, given that all rows start with `shared` cached tokens.

    The longest rows come first, so that a lack of memory shows at once. The same rows always give
    the same batches.
    """
    order = sorted(range(len(lengths)), key=lambda row: -lengths[row])
    start = 0
    while start < len(order):
        longest = lengths[order[start]]
        rows_within_budget = budget // (longest - shared)
        rows_within_cache = _CACHE_BUDGETS * budget // longest
        size = max(1, min(rows_within_budget, rows_within_cache, _MAX_ROWS))
        yield order[start : start + size]
        start += size


def halving(rows: list[int], work: Callable[[list[int]], Result]) -> Iterator[Result]:
    """Do the work on the rows or, if they do not fit in the GPU's memory, on each half in turn."""
    try:
        result = work(rows)
    except torch.OutOfMemoryError:
        if len(rows) == 1:
            raise InputError(
                "The GPU has too little memory for a single row. Lower the model's `precision`, "
                "drop long texts with `max_chars`, or ask for a larger GPU."
            ) from None
    else:
        yield result
        return
    # The tensors of the failed pass are freed only after the exception handler has ended.
    log.warning("A batch of %d rows ran out of GPU memory and is halved.", len(rows))
    torch.cuda.empty_cache()
    middle = len(rows) // 2
    yield from halving(rows[:middle], work)
    yield from halving(rows[middle:], work)


def in_batches(
    model: LanguageModel,
    rows: Sequence[list[int]],
    work: Callable[[Batch], Tensor],
    max_prefix: int = sys.maxsize,
    budget: int | None = None,
) -> Iterator[tuple[list[int], Array]]:
    """Yield each batch's row indices, and the result of `work` on it as finite float32."""
    prefix_length = min(shared_length(rows), max_prefix)
    uses_prefix = prefix_length > 1 and len(rows) > 1 and model.shares_prefixes
    if not uses_prefix:
        prefix_length = 0
    prefix = model.prefix(rows[0][:prefix_length])

    @torch.no_grad()
    def run(indices: list[int]) -> tuple[list[int], Array]:
        suffixes = [rows[index][prefix_length:] for index in indices]
        return indices, finite(work(Batch.of(model, indices, suffixes, prefix_length, prefix)))

    lengths = [len(row) for row in rows]
    for indices in group_by_length(lengths, prefix_length, budget or model.batch_tokens):
        yield from halving(indices, run)


def in_batches_after(
    model: LanguageModel,
    read: ReadBatch,
    rows: Sequence[list[int]],
    work: Callable[[Batch], Tensor],
    budget: int,
) -> Iterator[tuple[list[int], Array]]:
    """The same as `in_batches`, for rows that start with the texts that `read` continues."""
    suffixes = [row[read.lengths[text] :] for row, text in zip(rows, read.continued, strict=True)]
    n_cached = max(read.lengths)

    @torch.no_grad()
    def run(indices: list[int]) -> tuple[list[int], Array]:
        batch_suffixes = [suffixes[index] for index in indices]
        prefix = read._replace(continued=[read.continued[index] for index in indices])
        return indices, finite(work(Batch.of(model, indices, batch_suffixes, n_cached, prefix)))

    lengths = [n_cached + len(suffix) for suffix in suffixes]
    for indices in group_by_length(lengths, n_cached, budget):
        yield from halving(sorted(indices), run)


def finite(values: Tensor) -> Array:
    """The tensor as a float32 array. A value that is not finite is an error."""
    array = values.detach().float().cpu().numpy()
    if not np.isfinite(array).all():
        raise InputError(
            "The model gave a value that is not finite. Its weights may be damaged, or need a "
            "higher `precision`."
        )
    return array


def distinct_windows(
    model: LanguageModel, texts: Sequence[str], count_tokens: Callable[[str], int]
) -> Iterator[Window]:
    """Yield the distinct texts, `WINDOW_ROWS` at a time.

    The lengths of all texts are checked before the first window is yielded.
    """
    occurrences: dict[str, list[int]] = {}
    for row, text in enumerate(texts):
        occurrences.setdefault(text, []).append(row)
    distinct = sorted(occurrences, key=len)
    max_tokens = model.window or sys.maxsize
    lengths = [count_tokens(text) for text in distinct]

    def error_about(bad_texts: list[str], problem: str) -> InputError:
        count = sum(len(occurrences[text]) for text in bad_texts)
        quotes = [repr(text[:_QUOTED_CHARS]) for text in bad_texts]
        return InputError(f"{count:,} contexts {problem}: {listing(quotes, most=3)}.")

    empty = [text for text, length in zip(distinct, lengths, strict=True) if length == 0]
    if empty:
        raise error_about(empty, "have no tokens; remove them")
    too_long = [text for text, length in zip(distinct, lengths, strict=True) if length > max_tokens]
    if too_long:
        raise error_about(
            too_long,
            f"exceed the model's window of {model.window} tokens; drop them with `max_chars`",
        )
    for start in range(0, len(distinct), WINDOW_ROWS):
        window_texts = distinct[start : start + WINDOW_ROWS]
        yield Window(window_texts, [occurrences[text] for text in window_texts])
