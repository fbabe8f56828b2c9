"""What a probe's score means. docs/verdicts.md gives the reason for each threshold."""

from typing import TYPE_CHECKING, Any

from relprobe.arrays import Array
from relprobe.scoring.scores import judged_mass, mass_in_words
from relprobe.storage import paths
from relprobe.storage.paths import Cell

if TYPE_CHECKING:
    from relprobe.data.rows import Rows

VERDICTS = ("strong", "weak", "lexical", "undecided", "none", "collapsed", "unanswered")
"""All verdicts, from the one that shows most to the one that shows least."""
UNANSWERED_MASS = 0.01
COLLAPSED_CSS = 0.999
ONE_SIDED_SHARE = 0.9  # of the rows, on which one answer is the likeliest

# The first of these findings that is not `yes` gives the verdict: its word here, or `undecided`.
_VERDICT_IF_NO = {"reads_answer": "none", "beyond_words": "lexical"}


def judge_answers(llm: dict[str, Any]) -> tuple[str, str] | None:
    """The verdict and its sentence if the model's answers leave a probe nothing to find."""
    if judged_mass(llm) < UNANSWERED_MASS:
        return "unanswered", (
            f"The model puts {mass_in_words(llm)} on the answers, "
            "so it is not answering this question."
        )
    if llm["css"] is not None and llm["css"] >= COLLAPSED_CSS:
        return "collapsed", (
            "The model's answer probabilities hardly vary with the context: "
            f"its CSS is {llm['css']:.4f}."
        )
    return None


def _verdict_from(findings: dict[str, Any]) -> str:
    for name, verdict_if_no in _VERDICT_IF_NO.items():
        if findings[name] == "no":
            return verdict_if_no
        if findings[name] != "yes":
            return "undecided"
    return "strong" if findings["reads_distribution"] == "yes" else "weak"


def judge(llm: dict[str, Any], findings: dict[str, Any]) -> dict[str, Any]:
    """The verdict and its sentence, followed by the model's scores and the findings behind them.

    If the model's answers leave nothing to find, the findings have estimates but no outcomes.
    """
    from relprobe.analysis.verdicts.findings import THRESHOLDS
    from relprobe.analysis.verdicts.sentences import sentence

    columns = {name: llm[name] for name in ("label_mass", "css", "top_share")} | findings
    if verdict_on_answers := judge_answers(llm):
        verdict, reason = verdict_on_answers
        for name in THRESHOLDS:
            columns |= {name: None, f"{name}_rows_needed": None}
    else:
        verdict = _verdict_from(findings)
        reason = sentence(columns)
    return {"verdict": verdict, "sentence": reason} | columns


def verdict_row(
    study: str,
    best: Cell,
    rows: "Rows",
    llm: dict[str, Any],
    evidence: dict[str, Array],
    questions: int = 1,
) -> dict[str, Any]:
    """A row of verdicts.csv, its curve `by_layer`, and its `free_controls`.

    `best` is the judged probe's cell with the lowest validation KL, and `evidence` comes from
    `cross_fit`.
    """
    from relprobe.analysis.verdicts.curves import layer_curve
    from relprobe.analysis.verdicts.findings import findings
    from relprobe.analysis.verdicts.free_controls import free_controls

    tested = rows.all[rows.places(evidence["ids"])]
    return (
        best.question._asdict()
        | judge(llm, findings(tested, evidence, questions))
        | {"method": best.method, "layer": best.layer, "cell": best.target}
        | {"target": best.question.path(paths.EVIDENCE, study=study)}
        | {"by_layer": layer_curve(tested, evidence)}
        | {"free_controls": free_controls(tested, evidence)}
    )
