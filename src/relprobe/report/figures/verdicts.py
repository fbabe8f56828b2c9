"""The curves behind each verdict."""

from typing import Any

import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from relprobe.report.figures import panels
from relprobe.report.formats import heading
from relprobe.report.palette import Style
from relprobe.report.results import Results, of

_FLOOR = -0.25
_MOST_COLUMNS = 5
_CHOSEN = {"the verdict's layer": Style("0.8", "")}


def _by_layer(
    panel: Axes, rows: pl.DataFrame, metric: str, styles: dict[str, Style], layer: int
) -> dict[str, Style]:
    drawn: dict[str, Style] = {}
    panel.axvline(layer, color="0.8", linewidth=2.5, zorder=1)
    for method, style in styles.items():
        style = panels.style_for(own := rows.filter(method=method), style)
        drawn |= {method: style} if panels.curve(panel, own, metric, style) else {}
    panels.floor_at(panel, _FLOOR if metric == "kl_explained" else -0.02)
    panel.set_xlabel("layer")
    return drawn


def overview(
    rows: pl.DataFrame, styles: dict[str, Style], verdict: dict[str, Any], learning: pl.DataFrame
) -> Figure:
    """One question: KL explained and F1(LLM) by layer, and the learning curve."""
    figure, ((*by_layer, by_rows),) = panels.grid(1, 3, (2.4, 1.7))
    drawn: dict[str, Style] = {}
    for panel, metric in zip(by_layer, ("kl_explained", "f1_llm"), strict=True):
        drawn |= _by_layer(panel, rows, metric, styles, verdict["layer"])
        panel.set_ylabel(heading(metric))
    if panels.curve(by_rows, learning, "kl_explained", styles[verdict["method"]], "rows"):
        by_rows.set_xscale("log", base=2)
        by_rows.set_xticks(learning["rows"], [f"{rows:,}" for rows in learning["rows"]])
        panels.floor_at(by_rows, _FLOOR)
    by_rows.set(xlabel="training rows", ylabel=heading("kl_explained"))
    panels.legend(figure, drawn | _CHOSEN)
    return figure


def explained(results: Results) -> Figure:
    """A panel for each question: the judged probe, its controls, and its kin on other tokens."""
    judged = [cell.method for cell in results.controls]
    look = {
        m: style for m, style in results.styles.items() if m in (*judged, *results.of_kind("klrp"))
    }
    cases = list(zip(results.questions, results.judged["verdicts"], strict=True))
    columns = min(_MOST_COLUMNS - (len(cases) % _MOST_COLUMNS > 0 == len(cases) % 4), len(cases))
    figure, axes = panels.grid(-(-len(cases) // columns), columns, (2.0, 1.8))
    drawn: dict[str, Style] = {}
    for panel, (question, verdict) in zip(axes.flat, cases, strict=False):
        drawn |= _by_layer(
            panel, of(results.all_metrics, question), "kl_explained", look, verdict["layer"]
        )
        asked = f"{question.paraphrase}: {verdict['verdict']}"
        panel.set_title(
            panels.wrapped(question.model, " ".join(dict.fromkeys(question[1:3])), asked)
        )
    for panel in axes.flat[len(cases) :]:
        panel.set_visible(False)
    for panel in axes[:, 0]:
        panel.set_ylabel(heading("kl_explained"))
    panels.legend(figure, drawn | _CHOSEN)
    return figure
