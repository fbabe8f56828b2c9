"""The answers of a paraphrase that has `generate`: the mean outcome of each row's replies."""

from typing import TYPE_CHECKING, Self

from relprobe.errors import located
from relprobe.plan.grid import Grid
from relprobe.plan.timings import Timings
from relprobe.stages import Cost
from relprobe.stages._wording import Wording
from relprobe.stages.extract_answers import Answers
from relprobe.stages.generate_replies import Generations
from relprobe.storage.paths import Question

if TYPE_CHECKING:
    from relprobe.data.replies import Outcomes

_PASSES_WITH_CUE = 2  # One is for the answer after the reply, and one for the immediate answer.


class ReplyAnswers(Answers):
    """Its `version` covers the grades. Its column `samples` holds the outcome of each reply."""

    generations: Generations

    @classmethod
    def from_config(cls, grid: Grid, question: Question, part: int) -> Self:
        generations = Generations.from_config(grid, question, part)
        return cls(
            question=question,
            part=part,
            network=generations.network,
            wording=Wording.from_config(grid, question),
            texts=generations.texts,
            shards=generations.shards,
            generations=generations,
        )

    @property
    def runs_model(self) -> bool:
        return not self.wording.paraphrase.grade

    @property
    def shared_work(self) -> object:
        return None

    def check(self) -> None:
        super().check()
        paraphrase = self.wording.paraphrase
        if self.part or not paraphrase.grades_by_label:
            return
        from relprobe.data.download import fetch
        from relprobe.data.replies import check_labels
        from relprobe.data.texts import read_all

        entry = self.texts.entry
        with located(f"{self.wording.config_key}, on `{self.texts.dataset}`"):
            rows = read_all(entry, [fetch(file, self.texts.data_dir) for file in entry.files]).table
            check_labels(paraphrase, rows.filter(rows["text"] != "")["label"])

    def run(self) -> None:
        from relprobe.analysis.replying import outcomes_of
        from relprobe.data.context import contexts_of

        table = self.texts.table()
        prompter = self.wording.prompter(self.network, table)
        model = self.network.model if self.runs_model else None
        replies = self.generations.table()
        rows = self.shard_rows(table)
        labels = rows["label"].to_list()
        with located(self.wording.config_key):
            outcomes = outcomes_of(model, prompter, contexts_of(rows), labels, replies, self.title)
        self.write_outcomes(outcomes)

    def write_outcomes(self, outcomes: "Outcomes") -> None:
        import polars as pl

        from relprobe.storage import store

        self.prepare_folder()
        asked, scored = outcomes.answered()
        samples = outcomes.table.group_by("id", maintain_order=True).agg(
            samples=pl.struct(pl.exclude("id"))
        )
        probs = {f"p_{label}": scored.probs[:, i] for i, label in enumerate(asked["labels"])}
        table = samples.with_columns(**probs, label_mass=scored.mass)
        table = table.select(pl.exclude("samples"), "samples")
        # The record of the model is that of the run which wrote the replies.
        of_replies = store.read_provenance(self.generations.target)
        provenance = asked | self.provenance(None) | {"model": of_replies["model"]}
        store.write_table(self.target, table, provenance, self.lineage)

    def cost(self) -> Cost:
        if not self.runs_model:
            return Cost()
        return self.generations.reading_cost(_PASSES_WITH_CUE)

    def measured_seconds(self, timings: Timings) -> float | None:
        if not self.runs_model:
            return None
        return timings.asking(self.question, _PASSES_WITH_CUE / self.shards)
