"""Extracts p(y | s): the model's answers when it is asked the query about each context."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, cached_property
from typing import TYPE_CHECKING, Self

from relprobe.config import Method, Paraphrase
from relprobe.errors import located
from relprobe.plan.grid import Grid
from relprobe.plan.timings import Timings
from relprobe.scoring.scores import REPLY_COUNTS, ROW_COUNTS, Answered, Scored
from relprobe.scoring.targets import prefix_in
from relprobe.stages import Cost, Spec
from relprobe.stages._shards import Shard, shard_count
from relprobe.stages._wording import Wording
from relprobe.stages.extract_activations import Activations
from relprobe.stages.fetch_model import ModelSpec
from relprobe.stages.read_texts import Texts
from relprobe.stages.split_contexts import Contexts
from relprobe.storage import paths, stamps
from relprobe.storage.paths import Question
from relprobe.storage.stamps import Record

if TYPE_CHECKING:
    import polars as pl

    from relprobe.data.replies import Outcomes
    from relprobe.data.rows import Rows
    from relprobe.lm.model import LanguageModel


def _starts_with_text(wording: Wording, texts: Texts) -> bool:
    return wording.paraphrase.starts_with_context and not texts.entry.messages


class Answers(Shard):
    rule = "extract_answers"
    outputs = (paths.ANSWERS,)
    version = 4
    version_key = "extract_answers.Answers"
    uses = (Activations,)

    question: Question
    wording: Wording
    is_rounded_after_text: bool = False
    """Whether the question continues a reading of the text below float32, which changes the
    rounding. Answers that were computed in one pass have another digest."""

    @classmethod
    def from_config(cls, grid: Grid, question: Question, part: int) -> "Answers":
        if grid.paraphrase(question).generate:
            from relprobe.stages._reply_answers import ReplyAnswers

            return ReplyAnswers.from_config(grid, question, part)
        network = ModelSpec.from_config(grid, question.model)
        wording = Wording.from_config(grid, question)
        texts = Texts.from_config(grid, question.dataset)
        return cls(
            question=question,
            part=part,
            network=network,
            wording=wording,
            texts=texts,
            is_rounded_after_text=_starts_with_text(wording, texts)
            and network.precision != "float32",
            shards=shard_count(grid, question.dataset, part),
        )

    @property
    def runs_model(self) -> bool:
        return self.wording.paraphrase.source == "model"

    def check(self) -> None:
        self.wording.check(self.texts)
        if self.wording.paraphrase.source == "model":
            super().check()

    def run(self) -> None:
        table = self.texts.table()
        paraphrase = self.wording.paraphrase
        rows = self.shard_rows(table)
        if paraphrase.source != "model":
            from relprobe.data.answer_keys import answers_from_data

            with located(self.wording.config_key):
                answered = answers_from_data(paraphrase, table, rows, self.question.dataset)
            self.write(answered, model=None)
        else:
            from relprobe.analysis.steps import answers_from_model

            prompter = self.wording.prompter(self.network, table)
            answered = answers_from_model(self.network.model, prompter, rows, self.title)
            self.write(answered, self.network.model)

    @property
    def shared_work(self) -> object:
        """It is that of the representations of the texts alone, if the prompts start with them."""
        if not _starts_with_text(self.wording, self.texts):
            return None
        return self.network, self.texts, self.part, None

    @classmethod
    def run_together(cls, stages: Sequence[Self]) -> None:
        from relprobe.stages._one_reading import read_once

        read_once(stages)

    def write(self, answered: Answered, model: "LanguageModel | None") -> None:
        import polars as pl

        from relprobe.storage import store

        self.prepare_folder()
        prompt_record, scored = answered
        columns = {
            prefix_in(prompt_record) + label: scored.probs[:, index]
            for index, label in enumerate(prompt_record["labels"])
        }
        columns["label_mass"] = scored.mass
        if self.wording.paraphrase.scoring == "sequence":
            columns["token_mass"] = scored.token_mass
        ids = self.shard_rows(self.texts.table())["id"]
        table = pl.DataFrame({"id": ids, **columns})
        store.write_table(self.target, table, prompt_record | self.provenance(model), self.lineage)

    def cost(self) -> Cost:
        size = self.texts.size()
        model_cost = self.wording.cost(self.network, size.rows / self.shards, size.tokens_per_row)
        return model_cost if self.runs_model else Cost()

    def measured_seconds(self, timings: Timings) -> float | None:
        return timings.asking(self.question, 1 / self.shards)


class StoredAnswers(Spec):
    """All the shards of a question's answers."""

    parts: Sequence[Answers]
    ordered: bool = False
    positive: str | None = None

    @classmethod
    def from_config(cls, grid: Grid, question: Question) -> Self:
        shards = shard_count(grid, question.dataset)
        parts = [Answers.from_config(grid, question, part) for part in range(shards)]
        paraphrase = grid.paraphrase(question)
        return cls(parts=parts, ordered=paraphrase.ordered, positive=paraphrase.positive)

    @cached_property
    def provenance(self) -> Record:
        """The provenance of the first shard, with the row counts summed over all shards."""
        records = [stamps.read_stamp(part.target)["provenance"] for part in self.parts]
        counts = [*ROW_COUNTS, *(key for key in REPLY_COUNTS if key in records[0])]
        totals = {key: sum(record.get(key, 0) for record in records) for key in counts}
        return {**records[0], **totals}

    @property
    def paraphrase(self) -> Paraphrase:
        """The paraphrase, with the keys that the answers do not depend on."""
        for_scoring_only = {"ordered": self.ordered, "positive": self.positive}
        return self.parts[0].wording.paraphrase.model_copy(update=for_scoring_only)

    @cached_property
    def outcomes(self) -> "Outcomes":
        """The outcome of each reply, for a paraphrase that has `generate`."""
        import polars as pl

        from relprobe.data.replies import Outcomes
        from relprobe.storage import store

        table = pl.concat(store.read_table(part.target, ["id", "samples"]) for part in self.parts)
        return Outcomes(self.provenance, table.explode("samples").unnest("samples"))

    def rows(self, contexts: "pl.DataFrame", share_of_reply: float | None = None) -> "Rows":
        """The contexts with their answers or, with a `share_of_reply`, a row for each reply."""
        import polars as pl

        from relprobe.data.rows import Rows
        from relprobe.storage import store

        if self.paraphrase.generate:
            with located(str(self.parts[0].question)):
                return self.outcomes.rows(contexts, self.paraphrase, share_of_reply)

        answers = pl.concat(store.read_table(part.target) for part in self.parts)
        columns = [
            answers[prefix_in(self.provenance) + label] for label in self.provenance["labels"]
        ]
        scored = Scored(
            probs=pl.DataFrame(columns).to_numpy(order="c"),
            mass=answers["label_mass"].to_numpy(),
            token_mass=answers.get_column("token_mass", default=answers["label_mass"]).to_numpy(),
        )
        with located(str(self.parts[0].question)):
            return Rows.as_asked(contexts, Answered(self.provenance, scored), self.paraphrase)


