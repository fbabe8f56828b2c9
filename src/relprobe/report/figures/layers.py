"""Metrics by layer: a column for each data set and query, and rows for each model."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from relprobe.errors import InputError
from relprobe.report.figures import panels, sheets
from relprobe.report.formats import explained_heading, heading
from relprobe.report.palette import KL_EXPLAINED_FLOOR, N_COLOURS, Style, nth
from relprobe.report.results import Pair, Results, for_question, pair_of
from relprobe.report.standing import flagged
from relprobe.scoring.targets import Numbers
from relprobe.storage.paths import Question

METRICS = ("f1_gt", "f1_llm", "kl")


class _Column(NamedTuple):
    """A column of panels, which shows some paraphrases of a pair."""

    pair: Pair
    paraphrases: tuple[str, ...]


class _Line(NamedTuple):
    name: str
    """The name in the legend. A panel's legend leaves out a line whose name is empty."""
    rows: pl.DataFrame
    style: Style


_LinesOf = Callable[[list[Question]], Iterator[_Line]]
"""Takes the questions of a panel, and yields its lines."""


def _draw_lines(panel: Axes, lines: Iterator[_Line], metric: str) -> dict[str, Style]:
    """Draw the lines that have this metric, and return their styles by name."""
    drawn = {}
    for line in lines:
        if panels.curve(panel, line.rows, metric, line.style):
            drawn[line.name] = line.style
    if not drawn:
        panels.blank(panel, "no labels" if metric == "f1_gt" else "does not apply")
    elif metric == "kl":
        panels.kl_axis(panel)
    elif metric in ("kl_explained", "r2", "rank_correlation"):
        panels.floor_at(panel, KL_EXPLAINED_FLOOR)
    elif metric == "mae":
        panel.set_ylim(bottom=0)
    else:
        panel.set_ylim(*panels.UNIT_RANGE)
    return drawn


def _y_label(metric: str, method: str) -> str:
    label = heading(metric)
    if method:
        label += f" of {method}"
    if metric == "kl":
        label += ", in nats"
    return panels.wrapped(label, width=22)


def _by_layer(
    results: Results,
    metrics: Sequence[str],
    lines_of: _LinesOf,
    columns: Sequence[_Column],
    method: str = "",
    sheet_legend: dict[str, Style] | None = None,
) -> list[Figure]:
    """Panels for each model, column and metric. `method` is named on the vertical axes.

    Without a `sheet_legend`, a column has one paraphrase, and the sheet's legend names its lines.
    With one, the lines are paraphrases, and are named below each model's last panel.
    """

    def questions_in(model: str, column: _Column) -> list[Question]:
        asked = results.paraphrases(model, column.pair)
        return [question for question in asked if question.paraphrase in column.paraphrases]

    def draw(questions: list[Question], stack: Sequence[Axes]) -> dict[str, Style]:
        first = questions[0]
        depth = results.depth(first)
        drawn: dict[str, Style] = {}
        for panel, metric in zip(stack, metrics, strict=True):
            drawn |= _draw_lines(panel, lines_of(questions), metric)
            panel.set(xlim=(-0.03 * depth, 1.03 * depth), ylabel=_y_label(metric, method))
        title = [first.model, panels.pair_name(pair_of(first))]
        if sheet_legend is None:
            title.append(flagged(first.paraphrase, results, first))
        else:
            panels.legend(stack[-1], {name: style for name, style in drawn.items() if name})
        stack[0].set_title(panels.wrapped(*title))
        stack[-1].set_xlabel("layer")
        return drawn if sheet_legend is None else sheet_legend

    rows = [
        [questions_in(model, column) or None for column in columns_of_row]
        for columns_of_row in sheets.even_parts(columns)
        for model in results.models
    ]
    legend_height = 0.3 if sheet_legend is None else 0.9
    size = (2.1, 1.55 + legend_height / len(metrics))
    return sheets.lay_out([row for row in rows if any(row)], draw, size, len(metrics))


def _column_of(question: Question) -> _Column:
    return _Column(pair_of(question), (question.paraphrase,))


def _method_columns(results: Results) -> list[_Column]:
    """The columns of the paraphrases that are the first of their pair on which some method runs.

    That is the main paraphrase, unless the method cannot run on it.
    """
    first_columns: dict[tuple[str, Pair], _Column] = {}
    for cell in results.cells:
        column = _column_of(cell.question)
        first_columns.setdefault((cell.method, column.pair), column)
    all_columns = dict.fromkeys(_column_of(question) for question in results.questions)
    if not first_columns:  # No selected method can run on any of these questions.
        return list(all_columns)
    return [column for column in all_columns if column in first_columns.values()]


