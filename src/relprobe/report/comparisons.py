"""Paired differences between a study's models, paraphrases and methods.

Both sides of a difference are scored on the rows that they share, so the interval leaves out the
variation that is common to them.
"""

from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache, partial
from itertools import combinations
from typing import NamedTuple

import numpy as np
import polars as pl

from relprobe.arrays import Array
from relprobe.report.results import Results
from relprobe.scoring import metrics
from relprobe.scoring.targets import DISTRIBUTION
from relprobe.storage import paths
from relprobe.storage.paths import Cell, Question, middle_layer
from relprobe.storage.stamps import Record

FOLDS = "folds"
VERDICT_LAYER = "verdict-layer"
MIDDLE_LAYER = "middle-layer"
ANSWERS = "answers"

_CACHED_SIDES = 32
_SCHEMA = {
    **dict.fromkeys(("between", "basis", *Question._fields, "method"), pl.String),
    "layer": pl.Int64,
    **dict.fromkeys(("against_model", "against_paraphrase", "against_method"), pl.String),
    "against_layer": pl.Int64,
    "metric": pl.String,
    **dict.fromkeys(("value", "against_value"), pl.Float64),
    **dict.fromkeys(("difference", "difference_low", "difference_high"), pl.Float64),
    "n_rows": pl.Int64,
    **dict.fromkeys(("verdict", "against_verdict"), pl.String),
    "converged": pl.Boolean,
    **dict.fromkeys(("target", "against"), pl.String),
}

_Statistics = Mapping[str, metrics.Statistic | None]


class _Side(NamedTuple):
    """One side of a difference."""

    cell: Cell
    target: str
    converged: bool
    ids: Array
    """The rows on which it has been scored."""
    statistics: Callable[[Array], _Statistics]
    """Takes some positions in `ids`, and returns the metrics on those rows."""


def _cell_side(results: Results, cell: Cell) -> _Side:
    """A cell's predictions for the test rows."""
    rows = results.rows_of(cell)
    scores = results.read(cell.target)
    predicted = results.predictions(cell)
    has_kl = scores.get("kl") is not None

    def statistics(positions: Array) -> _Statistics:
        test = rows.test[positions]
        of_probe = rows.target.statistics(test, predicted[positions], rows.constant, has_kl)
        return {name: of_probe[name] for name in rows.target.compared}

    return _Side(cell, cell.target, scores.get("converged", True), rows.test.ids, statistics)


def _folds_side(results: Results, question: Question) -> _Side:
    """The out-of-fold losses from which a verdict has its share of KL explained."""
    verdict = results.verdict(question)
    evidence = results.evidence(question, ["ids", "kl_probe", "kl_constant"])

    def statistics(positions: Array) -> _Statistics:
        kl = evidence["kl_probe"][positions]
        return {verdict["metric"]: metrics.explained(kl, evidence["kl_constant"][positions])}

    # Each fold has chosen its own layer.
    cell = Cell(question, results.probe, None)
    return _Side(cell, verdict["target"], verdict["converged"], evidence["ids"], statistics)


def _answers_side(results: Results, question: Question) -> _Side:
    """The model's own answers, scored against the labels."""
    all_rows = results.rows(question).all

    def statistics(positions: Array) -> _Statistics:
        if all_rows.target is not DISTRIBUTION:
            return {}
        rows = all_rows[positions]
        has_label = rows.labels >= 0
        return {
            "accuracy": metrics.mean(rows.labels == rows.likeliest, has_label),
            "f1_gt": metrics.macro_f1(rows.labels, rows.likeliest, has_label),
        }

    cell = Cell(question, "llm", None)
    return _Side(cell, question.path(paths.LLM), True, all_rows.ids, statistics)


def _paired_scores(
    results: Results, first: _Side, second: _Side, cross_validated: bool = False
) -> Iterator[Record]:
    """The first side minus the second, in each metric that both have."""
    ids, in_first, in_second = np.intersect1d(first.ids, second.ids, return_indices=True)
    rows = results.rows_of(first.cell)
    # A probe that reads replies has a row for each sample, and is paired only with such rows.
    has_same_rows = len(rows.whole_table) == len(results.rows_of(second.cell).whole_table)
    if not len(ids) or not has_same_rows:
        return
    groups = rows.all.groups[rows.places(ids)]
    second_statistics = second.statistics(in_second)
    for metric, of_first in first.statistics(in_first).items():
        of_second = second_statistics.get(metric)
        if not of_first or not of_second:
            continue
        statistics = {"difference": metrics.difference(of_first, of_second)}
        difference = metrics.estimates(statistics, groups, cross_validated=cross_validated)
        if difference["difference"] is not None:
            yield difference | {
                "metric": metric,
                "n_rows": len(ids),
                "value": metrics.value(of_first, len(ids)),
                "against_value": metrics.value(of_second, len(ids)),
            }


def cell_differences(results: Results, first: Cell, second: Cell) -> dict[str, Record]:
    """By metric, the first cell minus the second, on the test rows that they share."""
    scores = _paired_scores(results, _cell_side(results, first), _cell_side(results, second))
    return {record["metric"]: record for record in scores}


