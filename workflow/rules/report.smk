# Needs: a study's cells.
# Leaves: everything under results/studies/{study}.


rule gather_metrics:
    """A row for each cell, with the target that rebuilds it."""
    input:
        plainly(inputs.metrics),
    output:
        cells.METRICS,
        cells.LLM_METRICS,
    log:
        cells.log_of(cells.METRICS),
    localrule: True
    resources:
        **ON_CPU,
    params:
        job="report.metrics",
        spec=plainly(specs.study),
    shell:
        JOB


rule judge:
    """A verdict for each question, from paired comparisons with the controls."""
    input:
        plainly(inputs.verdicts),
    output:
        cells.VERDICTS,
        cells.CONTROL_METRICS,
        cells.SUMMARY,
    log:
        cells.log_of(cells.VERDICTS),
    resources:
        **ON_CPU,
        **requests(costs.study),
    params:
        job="report.verdicts",
        spec=plainly(specs.study),
    shell:
        JOB


rule transfer_probes:
    """Score each probe on the other paraphrases and data sets that have its labels."""
    input:
        plainly(inputs.transfer),
    output:
        cells.TRANSFER,
    log:
        cells.log_of(cells.TRANSFER),
    resources:
        **ON_CPU,
        **requests(costs.study),
    params:
        job="transfer.matrix",
        spec=plainly(specs.study),
    shell:
        JOB


rule write_table:
    """One table, as CSV, Markdown and LaTeX."""
    input:
        plainly(inputs.table),
    output:
        cells.in_formats(cells.TABLE, cells.TABLE_FORMATS),
    log:
        cells.log_of(cells.TABLE.replace("{format}", "csv")),
    localrule: True
    resources:
        **ON_CPU,
    params:
        job="report.table",
        spec=plainly(specs.study),
    shell:
        JOB


rule draw_figure:
    """One figure, as PNG and PDF."""
    input:
        plainly(inputs.figure),
    output:
        cells.in_formats(cells.FIGURE, cells.FIGURE_FORMATS),
    log:
        cells.log_of(cells.FIGURE.replace("{format}", "png")),
    resources:
        **ON_CPU,
        **requests(costs.study),
    params:
        job="report.figure",
        spec=plainly(specs.study),
    shell:
        JOB


rule write_page:
    """All of it on one page that needs no network."""
    input:
        plainly(inputs.page),
    output:
        cells.REPORT,
    log:
        cells.log_of(cells.REPORT),
    resources:
        **ON_CPU,
        **requests(costs.study),
    params:
        job="report.page",
        spec=plainly(specs.study),
    shell:
        JOB
