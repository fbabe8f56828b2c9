# Leaves: the studies' names as targets.

for study in relprobe_run.studies(is_taken=workflow.is_rule):

    rule:
        name:
            study
        input:
            partial(relprobe_run.study_inputs, study),
