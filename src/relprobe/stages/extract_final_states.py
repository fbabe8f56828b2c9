"""Extracts what `ridge` needs: the final representation after the query, and the head."""

from pathlib import Path
from typing import Self

from relprobe.arrays import Array
from relprobe.plan.grid import Grid
from relprobe.plan.timings import Timings, with_storing
from relprobe.stages import Cost
from relprobe.stages._wording import Wording
from relprobe.stages.extract_answers import Answers
from relprobe.stages.fetch_model import ModelSpec, ModelStage
from relprobe.stages.read_texts import Texts
from relprobe.storage import paths
from relprobe.storage.paths import Question


class FinalStates(ModelStage):
    rule = "extract_finals"
    outputs = (paths.FINALS, paths.HEAD)
    uses = (Answers,)

    question: Question
    wording: Wording
    texts: Texts

    @classmethod
    def from_config(cls, grid: Grid, question: Question) -> Self:
        return cls(
            question=question,
            network=ModelSpec.from_config(grid, question.model),
            wording=Wording.without_reply(grid, question),
            texts=Texts.from_config(grid, question.dataset),
        )

    def check(self) -> None:
        self.wording.check(self.texts)

    def run(self) -> None:
        from relprobe.analysis.steps import final_states
        from relprobe.storage import store

        table = self.texts.table()
        prompter = self.wording.prompter(self.network, table)
        model = self.network.model
        provenance = self.texts.provenance() | prompter.describe() | self.network.provenance(model)
        folder = Path(self.target).parent
        folder.mkdir(parents=True, exist_ok=True)
        head, chunks = final_states(model, prompter, table, self.title, folder)
        ids = table["id"].to_numpy()
        store.write_vectors(self.target, ids, ["final"], chunks, provenance, self.lineage)
        store.write_arrays(self.head_path, head, provenance, self.lineage)

    @property
    def head_path(self) -> str:
        _, head_path = self.paths
        return head_path

    def read(self, ids: Array) -> dict[str, Array]:
        """The arrays of the head, and as `finals` the final states of the rows with these ids."""
        from relprobe.storage import store

        finals = store.read_vectors([self.target], "final", ids)
        head, _ = store.read_arrays(self.head_path)
        return head | {"finals": finals}

    def cost(self) -> Cost:
        size = self.texts.size()
        return self.wording.cost(self.network, size.rows, size.tokens_per_row)

    def measured_seconds(self, timings: Timings) -> float | None:
        values = self.texts.size().rows * self.network.shape.width
        return with_storing(timings.asking(self.question), values)
