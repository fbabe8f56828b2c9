"""What the tables, the page and the summary say of the questions that have generated replies."""

from typing import NamedTuple

import polars as pl

from relprobe.report import standing
from relprobe.report.formats import Table
from relprobe.report.results import Results, frame
from relprobe.scoring.scores import reply_counts_in_words
from relprobe.storage import paths
from relprobe.storage.paths import Question
from relprobe.storage.stamps import Record

_SHOWN_REPLIES = 6
_MAX_SHOWN_CHARS = 600


class ShownReplies(NamedTuple):
    """The part of the page that is about one question's replies."""

    paraphrase: Record
    counts: str
    controls: Table
    examples: Table


def free_controls(results: Results) -> pl.DataFrame:
    records = []
    for question in results.questions_with_replies:
        verdict = results.verdict(question)
        # An unanswered question has no folds, and gets a row without scores.
        for control in verdict["free_controls"] or [{"predictor": "probe"}]:
            records.append(question._asdict() | control | {"target": verdict["target"]})
    return frame(records)


def settling_curve(results: Results, question: Question) -> pl.DataFrame:
    target = question.path(paths.SETTLING, study=results.name)
    points = results.read(target)["curve"]
    return frame([question._asdict() | point | {"target": target} for point in points])


def settling(results: Results) -> pl.DataFrame:
    curves = [settling_curve(results, question) for question in results.questions_with_replies]
    return pl.concat(curves, how="vertical_relaxed")


def _shortened(column: str) -> pl.Expr:
    """The column's texts. A long one loses its middle, since a reply concludes at its end."""
    text = pl.col(column)
    half = _MAX_SHOWN_CHARS // 2
    ends = pl.concat_str(text.str.head(half), text.str.tail(half), separator=" […] ")
    is_long = text.str.len_chars() > _MAX_SHOWN_CHARS
    return pl.when(is_long).then(ends).otherwise(text).alias(column)


def _examples(results: Results, question: Question) -> pl.DataFrame:
    replies = results.outcomes(question).varied(_SHOWN_REPLIES)
    contexts = results.rows(question).whole_table.select("id", context="text")
    words = dict(zip(results.rows(question).labels, results.answer_words(question), strict=True))
    # A reply may quote its context, so it is as private as that.
    texts = [_shortened("context"), _shortened("reply")] if results.show_texts else []
    return replies.join(contexts, on="id", maintain_order="left").select(
        "id",
        "sample",
        *texts,
        ending=pl.when("finished").then(pl.lit("finished")).otherwise(pl.lit("cut off")),
        outcome=pl.col("outcome").replace(words).fill_null("left out"),
    )


def shown(results: Results, question: Question) -> ShownReplies | None:
    asked = results.asked(question)
    if "replies" not in asked:
        return None
    return ShownReplies(
        paraphrase=asked["paraphrase"],
        counts=reply_counts_in_words(asked),
        controls=Table("", frame(results.verdict(question)["free_controls"])),
        examples=Table("", _examples(results, question)),
    )


def aurocs_in_words(controls: list[Record]) -> str:
    """The AUROC of the probe and of each free control, or `""` if they are undefined."""
    scored = [control for control in controls if control["auroc_llm"] is not None]
    return ", ".join(f"{control['predictor']} {control['auroc_llm']:.2f}" for control in scored)


def summary_lines(results: Results) -> list[str]:
    lines = []
    for question in results.questions_with_replies:
        verdict = results.verdict(question)
        aurocs = aurocs_in_words(verdict["free_controls"])
        if aurocs and verdict["verdict"] not in standing.UNINFORMATIVE:
            lines.append(f"  AUROC on {question}: {aurocs}.")
    return lines
