"""p(y | s): what the model answers when it is asked the query about each context."""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Self

from relprobe import cells, stamps
from relprobe.cells import Question
from relprobe.config import Paraphrase
from relprobe.errors import located
from relprobe.plan.grid import Grid
from relprobe.stages import Cost, Spec
from relprobe.stages._shards import Shard, shard_count
from relprobe.stages.extract_activations import Activations
from relprobe.stages.fetch_model import Network
from relprobe.stages.read_texts import Texts
from relprobe.stages.split_contexts import Contexts
from relprobe.stamps import Record

if TYPE_CHECKING:
    import polars as pl

    from relprobe.lm.prompt import Prompter
    from relprobe.rows import Rows

_ANSWERS_FROM_LABELS = 50  # a guess, for a job's request


class Wording(Spec):
    question: Question
    paraphrase: Paraphrase

    @classmethod
    def planned(cls, grid: Grid, question: Question) -> Self:
        grid.dataset(question.dataset)
        return cls(question=question, paraphrase=grid.paraphrase(question))

    def prompter(self, network: Network, contexts: "pl.DataFrame") -> "Prompter":
        from relprobe.lm.prompt import Prompter
        from relprobe.rows import answers_for

        question, tokens = self.question, network.checkpoint.tokens
        with located(f"queries.{question.query}.{question.paraphrase}, for {question.model}"):
            answers = answers_for(self.paraphrase, contexts, question.dataset)
            return Prompter(tokens, self.paraphrase, answers)

    @property
    def answer_count(self) -> int:
        return len(self.paraphrase.answers or ()) or _ANSWERS_FROM_LABELS

    def cost(self, network: Network, rows: float, tokens: float) -> Cost:
        k = self.answer_count
        repeats = 1 if self.paraphrase.scoring == "first" else k
        return network.cost(rows * (tokens + 20 * repeats), rows * (1e-3 + k * 1e-5))


class Answers(Shard):
    rule = "extract_answers"
    outputs = (cells.ANSWERS,)
    version = 2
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

    def run(self) -> None:
        import polars as pl

        from relprobe import store
        from relprobe.lm.answers import answers

        table = self.texts.table()
        prompter, rows = self.wording.prompter(self.network, table), self.own_rows(table)
        texts = rows["text"].to_list()
        self.prepare_folder()
        probs, mass = answers(self.network.model, prompter, texts, self.title)
        columns = {f"p_{label}": probs[:, i] for i, label in enumerate(prompter.labels)}
        found = pl.DataFrame({"id": rows["id"], **columns, "label_mass": mass})
        spliced = {"spliced_rows": sum(map(prompter.is_spliced, texts))}
        provenance = prompter.describe() | spliced | self.provenance()
        store.write_table(self.target, found, provenance, self.lineage)

    def cost(self) -> Cost:
        rows, tokens = self.texts.size()
        return self.wording.cost(self.network, rows / self.shards, tokens)


class StoredAnswers(Spec):
    """All the parts."""

    parts: Sequence[Answers]

    @classmethod
    def planned(cls, grid: Grid, question: Question) -> Self:
        parts = range(shard_count(grid, question.dataset))
        return cls(parts=[Answers.planned(grid, question, part) for part in parts])

    @cached_property
    def provenance(self) -> Record:
        made = [stamps.read_stamp(part.target)["provenance"] for part in self.parts]
        return dict(made[0], spliced_rows=sum(part["spliced_rows"] for part in made))

    def rows(self, contexts: "pl.DataFrame") -> "Rows":
        import polars as pl

        from relprobe import store
        from relprobe.rows import Rows

        answers = pl.concat(store.read_table(part.target) for part in self.parts)
        probs, mass = answers[:, 1:-1].to_numpy(order="c"), answers["label_mass"].to_numpy()
        return Rows(contexts, self.provenance["labels"], probs, mass)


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
