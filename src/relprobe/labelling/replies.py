"""Labelling with a probe whose paraphrase has `generate`. The Snakefile imports this module."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from relprobe.arrays import Array
from relprobe.config import Paraphrase
from relprobe.errors import InputError

if TYPE_CHECKING:
    from relprobe.lm.model import LanguageModel
    from relprobe.lm.prompt import Prompter

READS_REPLY = (
    "This probe reads inside a reply, which a new text does not have. Use one that reads the text "
    "or the prompt."
)


def check_agreement(paraphrase: Paraphrase) -> None:
    """Raise unless the model has an answer for every new row, which an `agreement` relies on."""
    if paraphrase.grades_by_label:
        raise InputError("`agreement` needs the model's own answers, and this grade needs labels.")
    if paraphrase.generate and (paraphrase.cue or paraphrase.generate.thinking):
        raise InputError(
            "`agreement` needs the model's own answer for any row, and it has none where its "
            "reasoning is cut off."
        )


def model_answers(
    model: "LanguageModel", prompter: "Prompter", ids: Sequence[int], contexts: Sequence[str]
) -> Array:
    """The model's answer probabilities, with NaN for a row whose replies are all left out."""
    from relprobe.analysis import replying
    from relprobe.lm.answers import answers

    if not prompter.paraphrase.generate:
        return answers(model, prompter, contexts).probs
    replies = replying.generate(model, prompter, ids, contexts)
    outcomes = replying.outcomes_of(model, prompter, contexts, [None] * len(ids), replies)
    probs = outcomes.answered().scored.probs
    return np.where(probs.any(axis=1, keepdims=True), probs, np.nan)
