"""Scoring: the log-probability of each answer after each prompt."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from relprobe.arrays import Array, log_softmax
from relprobe.lm.batch import Batch, in_batches, in_batches_after, shared_length
from relprobe.lm.model import LanguageModel
from relprobe.lm.prompt import Prompter
from relprobe.lm.read_batch import ReadBatch
from relprobe.scoring.scores import Scored

_PASS_COST = 64  # The cost of one more forward pass, in tokens.
# A prompt gets its own cached prefix once its stems would repeat this many of its tokens.
_MAX_REPEATED_TOKENS = 4 * _PASS_COST
# Answers of several tokens need logits at several positions of a row, so their batches are smaller.
_STEM_BUDGET_DIVISOR = 4


class Edit(NamedTuple):
    """A change to the residual stream at one layer, within a span of each prompt."""

    layer: int
    spans: Sequence[Sequence[int]]
    change: Callable[[Array, Array], Array]
    """Maps float32 vectors, tokens × width, and each token's prompt index, to new vectors."""

    def tap(self, prompt_indices: list[int], prefix_length: int, stream: Tensor) -> Tensor:
        """An edited copy of a batch's stream. `prompt_indices` holds the prompt of each row."""
        edited_tokens = [
            (row, position - prefix_length, prompt_index)
            for row, prompt_index in enumerate(prompt_indices)
            for position in self.spans[prompt_index]
        ]
        rows, positions, token_prompts = torch.tensor(edited_tokens).T
        stream = stream.clone()
        changed = self.change(stream[rows, positions].float().cpu().numpy(), token_prompts.numpy())
        stream[rows, positions] = torch.from_numpy(changed).to(stream)
        return stream


class _Stem(NamedTuple):
    """A *stem*, which is all of an answer but its last token, and the answers that have it."""

    tokens: list[int]
    answer_indices: list[int]


class _AnswerSet:
    """The answers to one prompt, each of any number of tokens, grouped by their stems."""

    def __init__(self, answers: list[list[int]]) -> None:
        self.answers = answers
        self.counts_in_mass = _counts_in_mass(answers)
        indices_by_stem: dict[tuple[int, ...], list[int]] = {}
        for index, answer in enumerate(answers):
            if answer:
                indices_by_stem.setdefault(tuple(answer[:-1]), []).append(index)
        self.stems = [_Stem(list(stem), indices) for stem, indices in indices_by_stem.items()]


class _Run(NamedTuple):
    """One row for the model: a prompt, followed by one stem of its answers."""

    prompt_index: int
    answer_set: _AnswerSet
    stem_index: int

    @property
    def stem(self) -> _Stem:
        return self.answer_set.stems[self.stem_index]


def _counts_in_mass(answers: list[list[int]]) -> list[bool]:
    """For each answer, whether its probability is added to the label mass.

    Nothing may count twice. So an answer is left out if it repeats an earlier answer, or if it
    extends another answer, as "New York" extends "New".
    """
    first_index: dict[tuple[int, ...], int] = {}
    for index, answer in enumerate(answers):
        first_index.setdefault(tuple(answer), index)
    is_counted = []
    for index, answer in enumerate(answers):
        is_repeat = first_index[tuple(answer)] != index
        is_extension = any(tuple(answer[:end]) in first_index for end in range(1, len(answer)))
        is_counted.append(not is_repeat and not is_extension)
    return is_counted