def _differences(results: Results, basis: str, first: _Side, second: _Side) -> Iterator[Record]:
    """The table's rows for two sides."""
    question = first.cell.question
    against = second.cell.question
    names = first.cell.names() | {
        "basis": basis,
        "against_model": against.model,
        "against_paraphrase": against.paraphrase,
        "against_method": second.cell.method,
        "against_layer": second.cell.layer,
        "verdict": results.verdict(question)["verdict"],
        "against_verdict": results.verdict(against)["verdict"],
        "converged": first.converged and second.converged,
        "target": first.target,
        "against": second.target,
    }
    for scores in _paired_scores(results, first, second, cross_validated=basis == FOLDS):
        yield names | scores


def _have_comparable_targets(results: Results, first: Question, second: Question) -> bool:
    """Whether both predict answers, or both the same columns of numbers."""
    if results.target(first) is DISTRIBUTION or results.target(second) is DISTRIBUTION:
        return results.target(first) is results.target(second)
    return set(results.rows(first).labels) == set(results.rows(second).labels)


class _Comparer:
    """Chooses the pairs. No layer is chosen by a score on the test rows."""

    def __init__(self, results: Results) -> None:
        self._results = results
        self._side_of = lru_cache(_CACHED_SIDES)(partial(_cell_side, results))
        self._verdict_layer = {
            question: results.verdict(question)["layer"] for question in results.questions
        }
        self._methods = list(dict.fromkeys([results.probe, *results.styles]))
        controls = {cell.method for cell in results.controls} - {results.probe}
        self._baselines = controls | set(results.nulls)
        self._layers: dict[tuple[Question, str], set[int | None]] = {}
        for cell in (*results.controls, *results.cells):
            self._layers.setdefault((cell.question, cell.method), set()).add(cell.layer)

    def _cell_at(self, question: Question, method: str, layer: int) -> Cell | None:
        """The method's cell at this layer, its one cell if it reads no layer, or `None`."""
        layers = self._layers.get((question, method), set())
        if None in layers:
            return Cell(question, method, None)
        return Cell(question, method, layer) if layer in layers else None

    def _nearest_middle(self, question: Question, *methods: str) -> int:
        """The layer nearest the middle at which all these methods have a cell, if there is one."""
        depth = self._results.depth(question)
        middle = middle_layer(depth)
        shared_layers = [
            layer
            for layer in range(depth + 1)
            if all(self._cell_at(question, method, layer) for method in methods)
        ]
        return min(shared_layers, key=lambda layer: abs(layer - middle), default=middle)

    def _of_cells(self, basis: str, first: Cell | None, second: Cell | None) -> Iterator[Record]:
        if first and second:
            yield from _differences(
                self._results, basis, self._side_of(first), self._side_of(second)
            )

    def between_questions(self, first: Question, second: Question) -> Iterator[Record]:
        """The differences between two questions that differ in their model or their paraphrase."""
        results = self._results
        if not _have_comparable_targets(results, first, second):
            return
        for basis, side_of in ((FOLDS, _folds_side), (ANSWERS, _answers_side)):
            yield from _differences(
                results, basis, side_of(results, first), side_of(results, second)
            )
        for method in self._methods:
            if method in self._baselines:
                continue
            at_verdicts = []
            at_middles = []
            for question in (first, second):
                at_verdicts.append(self._cell_at(question, method, self._verdict_layer[question]))
                middle = self._nearest_middle(question, method)
                at_middles.append(self._cell_at(question, method, middle))
            yield from self._of_cells(VERDICT_LAYER, *at_verdicts)
            yield from self._of_cells(MIDDLE_LAYER, *at_middles)

    def between_methods(self, question: Question) -> Iterator[Record]:
        """The differences between the methods on one question, except between two baselines."""
        baselines_last = sorted(self._methods, key=lambda method: method in self._baselines)
        for methods in combinations(baselines_last, 2):
            if self._baselines.issuperset(methods):
                continue
            layers = {
                VERDICT_LAYER: self._verdict_layer[question],
                MIDDLE_LAYER: self._nearest_middle(question, *methods),
            }
            for basis, layer in layers.items():
                cells = [self._cell_at(question, method, layer) for method in methods]
                yield from self._of_cells(basis, *cells)


def comparisons(results: Results) -> pl.DataFrame:
    """The table of `comparisons.parquet`."""
    comparer = _Comparer(results)
    question_sets = {
        "models": results.across_models(),
        "paraphrases": [
            results.paraphrases(model, pair) for model in results.models for pair in results.pairs
        ],
    }
    records = []
    for between, sets in question_sets.items():
        for questions in sets:
            for first, second in combinations(questions, 2):
                differences = comparer.between_questions(first, second)
                records += [{"between": between} | record for record in differences]
    for question in results.questions:
        differences = comparer.between_methods(question)
        records += [{"between": "methods"} | record for record in differences]
    return pl.DataFrame(records, _SCHEMA)
