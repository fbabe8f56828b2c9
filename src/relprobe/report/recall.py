"""Recall at fixed false-positive rates, for the questions that have a `positive` answer."""

import polars as pl

from relprobe.report.formats import INTERVAL_SUFFIXES, shown
from relprobe.report.results import Results, frame
from relprobe.scoring.detection import RATES
from relprobe.storage import paths
from relprobe.storage.paths import Cell, Question
from relprobe.storage.stamps import Record

TEST_ROWS = "its test rows"
_ROW_COUNTS = ("n_positives", "n_negatives", "n_threshold_negatives")


def detecting_questions(results: Results) -> list[Question]:
    return [
        question for question in results.questions if results.rows(question).positive is not None
    ]


def applied_to(source: Question, row: Record) -> str:
    """The name of the rows that a record of a cell or of transfer is about."""
    return TEST_ROWS if row["dataset"] == source.dataset else str(row["dataset"])


def _shown_cells(results: Results, question: Question) -> list[Cell]:
    """The verdict's probe, the study's other probes at its layer, and the n-grams."""
    best = results.best(question)
    selected = [
        cell
        for cell in results.cells
        if cell.question == question
        and cell.layer in (best.layer, None)
        and cell.method in results.probes
        and cell.method not in results.nulls
    ]
    return list(dict.fromkeys([best, *selected, Cell(question, "lexical", None)]))


def _records_by_rate(cell: Cell, row: Record) -> list[Record]:
    records = []
    for suffix, rate in RATES.items():
        estimates = {
            metric + end: row[f"{metric}_{suffix}{end}"]
            for metric in ("recall", "fpr")
            for end in INTERVAL_SUFFIXES
        }
        records.append(
            {
                **cell.names(),
                "applied_to": applied_to(cell.question, row),
                "rate": f"{rate:.0%}",
                **estimates,
                "negatives_needed": row[f"negatives_needed_{suffix}"],
                "threshold": row[f"threshold_{suffix}"],
                "judged_by": row["judged_by"],
                **{name: row[name] for name in _ROW_COUNTS},
                "n_seen": row.get("n_seen", 0),
                "target": row["target"],
            }
        )
    return records


def table(results: Results) -> pl.DataFrame:
    """A row for each probe, each data set that its question is asked about, and each rate."""
    on_other_data = results.table(paths.TRANSFER).filter(
        pl.col("dataset") != pl.col("source_dataset"),
        query=pl.col("source_query"),
        paraphrase=pl.col("source_paraphrase"),
    )
    records = []
    for question in detecting_questions(results):
        for cell in _shown_cells(results, question):
            (on_test_rows,) = results.all_metrics.filter(target=cell.target).to_dicts()
            records += _records_by_rate(cell, on_test_rows)
            for row in on_other_data.filter(probe=cell.target).to_dicts():
                records += _records_by_rate(cell, row)
    return frame(records).cast({"negatives_needed": pl.Int64})


def summary_lines(results: Results) -> list[str]:
    """For each question, the recall of the verdict's probe as lines of the study's summary."""
    if "positive" not in results.traits:
        return []
    rows = table(results).filter(method=results.probe)
    lines = []
    for question in detecting_questions(results):
        answers = results.rows(question)
        assert answers.positive is not None
        lines.append(
            f"Detecting `{answers.labels[answers.positive]}` with {results.best(question).target}"
        )
        for (rate,), at_rate in rows.filter(**question._asdict()).group_by(
            "rate", maintain_order=True
        ):
            lines += [f"  {line}" for line in _rate_lines(rate, at_rate.to_dicts())]
        lines.append("")
    return lines


def _rate_lines(rate: str, rows: list[Record]) -> list[str]:
    if needed := rows[0]["negatives_needed"]:
        return [
            f"A threshold for {rate} false positives needs {needed:,} negatives among the "
            f"validation rows, and there are {rows[0]['n_threshold_negatives']:,}."
        ]
    lines = [f"At the threshold for {rate} false positives:"]
    for row in rows:
        findings = []
        if row["n_positives"]:
            findings.append(f"recall {shown(row, 'recall')} of {row['n_positives']:,}")
        if row["n_negatives"]:
            findings.append(f"false positives {shown(row, 'fpr')} of {row['n_negatives']:,}")
        if row["n_seen"]:
            findings.append(f"{row['n_seen']:,} rows seen in training are left out")
        if row["judged_by"] == "model":
            findings.append("judged by the model's answers")
        lines.append(f"  {row['applied_to']}: {', '.join(findings)}")
    return lines
