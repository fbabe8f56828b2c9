# Leaves: the names that a user types, and the last lines of a run.

for study in grid.config.studies:
    if workflow.is_rule(study) or study in RESERVED:
        sys.exit(f"Error: studies.{study}: that name is taken by a rule. Choose another.")

    rule:
        name:
            study
        input:
            plainly(lambda _, study=study: inputs.study(study)),


rule try_prompts:
    """Ask each of the study's paraphrases about a few dozen training rows."""
    input:
        plainly(inputs.preflight),
    output:
        cells.PREFLIGHT,
    log:
        cells.log_of(cells.PREFLIGHT),
    threads: MODEL_THREADS
    resources:
        **ON_GPU,
        **requests(costs.preflight),
    params:
        job="preflight.trial",
        spec=plainly(specs.preflight),
    shell:
        JOB


rule preflight:
    """Show those trials, before any time is spent on the study itself."""
    input:
        expand(cells.PREFLIGHT, study=STUDY, model=grid.study(STUDY).models),
    retries: 0
    localrule: True
    params:
        spec=lambda _, input: json.dumps({"trials": list(input)}),
    shell:
        "{PYTHON:q} -m relprobe.jobs preflight.show {params.spec:q}"


rule refuse_unknown_target:
    """Catches what no other rule makes, to name the nearest right target."""
    input:
        plainly(lambda wildcards: targets.refuse(grid, wildcards.target)),
    output:
        "{target}",
    wildcard_constraints:
        target=targets.UNKNOWN,


STARTED = time.time()


onsuccess:
    print(findings(workflow.dag_settings.targets or [STUDY], grid.config.studies), file=sys.stderr)


onerror:
    print(failures(since=STARTED), file=sys.stderr)
