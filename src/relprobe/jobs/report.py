"""The jobs that sum up a study."""

from relprobe import cells, store
from relprobe.jobs import Spec
from relprobe.report import formats, tables
from relprobe.report.results import Results, gather, gather_llm
from relprobe.report.summary import summary
from relprobe.report.verdicts import verdict_table


def metrics(spec: Spec) -> None:
    results = Results(spec)
    store.write_table(results.path(cells.METRICS), gather(results.cells), results.provenance())
    llm = gather_llm(results.questions)
    store.write_table(results.path(cells.LLM_METRICS), llm, results.provenance())


def verdicts(spec: Spec) -> None:
    results = Results(spec)
    controls = gather(results.controls)
    table = verdict_table(results, controls)
    store.write_table(results.path(cells.CONTROL_METRICS), controls, results.provenance())
    store.write_text(results.path(cells.VERDICTS), formats.as_csv(table))
    store.write_text(results.path(cells.SUMMARY), summary(results, table))


def table(spec: Spec) -> None:
    made = tables.make(spec["table"], Results(spec))
    texts = formats.as_csv(made.rows), formats.as_markdown(made), formats.as_latex(made)
    for format, text in zip(cells.TABLE_FORMATS, texts, strict=True):
        store.write_text(cells.TABLE.format(**spec, format=format), text)


def figure(spec: Spec) -> None:
    from relprobe.report.figures import draw

    draw(spec["figure"], Results(spec))


def page(spec: Spec) -> None:
    from relprobe.report.page import render

    store.write_text(cells.REPORT.format(**spec), render(Results(spec)))
