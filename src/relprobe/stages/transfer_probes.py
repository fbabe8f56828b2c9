"""Scores each linear probe on the study's other questions that have its labels.

Within a query, that is at every layer. The pairs of different queries grow with the square of their
number, so they are scored only at the layer of the probe's verdict. Every probe is also scored
on the data sets of `evaluate`.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from itertools import chain, groupby
from typing import TYPE_CHECKING, Self

import numpy as np

from relprobe.analysis.predictions import predictions
from relprobe.arrays import Array
from relprobe.config import Method
from relprobe.plan.catalogue import unreadable
from relprobe.plan.grid import Grid
from relprobe.scoring.detection import Detector
from relprobe.stages import BatchKey, Cost
from relprobe.stages._evaluation import Applied, Evaluation
from relprobe.stages._stored_activations import StoredActivations
from relprobe.stages._studies import ControlCells, SelectedCells, StudyInputs, StudyStage
from relprobe.stages.fit_probe import ProbeCell
from relprobe.storage import paths
from relprobe.storage.paths import Cell, Question
from relprobe.storage.stamps import Record

if TYPE_CHECKING:
    from relprobe.report.results import Results

_CACHED_FEATURE_ARRAYS = 8

# Estimates for a job's resource request.
_BASE_MINUTES = 10
_SHARE_OF_PAIRS_WITH_SAME_LABELS = 0.25
_MINUTES_PER_SCORED_ROW = 2e-6

_FeatureReader = Callable[[StoredActivations, tuple[int, ...]], Array]
"""Reads one layer's vectors for the rows with these ids."""


def _activations_for(
    grid: Grid, question: Question, method: Method, is_fitted_there: bool
) -> StoredActivations | None:
    """What a method reads for this question, or `None` if its probes are not applied there."""
    representation = grid.representation(grid.reads(question, method))
    if unreadable(representation, grid.dataset(question.dataset), grid.paraphrase(question)):
        return None
    # A method that needs more than vectors and labels transfers only to where it is fitted too.
    other_needs = set(method.needs) - {"activations", "labels"}
    if other_needs and not is_fitted_there:
        return None
    return StoredActivations.read_by(grid, question, method)


class Transfer(StudyStage):
    rule = "transfer_probes"
    outputs = (paths.TRANSFER,)
    version = 2
    version_key = "transfer_probes.Transfer"

    fitted: Sequence[ProbeCell]
    activations: dict[tuple[Question, str], StoredActivations | None]
    """The representation that is read, by question and method name."""
    evaluations: Sequence[Evaluation] = ()

    @classmethod
    def from_config(cls, grid: Grid, study: str) -> Self:
        outline = StudyInputs.from_config(grid, study)
        all_cells = (
            *ControlCells.from_config(grid, study).stages,
            *SelectedCells.from_config(grid, study).stages,
        )
        fitted = [
            cell
            for cell in dict.fromkeys(all_cells)
            if isinstance(cell, ProbeCell) and cell.settings.is_linear and not cell.settings.is_null
        ]
        methods = {cell.method: cell.settings for cell in fitted}
        fits = {(cell.question, cell.method) for cell in fitted}
        activations = {
            (question, name): _activations_for(grid, question, method, (question, name) in fits)
            for question in outline.questions
            for name, method in methods.items()
        }
        return cls(
            study=study,
            outline=outline,
            fitted=fitted,
            activations=activations,
            evaluations=Evaluation.of_study(grid, study),
        )

    def run(self) -> None:
        import polars as pl

        from relprobe.report.results import best_on_validation, frame
        from relprobe.storage import store

        results = self.results()
        judged = results.gather(cell for cell in results.controls if cell.method == results.probe)
        verdict_cells = {
            question: best_on_validation(judged, question, results.probe)
            for question in results.questions
        }
        records = []
        recall_curves = []
        evaluated = (evaluation.applied() for evaluation in self.evaluations)
        for applied in chain(self._transferred(results, verdict_cells), *evaluated):
            record, curve = _scored(applied, verdict_cells[applied.probe.question])
            records.append(record)
            recall_curves += curve
        table = frame(records).with_columns(target=pl.lit(self.target))
        provenance = self.provenance() | {"recall_curves": recall_curves}
        store.write_table(self.target, table, provenance, self.lineage)

    def _transferred(
        self, results: "Results", verdict_cells: dict[Question, Cell]
    ) -> Iterator[Applied]:
        """The predictions come layer by layer, so that probes share what is read."""
        for layer, probes in groupby(sorted(self.fitted, key=_layer_of), key=_layer_of):
            read_features = _cached_reader(layer)
            for probe in probes:
                is_at_verdict = layer == verdict_cells[probe.question].layer
                questions = [
                    question
                    for question in results.questions
                    if is_at_verdict or question.query == probe.question.query
                ]
                yield from self._applied(probe, questions, results, read_features)

    def _applied(
        self,
        probe: ProbeCell,
        questions: list[Question],
        results: "Results",
        read_features: _FeatureReader,
    ) -> Iterator[Applied]:
        """One probe's predictions on each of the questions that has the same model and labels."""
        from relprobe.analysis.transfer import share_labels

        weights = probe.read_weights()
        converged = probe.read_convergence()
        for question in questions:
            activations = self.activations[question, probe.method]
            if question.model != probe.question.model or not activations:
                continue
            target_rows = results.rows_of(probe.cell._replace(question=question))
            if not share_labels(probe.stored.rows, target_rows):
                continue
            features = read_features(activations, tuple(target_rows.test.ids.tolist()))
            predicted = predictions(probe.settings.kind, weights, features)
            yield Applied(
                probe, question, target_rows, predicted, Detector.among(weights), converged
            )

    def batch(self, cores: int | None) -> BatchKey:
        return BatchKey("sum_up", f"{self.study}.transfer")

    def cost(self) -> Cost:
        rows = self.outline.most_rows()
        pairs = len(self.fitted) * len(self.outline.questions) * _SHARE_OF_PAIRS_WITH_SAME_LABELS
        pairs += sum(len(evaluation.probes) for evaluation in self.evaluations)
        minutes = _BASE_MINUTES + pairs * rows * _MINUTES_PER_SCORED_ROW
        return super().cost()._replace(minutes=minutes)


def _scored(applied: Applied, verdict_cell: Cell) -> tuple[Record, list[Record]]:
    """A row of the table and, for the verdict's probe if it is a detector, its recall curve."""
    from relprobe.analysis.transfer import Unseen

    probe = applied.probe
    unseen = Unseen(probe.stored.rows, applied.rows, applied.predicted)
    names = {
        "model": applied.question.model,
        "source_dataset": probe.question.dataset,
        "source_query": probe.question.query,
        "source_paraphrase": probe.question.paraphrase,
        **applied.question._asdict(),
        "layer": probe.layer,
    }
    origin = {"probe": probe.target, "method": probe.method, "converged": applied.converged}
    scores = unseen.scores(probe.settings.has_kl, applied.detector)
    curve = []
    is_same_wording = applied.question._replace(dataset=probe.question.dataset) == probe.question
    if applied.detector and probe.cell == verdict_cell and is_same_wording:
        curve = [names | point | origin for point in unseen.recall_curve(applied.detector)]
    return names | scores | origin, curve


def _layer_of(probe: ProbeCell) -> int:
    return probe.layer or 0


def _cached_reader(layer: int) -> _FeatureReader:
    @lru_cache(_CACHED_FEATURE_ARRAYS)
    def read_features(activations: StoredActivations, ids: tuple[int, ...]) -> Array:
        return activations.read(layer, np.array(ids))

    return read_features
