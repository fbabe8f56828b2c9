"""Heatmaps of layer × attention head, for the methods with `per_head`."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from relprobe.report.figures import panels, sheets
from relprobe.report.formats import heading
from relprobe.report.palette import Style
from relprobe.report.results import Results, head_scores
from relprobe.scoring.targets import DISTRIBUTION, Numbers

_PANEL_SIZE = (3.4, 2.3)
_MAX_COLUMNS = 2
_MAX_LAYER_TICKS = 10
_MARK: dict[str, Any] = {"color": "#D55E00", "linestyle": "", "mec": "white", "mew": 0.5}
_KEPT: dict[str, Any] = _MARK | {
    "marker": ".",
    "markersize": 8,
    "label": "a layer's best on validation rows",
}
_BEST: dict[str, Any] = _MARK | {"marker": "*", "markersize": 10, "label": "the best of all layers"}


def _metric_of(scores: pl.DataFrame) -> str:
    """The metric in which these heads' shares are given."""
    has_r2 = Numbers.explained in scores and scores[Numbers.explained].is_not_null().any()
    return Numbers.explained if has_r2 else DISTRIBUTION.explained


def _heatmap(panel: Axes, scores: pl.DataFrame, highest: float) -> None:
    """Draw one method's test scores, and mark the heads that the validation rows chose."""
    metric = _metric_of(scores)
    layers = scores["layer"].unique().sort().to_list()
    scores = scores.with_columns(column=pl.col("layer").rank("dense") - 1)
    matrix = np.full((max(scores["head"]) + 1, len(layers)), np.nan)
    matrix[scores["head"], scores["column"]] = scores[metric]
    image = panel.imshow(
        matrix, "cividis", vmin=0, vmax=highest, origin="lower", aspect="auto", interpolation="none"
    )
    panel.figure.colorbar(image, ax=panel, extend="min", label=f"{heading(metric)} on test rows")

    kept = scores.filter("is_kept").sort("validation_kl", "layer")
    panel.plot(kept["column"][1:], kept["head"][1:], **_KEPT)
    panel.plot(kept["column"][0], kept["head"][0], **_BEST)
    step = math.ceil(len(layers) / _MAX_LAYER_TICKS)
    panel.set_xticks(range(0, len(layers), step), layers[::step])
    panel.yaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    panel.set(xlabel="layer", ylabel="head")
    panel.grid(False)


def heatmaps(scores_by_title: Mapping[str, pl.DataFrame]) -> list[Figure]:
    """A panel for each table of `head_scores`. All panels share one colour scale."""
    values = pl.concat(
        scores[_metric_of(scores)] for scores in scores_by_title.values()
    ).drop_nulls()
    highest = math.ceil(10 * max([0.1, *values])) / 10

    def draw(title: str, stack: Sequence[Axes]) -> dict[str, Style]:
        (panel,) = stack
        _heatmap(panel, scores_by_title[title], highest)
        panel.set_title(title)
        return {}

    titles = list(scores_by_title)
    figures = sheets.lay_out(sheets.even_parts(titles, _MAX_COLUMNS), draw, _PANEL_SIZE)
    for figure in figures:
        marks = figure.axes[0].lines
        figure.legend(handles=marks, loc="outside lower center", ncols=2, frameon=False)
    return figures


def layer_by_head(results: Results) -> list[Figure]:
    """A panel for each question and each method with `per_head`."""
    cells = [cell for cell in results.cells if results.settings[cell.method].per_head]
    scores = head_scores({cell: results.read(cell.target) for cell in cells})
    scores_by_title = {}
    for question in results.questions:
        for method in results.methods:
            rows = scores.filter(**question._asdict(), method=method)
            if len(rows):
                lines = (question.model, "/".join(question[1:]), method)
                scores_by_title[panels.wrapped(*lines, width=40)] = rows
    return heatmaps(scores_by_title)