class Scorer:
    """Scores the answers after prompts.

    A prompt is run once for each distinct stem, and so only once if first tokens are scored.
    """

    def __init__(self, model: LanguageModel, prompter: Prompter) -> None:
        self.model = model
        self.prompter = prompter
        self.next_token: Callable[[Tensor], object] | None = None
        """If set, it is called with the log-probabilities of all tokens after each prompt."""
        self._fixed_answers = _AnswerSet(prompter.answers)
        self._is_space = cache(lambda token: not model.tokens.show([token])[0].strip())

    def __call__(
        self,
        texts: Sequence[str],
        prompts: Sequence[list[int]],
        edit: Edit | None = None,
        report_progress: Callable[[float], object] = lambda _: None,
        read: ReadBatch | None = None,
    ) -> Scored:
        """Score the `prompts` of the `texts`. Each text may have different answers.

        If the model has just `read` the texts, and the prompts start with them, it reads the rest.
        """
        if self.prompter.answers_vary:
            answer_sets = [_AnswerSet(self.prompter.answers_of(text)) for text in texts]
        else:
            answer_sets = [self._fixed_answers] * len(texts)
        scores = self._log_likelihoods(prompts, answer_sets, edit, report_progress, read)
        counts_by_set = {
            answer_set: [self._token_count(answer) for answer in answer_set.answers]
            for answer_set in set(answer_sets)
        }
        token_counts = np.array([counts_by_set[answer_set] for answer_set in answer_sets])
        counts_in_mass = np.array([answer_set.counts_in_mass for answer_set in answer_sets])

        def mass(log_probs: Array) -> Array:
            total = (np.exp(log_probs) * counts_in_mass).sum(axis=1)
            return np.asarray(np.minimum(total, 1))

        probs = np.exp(log_softmax(self._normalised(scores, texts, token_counts)))
        return Scored(probs=probs, mass=mass(scores), token_mass=mass(scores / token_counts))

    def _token_count(self, answer: list[int]) -> int:
        """An answer's length in tokens, which is at least 1.

        The bare space that some tokenizers put before a number is not counted.
        """
        if len(answer) > 1 and self._is_space(answer[0]):
            return len(answer) - 1
        return max(len(answer), 1)

    def _normalised(self, scores: Array, texts: Sequence[str], token_counts: Array) -> Array:
        """Each score as if its answer had the row's mean length. Equal lengths change nothing."""
        unit = self.prompter.paraphrase.normalise
        if unit is None:
            return scores
        if unit == "characters":
            answers_by_row = map(self.prompter.words_of, texts)
            lengths = np.array([[max(len(answer), 1) for answer in row] for row in answers_by_row])
        else:
            lengths = token_counts
        mean_length = np.mean(lengths, axis=1, keepdims=True, where=np.isfinite(scores))
        return np.asarray(scores / lengths * mean_length)

    def _log_likelihoods(
        self,
        prompts: Sequence[list[int]],
        answer_sets: Sequence[_AnswerSet],
        edit: Edit | None,
        report_progress: Callable[[float], object],
        read: ReadBatch | None,
    ) -> Array:
        """The log-likelihoods, prompts × answers. That of a missing option is −∞."""
        scores = np.full((len(prompts), len(answer_sets[0].answers)), -np.inf)
        n_stems = len(answer_sets[0].stems)
        groups = [range(len(prompts))] if read else _prompt_groups(prompts, n_stems, edit)
        for group in groups:
            runs = [
                _Run(prompt_index, answer_sets[prompt_index], stem_index)
                for prompt_index in group
                for stem_index in range(len(answer_sets[prompt_index].stems))
            ]
            rows = [prompts[run.prompt_index] + run.stem.tokens for run in runs]
            budget = self.model.batch_tokens
            if any(run.stem.tokens for run in runs):
                budget //= _STEM_BUDGET_DIVISOR
            score_batch = partial(self._score_batch, runs, edit)
            if read:
                continued = read._replace(continued=[run.prompt_index for run in runs])
                batches = in_batches_after(self.model, continued, rows, score_batch, budget)
            else:
                max_prefix = _longest_allowed_prefix(prompts, group, edit)
                batches = in_batches(self.model, rows, score_batch, max_prefix, budget)
            for batch_rows, batch_scores in batches:
                batch_runs = [runs[row] for row in batch_rows]
                for run, run_scores in zip(batch_runs, batch_scores, strict=True):
                    answer_indices = run.stem.answer_indices
                    scores[run.prompt_index, answer_indices] = run_scores[answer_indices]
                report_progress(sum(run.stem_index == 0 for run in batch_runs))
        return scores

    def _score_batch(self, runs: list[_Run], edit: Edit | None, batch: Batch) -> Tensor:
        """The log-likelihoods, rows × answers. A row holds only the answers that have its stem."""
        batch_runs = [runs[row] for row in batch.rows]
        log_probs = self._last_logits(batch_runs, edit, batch).log_softmax(dim=-1)
        n_positions = log_probs.shape[1]

        rows_by_stem: dict[tuple[_AnswerSet, int], list[int]] = {}
        for row, run in enumerate(batch_runs):
            rows_by_stem.setdefault((run.answer_set, run.stem_index), []).append(row)

        scores = log_probs.new_zeros(len(batch_runs), len(runs[0].answer_set.answers))
        for (answer_set, stem_index), rows in rows_by_stem.items():
            answer_indices = answer_set.stems[stem_index].answer_indices
            tokens = torch.tensor([answer_set.answers[index] for index in answer_indices])
            prompt_end = n_positions - tokens.shape[1]
            steps = torch.arange(prompt_end, n_positions)
            row_column = torch.tensor(rows)[:, None]
            token_log_probs = log_probs[row_column[..., None], steps, tokens]
            scores[row_column, answer_indices] = token_log_probs.sum(dim=-1)
            if self.next_token and stem_index == 0:
                self.next_token(log_probs[rows, prompt_end])
        return scores

    def _last_logits(self, batch_runs: list[_Run], edit: Edit | None, batch: Batch) -> Tensor:
        """The logits at the end of each row, at as many positions as the longest answer needs."""
        n_positions = max(len(run.stem.tokens) for run in batch_runs) + 1
        offsets_from_last = torch.arange(1 - n_positions, 1, device=batch.last.device)
        positions = (batch.last + offsets_from_last).clamp(min=0)

        answer_tokens: set[int] = set()
        for answer_set in {run.answer_set for run in batch_runs}:
            for answer in answer_set.answers:
                answer_tokens.update(answer)

        prompt_indices = [run.prompt_index for run in batch_runs]
        taps = {edit.layer: partial(edit.tap, prompt_indices, batch.start)} if edit else {}
        with self.model.tapped(taps):
            return self.model.logits(batch.ids, positions, batch.prefix, sorted(answer_tokens))


def _prompt_groups(
    prompts: Sequence[list[int]], n_stems: int, edit: Edit | None
) -> Iterator[range]:
    """Yield the indices of prompts that are run together, after one cached prefix.

    All prompts form one group, unless many stems would repeat the tokens of each prompt. Each
    prompt is then a group, and itself serves as the prefix.
    """
    mean_length = sum(map(len, prompts)) / len(prompts)
    mean_unshared_length = mean_length - shared_length(prompts)
    repeated_tokens = (n_stems - 1) * mean_unshared_length
    if edit or repeated_tokens < _MAX_REPEATED_TOKENS:
        yield range(len(prompts))
    else:
        for index in range(len(prompts)):
            yield range(index, index + 1)


def _longest_allowed_prefix(prompts: Sequence[list[int]], group: range, edit: Edit | None) -> int:
    """The length of the longest prefix that ends before every position that is read or edited."""
    first_read = min(len(prompts[index]) - 1 for index in group)
    if not edit:
        return first_read
    first_edited = min(edit.spans[index][0] for index in group)
    return min(first_read, first_edited)
