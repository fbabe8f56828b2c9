"""What labelling leaves: one table, and a few sentences."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import polars as pl

from relprobe import stamps, store
from relprobe.context import FIELD
from relprobe.report.formats import as_csv


def write_labels(
    parts: Iterable[stamps.Location],
    path: Path,
    provenance: stamps.Record,
    lineage: stamps.Record | None = None,
) -> None:
    """A chunk at a time, as Parquet or CSV."""
    working = pl.exclude("^margin:.*$", f"^{FIELD}.*$", "messages", "template")
    tables = (table.select(working) for part in parts for table in store.read_chunks(part))
    if path.suffix.lower() != ".csv":
        store.write_chunks(path, tables, provenance, lineage)
        return
    # The byte-order mark tells a spreadsheet the encoding.
    with (
        stamps.atomically(path) as partial,
        partial.open("w", encoding="utf-8-sig", newline="") as stream,
    ):
        for index, table in enumerate(tables):
            stream.write(as_csv(table, header=index == 0))


def describe(summaries: Sequence[dict[str, Any]]) -> str:
    """Of a file that was labelled in one piece, or in several."""
    rows, agreement = sum(own["rows"] for own in summaries), summaries[0]["agreement"]
    spent = sum(seconds for own in summaries for seconds in own["seconds"].values())
    lines, for_all = [f"{rows:,} rows took {spent:,.1f} s, not counting the model's loading."], 0.0
    for name in summaries[0]["queries"]:
        each = [own["queries"][name] for own in summaries]
        probe, model, none = (
            sum(own[by] for own in each) for by in ("probe", "model", "unlabelled")
        )
        line = f"{name}: the probe answered {probe:,} rows"
        line += (
            f" and the model {model:,} ({model / max(probe + model, 1):.1%})." if agreement else "."
        )
        lines.append(line + f" {none:,} have no answer; the column `reason` says why." * bool(none))
        if agreement and model:
            asking = sum(own["seconds"].get(f"model:{name}", 0) for own in summaries)
            for_all += asking / model * (probe + model)
            lines += _promised(each, probe)
    if for_all:
        saved = (
            f"{1 - spent / for_all:.0%} of that was saved"
            if spent < for_all
            else "no time was saved"
        )
        lines.append(
            f"Asking the model about every row would take about {for_all:,.1f} s, so {saved}."
        )
    return "\n".join(
        lines
        + ([] if agreement else ["Without an `agreement`, nothing is promised of these answers."])
    )


def _promised(each: list[dict[str, Any]], by_probe: int) -> list[str]:
    if not by_probe:
        return ["  Nothing could be promised of the probe, so the model answered every row."]
    bound, size = min(own["bound"] for own in each), sum(own["sample"] for own in each)
    agreed = sum((own["sample_agreement"] or 0) * own["sample"] for own in each) / size
    lines = [
        f"  With 95% confidence, at least {int(1_000 * bound + 1e-6) / 10}% of the answers are "
        f"the model's own. "
        f"Alone, the probe agreed on {agreed:.1%} of a sample of {size:,}."
    ]
    usual = each[0]["test_agreement"] or 0
    if usual - agreed > 0.03 + 2 * (agreed * (1 - agreed) / size) ** 0.5:
        lines.append(
            f"  On its own test rows it agreed on {usual:.1%}. These texts are unlike those, so "
            "more rows went to the model; the promise holds all the same."
        )
    return lines
