"""The last lines of a run: what was found, and where to look."""

from pathlib import Path

import polars as pl

from relprobe import cells
from relprobe.errors import listing
from relprobe.report.census import describe
from relprobe.report.results import Results
from relprobe.scores import LOW_MASS


def cautions(results: Results, verdicts: pl.DataFrame) -> list[str]:
    lines = [
        f"{dataset}: {warning}"
        for dataset in results.datasets
        for warning in results.census(dataset)["warnings"]
    ]
    lines += [f"`{method}` can run on none of this study's questions." for method in results.idle]
    if stopped := results.control_metrics.filter(converged=False)["target"].to_list():
        lines.append(f"These fits stopped before they converged: {listing(stopped)}.")
    return lines + [
        f"{question}: the answers get only {100 * mass:.2g}% of the model's probability."
        for question, mass in zip(results.questions, verdicts["label_mass"], strict=True)
        if mass < LOW_MASS
    ]


def summary(results: Results, verdicts: pl.DataFrame) -> str:
    lines = [f"Study {results.name}"]
    lines += [f"  {name}: {describe(results.census(name))}" for name in results.datasets]
    for question, row in zip(results.questions, verdicts.iter_rows(named=True), strict=True):
        lines += [f"  {row['verdict']:<11}{question}", f"{'':13}{row['sentence']}"]
    lines += [f"  Warning: {caution}" for caution in cautions(results, verdicts)]
    report = Path(results.path(cells.REPORT))
    return "\n".join([*lines, f"Open {report}; tables and figures are beside it.", ""])
