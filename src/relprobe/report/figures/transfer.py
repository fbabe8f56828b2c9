"""Heatmaps of transfer, one for each set of a model's questions that share their labels."""

from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import numpy as np
import seaborn
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from relprobe.config.values import fold
from relprobe.report.figures import panels, sheets
from relprobe.report.formats import heading
from relprobe.report.palette import Style
from relprobe.report.results import Results, source_question, target_question
from relprobe.report.standing import flagged
from relprobe.storage.paths import Question

# These are numbers of questions along one side of a heatmap.
_MAX_SIDE_BY_SIDE = 5
_MAX_ANNOTATED = 14
_MAX_IN_HEATMAP = 40

# These lengths are in inches.
_SQUARE = 0.36
_MAX_SIDE = 5.0
_NAMES_WIDTH = 3.0
_TITLE_HEIGHT = 0.7

_LOWEST_ANNOTATION = -9  # A lower value might not fit a heatmap's square.


class _Heatmap(NamedTuple):
    sources: Sequence[Question]
    targets: Sequence[Question]
    metric: str
    has_names: bool


def _with_same_labels(results: Results) -> list[list[Question]]:
    """The sets of two or more questions among which a probe can transfer."""
    questions_by_labels: dict[tuple[str, str, frozenset[str]], list[Question]] = {}
    for question in results.questions:
        labels = frozenset(map(fold, results.asked(question)["labels"]))
        key = (question.model, results.target(question).name, labels)
        questions_by_labels.setdefault(key, []).append(question)
    return [questions for questions in questions_by_labels.values() if len(questions) > 1]


def _annotation(value: float | None) -> str:
    if value is None:
        return ""
    return f"{value:z.2f}" if value >= _LOWEST_ANNOTATION else f"<{_LOWEST_ANNOTATION}"


def _nothing_to_show() -> list[Figure]:
    figure, axes = panels.grid(1, 1, (4.0, 0.1))
    axes[0, 0].set_axis_off()
    panels.blank(axes[0, 0], "No two questions of one model share their labels.")
    return [figure]


def transfer(results: Results) -> list[Figure]:
    """The judged probe's transfer, with a row for each source and a column for each target."""
    question_sets = _with_same_labels(results)
    if not question_sets:
        return _nothing_to_show()
    table = results.transfer_at_verdicts().filter(method=results.probe)
    scores = {(source_question(row), target_question(row)): row for row in table.to_dicts()}
    metrics_by_target = {
        "answers": ["kl_explained", "auroc_llm"],
        "numbers": ["r2", "rank_correlation"],
    }
    if "auroc_gt" in table and table["auroc_gt"].is_not_null().any():
        metrics_by_target["answers"].append("auroc_gt")

    def metrics_of(questions: list[Question]) -> list[str]:
        return metrics_by_target[results.target(questions[0]).name]

    number_of = {
        question: number
        for questions in question_sets
        for number, question in enumerate(questions, start=1)
    }
    longest_side = min(_MAX_IN_HEATMAP, max(map(len, question_sets)))
    is_annotated = longest_side <= _MAX_ANNOTATED

    def row_label(source: Question) -> str:
        layer = results.verdict(source)["layer"]
        name = flagged(panels.short_name(source), results, source, one_sided=False)
        return f"{name}, layer {layer}  {number_of[source]:2}"

    def draw(heatmap: _Heatmap, stack: Sequence[Axes]) -> dict[str, Style]:
        (panel,) = stack
        sources, targets, metric, has_names = heatmap
        values = [scores.get(pair, {}).get(metric) for pair in product(sources, targets)]
        matrix = np.array(values, np.float64).reshape(len(sources), len(targets))
        annotations = [_annotation(value) for value in values]
        seaborn.heatmap(
            matrix,
            vmin=0,
            vmax=1,
            cmap="cividis",
            annot=np.reshape(annotations, matrix.shape) if is_annotated else None,
            fmt="",
            annot_kws={"fontsize": 7},
            xticklabels=False,
            yticklabels=False,
            cbar=not is_annotated,
            cbar_kws={"shrink": 0.5, "extend": "min"},
            ax=panel,
        )
        panel.grid(False)
        column_labels = [str(number_of[target]) for target in targets]
        row_labels = [row_label(s) if has_names else str(number_of[s]) for s in sources]
        rotation = 0 if is_annotated else 90
        panel.set_xticks(np.arange(len(targets)) + 0.5, column_labels, rotation=rotation)
        panel.set_yticks(np.arange(len(sources)) + 0.5, row_labels)
        panel.tick_params(pad=0)
        title = f"{sources[0].model}, {results.probe}\n{heading(metric)}"
        panel.set(title=title, xlabel="applied to", ylabel="fitted on")
        return {}

    is_side_by_side = longest_side <= _MAX_SIDE_BY_SIDE
    rows_of_heatmaps = []
    for questions in question_sets:
        for sources, targets in product(sheets.even_parts(questions, _MAX_IN_HEATMAP), repeat=2):
            heatmaps = [
                _Heatmap(sources, targets, metric, has_names=index == 0 or not is_side_by_side)
                for index, metric in enumerate(metrics_of(questions))
            ]
            rows_of_heatmaps += [heatmaps] if is_side_by_side else [[each] for each in heatmaps]
    n_columns = max(map(len, rows_of_heatmaps))
    side = min(_MAX_SIDE, _SQUARE * max(3, longest_side))
    size = (side + _NAMES_WIDTH / n_columns, side + _TITLE_HEIGHT)
    return sheets.lay_out(rows_of_heatmaps, draw, size)
