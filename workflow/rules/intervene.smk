# Needs: a model, its answers and, to steer, the `klrp` probe of the same layer.
# Leaves: cells that say whether the model uses what a probe reads.


rule intervene:
    """Ask the query again while steering or erasing one layer, beside a random control."""
    input:
        plainly(inputs.cell),
    output:
        cells.CELL,
    log:
        cells.log_of(cells.CELL),
    wildcard_constraints:
        method=targets.one_of(INTERVENTIONS),
    threads: MODEL_THREADS
    resources:
        **ON_GPU,
        **requests(costs.intervention),
    params:
        job="intervene.cell",
        spec=plainly(specs.cell),
    shell:
        JOB
