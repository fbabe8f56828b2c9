"""The model's replies to prompts: greedy, or sampled with a seed for each row and sample."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import accumulate, chain
from typing import NamedTuple

import numpy as np
import torch

from relprobe.config import Generation
from relprobe.errors import InputError
from relprobe.lm import decoding, sampling
from relprobe.lm.batch import finite, halving
from relprobe.lm.model import LanguageModel

_MAX_ROWS = 256
# These are multiples of the model's `batch_tokens`: for the cache, and for reading the prompts.
_CACHE_BUDGETS = 16
_PROMPT_BUDGETS = 8
_STEP_BUDGETS = 1 / 64  # A step's fixed cost, of loading the weights, is that of so many tokens.
_MAX_TOKENS_PER_CHARACTER = 4  # UTF-8 takes up to four bytes, each of which may be a token.
_INCOMPLETE_CHARACTER = "\ufffd"


class Request(NamedTuple):
    """One reply that is wanted."""

    id: int
    sample: int
    prompt: list[int]


class Reply(NamedTuple):
    id: int
    sample: int
    reply: str
    finished: bool
    """Whether the model or a `stop` ended it, and not `max_tokens`."""
    tokens: list[int]
    """Its tokens, without the one that ends a reply."""
    token_ends: list[int]
    """For each token, the number of the reply's characters that are complete after it."""
    first_log_prob: float
    """The log-probability of the likeliest first token."""
    mean_log_prob: float
    """The mean log-probability of the tokens that were chosen, at temperature 1."""


@dataclass
class _Draft:
    """A reply that is being written."""

    request: Request
    generator: np.random.Generator
    first_log_prob: float
    tokens: list[int] = field(default_factory=list)
    log_probs: list[float] = field(default_factory=list)
    finished: bool = False


def end_tokens(model: LanguageModel) -> set[int]:
    """The tokens at which transformers' `generate` stops, or else the tokenizer's own."""
    configured = getattr(getattr(model.network, "generation_config", None), "eos_token_id", None)
    tokens = model.tokens.tokenizer.eos_token_id if configured is None else configured
    return set(tokens) if isinstance(tokens, list | tuple) else {tokens} - {None}


