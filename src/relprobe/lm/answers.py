"""The model's answers about many texts.

Where a prompt starts with its text, the text is read first, and the question continues from its
keys and values. One reading can then serve the representations and any number of questions. Each
question has its own passes, so its answers do not depend on which others are asked.
"""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from torch import Tensor

from relprobe.lm.activations import read_for
from relprobe.lm.batch import Window, distinct_windows
from relprobe.lm.model import LanguageModel
from relprobe.lm.prompt import Prompter
from relprobe.lm.read_batch import ReadBatch
from relprobe.lm.scorer import Scorer
from relprobe.progress import progress
from relprobe.scoring.scores import Answered, Scored

# With more answers than this, each scored by all its tokens, it is cheaper to cache whole prompts.
_MAX_CONTINUED_SEQUENCES = 32


class Questioner:
    """Collects the answers to one paraphrase in `scored`, some texts at a time."""

    def __init__(self, model: LanguageModel, prompter: Prompter, texts: Sequence[str]) -> None:
        self.prompter = prompter
        self.scorer = Scorer(model, prompter)
        self.scored = Scored(
            probs=np.empty((len(texts), len(prompter.labels)), np.float32),
            mass=np.empty(len(texts), np.float32),
            token_mass=np.empty(len(texts), np.float32),
        )
        self._model = model
        self._texts = texts
        self.follows_reading = _can_follow_reading(model, prompter, texts)
        """Whether it takes its texts from `read_together`, as a listener."""

    def ask(
        self,
        window: Window,
        read: ReadBatch | None = None,
        report_progress: Callable[[float], object] = lambda _: None,
    ) -> None:
        prompts = [self.prompter.encode(text) for text in window.texts]
        scored = self.scorer(window.texts, prompts, report_progress=report_progress, read=read)
        result_rows = np.concatenate(window.occurrences)
        repeats = [len(rows) for rows in window.occurrences]
        window_rows = np.repeat(np.arange(len(window.texts)), repeats)
        for column, values in zip(self.scored, scored, strict=True):
            column[result_rows] = values[window_rows]

    def ask_all(self, title: str | None = None) -> None:
        """Ask about every text, with no other question and no representation beside it."""
        if self.follows_reading:
            read_for(self._model, self._texts, [self.ask], title)
            return
        count_tokens = partial(longest_row, self.prompter)
        with progress(title, len(set(self._texts))) as bar:
            for window in distinct_windows(self._model, self._texts, count_tokens):
                self.ask(window, report_progress=bar.update)

    def answered(self) -> Answered:
        asked = self.prompter.describe() | self.prompter.row_counts(self._texts)
        return Answered(asked, self.scored)


def _can_follow_reading(model: LanguageModel, prompter: Prompter, texts: Sequence[str]) -> bool:
    """Whether every text's prompt can continue from the keys and values of the text alone."""
    if not texts or not prompter.starts_with_text or not model.max_continued_tokens:
        return False
    scores_sequences = prompter.paraphrase.scoring == "sequence"
    if scores_sequences and len(prompter.labels) > _MAX_CONTINUED_SEQUENCES:
        return False
    longest_text = 0
    longest_question = 0
    for text in set(texts):
        text_length = len(model.tokens.alone(text))
        prompt_length = len(prompter.encode(text))
        if not 0 < text_length < prompt_length:
            return False
        question_length = prompt_length - text_length + _longest_stem(prompter, text)
        longest_text = max(longest_text, text_length)
        longest_question = max(longest_question, question_length)
    return longest_text + longest_question <= model.max_continued_tokens


def answers(
    model: LanguageModel,
    prompter: Prompter,
    texts: Sequence[str],
    title: str | None = None,
    next_token: Callable[[Tensor], object] | None = None,
) -> Scored:
    """The model's answer probabilities and label mass for each text, in float32."""
    questioner = Questioner(model, prompter, texts)
    questioner.scorer.next_token = next_token
    questioner.ask_all(title)
    return questioner.scored


def _longest_stem(prompter: Prompter, text: str) -> int:
    return max(map(len, prompter.answers_of(text))) - 1


def longest_row(prompter: Prompter, text: str) -> int:
    """The most tokens that the model must read at once to answer about this context."""
    return len(prompter.encode(text)) + _longest_stem(prompter, text)
