"""A study on one page that needs no network and runs no script."""

from base64 import b64encode
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from jinja2 import Environment, PackageLoader, StrictUndefined

from relprobe import cells, metrics
from relprobe.cells import Question
from relprobe.report import contents, tables
from relprobe.report.census import describe
from relprobe.report.figures import use_style
from relprobe.report.figures.layers import overview
from relprobe.report.formats import Table, heading
from relprobe.report.results import Results, best_on_validation, of
from relprobe.report.summary import cautions

_DISAGREEMENTS = 8


def _disagreements(results: Results, question: Question) -> Table:
    rows, best = results.rows(question), best_on_validation(results.control_metrics, question)
    predicted = results.predictions(best)
    kl = metrics.kl_rows(rows.test.probs, predicted)
    worst = np.argsort(-kl, kind="stable")[:_DISAGREEMENTS]
    test = rows.test[worst]

    def said(probs: np.ndarray) -> list[str]:
        return [f"{rows.labels[row.argmax()]} {row.max():.2f}" for row in probs]

    columns = {
        "id": test.ids,
        "context": rows.texts(test).tolist(),
        "label": [rows.labels[label] if label >= 0 else None for label in test.labels],
        "model": said(test.probs),
        "probe": said(np.exp(predicted[worst])),
        "kl": kl[worst],
    }
    return Table(best.target, pl.DataFrame(columns))


def _sections(results: Results, verdicts: pl.DataFrame) -> list[dict[str, Any]]:
    both = pl.concat([results.control_metrics, results.metrics], how="diagonal_relaxed")
    both = both.unique("target", maintain_order=True)
    sections = []
    for question, verdict in zip(results.questions, verdicts.to_dicts(), strict=True):
        own, picture = of(both, question), BytesIO()
        overview(own, results.styles).savefig(picture, format="svg", metadata={"Date": None})
        values = own.filter(pl.col("method").is_in(list(results.styles))).select(
            "method", "layer", pl.col("^(kl_explained|f1_llm)(_low|_high)?$"), "target"
        )
        sections.append(
            {
                "name": str(question),
                "verdict": verdict,
                "llm": question.path(cells.LLM),
                "asked": results.asked(question),
                "chart": b64encode(picture.getvalue()).decode(),
                "points": Table("The values", values),
                "disagreements": _disagreements(results, question),
            }
        )
    return sections


def _transfer(results: Results) -> Table:
    def joined(prefix: str) -> pl.Expr:
        return pl.concat_str((prefix + field for field in Question._fields[1:]), separator="/")

    rows = results.transfer_at_verdicts().select(
        "model",
        joined("source_").alias("fitted_on"),
        joined("").alias("applied_to"),
        "layer",
        pl.col("^(kl_explained|f1_llm)(_low|_high)?$"),
        "n_test",
        "target",
    )
    return Table("Each probe on the paraphrases and data sets that share its labels", rows)


def render(results: Results) -> str:
    table_names, figure_names = contents.of_study(results.models, results.kinds.values())
    use_style()
    stored = Path(results.input(results.path(cells.VERDICTS)))
    verdicts = pl.read_csv(stored.read_bytes(), infer_schema=False)
    verdicts = verdicts.cast({"label_mass": pl.Float64})
    figures = []
    for name in figure_names:
        target = results.path(cells.FIGURE, figure=name, format="png")
        picture = Path(results.input(target)).read_bytes()
        width = int.from_bytes(picture[16:20]) * 2 // 3  # A PNG's header holds its width there.
        figures.append(
            (name, contents.FIGURES[name].title, target, width, b64encode(picture).decode())
        )
    pages = Environment(
        loader=PackageLoader("relprobe.report", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return pages.get_template("page.html.jinja").render(
        results=results,
        sections=_sections(results, verdicts),
        cautions=cautions(results, verdicts),
        tables={name: tables.make(name, results) for name in table_names}
        | {"transfer": _transfer(results)},
        figures=figures,
        heading=heading,
        describe=describe,
    )
