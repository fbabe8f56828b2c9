"""Recall, and the false-positive rate that is reached, against the rate that a threshold is for."""

from collections.abc import Sequence

import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from relprobe.report.figures import panels, sheets
from relprobe.report.palette import Style, series_styles
from relprobe.report.recall import applied_to, detecting_questions
from relprobe.report.results import Results, frame
from relprobe.scoring.detection import CURVE_RATES
from relprobe.storage.paths import Question

_DIAGONAL = Style("#555555", "", dashed=True)
_RATE_TICKS = (0.001, 0.01, 0.05, 0.5)
_REACHED_TICKS = (0, 0.01, 0.05, 0.2, 1)
_LINEAR_BELOW = 0.01  # The axis of the rate reached is linear near 0, which is a common value.
_MARGIN_FACTOR = 1.3


def _percent(rate: float) -> str:
    return f"{100 * rate:g}%"


def _points(results: Results, question: Question) -> pl.DataFrame:
    """The curves of the verdict's probe, each with its name in `applied_to`."""
    probe = results.best(question).target
    return frame(
        [
            point | {"applied_to": applied_to(question, point)}
            for point in results.recall_curves
            if point["probe"] == probe
        ]
    )


def recall(results: Results) -> list[Figure]:
    """A column for each question, with a line for each set of rows that its probe is applied to."""
    points = {question: _points(results, question) for question in detecting_questions(results)}
    names = dict.fromkeys(name for table in points.values() for name in table["applied_to"])
    styles = series_styles(list(names))

    def draw(question: Question, stack: Sequence[Axes]) -> dict[str, Style]:
        recall_panel, rate_panel = stack
        rows = points[question]
        is_too_few = pl.col("threshold").is_null()
        reachable_rates = rows.filter(~is_too_few)["rate"].to_list() or list(CURVE_RATES)
        limits = (min(reachable_rates) / _MARGIN_FACTOR, max(CURVE_RATES) * _MARGIN_FACTOR)
        for panel, metric in zip(stack, ("recall", "fpr"), strict=True):
            is_drawn = [
                panels.curve(panel, rows.filter(applied_to=name), metric, style, x="rate")
                for name, style in styles.items()
            ]
            if not any(is_drawn):
                panels.blank(panel, "too few rows")
            panel.set_xscale("log")
            panel.set_xticks(_RATE_TICKS, map(_percent, _RATE_TICKS))
            panel.xaxis.set_minor_locator(NullLocator())
            panel.set_xlim(*limits)
        rate_panel.plot(CURVE_RATES, CURVE_RATES, "--", color=_DIAGONAL.colour, linewidth=0.8)
        rate_panel.set_yscale("symlog", linthresh=_LINEAR_BELOW, linscale=0.5)
        rate_panel.set_yticks(_REACHED_TICKS, map(_percent, _REACHED_TICKS))
        rate_panel.yaxis.set_minor_locator(NullLocator())
        rate_panel.set(
            xlabel="false-positive rate asked for",
            ylabel="rate reached",
            ylim=(-0.001, _MARGIN_FACTOR),
        )
        probe_name = f"{results.probe}, layer {results.best(question).layer}"
        title = panels.wrapped(question.model, panels.short_name(question), probe_name, width=40)
        recall_panel.set(title=title, ylabel="recall", ylim=panels.UNIT_RANGE)
        return styles | {"the rate holds exactly": _DIAGONAL}

    return sheets.lay_out(sheets.even_parts(list(points)), draw, (2.6, 1.9), n_stacked=2)
