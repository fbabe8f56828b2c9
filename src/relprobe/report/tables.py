"""The rows of each table."""

import polars as pl

from relprobe.analysis.verdicts.findings import THRESHOLDS
from relprobe.config import Display
from relprobe.errors import listing
from relprobe.report.comparisons import FOLDS
from relprobe.report.contents import TABLES
from relprobe.report.formats import INTERVAL_SUFFIXES, Table
from relprobe.report.results import Results, frame
from relprobe.report.standing import UNINFORMATIVE
from relprobe.scoring.scores import PROBE_METRICS
from relprobe.storage import paths
from relprobe.storage.paths import Question

_MAX_LISTED = 25


def _select(rows: pl.DataFrame, *columns: str) -> pl.DataFrame:
    """The question, those of the `columns` that exist with their intervals, and the target."""
    wanted = [column + suffix for column in columns for suffix in INTERVAL_SUFFIXES]
    present = [column for column in wanted if column in rows.columns]
    return rows.select(*Question._fields, *present, "target")


def model_against_labels(results: Results) -> pl.DataFrame:
    scores = (
        "f1_gt",
        "accuracy",
        "auroc_gt",
        "majority_f1",
        "majority_accuracy",
        "css",
        "label_mass",
        "n",
    )
    return _select(results.llm.filter(pl.col("css").is_not_null()), *scores)


def middle_layer(results: Results) -> pl.DataFrame:
    rows = [
        results.at_middle(question, method)
        for question in results.questions
        for method in results.probes
    ]
    columns = [*PROBE_METRICS, "r2", "rank_correlation", "mae", "converged", "beta_at_cap"]
    columns.insert(columns.index("f1_llm_wrong") + 1, "n_wrong")
    # The empty table supplies the columns if the study has no probe.
    table = pl.concat([results.metrics.clear(), *rows])
    return _select(table, "method", "layer", *columns)


def verdicts(results: Results) -> pl.DataFrame:
    shares = "explained", "planted_explained", "words_explained", "label_explained"
    rows = frame(results.verdicts)
    findings = rows.select(pl.col(*THRESHOLDS).cast(pl.String))
    table = _select(rows, "verdict", "layer", *shares, "n_tested", "confidence", "converged")
    return table.select(pl.exclude("target"), *findings, "target")


def comparisons(results: Results) -> pl.DataFrame:
    """The differences between the verdicts' numbers, where both questions have findings."""
    is_uninformative = pl.col("verdict", "against_verdict").is_in(UNINFORMATIVE)
    rows = results.comparisons.filter(~pl.any_horizontal(is_uninformative), basis=FOLDS)
    return rows.select(
        *Question._fields,
        "between",
        "against_model",
        "against_paraphrase",
        "value",
        "against_value",
        pl.col("^difference.*$"),
        "n_rows",
        "converged",
        "target",
        "against",
    )


def transfer(results: Results) -> pl.DataFrame:
    fitted_on = pl.concat_str("source_dataset", "source_query", "source_paraphrase", separator="/")
    applied_to = pl.concat_str("dataset", "query", "paraphrase", separator="/")
    return results.transfer_at_verdicts().select(
        "model",
        fitted_on.alias("fitted_on"),
        applied_to.alias("applied_to"),
        "method",
        "layer",
        pl.col("^(kl_explained|f1_llm|auroc_llm|auroc_gt|r2|mae)(_low|_high)?$"),
        "n_test",
        "n_seen",
        "converged",
        "target",
    )


def datasets(results: Results) -> pl.DataFrame:
    records = []
    for name in (*results.datasets, *results.evaluated):
        census = results.census(name)
        class_shares = [
            f"{label} {count / census['rows']:.1%}" for label, count in census["classes"].items()
        ]
        text_lengths = {
            f"{statistic}_chars": round(length) for statistic, length in census["chars"].items()
        }
        records.append(
            {
                "dataset": name,
                "rows": census["rows"],
                "classes": len(census["classes"]),
                "shares": listing(class_shares, _MAX_LISTED),
                **text_lengths,
                **census["dropped"],
                "seen_in_training": census["seen_in_training"],
                "target": paths.CENSUS.format(dataset=name),
            }
        )
    return frame(records)


def queries(results: Results) -> pl.DataFrame:
    records = []
    for question in results.questions:
        provenance = results.asked(question)
        tokenized_answers = [
            "|".join(tokens).replace(" ", "␣") for tokens in provenance["answer_tokens"].values()
        ]
        records.append(
            {
                **question._asdict(),
                "wording": provenance["prompt"],
                "form": provenance["form"],
                "answer_tokens": listing(tokenized_answers, _MAX_LISTED),
                "target": question.path(paths.ANSWERS, part=0),
            }
        )
    return frame(records)


def intervention(results: Results, kind: str, display: Display) -> pl.DataFrame:
    rows = results.metrics.filter(pl.col("method").is_in(results.of_kind(kind)))
    return _select(rows, "method", "layer", *display.columns)


def make(name: str, results: Results) -> Table:
    exhibit = TABLES[name]
    return Table(exhibit.title, exhibit.make(results), exhibit.unprinted, exhibit.is_numbered)
