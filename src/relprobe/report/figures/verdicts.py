"""Figures of the curves behind the verdicts, which come from the verdicts' own folds."""

from collections.abc import Sequence

import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from relprobe.report.figures import panels, sheets
from relprobe.report.formats import explained_heading, heading
from relprobe.report.palette import KL_EXPLAINED_FLOOR, SHARES, VERDICT_POINT, Style, series_styles
from relprobe.report.results import Results, frame, pair_of
from relprobe.report.standing import UNINFORMATIVE, share_as_row
from relprobe.scoring.targets import DISTRIBUTION
from relprobe.storage.paths import Question
from relprobe.storage.stamps import Record

_PANEL_SIZE = (2.1, 1.8)
_PROBE = SHARES["explained"]


def _nothing_to_explain(panel: Axes) -> None:
    """Leave a panel empty, since scores on unanswered or collapsed questions are not results."""
    panels.blank(panel, "the answers leave\nnothing to find")
    panel.set(xticks=[], yticks=[])


def _explained_by_layer(panel: Axes, verdict: Record) -> dict[str, Style]:
    """Draw the probe's curve, the baselines, and the number that the verdict gives."""
    panel.set(xlabel="layer", ylabel=heading(verdict["metric"]))
    if verdict["verdict"] in UNINFORMATIVE:
        _nothing_to_explain(panel)
        return {}
    panels.curve(panel, frame(verdict["by_layer"]), "kl_explained", _PROBE.style)
    drawn = {_PROBE.name: _PROBE.style}
    for column, share in SHARES.items():
        if share == _PROBE:
            continue
        style = share.style._replace(marker="", dashed=True)
        layerless = frame([{"layer": None, **share_as_row(verdict, column)}])
        if panels.curve(panel, layerless, "kl_explained", style):
            drawn[share.name] = style
    if verdict["explained"] is not None:
        panels.point(panel, verdict["layer"], verdict["explained"], VERDICT_POINT.style)
        drawn[VERDICT_POINT.name] = VERDICT_POINT.style
    panels.floor_at(panel, KL_EXPLAINED_FLOOR)
    return drawn


def _learning_curve(panel: Axes, learning: pl.DataFrame, metric: str) -> None:
    if panels.curve(panel, learning, "kl_explained", _PROBE.style, x="rows"):
        panel.set_xscale("log", base=2)
        panel.set_xticks(learning["rows"], [f"{count:,}" for count in learning["rows"]])
        panels.floor_at(panel, KL_EXPLAINED_FLOOR)
    panel.set(xlabel="training rows", ylabel=heading(metric))


def overview(verdict: Record, learning: pl.DataFrame) -> Figure:
    """The figure for one question: KL explained and F1(LLM) by layer, and the learning curve."""
    has_answers = verdict["metric"] == DISTRIBUTION.explained
    figure, axes = panels.grid(1, 3 if has_answers else 2, (2.4, 1.7))
    kl_panel, *f1_panels, learning_panel = axes[0]
    drawn = _explained_by_layer(kl_panel, verdict)
    if verdict["verdict"] in UNINFORMATIVE:
        for panel in (*f1_panels, learning_panel):
            panel.set_visible(False)
        return figure
    for panel in f1_panels:
        panels.curve(panel, frame(verdict["by_layer"]), "answer_f1", _PROBE.style)
        f1_label = "F1 of the centred answers" if verdict["one_sided"] else heading("f1_llm")
        panel.set(xlabel="layer", ylabel=f1_label, ylim=panels.UNIT_RANGE)
    _learning_curve(learning_panel, learning, verdict["metric"])
    panels.legend(figure, drawn)
    return figure


def explained(results: Results) -> list[Figure]:
    """KL explained by layer, with a panel for each question."""

    def draw(question: Question, stack: Sequence[Axes]) -> dict[str, Style]:
        (panel,) = stack
        verdict = results.verdict(question)
        title = panels.wrapped(
            question.model,
            panels.pair_name(pair_of(question)),
            f"{question.paraphrase}: {verdict['verdict']}",
        )
        drawn = _explained_by_layer(panel, verdict)
        panel.set(title=title, ylabel=explained_heading(results.explained_metrics))
        return drawn

    return sheets.lay_out(sheets.even_parts(results.questions), draw, _PANEL_SIZE)


def models_by_depth(results: Results) -> list[Figure]:
    """The models' curves over each other, with a panel for each data set, query and paraphrase."""
    model_styles = series_styles(results.models)

    def draw(questions: list[Question], stack: Sequence[Axes]) -> dict[str, Style]:
        (panel,) = stack
        drawn = {}
        for question in questions:
            if results.verdict(question)["verdict"] in UNINFORMATIVE:
                continue
            style = model_styles[question.model]
            if panels.curve(panel, results.by_depth(question), "kl_explained", style, x="depth"):
                drawn[question.model] = style
        panels.floor_at(panel, KL_EXPLAINED_FLOOR)
        panel.set(
            title=panels.wrapped(panels.pair_name(pair_of(questions[0])), questions[0].paraphrase),
            xlabel="relative depth",
            xlim=(-0.03, 1.03),
            xticks=[0, 0.25, 0.5, 0.75, 1],
            ylabel=explained_heading(results.explained_metrics),
        )
        panel.xaxis.set_major_formatter("{x:g}")
        if not drawn:
            _nothing_to_explain(panel)
        return drawn

    return sheets.lay_out(sheets.even_parts(results.across_models()), draw, _PANEL_SIZE)
