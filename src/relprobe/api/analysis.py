"""The cells and the verdict's evidence of one question, from vectors in memory."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from relprobe.analysis.fit_cell import FittedCell, Layer, fit_cell
from relprobe.analysis.verdicts.crossfit import cross_fit
from relprobe.arrays import Array
from relprobe.config import Method
from relprobe.data.rows import Rows
from relprobe.probes import Fit
from relprobe.progress import progress
from relprobe.scoring.scores import model_scores
from relprobe.storage.paths import Cell, Question

STUDY = "notebook"
QUESTION = Question("model", "texts", "query", "asked")


class Plan(NamedTuple):
    """What an analysis fits."""

    methods: Mapping[str, Method]
    cells: list[Cell]
    controls: list[Cell]
    """The cells for the verdict. The first is one of the probe that it judges."""
    folds: int | None
    seed: int
    fields_seen: Sequence[str] = ()
    """The fields that the judged probe sees beside the text."""

    @property
    def all_cells(self) -> list[Cell]:
        """The cells and the controls, layer by layer."""
        cells = {*self.cells, *self.controls}
        return sorted(cells, key=lambda cell: (cell.layer or 0, cell.method))


class LayerVectors(NamedTuple):
    """One representation of all rows."""

    rows: Rows
    """The question's rows or, for a representation inside a reply, a row for each reply."""
    by_layer: Mapping[int, Array]
    """Each layer's vectors, in the order of `rows.whole_table`."""
    heads: Mapping[int, int]
    """Each layer's number of attention heads. It is empty unless the vectors consist of heads."""


class Analysis:
    """The workflow's steps after the extraction. It runs no model, and writes no file."""

    def __init__(
        self,
        plan: Plan,
        rows: Rows,
        vectors: Mapping[str, LayerVectors],
        fit_with_model: Callable[[Cell, Layer], FittedCell] | None = None,
    ) -> None:
        """`vectors` holds what each method reads, by the method's name.

        `fit_with_model` computes the cells of methods that need more than vectors and labels.
        """
        self.plan = plan
        self.rows = rows
        self.judged_rows = vectors[plan.controls[0].method].rows
        self.model_scores = model_scores(rows.all, rows.ratings, rows.token_mass)
        self.fitted: dict[Cell, FittedCell] = {}
        self._vectors = vectors
        self._fit_with_model = fit_with_model
        self._latest_layer: tuple[Array, Layer] | None = None

    def run(self) -> None:
        """Fill `fitted` and `evidence`."""
        cells = self.plan.all_cells
        with progress("cells", len(cells) + 1, "cell") as bar:
            for cell in cells:
                self.fit_once(cell)
                bar.update()
            self.evidence = self._cross_fit()
            bar.update()

    def fit_once(self, cell: Cell) -> FittedCell:
        if cell not in self.fitted:
            self.fitted[cell] = self._fit(cell)
        return self.fitted[cell]

    def _fit(self, cell: Cell) -> FittedCell:
        method = self.plan.methods[cell.method]
        features = None if cell.layer is None else self._features(cell.method, cell.layer)
        if method.needs_model:
            assert self._fit_with_model and features
            return self._fit_with_model(cell, features)
        rows = self._vectors[cell.method].rows if features else self.rows
        return fit_cell(rows, method, features, self.plan.seed)

    def _features(self, method: str, layer: int) -> Layer:
        """The layer that a method reads. Consecutive fits on the same vectors share it."""
        vectors = self._vectors[method]
        matrix = vectors.by_layer[layer]
        if not self._latest_layer or self._latest_layer[0] is not matrix:
            ids = vectors.rows.whole_table["id"].to_numpy()
            self._latest_layer = matrix, Layer(lambda _: matrix, ids, vectors.heads.get(layer))
        return self._latest_layer[1]

    def _cross_fit(self) -> dict[str, Array]:
        plan = self.plan
        judged = plan.controls[0].method
        cells = (cell for cell in plan.controls if cell.method == judged)
        fitted_by_layer = {cell.layer or 0: self.fitted[cell] for cell in cells}

        def cell_fit(layer: int) -> Fit:
            fitted = fitted_by_layer[layer]
            return Fit(fitted.weights, notes=fitted.values)

        return cross_fit(
            self.judged_rows,
            plan.methods[judged],
            partial(self._features, judged),
            list(fitted_by_layer),
            plan.folds,
            plan.seed,
            cell_fit,
            plan.fields_seen,
            self._vectors[judged].heads,
        )
