"""A probe's answer after each token of a text."""

import html
from typing import Any

import polars as pl

from relprobe.report.palette import nth

_MAX_OPACITY = 150  # out of 255


class Trace(pl.DataFrame):
    """A table of tokens that a notebook shows as text, coloured by the probe's answer."""

    def _repr_html_(self, **_: Any) -> str:
        if "answer" not in self.columns:  # A probe for numbers has no answers to colour by.
            return super()._repr_html_()
        probability_columns = self.columns[2:]  # They follow `token` and `answer`.
        labels = [name.removeprefix("p_") for name in probability_columns]

        def highlighted(text: str, label: str, strength: float, tooltip: str = "") -> str:
            colour = nth(labels.index(label)).colour
            opacity = round(_MAX_OPACITY * strength)
            style = f"background:{colour}{opacity:02x};white-space:pre-wrap"
            title = html.escape(tooltip)
            return f'<span style="{style}" title="{title}">{html.escape(text)}</span>'

        spans = []
        for token, answer, *probs in self.iter_rows():
            chance = 1 / len(probs)
            confidence = (max(probs) - chance) / (1 - chance)
            tooltip = f"{answer} {max(probs):.2f}"
            spans.append(highlighted(token, answer, max(confidence, 0), tooltip))
        shown_labels = [label for label in labels if label in self["answer"]]
        legend = " ".join(highlighted(label, label, 1) for label in shown_labels)
        return (
            f"<p>{''.join(spans)}</p><p><small>{legend} The stronger the colour, the surer the "
            "answer. The probe was fitted on whole texts, and not on their starts.</small></p>"
        )
