"""A verdict for each question of a study."""

from typing import Self

from relprobe import cells, stamps
from relprobe.cells import Cell
from relprobe.plan.grid import Grid
from relprobe.stages._studies import ControlCells, Outline, StudyStage


class Verdicts(StudyStage):
    rule = "judge"
    outputs = (cells.VERDICTS, cells.CONTROL_METRICS, cells.SUMMARY)

    controls: ControlCells

    @classmethod
    def planned(cls, grid: Grid, study: str) -> Self:
        controls = ControlCells.planned(grid, study)
        return cls(study=study, outline=Outline.planned(grid, study), controls=controls)

    def run(self) -> None:
        from relprobe import store
        from relprobe.report.formats import as_csv
        from relprobe.report.results import best_on_validation, frame
        from relprobe.report.summary import summary
        from relprobe.verdicts import Predictions, verdict

        results, records = self.results(), []
        results.control_metrics = controls = results.gather(results.controls)
        for question in results.questions:
            best = best_on_validation(controls, question)
            layers = {"klrp": best.layer, "random": best.layer, "constant": None, "lexical": None}
            predicted = {m: results.predictions(Cell(question, m, at)) for m, at in layers.items()}
            llm = results.read(question.path(cells.LLM))
            found = verdict(results.rows(question).test, llm, Predictions(**predicted), best.layer)
            records.append(
                question._asdict() | {"layer": best.layer, "target": best.target} | found
            )
        table = frame(records)
        stamps.write_text(self.target, as_csv(table))
        store.write_table(self.paths[1], controls, self.provenance(), self.lineage)
        stamps.write_text(self.paths[2], summary(results, table))
