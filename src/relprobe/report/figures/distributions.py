"""Figures of the answer distributions: their positions on the simplex, and how peaked they are."""

import math
from collections.abc import Sequence

import numpy as np
import seaborn
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from relprobe.arrays import Array
from relprobe.data.rows import Rows
from relprobe.report.figures import panels, sheets
from relprobe.report.palette import Style, nth, series_styles
from relprobe.report.results import Pair, Results, pair_of
from relprobe.report.standing import flagged
from relprobe.storage.paths import Cell, Question

_CORNERS = np.array([[0, 0], [1, 0], [0.5, np.sqrt(3) / 2]])
_CORNER_ALIGNMENTS = ("left", "right", "center")
_MAX_POINTS = 2_000
_SMALL_MARKERS_FROM = 300  # points in a panel
_MAX_LAYERS = 4
_MAX_ANSWER_CHARS = 14
_HISTOGRAM_BINS = 20


def _stride(n_rows: int) -> int:
    """The step between plotted rows that keeps their number within `_MAX_POINTS`."""
    return math.ceil(n_rows / _MAX_POINTS)


def _triangle(axes: Axes, probs: Array, rows: Rows, answers: list[str]) -> None:
    """Plot distributions over three answers on the simplex, coloured by the model's answer."""
    stride = _stride(len(probs))
    points = probs[::stride] @ _CORNERS
    model_answers = rows.test.likeliest[::stride]
    size = 3.5 if len(points) < _SMALL_MARKERS_FROM else 2
    axes.fill(*_CORNERS.T, fill=False, edgecolor="0.5", linewidth=0.7)
    for index, (answer, corner) in enumerate(zip(answers, _CORNERS, strict=True)):
        style = nth(index)
        x, y = points[model_answers == index].T
        axes.plot(x, y, style.marker, ms=size, color=style.colour, alpha=0.6, markeredgewidth=0)

        corner_x, corner_y = corner
        text_y = corner_y + (0.05 if corner_y > 0 else -0.12)
        alignment = _CORNER_ALIGNMENTS[index]
        axes.text(corner_x, text_y, answer, ha=alignment, fontsize=7, color=style.colour)
    axes.set(xlim=(-0.06, 1.06), ylim=(-0.16, 1.02), aspect="equal", xticks=[], yticks=[])
    axes.spines[:].set_visible(False)


def _scatter(axes: Axes, probs: Array, rows: Rows, answers: list[str]) -> None:
    """Plot the probe's probability of one answer against the model's.

    That answer is the first if there are two, and otherwise the model's most likely in each row.
    """
    plotted = np.arange(0, len(probs), _stride(len(probs)))
    is_binary = len(rows.labels) == 2
    answer_index = 0 if is_binary else rows.test.likeliest[plotted]
    answer_name = answers[0] if is_binary else "its answer"
    x = rows.test.probs[plotted, answer_index]
    y = probs[plotted, answer_index]
    axes.axline((0, 0), slope=1, color="0.7", linewidth=0.7)
    axes.plot(x, y, "o", ms=2.5, color=nth(0).colour, alpha=0.6, markeredgewidth=0)
    limits = (-0.03, 1.03)
    axes.set(xlim=limits, ylim=limits, xlabel=f"model: p({answer_name})", aspect="equal")


def _evenly_spaced(cells: list[Cell], count: int) -> list[Cell]:
    # Layer 0 sees a single token and shows the least, so it is the first to be left out.
    first = 1 if len(cells) > count else 0
    indices = np.linspace(first, len(cells) - 1, count).round().astype(int)
    return [cells[index] for index in indices]


def _panels_of(results: Results, question: Question) -> list[Cell | Question]:
    """The probe's cells at some layers. On a simplex, the question follows for the model itself."""
    cells = results.controls_of(question, results.probe)
    shown_cells = _evenly_spaced(cells, min(_MAX_LAYERS, len(cells)))
    on_simplex = len(results.answer_words(question)) == len(_CORNERS)
    return [*shown_cells, question] if on_simplex else [*shown_cells]


def simplex(results: Results) -> list[Figure]:
    """A row for each main paraphrase: on the simplex if it has three answers, else as a scatter."""
    results = results.predicting("answers")

    def draw(case: Cell | Question, stack: Sequence[Axes]) -> dict[str, Style]:
        (panel,) = stack
        question = case.question if isinstance(case, Cell) else case
        rows = results.rows_of(Cell(question, results.probe, None))
        answers = [answer[:_MAX_ANSWER_CHARS] for answer in results.answer_words(question)]
        if isinstance(case, Cell):
            probs = np.exp(results.predictions(case))
            title = [f"{case.method}, layer\N{NO-BREAK SPACE}{case.layer}"]
            if not results.converged(case):
                title.append(panels.UNCONVERGED)
        else:
            probs = rows.test.probs
            title = ["the model"]
        paraphrase = flagged(question.paraphrase, results, question, one_sided=False)
        label = [question.model, panels.pair_name(pair_of(question)), paraphrase]
        if len(answers) == len(_CORNERS):
            _triangle(panel, probs, rows, answers)
        else:
            _scatter(panel, probs, rows, answers)
            label.append("the probe's probability")
        panel.set_title(panels.wrapped(*title, width=20))
        panel.set_ylabel(panels.wrapped(*label, width=24))
        return {}

    rows_of_panels = [_panels_of(results, question) for question in results.main_questions]
    return sheets.lay_out(rows_of_panels, draw, (1.6, 1.6))


def _histogram(panel: Axes, values: Array, style: Style) -> None:
    """Draw the share of the values in each bin between 0 and 1."""
    weights = np.full(len(values), 1 / len(values))
    shares, edges = np.histogram(values, bins=_HISTOGRAM_BINS, range=(0, 1), weights=weights)
    centres = (edges[1:] + edges[:-1]) / 2
    seaborn.lineplot(
        x=centres,
        y=shares,
        drawstyle="steps-mid",
        color=style.colour,
        marker=style.marker,
        markersize=3.5,
        ax=panel,
    )


def peakedness(results: Results) -> list[Figure]:
    """Histograms of the model's highest probability, with a panel for each data set and query."""
    model_styles = series_styles(results.models)
    results = results.predicting("answers")
    main_questions = results.main_questions

    def draw(pair: Pair, stack: Sequence[Axes]) -> dict[str, Style]:
        (panel,) = stack
        questions = [question for question in main_questions if pair_of(question) == pair]
        for question in questions:
            highest_probs = results.rows(question).all.probs.max(axis=1)
            _histogram(panel, highest_probs, model_styles[question.model])
        paraphrases = panels.join_distinct(", ", [question.paraphrase for question in questions])
        title = panels.wrapped(panels.pair_name(pair), paraphrases)
        panel.set(title=title, xlabel="highest probability", xlim=(0, 1), ylabel="share of rows")
        return model_styles

    return sheets.lay_out(sheets.even_parts(results.pairs), draw, (2.1, 1.6))
