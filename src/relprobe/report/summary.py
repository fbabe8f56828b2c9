"""The summary at the end of a run: the verdicts, any warnings, and the path of the page."""

from typing import Any

import polars as pl

from relprobe.data.answer_keys import unused_labels_warning
from relprobe.errors import listing
from relprobe.report import recall, replies, standing
from relprobe.report.census import describe
from relprobe.report.formats import explained_heading
from relprobe.report.palette import SHARES
from relprobe.report.results import (
    Results,
    source_question,
    target_question,
)
from relprobe.scoring.scores import question_warnings
from relprobe.scoring.targets import DISTRIBUTION
from relprobe.storage import paths
from relprobe.storage.paths import Question

_MAX_REVERSALS = 6
_MIN_TEST_ROWS = 10
_CHANCE_AUROC = 0.5
_INTERVAL_WIDENING = 1.5  # A study compares many pairs, so some intervals would miss by chance.
_AUROC_REFERENCES = {"auroc_llm": "the answers", "auroc_gt": "the labels"}


def _span_warnings(results: Results) -> list[str]:
    # The warnings are the same at every layer, so one cell of each question and method is read.
    all_cells = (*results.cells, *results.controls)
    sample_cells = {(cell.question, cell.method): cell for cell in all_cells}
    lines = []
    for cell in sample_cells.values():
        provenance = results.read(cell.target)["provenance"]
        for warning in provenance.get("span_warnings", []):
            lines.append(f"{cell.question.dataset}: {warning}")
    return lines


def cautions(results: Results) -> list[str]:
    """The distinct warnings about a study's data, methods, fits and answers."""
    lines = [
        f"{dataset}: {warning}"
        for dataset in results.datasets
        for warning in results.census(dataset)["warnings"]
    ]
    lines += _span_warnings(results)
    for method in results.inapplicable_methods:
        lines.append(f"`{method}` cannot run on any of this study's questions.")
    unconverged = results.all_metrics.filter(converged=False)["target"].to_list()
    if unconverged:
        lines.append(f"These fits stopped before they converged: {listing(unconverged)}.")
    for question, scores in zip(results.questions, results.llm.to_dicts(), strict=True):
        lines += question_warnings(str(question), results.asked(question), scores)
        rows = results.rows(question)
        if rows.target is not DISTRIBUTION:
            continue
        if warning := unused_labels_warning(rows.whole_table, rows.labels, question.dataset):
            lines.append(warning)
    return list(dict.fromkeys(lines))


def _widened_bound(row: dict[str, Any], metric: str, suffix: str) -> float:
    """One end of an AUROC's widened interval, or chance if there is no reliable estimate."""
    estimate = row.get(metric)
    if estimate is None or row["n_test"] < _MIN_TEST_ROWS:
        return _CHANCE_AUROC
    return float(estimate + _INTERVAL_WIDENING * (row[metric + suffix] - estimate))


def _is_reversed(on_source: dict[str, Any], on_target: dict[str, Any], metric: str) -> bool:
    """Whether an AUROC is clearly below chance on the target and clearly above it on the source."""
    return (
        _widened_bound(on_target, metric, "_high") < _CHANCE_AUROC
        and _widened_bound(on_source, metric, "_low") > _CHANCE_AUROC
    )


def _describe_reversal(
    on_target: dict[str, Any], transfer: pl.DataFrame, uninformative: set[Question]
) -> str | None:
    """A sentence about a row of the `transfer` table, or None if its probe is not reversed.

    The model's answers to the `uninformative` questions are not used as a reference.
    """
    source = source_question(on_target)
    target = target_question(on_target)
    on_own_rows = transfer.filter(
        probe=on_target["probe"],
        dataset=source.dataset,
        query=source.query,
        paraphrase=source.paraphrase,
    )
    if on_own_rows.is_empty():  # A probe that is not linear has rows only for `evaluate`.
        return None
    (on_source,) = on_own_rows.to_dicts()
    for metric, reference in _AUROC_REFERENCES.items():
        if metric == "auroc_llm" and (source in uninformative or target in uninformative):
            continue
        if _is_reversed(on_source, on_target, metric):
            return (
                f"The probe {on_target['method']} of {source} is reversed on "
                f"{target.dataset}/{target.query}/{target.paraphrase}: "
                f"its AUROC against {reference} falls from {on_source[metric]:.2f} to "
                f"{on_target[metric]:.2f}."
            )
    return None


def reversals(results: Results) -> list[str]:
    """A sentence for each probe that ranks its own rows well, and another question's in reverse."""
    transfer = results.transfer_at_verdicts()
    uninformative = {
        question
        for question, verdict in zip(results.questions, results.verdicts, strict=True)
        if verdict["verdict"] in standing.UNINFORMATIVE
    }
    sentences = [_describe_reversal(row, transfer, uninformative) for row in transfer.to_dicts()]
    return [sentence for sentence in sentences if sentence]


def _overview(results: Results) -> list[str]:
    """The page's overview, as lines of aligned columns."""
    table = [["verdict", *(share.name for share in SHARES.values()), "question"]]
    for question in standing.ranked(results):
        verdict = results.verdict(question)
        shares = [standing.share_text(verdict, column) for column in SHARES]
        notes = "".join(f" ({note})" for note in standing.notes(verdict))
        table.append([verdict["verdict"], *shares, f"{question}{notes}"])
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in table]


def summary(results: Results) -> str:
    lines = [f"Study {results.name}"]
    for name in (*results.datasets, *results.evaluated):
        lines.append(f"  {name}: {describe(results.census(name))}")
    confidence = standing.confidence_text(results)
    explained = explained_heading(results.explained_metrics)
    lines += ["", f"  {explained} on held-out rows, with {confidence} intervals:"]
    lines += [f"  {line}" for line in _overview(results)]
    lines.append("")
    lines += [f"  {line}".rstrip() for line in recall.summary_lines(results)]
    lines += replies.summary_lines(results)

    reversed_probes = reversals(results)
    lines += [f"  Transfer: {sentence}" for sentence in reversed_probes[:_MAX_REVERSALS]]
    if len(reversed_probes) > _MAX_REVERSALS:
        lines.append(f"  The report lists {len(reversed_probes) - _MAX_REVERSALS} more.")

    lines += [f"  Warning: {caution}" for caution in cautions(results)]
    lines.append(f"Open {results.path(paths.REPORT)}; tables and figures are beside it.")
    return "\n".join(lines) + "\n"
