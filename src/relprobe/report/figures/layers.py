"""Metrics by layer: a column for each data set and query, and rows for each model."""

from collections.abc import Callable, Iterator, Sequence
from itertools import product

import polars as pl
from matplotlib.figure import Figure

from relprobe.cells import Question
from relprobe.report.figures import panels
from relprobe.report.formats import heading
from relprobe.report.palette import Style, nth
from relprobe.report.results import Results, of
from relprobe.verdicts import judge_answers

METRICS = ("f1_gt", "f1_llm", "kl")

Lines = Callable[[list[Question]], Iterator[tuple[str, pl.DataFrame, Style]]]
"""From a panel's paraphrases to its lines: a name, the rows and a style."""


def _flagged(name: str, results: Results, question: Question) -> str:
    """A model with one answer gives any probe a perfect F1, so a figure must say so itself."""
    settled = judge_answers(of(results.llm, question).row(0, named=True))
    return f"{name} ({settled[0]})".strip() if settled else name


def _by_layer(results: Results, metrics: Sequence[str], lines: Lines, one_legend: bool) -> Figure:
    rows = list(product(results.models, metrics))
    height = 1.55 if one_legend else 1.55 + 0.6 / len(metrics)
    figure, axes = panels.grid(len(rows), len(results.pairs), (2.1, height))
    shown: dict[str, Style] = {}
    for (row, (model, metric)), (column, pair) in product(
        enumerate(rows), enumerate(results.pairs)
    ):
        panel, asked = axes[row, column], results.paraphrases(model, pair)
        drawn = {
            n: style for n, data, style in lines(asked) if panels.curve(panel, data, metric, style)
        }
        shown |= drawn
        if not drawn:
            panels.blank(panel, "no labels" if metric == "f1_gt" else "does not apply")
        elif metric == "kl":
            panels.kl_axis(panel)
        else:
            panel.set_ylim(-0.02, 1.02)
        if drawn and not one_legend and metric == metrics[-1]:
            panels.legend(panel, {name: style for name, style in drawn.items() if name})
        depth = results.asked(asked[0])["model"]["depth"]
        panel.set_xlim(-0.03 * depth, 1.03 * depth)
        title = panels.pair_title(pair) if row == 0 else ""
        if one_legend and metric == metrics[0]:
            title = _flagged(title, results, asked[0])
        panel.set_title(title)
        panel.set_xlabel("layer" if metric == metrics[-1] else "")
        unit = ", nats" if metric == "kl" else ""
        panel.set_ylabel(
            panels.wrapped(model, heading(metric) + unit, width=20) if column == 0 else ""
        )
    if one_legend:
        panels.legend(figure, shown)
    return figure


def methods(results: Results) -> Figure:
    """Each method on the main paraphrase or, if it cannot run there, on the first it can."""
    look = {method: results.styles[method] for method in results.probes}

    def lines(asked: list[Question]) -> Iterator[tuple[str, pl.DataFrame, Style]]:
        for method, style in look.items():
            for question in asked:
                if len(rows := of(results.metrics, question).filter(method=method)):
                    other = "" if question == asked[0] else f" ({question.paraphrase})"
                    yield method + other, rows, panels.style_for(rows, style)
                    break

    return _by_layer(results, METRICS, lines, one_legend=True)


def _by_paraphrase(results: Results, metrics: Sequence[str], chosen: list[str]) -> Figure:
    """A colour for each paraphrase. A second method is dashed."""
    if not chosen:
        return panels.notice("This study has no method that this figure shows.")

    def lines(asked: list[Question]) -> Iterator[tuple[str, pl.DataFrame, Style]]:
        for (second, method), (index, question) in product(enumerate(chosen[:2]), enumerate(asked)):
            rows = of(results.metrics, question).filter(method=method)
            yield (
                "" if second else _flagged(question.paraphrase, results, question),
                rows,
                nth(index)._replace(dashed=second > 0),
            )

    figure = _by_layer(results, metrics, lines, one_legend=False)
    panels.legend(figure, {name: Style("black", "", i > 0) for i, name in enumerate(chosen[:2])})
    return figure


def _main_probes(results: Results) -> list[str]:
    """KL-RP in either recipe or, in a study without it, the first other probe."""
    real = [method for method in results.probes if method not in results.nulls]
    return [method for method in real if method in results.of_kind("klrp", "adam")] or real[:1]


def paraphrases(results: Results) -> Figure:
    return _by_paraphrase(results, ["f1_llm"], _main_probes(results))


def all_paraphrases(results: Results) -> Figure:
    return _by_paraphrase(results, METRICS, _main_probes(results))


def svm(results: Results) -> Figure:
    return _by_paraphrase(results, ["f1_gt", "f1_llm"], results.of_kind("svm"))


def overview(rows: pl.DataFrame, styles: dict[str, Style]) -> Figure:
    """One question's KL explained and F1(LLM) by layer, for each method in the rows."""
    figure, axes = panels.grid(1, 2, (3.2, 1.9))
    drawn: dict[str, Style] = {}
    for panel, metric in zip(axes[0], ("kl_explained", "f1_llm"), strict=True):
        for method, style in styles.items():
            style = panels.style_for(own := rows.filter(method=method), style)
            drawn |= {method: style} if panels.curve(panel, own, metric, style) else {}
        panel.set(xlabel="layer", ylabel=heading(metric), ylim=(-0.25, 1.02))
    panels.legend(figure, drawn)
    return figure
