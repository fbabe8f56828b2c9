"""Scores each linear probe on the study's other questions that have its labels.

Within a query, that is at every layer. The pairs of different queries grow with the square of their
number, so they are scored only at the layer of the probe's verdict.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from itertools import groupby
from typing import TYPE_CHECKING, Self

import numpy as np

from relprobe.analysis.predictions import predictions
from relprobe.arrays import Array
from relprobe.config import Method
from relprobe.plan.catalogue import unreadable
from relprobe.plan.grid import Grid
from relprobe.stages import BatchKey, Cost
from relprobe.stages._stored_activations import StoredActivations
from relprobe.stages._studies import ControlCells, SelectedCells, StudyInputs, StudyStage
from relprobe.stages.fit_probe import ProbeCell
from relprobe.storage import paths, stamps
from relprobe.storage.paths import Question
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
        return cls(study=study, outline=outline, fitted=fitted, activations=activations)

    def run(self) -> None:
        import polars as pl

        from relprobe.report.results import frame
        from relprobe.storage import store

        table = frame(list(self._records())).with_columns(target=pl.lit(self.target))
        store.write_table(self.target, table, self.provenance(), self.lineage)

    def _records(self) -> Iterator[Record]:
        """The rows of the table. They come layer by layer, so that probes share what is read."""
        from relprobe.report.results import best_on_validation

        results = self.results()
        judged = results.gather(cell for cell in results.controls if cell.method == results.probe)
        verdict_layers = {
            question: best_on_validation(judged, question, results.probe).layer
            for question in results.questions
        }
        for layer, probes in groupby(sorted(self.fitted, key=_layer_of), key=_layer_of):
            read_features = _cached_reader(layer)
            for probe in probes:
                is_at_verdict = layer == verdict_layers[probe.question]
                questions = [
                    question
                    for question in results.questions
                    if is_at_verdict or question.query == probe.question.query
                ]
                yield from self._records_of(probe, questions, results, read_features)

    def _records_of(
        self,
        probe: ProbeCell,
        questions: list[Question],
        results: "Results",
        read_features: _FeatureReader,
    ) -> Iterator[Record]:
        """The scores of one probe on each of the questions that has the same model and labels."""
        from relprobe.analysis.transfer import share_labels, transfer_scores

        weights = probe.read_weights()
        source_rows = probe.stored.rows
        converged = stamps.read_json(probe.target).get("converged", True)
        for question in questions:
            activations = self.activations[question, probe.method]
            if question.model != probe.question.model or not activations:
                continue
            target_rows = results.rows_of(probe.cell._replace(question=question))
            if not share_labels(source_rows, target_rows):
                continue
            features = read_features(activations, tuple(target_rows.test.ids.tolist()))
            predicted = predictions(probe.settings.kind, weights, features)
            yield {
                "model": question.model,
                "source_dataset": probe.question.dataset,
                "source_query": probe.question.query,
                "source_paraphrase": probe.question.paraphrase,
                "dataset": question.dataset,
                "query": question.query,
                "paraphrase": question.paraphrase,
                "layer": _layer_of(probe),
                **transfer_scores(source_rows, target_rows, predicted, probe.settings.has_kl),
                "probe": probe.target,
                "method": probe.method,
                "converged": converged,
            }

    def batch(self, cores: int | None) -> BatchKey:
        return BatchKey("sum_up", f"{self.study}.transfer")

    def cost(self) -> Cost:
        rows = self.outline.most_rows()
        pairs = len(self.fitted) * len(self.outline.questions) * _SHARE_OF_PAIRS_WITH_SAME_LABELS
        minutes = _BASE_MINUTES + pairs * rows * _MINUTES_PER_SCORED_ROW
        return super().cost()._replace(minutes=minutes)


def _layer_of(probe: ProbeCell) -> int:
    return probe.layer or 0


def _cached_reader(layer: int) -> _FeatureReader:
    @lru_cache(_CACHED_FEATURE_ARRAYS)
    def read_features(activations: StoredActivations, ids: tuple[int, ...]) -> Array:
        return activations.read(layer, np.array(ids))

    return read_features
