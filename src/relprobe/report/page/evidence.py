"""What a row of the overview opens: the evidence for the verdict on one question."""

from typing import NamedTuple

import numpy as np
import polars as pl

from relprobe.analysis.verdicts.findings import MIN_STRONG_EXPLAINED, THRESHOLDS
from relprobe.report import replies, standing
from relprobe.report.comparisons import VERDICT_LAYER
from relprobe.report.formats import Table, heading, shown
from relprobe.report.page import charts
from relprobe.report.palette import SHARES, VERDICT_POINT
from relprobe.report.results import Results, for_question
from relprobe.scoring.targets import Numbers
from relprobe.storage.paths import Question
from relprobe.storage.stamps import Record

# The question that each finding answers, and the measure that decides it.
_FINDINGS = {
    "reads_answer": (
        "Does the probe predict the likeliest answer?",
        "gain in F1 over chance and the controls",
    ),
    "reads_distribution": (
        "Does it predict the whole distribution?",
        "ratio of its {explained} to that on a planted relation",
    ),
    "beyond_words": ("Does it add to n-grams?", "gain in {explained}"),
    "beyond_label": ("Does it add to the label?", "gain in {explained}"),
    "linear_enough": ("Is a linear probe enough?", "non-linear probe's gain in {explained}"),
}
_FINDINGS_FOR_NUMBERS = _FINDINGS | {
    "reads_answer": (
        "Does the probe predict the numbers better than chance?",
        "gain in {explained} over the controls",
    ),
    "reads_distribution": (
        "Does it predict them closely?",
        "ratio of its {explained} to that on a planted relation",
    ),
}
_GAINS_IN_SHARE = ("beyond_words", "beyond_label", "linear_enough")
_DISAGREEMENT_ROWS = 8
_PROBE = SHARES["explained"]


class Finding(NamedTuple):
    question: str
    outcome: str
    measure: str
    estimate: str
    rule: str


class Control(NamedTuple):
    """A cell with which the judged probe is compared on the test rows."""

    method: str
    target: str
    explained: str
    gain: str
    """How much more the judged probe explains."""


class Scores(NamedTuple):
    findings: list[Finding]
    charts: list[charts.Chart]


class Evidence(NamedTuple):
    asked: Record
    """The provenance of the model's answers."""
    model_scores: Record
    controls: list[Control]
    disagreements: Table
    scores: Scores | None
    """`None` if the model's answers leave a probe nothing to find."""
    replies: replies.ShownReplies | None


def _rule(name: str, verdict: Record) -> str:
    """The condition under which a finding is `yes`."""
    threshold = format(THRESHOLDS[name], ".0%" if name in _GAINS_IN_SHARE else "g")
    if name == "linear_enough":
        bend_gain = standing.difference_text(verdict, "planted_bend_gain")
        return f"below {threshold}, and its gain on a planted bend, {bend_gain}, above that"
    if name == "reads_distribution":
        return (
            f"above {threshold}, the first finding is yes, and the probe's own share is above "
            f"{MIN_STRONG_EXPLAINED:.0%}"
        )
    return f"above {threshold}"


def _findings(verdict: Record) -> list[Finding]:
    findings = []
    wordings = _FINDINGS_FOR_NUMBERS if verdict["metric"] == Numbers.explained else _FINDINGS
    for name, (question, measure_template) in wordings.items():
        measure = measure_template.format(explained=heading(verdict["metric"]))
        if outcome := verdict[name]:
            # The interval is stored under the finding's name, and the estimate under a longer one.
            scores = verdict | {name: verdict[f"{name}_estimate"]}
            as_text = standing.difference_text if name in _GAINS_IN_SHARE else shown
            estimate = as_text(scores, name)
            findings.append(Finding(question, outcome, measure, estimate, _rule(name, verdict)))
    return findings


def _layer_chart(verdict: Record, depth: int) -> charts.Chart:
    scale = charts.Scale(0, depth)
    by_layer = verdict["by_layer"]
    positions = [scale(row["layer"]) for row in by_layer]
    curves = [
        charts.flat_line(share.name, share.style, standing.share_as_row(verdict, column))
        for column, share in SHARES.items()
        if share != _PROBE and verdict[column] is not None
    ]
    curves.append(charts.curve(_PROBE.name, _PROBE.style, positions, by_layer))
    number = standing.share_as_row(verdict, "explained")
    curves.append(charts.curve(*VERDICT_POINT, [scale(verdict["layer"])], [number]))
    title = f"{heading(verdict['metric'])} by layer"
    return charts.Chart(title, "layer", charts.layer_ticks(depth), curves)


def _disagreements(results: Results, question: Question) -> Table:
    """The test rows on which the probe's KL from the model is largest."""
    best_cell = results.best(question)
    rows = results.rows_of(best_cell)
    predicted = results.predictions(best_cell)
    kl = rows.target.kl_rows(rows.test.values, predicted)
    worst = np.argsort(-kl, kind="stable")[:_DISAGREEMENT_ROWS]
    worst_rows = rows.test[worst]
    answers = results.answer_words(question)

    def top_answers(probs: np.ndarray) -> list[str]:
        return [f"{answers[row.argmax()]} ({row.max():.2f})" for row in probs]

    def numbers(values: np.ndarray) -> list[str]:
        return [", ".join(f"{number:.4g}" for number in row) for row in values]

    if isinstance(rows.target, Numbers):
        columns: dict[str, object] = {
            "true": numbers(worst_rows.values),
            "probe": numbers(predicted[worst]),
        }
    else:
        columns = {
            "label": [answers[label] if label >= 0 else None for label in worst_rows.labels],
            "model": top_answers(worst_rows.probs),
            "probe": top_answers(np.exp(predicted[worst])),
            "kl": kl[worst],
        }
    table = pl.DataFrame(
        {"id": worst_rows.ids, "context": rows.texts(worst_rows).tolist(), **columns}
    )
    if not results.show_texts:
        table = table.drop("context")
    return Table(best_cell.target, table)


def _controls(results: Results, question: Question) -> list[Control]:
    """The judged probe's cell at the verdict's layer, and the cells of its controls."""
    verdict = results.verdict(question)
    is_informative = verdict["verdict"] not in standing.UNINFORMATIVE
    at_layer = pl.col("layer").is_null() | (pl.col("layer") == verdict["layer"])
    cells = for_question(results.control_metrics, question).filter(at_layer)
    gains = for_question(results.comparisons, question).filter(
        between="methods", basis=VERDICT_LAYER, method=results.probe, metric=verdict["metric"]
    )
    gain_over = {
        row["against"]: standing.difference_text(row, "difference") for row in gains.to_dicts()
    }
    return [
        Control(
            method=cell["method"],
            target=cell["target"],
            explained=standing.percent(cell, verdict["metric"]) if is_informative else "–",
            gain=gain_over.get(cell["target"], "–") if is_informative else "–",
        )
        for cell in cells.to_dicts()
    ]


def evidence(results: Results, question: Question) -> Evidence:
    verdict = results.verdict(question)
    scores = None
    if verdict["verdict"] not in standing.UNINFORMATIVE:
        scores = Scores(
            findings=_findings(verdict),
            charts=[
                _layer_chart(verdict, results.depth(question)),
                charts.learning_chart(
                    for_question(results.learning, question), heading(verdict["metric"]), *_PROBE
                ),
            ],
        )
    return Evidence(
        asked=results.asked(question),
        model_scores=for_question(results.llm, question).row(0, named=True),
        controls=_controls(results, question),
        disagreements=_disagreements(results, question),
        scores=scores,
        replies=replies.shown(results, question),
    )
