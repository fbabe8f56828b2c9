# Needs: contexts, answers and activations.
# Leaves: the cells, each with its fitted probe beside it.

FITTED_ON_GPU = [
    name
    for name, method in grid.methods.items()
    if method.uses_gpu and grid.config.fit_device == "cuda"
]


rule score_model:
    """The model against the labels, and how far its answers depend on the context."""
    input:
        plainly(inputs.llm),
    output:
        cells.LLM,
    log:
        cells.log_of(cells.LLM),
    localrule: True
    resources:
        **ON_CPU,
    params:
        job="fit.llm",
        spec=plainly(specs.llm),
    shell:
        JOB


rule fit_probe:
    """Fit a method on the training rows of one layer, and score it on the test rows."""
    input:
        plainly(inputs.cell),
    output:
        cells.CELL,
        cells.PROBE,
    log:
        cells.log_of(cells.CELL),
    wildcard_constraints:
        method=targets.none_of(FITTED_ON_GPU + INTERVENTIONS),
    group:
        "fits-{model}-{dataset}-{query}-{paraphrase}-{method}"
    threads: FIT_THREADS
    resources:
        **ON_CPU,
        **requests(costs.fit),
        turn=1,
        device="cpu",
    params:
        job="fit.cell",
        spec=plainly(specs.cell),
    shell:
        JOB + " --device {resources.device}"


use rule fit_probe as fit_probe_on_gpu with:
    wildcard_constraints:
        method=targets.one_of(FITTED_ON_GPU),
    resources:
        **ON_GPU,
        **requests(costs.fit),
        turn=1,
        device="cuda",


rule fit_control:
    """The same for a method that reads the text itself, and so has no layer."""
    input:
        plainly(inputs.cell),
    output:
        cells.CONTROL,
        cells.CONTROL_PROBE,
    log:
        cells.log_of(cells.CONTROL),
    wildcard_constraints:
        method=targets.none_of(["llm"]),
    resources:
        **ON_CPU,
        **requests(costs.fit),
    params:
        job="fit.cell",
        spec=plainly(specs.cell),
    shell:
        JOB
