# Needs: contexts, answers and activations.
# Leaves: the cells, each with its fitted probe beside it.

from relprobe.stages.fit_probe import LayerlessCell, ProbeCell
from relprobe.stages.score_model import ModelScores

scores = rule_for(ModelScores)
probe = rule_for(ProbeCell)
control = rule_for(LayerlessCell)


rule score_model:
    """The model against the labels, and how far its answers depend on the context."""
    input:
        **scores.inputs("texts", "answers"),
    output:
        *scores.outputs,
    log:
        scores.log,
    wildcard_constraints:
        **scores.constraints,
    localrule: True
    threads: scores.threads
    resources:
        **scores.resources,
    params:
        job=scores.command,
    shell:
        "{params.job} --log {log:q}"


rule fit_probe:
    """Fit a method on the training rows of one layer, and score it on the test rows."""
    input:
        **probe.inputs("stored", "activations", "jacobians", "finals"),
    output:
        *probe.outputs,
    log:
        probe.log,
    wildcard_constraints:
        **probe.constraints,
    threads: probe.threads
    resources:
        **probe.resources,
    params:
        job=probe.command,
    shell:
        "{params.job} --log {log:q}"


rule fit_control:
    """The same for a method that reads the text itself, and so has no layer."""
    input:
        **control.inputs("stored"),
    output:
        *control.outputs,
    log:
        control.log,
    wildcard_constraints:
        **control.constraints,
    threads: control.threads
    resources:
        **control.resources,
    params:
        job=control.command,
    shell:
        "{params.job} --log {log:q}"
