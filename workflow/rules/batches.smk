# Needs: the stages that are due. Where several can share a process, one of these rules builds them.
# Leaves: the same files as their own rules would. `snakemake -n` lists what each job holds.

data_batch = rule_for("prepare_data")
model_batch = rule_for("run_model")
layer_batch = rule_for("fit_layer")
study_batch = rule_for("sum_up")


rule prepare_data:
    """Read and split the data sets."""
    input:
        **data_batch.inputs("sources"),
    output:
        temp(data_batch.outputs[0]),
    log:
        data_batch.log,
    wildcard_constraints:
        **data_batch.constraints,
    retries: 0
    localrule: True
    threads: data_batch.threads
    resources:
        **data_batch.resources,
    params:
        job=data_batch.command,
    shell:
        "{params.job} --log {log:q}"


rule run_model:
    """Load a model once, for its answers, representations and Jacobians."""
    input:
        **model_batch.inputs("sources"),
    output:
        temp(model_batch.outputs[0]),
    log:
        model_batch.log,
    benchmark:
        model_batch.benchmark
    wildcard_constraints:
        **model_batch.constraints,
    threads: model_batch.threads
    resources:
        **model_batch.resources,
    params:
        job=model_batch.command,
    shell:
        "{params.job} --log {log:q}"


rule fit_layer:
    """Read a layer once, and fit all its cells that are missing."""
    input:
        **layer_batch.inputs("sources"),
    output:
        temp(layer_batch.outputs[0]),
    log:
        layer_batch.log,
    benchmark:
        layer_batch.benchmark
    wildcard_constraints:
        **layer_batch.constraints,
    threads: layer_batch.threads
    resources:
        **layer_batch.resources,
    params:
        job=layer_batch.command,
    shell:
        "{params.job} --log {log:q}"


rule sum_up:
    """A study's evidence, verdicts, tables, figures and page."""
    input:
        **study_batch.inputs("sources"),
    output:
        temp(study_batch.outputs[0]),
    log:
        study_batch.log,
    wildcard_constraints:
        **study_batch.constraints,
    threads: study_batch.threads
    resources:
        **study_batch.resources,
    params:
        job=study_batch.command,
    shell:
        "{params.job} --log {log:q}"
