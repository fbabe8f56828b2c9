"""The model's answers: the log-probability of each answer after each prompt."""

import sys
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from relprobe.arrays import Array, log_softmax
from relprobe.lm.batch import Batch, distinct_windows, in_batches, progress, shared_length
from relprobe.lm.model import LanguageModel
from relprobe.lm.prompt import Prompter

_PASS_COST = 64  # What one more forward pass costs, in tokens.


class Edit(NamedTuple):
    """A change to the residual stream at one layer, within a span of each prompt."""

    layer: int
    spans: Sequence[range]
    change: Callable[[Array, Array], Array]
    """From a float32 stream, tokens × width, and each token's prompt, to a new one."""

    def tap(self, prompts: list[int], start: int, stream: Tensor) -> Tensor:
        places = [
            (row, position - start, prompt)
            for row, prompt in enumerate(prompts)
            for position in self.spans[prompt]
        ]
        rows, positions, owners = torch.tensor(places).T
        stream = stream.clone()
        changed = self.change(stream[rows, positions].float().cpu().numpy(), owners.numpy())
        stream[rows, positions] = torch.from_numpy(changed).to(stream)
        return stream


class Scorer:
    """Scores answers of any number of tokens.

    An answer's *stem* is all but its last token. A prompt is run once for each distinct stem, so
    once in all where first tokens are scored, whose stem is empty.
    """

    def __init__(self, model: LanguageModel, answers: list[list[int]]) -> None:
        self.model, self.answers = model, answers
        self.longest = max(map(len, answers))
        self._tokens = sorted({token for answer in answers for token in answer})
        members: dict[tuple[int, ...], list[int]] = {}
        for index, answer in enumerate(answers):
            members.setdefault(tuple(answer[:-1]), []).append(index)
        self._stems, self._members = [list(stem) for stem in members], list(members.values())
        # "New York" is a case of "New", so its probability must not count twice in the mass.
        whole = set(map(tuple, answers))
        self._outermost = [
            not any(tuple(answer[:n]) in whole for n in range(1, len(answer))) for answer in answers
        ]

    def __call__(
        self,
        prompts: Sequence[list[int]],
        edit: Edit | None = None,
        done: Callable[[float], object] = lambda _: None,
    ) -> tuple[Array, Array]:
        """The reference distribution, prompts × answers, and the label mass."""
        scores = np.empty((len(prompts), len(self.answers)))
        for together in self._together(prompts, edit):
            runs = [(prompt, stem) for prompt in together for stem in range(len(self._stems))]
            rows = [prompts[prompt] + self._stems[stem] for prompt, stem in runs]
            # The prefix ends before any position that is read or edited.
            share = min(len(prompts[prompt]) - 1 for prompt in together)
            share = min(share, *(edit.spans[p].start if edit else sys.maxsize for p in together))
            budget = self.model.batch_tokens // (4 if self.longest > 1 else 1)
            work = partial(self._score, runs, edit)
            for chosen, values in in_batches(self.model, rows, work, share, budget):
                for (prompt, stem), row in zip((runs[i] for i in chosen), values, strict=True):
                    scores[prompt, self._members[stem]] = row[self._members[stem]]
                done(sum(runs[i][1] == 0 for i in chosen))
        mass = np.exp(scores[:, self._outermost]).sum(axis=1)
        return np.exp(log_softmax(scores)), np.minimum(mass, 1)

    def _together(self, prompts: Sequence[list[int]], edit: Edit | None) -> Iterator[range]:
        """All prompts at once or, where many stems would repeat each, one prompt as the prefix."""
        own = sum(map(len, prompts)) / len(prompts) - shared_length(prompts)
        if edit or (len(self._stems) - 1) * own < 4 * _PASS_COST:
            yield range(len(prompts))
        else:
            yield from (range(prompt, prompt + 1) for prompt in range(len(prompts)))

    def _score(self, runs: list[tuple[int, int]], edit: Edit | None, batch: Batch) -> Tensor:
        prompts, stems = zip(*(runs[row] for row in batch.rows), strict=True)
        reach = max(len(self._stems[stem]) for stem in stems) + 1
        positions = (batch.last + torch.arange(1 - reach, 1, device=batch.last.device)).clamp(min=0)
        taps = {edit.layer: partial(edit.tap, list(prompts), batch.start)} if edit else {}
        with self.model.tapped(taps):
            logits = self.model.logits(batch.ids, positions, batch.prefix, self._tokens)
        log_probs = logits.log_softmax(dim=-1)

        scores = log_probs.new_zeros(len(stems), len(self.answers))
        for stem in set(stems):
            rows = torch.tensor([row for row, own in enumerate(stems) if own == stem])[:, None]
            members = self._members[stem]
            tokens = torch.tensor([self.answers[member] for member in members])
            steps = torch.arange(reach - tokens.shape[1], reach)
            scores[rows, members] = log_probs[rows[..., None], steps, tokens].sum(dim=-1)
        return scores


def answers(
    model: LanguageModel, prompter: Prompter, texts: Sequence[str], title: str | None = None
) -> tuple[Array, Array]:
    """The reference distribution, texts × answers, and the label mass, in float32."""
    scorer = Scorer(model, prompter.answers)
    probs = np.empty((len(texts), len(prompter.answers)), np.float32)
    mass = np.empty(len(texts), np.float32)
    with progress(title, len(set(texts))) as bar:
        for prompts, places in distinct_windows(model, texts, prompter.encode, scorer.longest - 1):
            for rows, *found in zip(places, *scorer(prompts, done=bar.update), strict=True):
                probs[rows], mass[rows] = found
    return probs, mass


def favourites(model: LanguageModel, prompts: Sequence[list[int]], most: int) -> dict[str, float]:
    """The tokens that the model would say next, with their mean probabilities."""

    def work(batch: Batch) -> Tensor:
        return model.logits(batch.ids, batch.last, batch.prefix).softmax(dim=-1)[:, 0]

    probs = np.vstack([found for _, found in in_batches(model, prompts, work)]).mean(axis=0)
    top = np.argsort(-probs)[:most].tolist()
    return dict(zip(model.tokens.show(top), probs[top].tolist(), strict=True))
