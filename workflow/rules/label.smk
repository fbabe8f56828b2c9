# Needs: fitted probes, their model, and a data set to label.
# Leaves: a table of answers, made in the data set's `shards`.
from relprobe.stages.label_texts import LabelPart, Labels

label_part = rule_for(LabelPart)
labels = rule_for(Labels)


rule label_texts:
    """Label one part of the texts, and ask the model where the probes are unsure."""
    input:
        **label_part.inputs("probes", "networks"),
    output:
        *label_part.outputs,
    log:
        label_part.log,
    benchmark:
        label_part.benchmark
    wildcard_constraints:
        **label_part.constraints,
    threads: label_part.threads
    resources:
        **label_part.resources,
    params:
        job=label_part.command,
    shell:
        "{params.job} --log {log:q}"


rule join_labels:
    """Put the parts together, in the order of the texts."""
    input:
        **labels.inputs("parts"),
    output:
        *labels.outputs,
    log:
        labels.log,
    wildcard_constraints:
        **labels.constraints,
    threads: labels.threads
    resources:
        **labels.resources,
    params:
        job=labels.command,
    shell:
        "{params.job} --log {log:q}"