class StoredRows(Spec):
    """A question's contexts with their split, and its answers."""

    contexts: Contexts
    answers: StoredAnswers
    share_of_reply: float | None = None
    """If it is set, there is a row for each reply."""

    @classmethod
    def from_config(cls, grid: Grid, question: Question) -> Self:
        answers = StoredAnswers.from_config(grid, question)
        return cls(contexts=Contexts.from_config(grid, question.dataset), answers=answers)

    @classmethod
    def read_by(cls, grid: Grid, question: Question, method: Method) -> Self:
        """The rows that a method is fitted on."""
        stored = cls.from_config(grid, question)
        share = grid.share_of_reply(method)
        return stored if share is None else stored._at(share)

    @cached_property
    def _at(self) -> Callable[[float], Self]:
        return cache(lambda share: replace(self, share_of_reply=share))

    @property
    def rows_key(self) -> object:
        """A value that two questions on one data set share if they train on the same rows.

        Labels and numbers can be missing, each question's replies leave out other rows, and a
        `positive` answer keeps some rows for its thresholds.
        """
        paraphrase = self.answers.paraphrase
        source = self.answers.parts[0].question if paraphrase.generate else paraphrase.source
        return source, paraphrase.positive is not None

    def rows_at(self, share_of_reply: float | None) -> "Rows":
        return self.rows if share_of_reply is None else self._at(share_of_reply).rows

    @cached_property
    def rows(self) -> "Rows":
        return self.answers.rows(self.contexts.table(), self.share_of_reply)
