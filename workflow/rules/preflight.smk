# Needs: a study's models and contexts.
# Leaves: a trial of its prompts, before any time is spent on the study itself.

from relprobe.stages.try_prompts import Preflight

trial = rule_for(Preflight)


rule try_prompts:
    """Ask each of the study's paraphrases about a few dozen training rows."""
    input:
        **trial.inputs("network", "contexts"),
    output:
        *trial.outputs,
    log:
        trial.log,
    benchmark:
        trial.benchmark
    wildcard_constraints:
        **trial.constraints,
    threads: trial.threads
    resources:
        **trial.resources,
    params:
        job=trial.command,
    shell:
        "{params.job} --log {log:q}"


rule preflight:
    """Show those trials."""
    input:
        trials=expand(trial.outputs, study=STUDY, model=relprobe_run.grid.study(STUDY).models),
    log:
        ".snakemake/log/preflight.txt",
    retries: 0
    localrule: True
    params:
        python=sys.executable,
    shell:
        "{params.python:q} -m relprobe.report.trials {input.trials:q} | tee {log:q}"
