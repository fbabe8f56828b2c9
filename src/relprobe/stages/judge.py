"""Writes a verdict for each question of a study, and the study's summary."""

from collections.abc import Sequence
from typing import Self

from relprobe.plan.grid import Grid
from relprobe.stages import Spec
from relprobe.stages._studies import ControlCells, SelectedCells, StudyInputs, StudyStage
from relprobe.stages.cross_fit import Evidence
from relprobe.stages.gather_metrics import Metrics
from relprobe.stages.transfer_probes import Transfer
from relprobe.storage import paths, stamps


class Verdicts(StudyStage):
    rule = "judge"
    outputs = (paths.VERDICTS, paths.CONTROL_METRICS, paths.LEARNING)
    version = 5
    version_key = "judge.Verdicts"

    controls: ControlCells
    evidence: Sequence[Evidence]

    @classmethod
    def from_config(cls, grid: Grid, study: str) -> Self:
        return cls(
            study=study,
            outline=StudyInputs.from_config(grid, study),
            controls=ControlCells.from_config(grid, study),
            evidence=[
                Evidence.from_config(grid, study, question)
                for question in grid.selection(study).questions
            ],
        )

    def run(self) -> None:
        from relprobe.analysis.verdicts import verdict_row
        from relprobe.analysis.verdicts.curves import learning_curve
        from relprobe.report.formats import as_csv
        from relprobe.report.results import frame
        from relprobe.storage import store

        results = self.results()
        results.control_metrics = results.gather(results.controls)
        verdicts = []
        curve_points = []
        for question, evidence_stage in zip(results.questions, self.evidence, strict=True):
            rows = results.rows_of(results.best(question))
            evidence = evidence_stage.read()
            llm_scores = results.read(question.path(paths.LLM))
            verdict = verdict_row(
                self.study,
                results.best(question),
                rows,
                llm_scores,
                evidence,
                len(results.questions),
            )
            verdicts.append(verdict)
            tested_rows = rows.all[rows.places(evidence["ids"])]
            for point in learning_curve(tested_rows, evidence):
                curve_points.append(question._asdict() | point)

        verdicts_path, controls_path, learning_path = self.paths
        controls_provenance = self.provenance() | {"verdicts": verdicts}
        stamps.write_text(verdicts_path, as_csv(frame(verdicts)))
        store.write_table(controls_path, results.control_metrics, controls_provenance, self.lineage)
        store.write_table(learning_path, frame(curve_points), self.provenance(), self.lineage)


class Summary(StudyStage):
    rule = "write_summary"
    outputs = (paths.SUMMARY,)
    version = 2
    version_key = "judge.Summary"

    reads: Sequence[Spec]

    @classmethod
    def from_config(cls, grid: Grid, study: str) -> Self:
        reads = [
            Metrics.from_config(grid, study),
            Verdicts.from_config(grid, study),
            Transfer.from_config(grid, study),
            SelectedCells.from_config(grid, study),
            ControlCells.from_config(grid, study),
        ]
        return cls(study=study, outline=StudyInputs.from_config(grid, study), reads=reads)

    def run(self) -> None:
        from relprobe.report.summary import summary

        stamps.write_text(self.target, summary(self.results()))