class Writer:
    """Writes the replies to some requests, a batch at a time.

    The prefix that all prompts share is read once, and a finished row leaves its batch.
    """

    def __init__(
        self, model: LanguageModel, settings: Generation, requests: Sequence[Request]
    ) -> None:
        self._model = model
        self._settings = settings
        self._requests = requests
        self._end_tokens = end_tokens(model)
        self._check_lengths()
        prompts = [request.prompt for request in requests]
        self._prompts = decoding.Prompts(model, prompts, settings.max_tokens)

    def _check_lengths(self) -> None:
        window = self._model.window
        max_tokens = self._settings.max_tokens
        lengths = {request.id: len(request.prompt) for request in self._requests}
        longest = max(lengths.values())
        if window and longest + max_tokens > window:
            count = sum(length + max_tokens > window for length in lengths.values())
            raise InputError(
                f"{count:,} prompts, of up to {longest:,} tokens, leave no room for a reply of "
                f"{max_tokens:,} in the model's window of {window:,}. Lower `max_tokens`, or drop "
                "long texts with `max_chars`."
            )

    def batches(self) -> Iterator[list[int]]:
        """Yield the indices of each batch's requests, with the longest prompts first.

        If a mask cannot hide padding from this model, a batch's prompts are all of one length.
        """
        model = self._model
        prompts = [request.prompt for request in self._requests]
        order = sorted(range(len(prompts)), key=lambda row: (-len(prompts[row]), prompts[row]))
        start = 0
        while start < len(order):
            longest = len(prompts[order[start]])
            with_reply = longest + self._settings.max_tokens
            rows_within_cache = _CACHE_BUDGETS * model.batch_tokens // with_reply
            rows_read = _PROMPT_BUDGETS * model.batch_tokens // self._prompts.tokens_read(longest)
            size = max(1, min(rows_within_cache, rows_read, _MAX_ROWS))
            batch = order[start : start + size]
            batch = batch[: self._rows_worth_padding([len(prompts[row]) for row in batch])]
            if not self._prompts.may_differ_in_length(longest):
                batch = [row for row in batch if len(prompts[row]) == longest]
            yield batch
            start += len(batch)

    def _rows_worth_padding(self, lengths: list[int]) -> int:
        """The number of leading rows whose padding costs less than the steps of another batch."""
        padding = np.cumsum(lengths[0] - np.array(lengths))
        tokens_per_step = _STEP_BUDGETS * self._model.batch_tokens
        return int((padding <= tokens_per_step * self._settings.max_tokens).sum())

    def write(
        self, batch: list[int], report_progress: Callable[[int], object] = lambda _: None
    ) -> list[Reply]:
        """The replies of one batch. Each counts as `max_tokens` towards the progress."""
        return list(chain.from_iterable(halving(batch, partial(self._write, report_progress))))

    @torch.no_grad()
    def _write(self, report_progress: Callable[[int], object], batch: list[int]) -> list[Reply]:
        settings = self._settings
        requests = [self._requests[row] for row in batch]
        decoder = self._prompts.start([request.prompt for request in requests])
        first_log_probs = finite(decoder.logits.log_softmax(dim=1).amax(dim=1)).tolist()
        drafts = [
            _Draft(request, self._generator(request), log_prob)
            for request, log_prob in zip(requests, first_log_probs, strict=True)
        ]
        active = drafts
        for steps_left in reversed(range(settings.max_tokens)):
            tokens = self._append_tokens(active, decoder.logits)
            rows = _compacted([not draft.finished for draft in active])
            report_progress(len(active) + steps_left * (len(active) - len(rows)))
            active = [active[row] for row in rows]
            if not active or not steps_left:
                break
            decoder.advance(rows, tokens[rows])
        return [self._reply(draft) for draft in drafts]

    def _generator(self, request: Request) -> np.random.Generator:
        return np.random.default_rng([self._settings.seed, request.id, request.sample])

    def _append_tokens(self, drafts: list[_Draft], logits: torch.Tensor) -> torch.Tensor:
        """Choose each draft's next token, add it to the draft, and return the tokens."""
        if temperature := self._settings.temperature:
            tokens = sampling.draw(logits / temperature, [draft.generator for draft in drafts])
        else:
            tokens = logits.argmax(dim=1)
        log_probs = finite(logits.log_softmax(dim=1).gather(1, tokens[:, None])[:, 0])
        for draft, token, log_prob in zip(drafts, tokens.tolist(), log_probs.tolist(), strict=True):
            draft.log_probs.append(log_prob)
            if token in self._end_tokens:
                draft.finished = True
            else:
                draft.tokens.append(token)
                draft.finished = any(self._ends_in(draft, stop) for stop in self._settings.stop)
        return tokens

    def _ends_in(self, draft: _Draft, stop: str) -> bool:
        """Whether the stop is within the last tokens, each of which holds at least one byte."""
        return stop in self._model.tokens.text_of(draft.tokens[-len(stop.encode()) :])

    def _reply(self, draft: _Draft) -> Reply:
        text = self._model.tokens.text_of(draft.tokens)
        ends = list(accumulate(map(len, self._pieces(draft.tokens))))
        tokens = draft.tokens
        stops = [text.index(stop) for stop in self._settings.stop if stop in text]
        if stops:
            text = text[: min(stops)]
            n_kept = sum(start < len(text) for start in [0, *ends[:-1]])
            tokens = tokens[:n_kept]
        return Reply(
            id=draft.request.id,
            sample=draft.request.sample,
            reply=text,
            finished=draft.finished,
            tokens=tokens,
            token_ends=[min(end, len(text)) for end in ends[: len(tokens)]],
            first_log_prob=draft.first_log_prob,
            mean_log_prob=float(np.mean(draft.log_probs)),
        )

    def _pieces(self, tokens: list[int]) -> Iterator[str]:
        """Yield each token's text. A character of several tokens goes to the last of them."""
        pending: list[int] = []
        for token in tokens:
            pending.append(token)
            piece = self._model.tokens.text_of(pending)
            if piece.endswith(_INCOMPLETE_CHARACTER) and len(pending) < _MAX_TOKENS_PER_CHARACTER:
                yield ""
            else:
                yield piece
                pending = []


def _compacted(is_kept: list[bool]) -> list[int]:
    """The kept rows, with the last ones moved into the gaps, so that most keep their place."""
    n_kept = sum(is_kept)
    movers = [row for row in range(n_kept, len(is_kept)) if is_kept[row]]
    return [row if is_kept[row] else movers.pop() for row in range(n_kept)]
