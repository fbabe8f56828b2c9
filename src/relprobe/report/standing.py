"""Where each question stands: whether its scores can be taken at face value, and its rank.

The page's overview and the terminal's summary are both made from this.
"""

import math

from relprobe.analysis.verdicts import ONE_SIDED_SHARE, VERDICTS, judge_answers
from relprobe.report.formats import INTERVAL_SUFFIXES
from relprobe.report.results import Results, for_question
from relprobe.storage.paths import Question
from relprobe.storage.stamps import Record

UNINFORMATIVE = ("unanswered", "collapsed")
"""The verdicts that leave a probe nothing to find, whatever its scores are."""


def flag(results: Results, question: Question, one_sided: bool = True) -> str | None:
    """`unanswered`, `collapsed` or, if that is asked for, `one-sided`. It needs no verdict.

    A model that nearly always gives one answer makes a cell's F1 meaningless, but not its KL.
    """
    model_scores = for_question(results.llm, question).row(0, named=True)
    if judgement := judge_answers(model_scores):
        verdict, _ = judgement
        return verdict
    if one_sided and (model_scores["top_share"] or 0) >= ONE_SIDED_SHARE:
        return "one-sided"
    return None


def flagged(name: str, results: Results, question: Question, one_sided: bool = True) -> str:
    """A name for the question, followed by its `flag` if it has one."""
    warning = flag(results, question, one_sided)
    return f"{name} ({warning})" if warning else name


def shown_share(verdict: Record, column: str) -> float | None:
    """A share of KL explained, or `None` if it is undefined or would mislead in an overview."""
    return None if verdict["verdict"] in UNINFORMATIVE else verdict[column]


def share_as_row(verdict: Record, column: str) -> Record:
    """One of a verdict's shares, under the names that the rows of a curve use."""
    return {f"kl_explained{suffix}": verdict[column + suffix] for suffix in INTERVAL_SUFFIXES}


def percent(row: Record, column: str, intervals: bool = True, decimals: int = 0) -> str:
    """A share as it is printed, such as `94% [90, 96]`."""
    if row[column] is None:
        return "–"
    estimate = f"{row[column]:z.{decimals}%}"
    if not intervals:
        return estimate
    low = row[f"{column}_low"]
    high = row[f"{column}_high"]
    low_text = "-∞" if low is None else f"{100 * low:z.{decimals}f}"
    high_text = "∞" if high is None else f"{100 * high:z.{decimals}f}"
    return f"{estimate} [{low_text}, {high_text}]"


def difference_text(row: Record, column: str) -> str:
    """A difference between shares. It needs a decimal to show on which side of 0 it lies."""
    return percent(row, column, decimals=1)


def share_text(verdict: Record, column: str) -> str:
    return "–" if shown_share(verdict, column) is None else percent(verdict, column)


def confidence_text(results: Results) -> str:
    """The confidence level of the verdicts' intervals."""
    return f"{100 * results.verdicts[0]['confidence']:.4g}%"


def notes(verdict: Record) -> list[str]:
    """What must be said beside a verdict's word."""
    if verdict["verdict"] in UNINFORMATIVE:
        return []
    applies = {"one-sided": verdict["one_sided"], "not converged": not verdict["converged"]}
    return [note for note, is_true in applies.items() if is_true]


def sort_key(verdict: Record, column: str) -> float:
    """A key that puts the largest share first, and a missing one last."""
    share = shown_share(verdict, column)
    return math.inf if share is None else -share


def ranked(results: Results) -> list[Question]:
    """The questions from the strongest verdict to the weakest, and then by the probe's share."""

    def rank(question: Question) -> tuple[int, float]:
        verdict = results.verdict(question)
        return VERDICTS.index(verdict["verdict"]), sort_key(verdict, "explained")

    return sorted(results.questions, key=rank)
