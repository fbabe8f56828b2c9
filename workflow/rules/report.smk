# Needs: a study's cells, metrics and verdicts.
# Leaves: its tables, figures, page and summary.

from relprobe.stages.judge import Summary
from relprobe.stages.write_report import FigureFiles, Page, TableFiles

# A table or a figure reads some of these.
FINDINGS = dict(
    **QUESTIONS,
    **CELLS,
    metrics="results/studies/{study}/metrics.parquet",
    verdicts="results/studies/{study}/verdicts.csv",
    transfer="results/studies/{study}/transfer.parquet",
    comparisons="results/studies/{study}/comparisons.parquet",
    settling="results/studies/{study}/settling/{model}/{dataset}/{query}/{paraphrase}.json",
)


rule write_table:
    """Write one table as CSV, Markdown and LaTeX."""
    input:
        needs(
            TableFiles,
            **FINDINGS,
        ),
    output:
        csv=report("results/studies/{study}/tables/{table}.csv", category="Tables"),
        markdown="results/studies/{study}/tables/{table}.md",
        latex="results/studies/{study}/tables/{table}.tex",
    log:
        "results/logs/studies/{study}/tables/{table}.csv.log",
    localrule: True
    resources:
        **resources_for(TableFiles),
    shell:
        BUILD


rule draw_figure:
    """Draw one figure as PNG and PDF."""
    input:
        needs(
            FigureFiles,
            **FINDINGS,
            projections="results/projections/{model}/{dataset}/{query}/{paraphrase}/lda.parquet",
        ),
    output:
        png=report("results/studies/{study}/figures/{figure}.png", category="Figures"),
        pdf="results/studies/{study}/figures/{figure}.pdf",
    log:
        "results/logs/studies/{study}/figures/{figure}.png.log",
    resources:
        **resources_for(FigureFiles),
    shell:
        BUILD


rule write_page:
    """Put the verdicts, tables and figures on one HTML page that works offline."""
    input:
        needs(
            Page,
            **FINDINGS,
            tables="results/studies/{study}/tables/{table}.csv",
            figures="results/studies/{study}/figures/{figure}.png",
        ),
    output:
        report("results/studies/{study}/report.html", category="Pages"),
    log:
        "results/logs/studies/{study}/report.html.log",
    resources:
        **resources_for(Page),
    shell:
        BUILD


rule write_summary:
    """Write the summary that is printed at the end of a run."""
    input:
        needs(
            Summary,
            **FINDINGS,
        ),
    output:
        "results/studies/{study}/summary.txt",
    log:
        "results/logs/studies/{study}/summary.txt.log",
    resources:
        **resources_for(Summary),
    shell:
        BUILD
