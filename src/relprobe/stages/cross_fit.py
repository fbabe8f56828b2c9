"""The evidence for one question's verdict. It does not depend on the study's other questions."""

from collections.abc import Sequence
from dataclasses import field
from functools import partial
from typing import Self

from relprobe.arrays import Array
from relprobe.errors import InputError, located
from relprobe.plan.grid import Grid
from relprobe.probes import Fit, kernel, lexical
from relprobe.stages import BatchKey, Cost, Stage
from relprobe.stages._stored_activations import StoredActivations
from relprobe.stages.extract_answers import StoredRows
from relprobe.stages.fit_probe import ProbeCell, fitting_cost, probe_cell
from relprobe.storage import paths, stamps
from relprobe.storage.paths import Question
from relprobe.storage.privacy import shareable

# Estimates for a job's resource request. The real number of folds depends on the test groups.
_FITS_PER_FOLD = 16
_USUAL_FOLDS = 5
_ROWS_FOR_ONE_FOLD = 6_000


def question_number(grid: Grid, study: str, question: Question) -> int:
    """The question's index in the study, which must ask it."""
    questions = grid.selection(study).questions
    if question not in questions:
        raise InputError(f"The study `{study}` does not ask {question}.")
    return questions.index(question)


def cross_fitting_batch(study: str, number: int, cores: int | None) -> BatchKey | None:
    """The batch of a study's cross-validation with this number. A cluster runs each alone."""
    if not cores:
        return None
    core = number % cores + 1
    return BatchKey("sum_up", f"{study}.{core}-of-{cores}")


class Evidence(Stage):
    rule = "cross_fit"
    outputs = (paths.EVIDENCE,)
    version = 5
    version_key = "cross_fit.Evidence"
    uses = (kernel.Settings, lexical.Settings)

    study: str
    question: Question
    folds: int | None
    stored: StoredRows
    activations: StoredActivations
    fitted: Sequence[ProbeCell]
    """The judged probe at each layer."""
    number: int = field(compare=False)
    """The question's index in the study, which spreads the questions over the cores."""

    @classmethod
    def from_config(cls, grid: Grid, study: str, question: Question) -> Self:
        number = question_number(grid, study, question)
        entry = grid.study(study)
        judged_cells = [
            cell
            for cell in grid.selection(study).controls
            if cell.question == question and cell.method == entry.probe
        ]
        return cls(
            study=study,
            question=question,
            folds=entry.folds,
            stored=StoredRows.read_by(grid, question, grid.method(entry.probe)),
            activations=StoredActivations.read_by(grid, question, grid.method(entry.probe)),
            fitted=[probe_cell(grid, cell) for cell in judged_cells],
            number=number,
        )

    def run(self) -> None:
        from relprobe.analysis.verdicts.crossfit import cross_fit
        from relprobe.storage import store

        cell_by_layer = {cell.layer or 0: cell for cell in self.fitted}

        def cell_fit(layer: int) -> Fit:
            cell = cell_by_layer[layer]
            return Fit(cell.read_weights(), notes=stamps.read_json(cell.target))

        with located(f"studies.{self.study}.folds, for {self.question}"):
            evidence = cross_fit(
                self.stored.rows,
                self.fitted[0].settings,
                lambda layer: partial(self.activations.read, layer),
                list(cell_by_layer),
                self.folds,
                self.stored.contexts.seed,
                cell_fit,
                self._fields_seen_by_probe(),
                self.activations.layout.n_heads,
            )
        provenance = shareable(self.stored.answers.provenance, show_texts=False)
        store.write_arrays(self.target, evidence, provenance, self.lineage)

    def _fields_seen_by_probe(self) -> list[str]:
        """The data set's fields that the probe's representation sees in addition to the text."""
        paraphrase = self.stored.answers.parts[0].wording.paraphrase
        fields = self.stored.contexts.texts.entry.named
        return paraphrase.fields_seen(fields, self.activations.parts[0].reads.within)

    def read(self) -> dict[str, Array]:
        from relprobe.storage import store

        evidence, _ = store.read_arrays(self.target)
        return evidence

    def batch(self, cores: int | None) -> BatchKey | None:
        return cross_fitting_batch(self.study, self.number, cores)

    def cost(self) -> Cost:
        is_large = self.stored.contexts.texts.size().rows >= _ROWS_FOR_ONE_FOLD
        default_folds = 1 if is_large else _USUAL_FOLDS
        folds = self.folds or default_folds
        # Each fold tries every layer, except for the fold whose split the cells have used.
        layer_search_fits = (folds - 1) * len(self.fitted)
        fits = _FITS_PER_FOLD * folds + layer_search_fits
        return fitting_cost(self.stored, fits * self.fitted[0].settings.passes)
