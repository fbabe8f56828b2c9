"""p(y | s): what the model answers when it is asked the query about each context."""

import logging
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Self

from relprobe import cells, stamps
from relprobe.arrays import Array
from relprobe.cells import Question
from relprobe.errors import located
from relprobe.plan.grid import Grid
from relprobe.stages import Cost, Spec
from relprobe.stages._shards import Shard, shard_count
from relprobe.stages._wording import Wording
from relprobe.stages.extract_activations import Activations
from relprobe.stages.fetch_model import Network
from relprobe.stages.read_texts import Texts
from relprobe.stages.split_contexts import Contexts
from relprobe.stamps import Record

if TYPE_CHECKING:
    import polars as pl

    from relprobe.lm.model import LanguageModel
    from relprobe.rows import Rows

log = logging.getLogger(__name__)


class Answers(Shard):
    rule = "extract_answers"
    outputs = (cells.ANSWERS,)
    version = 3
    uses = (Activations,)

    question: Question
    wording: Wording

    @classmethod
    def planned(cls, grid: Grid, question: Question, part: int) -> Self:
        return cls(
            question=question,
            part=part,
            network=Network.planned(grid, question.model),
            wording=Wording.planned(grid, question),
            texts=Texts.planned(grid, question.dataset),
            shards=shard_count(grid, question.dataset, part),
        )

    @property
    def uses_all_cores(self) -> bool:
        return self.wording.paraphrase.source == "model"

    def run(self) -> None:
        from relprobe.rows import described_labels, given_answers

        table, paraphrase = self.texts.table(), self.wording.paraphrase
        rows = self.own_rows(table)
        if paraphrase.source == "labels":
            with located(f"queries.{self.question.query}.{self.question.paraphrase}"):
                asked = described_labels(paraphrase, table, self.question.dataset)
            self.write(*given_answers(rows, asked["labels"]), asked, None)
            return
        from relprobe.context import contexts_of
        from relprobe.lm.answers import answers

        warnings = self.texts.undeclared(paraphrase.wording, "/".join(self.question[2:]))
        for warning in warnings:
            log.warning(warning)
        prompter, texts = self.wording.prompter(self.network, table), contexts_of(rows)
        probs, mass = answers(self.network.model, prompter, texts, self.title)
        found = {"spliced_rows": sum(map(prompter.is_spliced, texts)), "warnings": warnings}
        self.write(probs, mass, prompter.describe() | found, self.network.model)

    def write(
        self, probs: Array, mass: Array, asked: Record, model: "LanguageModel | None"
    ) -> None:
        import polars as pl

        from relprobe import store

        self.prepare_folder()
        columns = {f"p_{label}": probs[:, i] for i, label in enumerate(asked["labels"])}
        ids = self.own_rows(self.texts.table())["id"]
        found = pl.DataFrame({"id": ids, **columns, "label_mass": mass})
        store.write_table(self.target, found, asked | self.provenance(model), self.lineage)

    def cost(self) -> Cost:
        rows, tokens = self.texts.size()
        asked = self.wording.cost(self.network, rows / self.shards, tokens)
        return asked if self.uses_all_cores else Cost()


class StoredAnswers(Spec):
    """All the parts."""

    parts: Sequence[Answers]
    ordered: bool = False

    @classmethod
    def planned(cls, grid: Grid, question: Question) -> Self:
        parts = range(shard_count(grid, question.dataset))
        own = [Answers.planned(grid, question, part) for part in parts]
        return cls(parts=own, ordered=grid.paraphrase(question).ordered)

    @cached_property
    def provenance(self) -> Record:
        made = [stamps.read_stamp(part.target)["provenance"] for part in self.parts]
        return dict(made[0], spliced_rows=sum(part.get("spliced_rows", 0) for part in made))

    def rows(self, contexts: "pl.DataFrame") -> "Rows":
        import polars as pl

        from relprobe import store
        from relprobe.rows import Rows

        answers = pl.concat(store.read_table(part.target) for part in self.parts)
        probs, mass = answers[:, 1:-1].to_numpy(order="c"), answers["label_mass"].to_numpy()
        wording = self.parts[0].wording
        paraphrase = wording.paraphrase.model_copy(update={"ordered": self.ordered})
        with located(str(wording.question)):
            return Rows.as_asked(contexts, self.provenance, probs, mass, paraphrase)


class StoredRows(Spec):
    """A question's contexts with their split, and its answers."""

    contexts: Contexts
    answers: StoredAnswers

    @classmethod
    def planned(cls, grid: Grid, question: Question) -> Self:
        answers = StoredAnswers.planned(grid, question)
        return cls(contexts=Contexts.planned(grid, question.dataset), answers=answers)

    @cached_property
    def rows(self) -> "Rows":
        return self.answers.rows(self.contexts.table())
