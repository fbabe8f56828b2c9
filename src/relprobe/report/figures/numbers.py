"""Predicted numbers against the true ones."""

import math
from collections.abc import Sequence

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from relprobe.report.figures import panels, sheets
from relprobe.report.formats import shown
from relprobe.report.numbers import column_scores
from relprobe.report.palette import Style, nth
from relprobe.report.results import Results, pair_of
from relprobe.scoring.targets import Numbers
from relprobe.storage.paths import Question

_MAX_POINTS = 2_000
_MARGIN_SHARE = 0.05


def predicted_against_true(results: Results) -> list[Figure]:
    """A panel for each column of each question, for the cell that the verdict is about."""

    def draw(case: tuple[Question, int], stack: Sequence[Axes]) -> dict[str, Style]:
        (panel,) = stack
        question, index = case
        rows = results.rows(question)
        cell = results.best(question)
        stride = math.ceil(len(rows.test) / _MAX_POINTS)
        true = rows.test.values[::stride, index]
        predicted = results.predictions(cell)[::stride, index]
        panel.plot(true, predicted, "o", ms=2.5, color=nth(0).colour, alpha=0.6, markeredgewidth=0)

        lowest = min(true.min(), predicted.min())
        highest = max(true.max(), predicted.max())
        margin = _MARGIN_SHARE * (highest - lowest) or 1
        limits = (lowest - margin, highest + margin)
        panel.plot(limits, limits, color="0.7", linewidth=0.7, zorder=1)

        column = rows.labels[index]
        scores = column_scores(results.read(cell.target), column, len(rows.labels))
        title = panels.wrapped(
            question.model,
            panels.pair_name(pair_of(question)),
            f"{question.paraphrase}: {cell.method}, layer {cell.layer}",
            f"R² {shown(scores, 'r2')}",
        )
        panel.set(xlim=limits, ylim=limits, aspect="equal", title=title, ylabel="predicted")
        panel.set_xlabel(panels.wrapped(f"true {column}"))
        return {}

    cases = [
        (question, index)
        for question in results.predicting(Numbers.name).questions
        for index in range(len(results.rows(question).labels))
    ]
    return sheets.lay_out(sheets.even_parts(cases), draw, (2.2, 2.5))
