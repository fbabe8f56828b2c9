# Needs: a model, its answers and, to steer, the `klrp` probe of the same layer.
# Leaves: cells that say whether the model uses what a probe reads.

from relprobe.stages.intervene import InterventionCell

intervention = rule_for(InterventionCell)


rule intervene:
    """Ask the query again while one layer is changed, beside a random control."""
    input:
        **intervention.inputs("network", "stored", "activations", "probe"),
    output:
        *intervention.outputs,
    log:
        intervention.log,
    benchmark:
        intervention.benchmark
    wildcard_constraints:
        **intervention.constraints,
    threads: intervention.threads
    resources:
        **intervention.resources,
    params:
        job=intervention.command,
    shell:
        "{params.job} --log {log:q}"