def methods(results: Results) -> list[Figure]:
    return _by_method(results.predicting("answers"), METRICS)


def numbers(results: Results) -> list[Figure]:
    return _by_method(results.predicting(Numbers.name), Numbers.compared)


def _by_method(results: Results, metrics: Sequence[str]) -> list[Figure]:
    """A figure in which each panel compares the methods on the answers to one paraphrase."""

    def lines_of(questions: list[Question]) -> Iterator[_Line]:
        for method in results.probes:
            rows = results.method_metrics(questions[0], method)
            if not rows.is_empty():
                yield _Line(method, rows, panels.style_for(rows, results.styles[method]))

    return _by_layer(results, metrics, lines_of, _method_columns(results))


def controls(results: Results) -> list[Figure]:
    """KL explained on the test rows, with a panel for each question.

    It shows the judged probe, its controls, and the `klrp` probes on other representations.
    """
    linear_probes = results.of_kind("klrp", "least-squares")
    shown_methods = {cell.method for cell in results.controls} | set(linear_probes)

    def lines_of(question: Question) -> Iterator[_Line]:
        scores = for_question(results.all_metrics, question)
        for method, style in results.styles.items():
            rows = scores.filter(method=method)
            if method in shown_methods:
                yield _Line(method, rows, panels.style_for(rows, style))

    def draw(question: Question, stack: Sequence[Axes]) -> dict[str, Style]:
        (panel,) = stack
        paraphrase = flagged(question.paraphrase, results, question, one_sided=False)
        title = panels.wrapped(question.model, panels.pair_name(pair_of(question)), paraphrase)
        metric = results.target(question).explained
        panel.set(title=title, xlabel="layer", ylabel=explained_heading(results.explained_metrics))
        return _draw_lines(panel, lines_of(question), metric)

    return sheets.lay_out(sheets.even_parts(results.questions), draw, (2.1, 1.8))


def _paraphrase_names(results: Results, pair: Pair) -> list[str]:
    """The paraphrases of a pair that any model is asked."""
    names = [question.paraphrase for question in results.questions if pair_of(question) == pair]
    return list(dict.fromkeys(names))


def _paraphrase_style(results: Results, question: Question) -> Style:
    """The style of a paraphrase. It is the same for all models, even if one skips a paraphrase."""
    return nth(_paraphrase_names(results, pair_of(question)).index(question.paraphrase))


def _by_paraphrase(
    results: Results, metrics: Sequence[str], method_names: list[str]
) -> list[Figure]:
    """A figure with a colour for each paraphrase. The first method is solid, a second is dashed."""
    if not method_names:
        raise InputError(f"The study `{results.name}` has no method that this figure shows.")
    results = results.predicting("answers")
    solid_method = method_names[0]
    dashed_method = method_names[1] if len(method_names) > 1 else None

    def lines_of(questions: list[Question]) -> Iterator[_Line]:
        for question in questions:
            rows = results.method_metrics(question, solid_method)
            style = _paraphrase_style(results, question)
            yield _Line(flagged(question.paraphrase, results, question), rows, style)
        if dashed_method is not None:
            for question in questions:
                rows = results.method_metrics(question, dashed_method)
                style = _paraphrase_style(results, question)
                yield _Line("", rows, style._replace(dashed=True))

    if dashed_method is None:
        method_on_axis = solid_method
        method_styles = {}
    else:
        method_on_axis = ""
        method_styles = {
            f"solid: {solid_method}": Style("0.4", ""),
            f"dashed: {dashed_method}": Style("0.4", "", dashed=True),
        }
    # A panel holds no more paraphrases than there are colours.
    columns = [
        _Column(pair, tuple(names))
        for pair in results.pairs
        for names in sheets.even_parts(_paraphrase_names(results, pair), N_COLOURS)
    ]
    return _by_layer(results, metrics, lines_of, columns, method_on_axis, method_styles)


def _main_probes(results: Results) -> list[str]:
    """KL-RP in either recipe or, in a study without it, the first other probe.

    A baseline is returned only if the study has nothing else.
    """
    probes = [method for method in results.probes if method not in results.nulls]
    klrp_probes = [method for method in probes if method in results.of_kind("klrp", "adam")]
    return klrp_probes or probes[:1] or results.probes[:1]


def paraphrases(results: Results) -> list[Figure]:
    return _by_paraphrase(results, ["f1_llm"], _main_probes(results))


def all_paraphrases(results: Results) -> list[Figure]:
    return _by_paraphrase(results, METRICS, _main_probes(results))


def svm(results: Results) -> list[Figure]:
    return _by_paraphrase(results, ["f1_gt", "f1_llm"], results.of_kind("svm"))
