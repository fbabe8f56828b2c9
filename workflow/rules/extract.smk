# Needs: contexts and a model.
# Leaves: all that the probes need of the model, so that no fit has to load it.


rule fetch_model:
    """Fill the model cache where there is a network, and pin the commit for every job."""
    output:
        cells.MODEL,
    log:
        cells.log_of(cells.MODEL),
    localrule: True
    resources:
        **ON_CPU,
    params:
        job="fetch.model",
        spec=plainly(specs.fetch),
    shell:
        JOB


rule extract_activations:
    """f_l(s): the residual stream at the last token of each context alone, at every layer."""
    input:
        plainly(inputs.activations),
    output:
        cells.ACTIVATIONS,
    log:
        cells.log_of(cells.ACTIVATIONS),
    threads: MODEL_THREADS
    resources:
        **ON_GPU,
        **requests(costs.extraction),
    params:
        job="extract.activations",
        spec=plainly(specs.activations),
    shell:
        JOB


rule extract_answers:
    """p(y | s): what the model answers when it is asked the query about each context."""
    input:
        plainly(inputs.answers),
    output:
        cells.ANSWERS,
    log:
        cells.log_of(cells.ANSWERS),
    priority: 1  # A mistake in the answers should show before the activations take their time.
    threads: MODEL_THREADS
    resources:
        **ON_GPU,
        **requests(costs.extraction),
    params:
        job="extract.answers",
        spec=plainly(specs.answers),
    shell:
        JOB


rule extract_jacobians:
    """For `lre`: the mean derivative of the final representation by f_l(s)."""
    input:
        plainly(inputs.jacobians),
    output:
        cells.JACOBIANS,
    log:
        cells.log_of(cells.JACOBIANS),
    threads: MODEL_THREADS
    resources:
        **ON_GPU,
        **requests(costs.jacobians),
    params:
        job="extract.jacobians",
        spec=plainly(specs.jacobians),
    shell:
        JOB


rule extract_finals:
    """For `ridge`: the final representation after the query, and the head that reads it."""
    input:
        plainly(inputs.answers),
    output:
        cells.FINALS,
        cells.HEAD,
    log:
        cells.log_of(cells.FINALS),
    threads: MODEL_THREADS
    resources:
        **ON_GPU,
        **requests(costs.extraction),
    params:
        job="extract.finals",
        spec=plainly(specs.finals),
    shell:
        JOB
