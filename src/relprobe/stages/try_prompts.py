"""A trial of a study's prompts on a few training rows, before any time is spent on the rest."""

from collections.abc import Sequence
from typing import Self

from relprobe import cells, stamps
from relprobe.errors import InputError
from relprobe.plan.grid import Grid
from relprobe.stages import Cost
from relprobe.stages.extract_answers import Answers, Wording
from relprobe.stages.fetch_model import ModelStage, Network
from relprobe.stages.split_contexts import Contexts


class Preflight(ModelStage):
    rule = "try_prompts"
    outputs = (cells.PREFLIGHT,)
    uses = (Answers,)

    study: str
    model: str
    wordings: Sequence[Wording]
    contexts: dict[str, Contexts]

    @classmethod
    def planned(cls, grid: Grid, study: str, model: str) -> Self:
        questions = [q for q in grid.selection(study).questions if q.model == model]
        return cls(
            study=study,
            model=model,
            network=Network.planned(grid, model),
            wordings=[Wording.planned(grid, question) for question in questions],
            contexts={name: Contexts.planned(grid, name) for name in grid.study(study).pairs},
        )

    def run(self) -> None:
        from relprobe import trying

        model, questions = self.network.model, {}
        tables = {name: contexts.table() for name, contexts in self.contexts.items()}
        for wording in self.wordings:
            table = tables[wording.question.dataset]
            try:
                found = trying.try_wording(model, wording.prompter(self.network, table), table)
            except InputError as error:  # The other paraphrases still deserve their trial.
                found = {"error": str(error)}
            questions[str(wording.question)] = found
        sizes = {name: trying.try_activations(model, table) for name, table in tables.items()}
        values = {"questions": questions, "activations": sizes}
        stamps.write_json(self.target, values, self.network.provenance(), self.lineage)

    def cost(self) -> Cost:
        return self.network.cost(10_000 * len(self.wordings))
