"""A method's cell, with its fitted probe beside it. No model is loaded."""

import logging
import re
from dataclasses import field
from functools import partial
from typing import Self

from relprobe import cells, stamps
from relprobe.cells import Cell, Question, middle_layer
from relprobe.config import Intervention, Method
from relprobe.errors import InputError, located
from relprobe.plan.grid import Grid
from relprobe.stages import Cost, Stage
from relprobe.stages.extract_activations import StoredActivations
from relprobe.stages.extract_answers import StoredRows
from relprobe.stages.extract_finals import Finals
from relprobe.stages.extract_jacobians import Jacobians
from relprobe.stamps import Record

log = logging.getLogger(__name__)

_FLOPS = 2e10


def intervention_names(grid: Grid) -> str:
    """A regular expression."""
    own = (name for name, method in grid.methods.items() if isinstance(method, Intervention))
    return "(?:" + ("|".join(map(re.escape, own)) or "(?!)") + ")"


class CellStage(Stage):
    """What the cells of probes and of interventions share. Its version is that of the metrics."""

    question: Question
    method: str
    layer: int | None
    settings: Method
    stored: StoredRows

    @property
    def cell(self) -> Cell:
        return Cell(self.question, self.method, self.layer)

    def provenance(self) -> Record:
        own = {"seed": self.stored.contexts.seed, "settings": self.settings.model_dump()}
        return self.stored.answers.provenance | own | {"layer": self.layer}


class ProbeCell(CellStage):
    rule = "fit_probe"
    outputs = (cells.CELL, cells.PROBE)

    activations: StoredActivations | None = None
    jacobians: Jacobians | None = None
    finals: Finals | None = None
    device: str | None = field(default=None, compare=False)

    @classmethod
    def planned(cls, grid: Grid, question: Question, method: str, layer: int | None = None) -> Self:
        settings = grid.check(Cell(question, method, layer))
        if isinstance(settings, Intervention):
            raise InputError(f"`{method}` leaves no probe: ask for its cell, which ends in .json.")
        jacobians = None
        if "jacobians" in settings.needs:
            reach = "middle" if layer == middle_layer(grid.shape(question.model).depth) else "all"
            jacobians = Jacobians.planned(grid, question, settings.model_dump()["samples"], reach)
        on_gpu = settings.uses_gpu and grid.config.fit_device != "cpu"
        return cls(
            question=question,
            method=method,
            layer=layer,
            settings=settings,
            stored=StoredRows.planned(grid, question),
            activations=None if layer is None else StoredActivations.planned(grid, *question[:2]),
            jacobians=jacobians,
            finals=Finals.planned(grid, question) if "finals" in settings.needs else None,
            device=grid.config.fit_device if on_gpu else None,
        )

    @classmethod
    def constraints(cls, grid: Grid) -> dict[str, str]:
        return {"method": rf"(?!{intervention_names(grid)}/layer-\d+\.json$)[^/]+"}

    @property
    def needs_gpu(self) -> bool:
        return self.device is not None

    def run(self) -> None:
        from relprobe import store
        from relprobe.fitting import fit_cell

        rows, features = self.stored.rows, None
        extra: Record = {}
        if self.activations and self.layer is not None:
            features = partial(self.activations.read, self.layer)
            extra |= self.jacobians.read(self.layer) if self.jacobians else {}
            extra |= self.finals.read(rows.train.ids) if self.finals else {}
        if self.device:
            from relprobe.lm import devices

            devices.choose(self.device)
        with located(self.target):
            seed = self.stored.contexts.seed
            fitted = fit_cell(rows, self.settings, features, seed, self.device, extra)
        if not fitted.values.get("converged", True):
            log.warning("%s did not converge.", self.target)
        outcome = {"test_ids": rows.test.ids, "test_log_probs": fitted.test_log_probs}
        store.write_arrays(self.paths[1], fitted.weights | outcome, self.provenance(), self.lineage)
        stamps.write_json(self.target, fitted.values, self.provenance(), self.lineage)

    def cost(self) -> Cost:
        answers = self.stored.answers.parts[0]
        rows, k = answers.texts.size()[0], answers.wording.answer_count
        width = answers.network.shape.width
        minutes = 3 + 2_000 * rows * width * max(k, 8) / _FLOPS / 60
        return Cost(1_500 + (rows + width) * (width * 2.4e-5 + k * 1e-4), minutes, cores=2)


class LayerlessCell(ProbeCell):
    """Of a method that reads the text itself."""

    rule = "fit_control"
    outputs = (cells.LAYERLESS_CELL, cells.LAYERLESS_PROBE)

    @classmethod
    def constraints(cls, grid: Grid) -> dict[str, str]:
        return {"method": r"(?!llm\.json$)[^/]+"}


def probe_cell(grid: Grid, cell: Cell) -> ProbeCell:
    if cell.layer is None:
        return LayerlessCell.planned(grid, cell.question, cell.method)
    return ProbeCell.planned(grid, *cell)
