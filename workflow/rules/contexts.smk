# Needs: a data set's files, or their addresses.
# Leaves: its contexts, with a census of what was dropped. Extraction reads the texts and not the
# split, so a new seed reruns no model. Both rules run where Snakemake does, which has a network.


rule read_texts:
    """Download, read, clean, group and sample. The files count through their checksums."""
    output:
        cells.TEXTS,
        cells.CENSUS,
    log:
        cells.log_of(cells.TEXTS),
    retries: 0
    localrule: True
    resources:
        **ON_CPU,
    params:
        job="contexts.texts",
        spec=plainly(specs.texts),
    shell:
        JOB + " --data-dir {DATA_DIR:q}"


rule split_contexts:
    """80% train and 20% test, stratified by label, with each group on one side."""
    input:
        cells.TEXTS,
    output:
        cells.CONTEXTS,
    log:
        cells.log_of(cells.CONTEXTS),
    retries: 0
    localrule: True
    resources:
        **ON_CPU,
    params:
        job="contexts.split",
        spec=specs.split,
    shell:
        JOB
