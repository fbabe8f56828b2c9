"""Fits a method, and writes its cell and its probe. No model is loaded."""

import logging
import re
import zlib
from collections.abc import Sequence
from dataclasses import field
from typing import TYPE_CHECKING, Any, Self

from relprobe import probes
from relprobe.arrays import Array
from relprobe.config import Intervention, Method
from relprobe.errors import InputError, located
from relprobe.plan import costs
from relprobe.plan.grid import Grid
from relprobe.probes._jacobians import JacobianMethod
from relprobe.stages import BatchKey, Cost, Stage
from relprobe.stages._stored_activations import StoredActivations
from relprobe.stages.extract_answers import StoredRows
from relprobe.stages.extract_final_states import FinalStates
from relprobe.stages.extract_jacobians import Jacobians
from relprobe.storage import paths, stamps
from relprobe.storage.paths import Cell, Question
from relprobe.storage.stamps import Record

if TYPE_CHECKING:
    from relprobe.analysis.fit_cell import FittedCell, Layer

log = logging.getLogger(__name__)

_MATCH_NOTHING = "(?!)"


def intervention_regex(grid: Grid) -> str:
    """A regular expression that matches the name of any intervention."""
    names = [name for name, method in grid.methods.items() if isinstance(method, Intervention)]
    alternatives = "|".join(map(re.escape, names)) or _MATCH_NOTHING
    return f"(?:{alternatives})"


class CellStage(Stage):
    """The cell of a probe or of an intervention. Its `version` covers the code of the metrics."""

    version = 9
    version_key = "fit_probe.CellStage"

    question: Question
    method: str
    layer: int | None
    settings: Method
    stored: StoredRows

    @property
    def cell(self) -> Cell:
        return Cell(self.question, self.method, self.layer)

    def provenance(self) -> Record:
        return self.stored.answers.provenance | {
            "seed": self.stored.contexts.seed,
            "settings": self.settings.model_dump(),
            "layer": self.layer,
            "cell": self.target,
        }


