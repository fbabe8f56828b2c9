# Needs: a data set's files, or their addresses.
# Leaves: its contexts, with a census of what was dropped. Both rules run where Snakemake does, which
# has a network.

from relprobe.stages.read_texts import Texts
from relprobe.stages.split_contexts import Contexts

texts = rule_for(Texts)
contexts = rule_for(Contexts)


rule read_texts:
    """Download, read, clean, group and sample. The files count through their checksums."""
    input:
        **texts.inputs(),
    output:
        *texts.outputs,
    log:
        texts.log,
    wildcard_constraints:
        **texts.constraints,
    retries: 0
    localrule: True
    threads: texts.threads
    resources:
        **texts.resources,
    params:
        job=texts.command,
    shell:
        "{params.job} --log {log:q}"


rule split_contexts:
    """80% train and 20% test, stratified by label, with each group on one side."""
    input:
        **contexts.inputs("texts"),
    output:
        *contexts.outputs,
    log:
        contexts.log,
    wildcard_constraints:
        **contexts.constraints,
    retries: 0
    localrule: True
    threads: contexts.threads
    resources:
        **contexts.resources,
    params:
        job=contexts.command,
    shell:
        "{params.job} --log {log:q}"
