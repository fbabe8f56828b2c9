"""The model against the labels, and how far its answers depend on the context."""

import logging
from typing import Self

from relprobe import cells, stamps
from relprobe.cells import Question
from relprobe.plan.grid import Grid
from relprobe.scores import LOW_MASS, model_scores
from relprobe.stages import Stage
from relprobe.stages.extract_answers import StoredAnswers
from relprobe.stages.fit_probe import CellStage
from relprobe.stages.read_texts import Texts

log = logging.getLogger(__name__)


class ModelScores(Stage):
    rule = "score_model"
    outputs = (cells.LLM,)
    uses = (CellStage,)

    question: Question
    texts: Texts
    answers: StoredAnswers

    @classmethod
    def planned(cls, grid: Grid, question: Question) -> Self:
        answers = StoredAnswers.planned(grid, question)
        return cls(question=question, texts=Texts.planned(grid, question.dataset), answers=answers)

    def run(self) -> None:
        rows = self.answers.rows(self.texts.table()).all
        if (mass := rows.label_mass.mean()) < LOW_MASS:
            log.warning(
                "%s: the answers get %.2g%% of the model's probability. `snakemake preflight` "
                "shows what it would rather say.",
                self.question,
                100 * mass,
            )
        stamps.write_json(self.target, model_scores(rows), self.answers.provenance, self.lineage)