class ProbeCell(CellStage):
    rule = "fit_probe"
    outputs = (paths.CELL, paths.PROBE)

    activations: StoredActivations | None = None
    jacobians: Jacobians | None = None
    finals: FinalStates | None = None
    device: str | None = field(default=None, compare=False)

    @classmethod
    def from_config(
        cls, grid: Grid, question: Question, method: str, layer: int | None = None
    ) -> Self:
        settings = grid.check(Cell(question, method, layer))
        if isinstance(settings, Intervention):
            raise InputError(f"`{method}` writes no probe: ask for its cell, which ends in .json.")

        jacobians = None
        if isinstance(settings, JacobianMethod):
            reach = settings.jacobian_layers(layer, grid.shape(question.model).depth)
            jacobians = Jacobians.from_config(grid, question, settings.samples, reach)
        stored = StoredRows.read_by(grid, question, settings)
        activations = None
        if layer is not None:
            activations = StoredActivations.read_by(grid, question, settings)
        finals = None
        if "finals" in settings.needs:
            finals = FinalStates.from_config(grid, question)
        on_gpu = settings.uses_gpu and grid.config.fit_device != "cpu"
        return cls(
            question=question,
            method=method,
            layer=layer,
            settings=settings,
            stored=stored,
            activations=activations,
            jacobians=jacobians,
            finals=finals,
            device=grid.config.fit_device if on_gpu else None,
        )

    @classmethod
    def constraints(cls, grid: Grid) -> dict[str, str]:
        return {"method": rf"(?!{intervention_regex(grid)}/layer-\d+\.json$)[^/]+"}

    @property
    def needs_gpu(self) -> bool:
        return self.device is not None

    @property
    def probe_path(self) -> str:
        _, probe_path = self.paths
        return probe_path

    def batch(self, cores: int | None) -> BatchKey:
        key = fitting_batch(self.question, self.layer, cores)
        return BatchKey(key.rule, f"{key.name}.gpu") if self.needs_gpu else key

    @property
    def batch_order(self) -> tuple[Any, ...]:
        """Cells that read the same vectors run one after another, and so read them only once."""
        representation = self.activations.parts[0].target if self.activations else ""
        return self.layer or 0, representation

    @property
    def shared_work(self) -> object:
        if self.settings.per_head or not hasattr(probes.kind(self.settings.kind), "fit_together"):
            return None
        return self.activations, self.layer, self.settings.kind, self.stored.rows_key, self.device

    def run(self) -> None:
        from relprobe.analysis.per_head import fit_method

        with located(self.target):
            self._score_and_write(fit_method(self._training(), self.settings))

    @classmethod
    def run_together(cls, stages: Sequence[Self]) -> None:
        probe_module: Any = probes.kind(stages[0].settings.kind)
        fits = probe_module.fit_together(
            [stage._training() for stage in stages], [stage.settings for stage in stages]
        )
        for stage, fit in zip(stages, fits, strict=True):
            stage._score_and_write(fit)

    def _features(self) -> "Layer | None":
        if not self.activations or self.layer is None:
            return None
        return self.activations.layer(self.layer, self.stored.rows.whole_table["id"].to_numpy())

    def _training(self) -> probes.Training:
        from relprobe.analysis.fit_cell import training_of

        if self.device:
            from relprobe.lm import devices

            devices.choose(self.device)
        rows = self.stored.rows
        extra: dict[str, Array] = {}
        if self.jacobians:
            extra |= self.jacobians.read(self.layer or 0)
        if self.finals:
            extra |= self.finals.read(rows.train.ids)
        return training_of(rows, self._features(), self.stored.contexts.seed, self.device, extra)

    def _score_and_write(self, fit: probes.Fit) -> None:
        from relprobe.analysis.fit_cell import score_fit

        self.write(score_fit(self.stored.rows, self.settings, self._features(), fit))

    def write(self, fitted: "FittedCell") -> None:
        from relprobe.storage import store

        if not fitted.values.get("converged", True):
            log.warning("%s did not converge.", self.target)
        representation = self.activations.provenance if self.activations else {}
        provenance = self.provenance() | representation | {"test_agreement": fitted.agreement}
        arrays = fitted.weights | {
            "test_ids": self.stored.rows.test.ids,
            self.stored.rows.target.predictions_key: fitted.test_predictions,
        }
        store.write_arrays(self.probe_path, arrays, provenance, self.lineage)
        stamps.write_json(self.target, fitted.values, provenance, self.lineage)

    def read_weights(self) -> dict[str, Array]:
        """The arrays in the probe's file."""
        from relprobe.storage import store

        weights, _ = store.read_arrays(self.probe_path)
        return weights

    def read_convergence(self) -> bool:
        """Whether the fit converged. It is True for a method that does not record this."""
        return bool(stamps.read_json(self.target).get("converged", True))

    def cost(self) -> Cost:
        return fitting_cost(self.stored, self.settings.passes)


def fitting_batch(question: Question, layer: int | None, cores: int | None) -> BatchKey:
    """The batch of a fit. A model has one for each core, or on a cluster one for each layer."""
    if cores:
        # Unlike `hash`, a CRC is the same in every process.
        position = zlib.crc32(str(question).encode()) if layer is None else layer
        suffix = f"{position % cores + 1}-of-{cores}"
    elif layer is None:
        suffix = "texts"
    else:
        suffix = f"layer-{layer}"
    return BatchKey("fit_layer", f"{question.model}.{suffix}")


def fitting_cost(stored: StoredRows, passes: float) -> Cost:
    """The cost of fits that make this many passes over a question's features."""
    answers = stored.answers.parts[0]
    rows = answers.texts.size().rows
    width = answers.network.shape.width
    answer_count = answers.wording.answer_count
    minutes = costs.MARGIN * costs.fit_seconds(passes, rows, width, answer_count) / 60
    return Cost(
        megabytes=costs.fit_megabytes(rows, width, answer_count),
        minutes=costs.START_MINUTES + minutes,
    )


class LayerlessCell(ProbeCell):
    """The cell of a method that reads no layer, such as `constant` or `lexical`."""

    rule = "fit_control"
    outputs = (paths.LAYERLESS_CELL, paths.LAYERLESS_PROBE)

    @classmethod
    def constraints(cls, grid: Grid) -> dict[str, str]:
        return {"method": r"(?!llm\.json$)[^/]+"}


def probe_cell(grid: Grid, cell: Cell) -> ProbeCell:
    if cell.layer is None:
        return LayerlessCell.from_config(grid, cell.question, cell.method)
    return ProbeCell.from_config(grid, cell.question, cell.method, cell.layer)
