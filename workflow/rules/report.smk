# Needs: a study's cells. Its `outline` is its questions' contexts, answers and scores.
# Leaves: everything under results/studies/{study}.

from relprobe.stages.cross_fit import Evidence
from relprobe.stages.gather_metrics import Metrics
from relprobe.stages.judge import Summary, Verdicts
from relprobe.stages.transfer_probes import Transfer
from relprobe.stages.write_report import FigureFiles, Page, TableFiles

metrics = rule_for(Metrics)
evidence = rule_for(Evidence)
verdicts = rule_for(Verdicts)
summary = rule_for(Summary)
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


rule cross_fit:
    """Test every row of a question, with the layer and penalty chosen inside each fold."""
    input:
        **evidence.inputs("stored", "activations", "fitted"),
    output:
        *evidence.outputs,
    log:
        evidence.log,
    wildcard_constraints:
        **evidence.constraints,
    threads: evidence.threads
    resources:
        **evidence.resources,
    params:
        job=evidence.command,
    shell:
        "{params.job} --log {log:q}"


rule judge:
    """A verdict for each question, from paired comparisons with the controls."""
    input:
        **verdicts.inputs("outline", "controls", "evidence"),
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
        **page.inputs("outline", "reads", "figures", "tables"),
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


rule write_summary:
    """The lines with which a run ends."""
    input:
        **summary.inputs("outline", "reads"),
    output:
        *summary.outputs,
    log:
        summary.log,
    wildcard_constraints:
        **summary.constraints,
    threads: summary.threads
    resources:
        **summary.resources,
    params:
        job=summary.command,
    shell:
        "{params.job} --log {log:q}"
