# Needs: the cells that a study selects.
# Leaves: its metrics, a verdict for each question, paired differences, and how well its probes transfer.

from relprobe.stages.compare import Comparisons
from relprobe.stages.cross_fit import Evidence
from relprobe.stages.gather_metrics import Metrics
from relprobe.stages.judge import Verdicts
from relprobe.stages.transfer_probes import Transfer

# The rows and answers of the study's questions.
QUESTIONS = dict(
    census="results/texts/{dataset}.json",
    contexts="results/contexts/{dataset}.parquet",
    answers="results/answers/{model}/{dataset}/{query}/{paraphrase}/part-{part}.parquet",
    model_scores="results/cells/{model}/{dataset}/{query}/{paraphrase}/llm.json",
)
CELLS = dict(
    cells="results/cells/{model}/{dataset}/{query}/{paraphrase}/{method}/layer-{layer}.json",
    baselines="results/cells/{model}/{dataset}/{query}/{paraphrase}/{method}.json",
)


rule gather_metrics:
    """Write one table with a row for each cell, including the target that rebuilds it."""
    input:
        needs(
            Metrics,
            **QUESTIONS,
            **CELLS,
        ),
    output:
        metrics="results/studies/{study}/metrics.parquet",
        model_scores="results/studies/{study}/llm.parquet",
    log:
        "results/logs/studies/{study}/metrics.parquet.log",
    localrule: True
    resources:
        **resources_for(Metrics),
    shell:
        BUILD


rule cross_fit:
    """Cross-validate the probe and its baselines on one question, so that every row is tested.

    Each fold chooses the layer and the penalty on its own training rows. It also fits a non-linear
    probe, and fits the probe to simulated answers that are exactly linear, to see what so many rows
    allow. A large data set, or one with its own split, uses only its test rows.
    """
    input:
        needs(
            Evidence,
            contexts="results/contexts/{dataset}.parquet",
            answers="results/answers/{model}/{dataset}/{query}/{paraphrase}/part-{part}.parquet",
            **REPRESENTATION,
            cells="results/cells/{model}/{dataset}/{query}/{paraphrase}/{method}/layer-{layer}.json",
        ),
    output:
        "results/studies/{study}/evidence/{model}/{dataset}/{query}/{paraphrase}.npz",
    log:
        "results/logs/studies/{study}/evidence/{model}/{dataset}/{query}/{paraphrase}.npz.log",
    resources:
        **resources_for(Evidence),
    shell:
        BUILD


rule judge:
    """Give a verdict for each question, from paired comparisons of the probe with its baselines.

    The relation is `weak` if the probe finds the likeliest answer better than chance, and adds to
    what n-grams predict. It is `strong` if the probe also explains over 70% of the KL, and over 80%
    of what it explains of the simulated linear answers. Confidence intervals decide each of these,
    and a verdict is `undecided` where they cannot.
    """
    input:
        needs(
            Verdicts,
            **QUESTIONS,
            **CELLS,
            evidence="results/studies/{study}/evidence/{model}/{dataset}/{query}/{paraphrase}.npz",
        ),
    output:
        verdicts="results/studies/{study}/verdicts.csv",
        controls="results/studies/{study}/controls.parquet",
        learning_curves="results/studies/{study}/learning.parquet",
    log:
        "results/logs/studies/{study}/verdicts.csv.log",
    resources:
        **resources_for(Verdicts),
    shell:
        BUILD


rule compare:
    """Write the paired differences between the study's models, paraphrases and methods."""
    input:
        needs(
            Comparisons,
            **QUESTIONS,
            **CELLS,
            verdicts="results/studies/{study}/verdicts.csv",
            evidence="results/studies/{study}/evidence/{model}/{dataset}/{query}/{paraphrase}.npz",
        ),
    output:
        "results/studies/{study}/comparisons.parquet",
    log:
        "results/logs/studies/{study}/comparisons.parquet.log",
    resources:
        **resources_for(Comparisons),
    shell:
        BUILD


rule transfer_probes:
    """Score each linear probe on the other paraphrases and data sets that have its labels.

    Also score every probe on all rows of the data sets that the study's `evaluate` names.
    """
    input:
        needs(
            Transfer,
            **QUESTIONS,
            **REPRESENTATION,
            probes="results/cells/{model}/{dataset}/{query}/{paraphrase}/{method}/layer-{layer}.npz",
            baselines="results/cells/{model}/{dataset}/{query}/{paraphrase}/{method}.npz",
        ),
    output:
        "results/studies/{study}/transfer.parquet",
    log:
        "results/logs/studies/{study}/transfer.parquet.log",
    resources:
        **resources_for(Transfer),
    shell:
        BUILD
