"""Runs an intervention, whose cell says whether the model uses what a probe reads."""

from functools import partial
from typing import Self

from relprobe.config import Intervention
from relprobe.plan.grid import Grid
from relprobe.plan.timings import Timings
from relprobe.stages import BatchKey, Cost
from relprobe.stages._stored_activations import StoredActivations
from relprobe.stages.extract_answers import StoredRows
from relprobe.stages.fetch_model import EXTRA_TOKENS_PER_ROW, ModelSpec, ModelStage
from relprobe.stages.fit_probe import CellStage, ProbeCell, intervention_regex, probe_cell
from relprobe.storage import paths, stamps
from relprobe.storage.paths import Cell, Question

# Estimates for a job's resource request.
PASSES_PER_INTERVENTION = 4  # over all rows; steering at four strengths takes about this many
_SQUARE_MATRICES = 4  # each of width × width
_MEGABYTES_PER_VALUE = 3e-5


class InterventionCell(CellStage, ModelStage):
    rule = "intervene"
    outputs = (paths.CELL,)
    version = 4
    version_key = "intervene.InterventionCell"

    layer: int
    settings: Intervention
    activations: StoredActivations
    probe: ProbeCell | None

    @classmethod
    def from_config(cls, grid: Grid, question: Question, method: str, layer: int) -> Self:
        settings = grid.check(Cell(question, method, layer))
        assert isinstance(settings, Intervention)
        needs_probe = "probe" in settings.needs
        return cls(
            question=question,
            method=method,
            layer=layer,
            settings=settings,
            network=ModelSpec.from_config(grid, question.model),
            stored=StoredRows.from_config(grid, question),
            activations=StoredActivations.read_by(grid, question, settings),
            probe=ProbeCell.from_config(grid, question, "klrp", layer) if needs_probe else None,
        )

    @classmethod
    def constraints(cls, grid: Grid) -> dict[str, str]:
        return {"method": intervention_regex(grid)}

    def batch(self, cores: int | None) -> BatchKey | None:
        """Interventions wait for fits, so the model is loaded once more for all of them.

        On a cluster, each intervention on a data set with several shards gets its own job.
        """
        is_sharded = len(self.stored.answers.parts) > 1
        if is_sharded and not cores:
            return None
        return BatchKey("run_model", f"{self.question.model}.interventions")

    def run(self) -> None:
        from relprobe.analysis.steps import intervene

        rows = self.stored.rows
        wording = self.stored.answers.parts[0].wording
        values = intervene(
            self.settings,
            prompter=wording.prompter(self.network, rows.table),
            model=self.network.model,
            rows=rows,
            layer=self.layer,
            features=partial(self.activations.read, self.layer),
            probe=self.probe.read_weights() if self.probe else {},
            seed=self.stored.contexts.seed,
            title=self.title,
        )
        stamps.write_json(self.target, values, self.provenance(), self.lineage)

    def cost(self) -> Cost:
        rows, tokens_per_row = self.stored.contexts.texts.size()
        width = self.network.shape.width
        return self.network.cost(
            tokens=PASSES_PER_INTERVENTION * rows * (tokens_per_row + EXTRA_TOKENS_PER_ROW),
            megabytes=(rows + _SQUARE_MATRICES * width) * width * _MEGABYTES_PER_VALUE,
        )

    def measured_seconds(self, timings: Timings) -> float | None:
        return timings.asking(self.question, PASSES_PER_INTERVENTION)


def any_cell(grid: Grid, cell: Cell) -> CellStage:
    """The stage of a cell, whether its method is a probe or an intervention."""
    if isinstance(grid.method(cell.method), Intervention) and cell.layer is not None:
        return InterventionCell.from_config(grid, cell.question, cell.method, cell.layer)
    return probe_cell(grid, cell)
