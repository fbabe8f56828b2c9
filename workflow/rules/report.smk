# Needs: a study's cells. Its `outline` is its questions' contexts, answers and scores.
# Leaves: everything under results/studies/{study}.

from relprobe.stages.gather_metrics import Metrics
from relprobe.stages.judge import Verdicts
from relprobe.stages.transfer_probes import Transfer
from relprobe.stages.write_report import FigureFiles, Page, TableFiles

metrics = rule_for(Metrics)
verdicts = rule_for(Verdicts)
transfer = rule_for(Transfer)
table = rule_for(TableFiles)
figure = rule_for(FigureFiles)
page = rule_for(Page)


rule gather_metrics:
    """A row for each cell, with the target that rebuilds it."""
    input:
        **metrics.inputs("outline", "selected"),
    output:
        *metrics.outputs,
    log:
        metrics.log,
    wildcard_constraints:
        **metrics.constraints,
    localrule: True
    threads: metrics.threads
    resources:
        **metrics.resources,
    params:
        job=metrics.command,
    shell:
        "{params.job} --log {log:q}"


rule judge:
    """A verdict for each question, from paired comparisons with the controls."""
    input:
        **verdicts.inputs("outline", "controls"),
    output:
        *verdicts.outputs,
    log:
        verdicts.log,
    wildcard_constraints:
        **verdicts.constraints,
    threads: verdicts.threads
    resources:
        **verdicts.resources,
    params:
        job=verdicts.command,
    shell:
        "{params.job} --log {log:q}"


rule transfer_probes:
    """Score each probe on the other paraphrases and data sets that have its labels."""
    input:
        **transfer.inputs("outline", "fitted", "activations"),
    output:
        *transfer.outputs,
    log:
        transfer.log,
    wildcard_constraints:
        **transfer.constraints,
    threads: transfer.threads
    resources:
        **transfer.resources,
    params:
        job=transfer.command,
    shell:
        "{params.job} --log {log:q}"


rule write_table:
    """One table, as CSV, Markdown and LaTeX."""
    input:
        **table.inputs("outline", "reads"),
    output:
        *table.outputs,
    log:
        table.log,
    wildcard_constraints:
        **table.constraints,
    localrule: True
    threads: table.threads
    resources:
        **table.resources,
    params:
        job=table.command,
    shell:
        "{params.job} --log {log:q}"


rule draw_figure:
    """One figure, as PNG and PDF."""
    input:
        **figure.inputs("outline", "reads"),
    output:
        *figure.outputs,
    log:
        figure.log,
    wildcard_constraints:
        **figure.constraints,
    threads: figure.threads
    resources:
        **figure.resources,
    params:
        job=figure.command,
    shell:
        "{params.job} --log {log:q}"


rule write_page:
    """All of it on one page that needs no network."""
    input:
        **page.inputs("outline", "reads", "figures"),
    output:
        *page.outputs,
    log:
        page.log,
    wildcard_constraints:
        **page.constraints,
    threads: page.threads
    resources:
        **page.resources,
    params:
        job=page.command,
    shell:
        "{params.job} --log {log:q}"
