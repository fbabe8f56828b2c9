"""The scores of each column of a numeric target."""

import polars as pl

from relprobe.report.formats import INTERVAL_SUFFIXES
from relprobe.report.results import Results, for_question, frame
from relprobe.scoring.targets import Numbers
from relprobe.storage.paths import Question
from relprobe.storage.stamps import Record


def column_scores(cell: Record, column: str, n_columns: int) -> Record:
    """One column's metrics, with their intervals, from the values of a cell."""
    prefix = f"{column}/" if n_columns > 1 else ""
    names = [metric + suffix for metric in Numbers.compared for suffix in INTERVAL_SUFFIXES]
    return {name: cell[prefix + name] for name in names}


def table(results: Results) -> pl.DataFrame:
    records = []
    for question in results.predicting(Numbers.name).questions:
        columns = results.rows(question).labels
        at_layer = pl.col("layer").is_null() | (pl.col("layer") == results.best(question).layer)
        cells = for_question(results.all_metrics, question).filter(at_layer).to_dicts()
        for column in columns:
            for cell in cells:
                names = {name: cell[name] for name in (*Question._fields, "method", "layer")}
                scores = column_scores(cell, column, len(columns))
                records.append(names | {"column": column} | scores | {"target": cell["target"]})
    return frame(records)
