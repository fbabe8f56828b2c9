"""A question's paraphrase, shared by the stages that prompt the model with it."""

from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Self

from relprobe.config import Paraphrase
from relprobe.errors import InputError, located
from relprobe.plan.catalogue import NEEDS_NEXT_TOKEN
from relprobe.plan.grid import Grid
from relprobe.stages import Cost, Spec
from relprobe.stages.fetch_model import EXTRA_TOKENS_PER_ROW, ModelSpec
from relprobe.stages.read_texts import Texts, check_placeholders
from relprobe.storage.paths import Question

if TYPE_CHECKING:
    import polars as pl

    from relprobe.lm.prompt import Prompter

# Estimates for a job's resource request.
_ASSUMED_LABEL_COUNT = 50  # for a paraphrase that takes its answers from the data set's labels
_MEGABYTES_PER_ROW = 1e-3
_MEGABYTES_PER_PROBABILITY = 1e-5


class Wording(Spec):
    question: Question
    paraphrase: Paraphrase

    @classmethod
    def from_config(cls, grid: Grid, question: Question) -> Self:
        # These keys do not change the model's answers, so they must not enter their digest.
        for_scoring_only = {"ordered": False, "positive": None}
        paraphrase = grid.paraphrase(question).model_copy(update=for_scoring_only)
        return cls(question=question, paraphrase=paraphrase)

    @classmethod
    def before_reply(cls, grid: Grid, question: Question) -> Self:
        """The wording without any grade, cue or answers that follow a generated reply."""
        return cls.from_config(grid, question)._before_reply

    @cached_property
    def _before_reply(self) -> Self:
        if not self.paraphrase.generate:
            return self
        return replace(self, paraphrase=self.paraphrase.before_reply())

    @classmethod
    def without_reply(cls, grid: Grid, question: Question) -> Self:
        """The wording, for a result that cannot be computed if the model generates a reply."""
        if grid.paraphrase(question).generate:
            raise InputError(f"This cannot be built for {question}: {NEEDS_NEXT_TOKEN}.")
        return cls.from_config(grid, question)

    @property
    def config_key(self) -> str:
        """The paraphrase's key in the config, for error messages."""
        return f"queries.{self.question.query}.{self.question.paraphrase}"

    def check(self, texts: Texts) -> None:
        place = f"{self.config_key}, on `{texts.dataset}`"
        check_placeholders(self.paraphrase.wording, place, texts)

    def prompter(self, network: ModelSpec, contexts: "pl.DataFrame") -> "Prompter":
        from relprobe.analysis.wording_trial import prompter_for

        tokens = network.checkpoint.tokens
        with located(f"{self.config_key}, for {self.question.model}"):
            return prompter_for(tokens, self.paraphrase, contexts, self.question.dataset)

    @property
    def answer_count(self) -> int:
        """The number of answers, or an estimate if the paraphrase does not list them."""
        if listed := self.paraphrase.answers or self.paraphrase.columns:
            return len(listed)
        return _ASSUMED_LABEL_COUNT

    def cost(self, network: ModelSpec, rows: float, tokens_per_row: float) -> Cost:
        """The cost of asking the model about this many rows."""
        passes = 1 if self.paraphrase.scoring == "first" else self.answer_count
        megabytes_per_row = _MEGABYTES_PER_ROW + self.answer_count * _MEGABYTES_PER_PROBABILITY
        return network.cost(
            tokens=rows * (tokens_per_row + EXTRA_TOKENS_PER_ROW * passes),
            megabytes=rows * megabytes_per_row,
        )
