"""A row for each cell of a study, with the target that rebuilds it."""

from typing import Self

from relprobe import cells
from relprobe.plan.grid import Grid
from relprobe.stages._studies import Outline, SelectedCells, StudyStage


class Metrics(StudyStage):
    rule = "gather_metrics"
    outputs = (cells.METRICS, cells.LLM_METRICS)

    selected: SelectedCells

    @classmethod
    def planned(cls, grid: Grid, study: str) -> Self:
        selected = SelectedCells.planned(grid, study)
        return cls(study=study, outline=Outline.planned(grid, study), selected=selected)

    def batch(self, cores: int | None) -> tuple[str, str]:
        return "sum_up", f"{self.study}.metrics"

    def run(self) -> None:
        from relprobe import store

        results = self.results()
        tables = results.gather(results.cells), results.gather_llm()
        for path, table in zip(self.paths, tables, strict=True):
            store.write_table(path, table, self.provenance(), self.lineage)
