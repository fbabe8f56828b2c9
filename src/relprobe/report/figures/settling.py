"""When is the answer settled? What a probe explains before the reply, and along it."""

from collections.abc import Sequence

import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from relprobe.report.figures import panels, sheets
from relprobe.report.formats import heading
from relprobe.report.palette import KL_EXPLAINED_FLOOR, SHARES, Style
from relprobe.report.replies import settling_curve
from relprobe.report.results import Results, pair_of
from relprobe.report.standing import UNINFORMATIVE
from relprobe.storage.paths import Question

_PANEL_SIZE = (2.3, 1.8)
_CURVES = {"explained": "probe", "words_explained": "n-grams of the text and the reply so far"}


def _draw(panel: Axes, curve: pl.DataFrame) -> dict[str, Style]:
    drawn = {}
    for column, name in _CURVES.items():
        style = SHARES[column].style
        if panels.curve(panel, curve, column, style, x="share_of_reply"):
            drawn[name] = style
    shares = curve["share_of_reply"].to_list()
    panel.set_xticks(shares, [f"{share:.0%}" if share else "before" for share in shares])
    panel.set(xlabel="share of the reply", ylabel=heading("kl_explained"))
    panels.floor_at(panel, KL_EXPLAINED_FLOOR)
    return drawn


def of_one_question(curve: pl.DataFrame) -> Figure:
    figure, axes = panels.grid(1, 1, _PANEL_SIZE)
    panels.legend(figure, _draw(axes[0, 0], curve))
    return figure


def settling(results: Results) -> list[Figure]:
    """A panel for each question that has replies."""

    def draw(question: Question, stack: Sequence[Axes]) -> dict[str, Style]:
        (panel,) = stack
        pair_name = panels.pair_name(pair_of(question))
        panel.set_title(panels.wrapped(question.model, pair_name, question.paraphrase))
        if results.verdict(question)["verdict"] in UNINFORMATIVE:
            panels.blank(panel, "the answers leave\nnothing to find")
            panel.set(xticks=[], yticks=[], ylabel=heading("kl_explained"))
            return {}
        return _draw(panel, settling_curve(results, question))

    return sheets.lay_out(sheets.even_parts(results.questions_with_replies), draw, _PANEL_SIZE)
