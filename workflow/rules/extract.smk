# Needs: a model, and a data set's texts.
# Leaves: everything that the probes need from the model, so that no fit has to load it.

from relprobe.stages.extract_activations import Activations, OtherVectors, PromptVectors
from relprobe.stages.extract_answers import Answers
from relprobe.stages.extract_final_states import FinalStates
from relprobe.stages.extract_jacobians import Jacobians
from relprobe.stages.fetch_model import FetchedModel


rule fetch_model:
    """Download the model on the local machine, which has a network, and pin its commit."""
    input:
        needs(FetchedModel),
    output:
        "results/models/{model}.json",
    log:
        "results/logs/models/{model}.json.log",
    localrule: True
    resources:
        **resources_for(FetchedModel),
    shell:
        BUILD


rule extract_activations:
    """Extract what a probe reads: the residual stream at each text's last token, at every layer.

    The model sees the text alone, without the query.
    """
    input:
        needs(
            Activations,
            model="results/models/{model}.json",
            texts="results/texts/{dataset}.parquet",
        ),
    output:
        "results/activations/{model}/{dataset}/part-{part}.parquet",
    log:
        "results/logs/activations/{model}/{dataset}/part-{part}.parquet.log",
    benchmark:
        "results/benchmarks/activations/{model}/{dataset}/part-{part}.parquet.tsv"
    threads: threads_for(Activations)
    resources:
        **resources_for(Activations),
    shell:
        BUILD


rule extract_answers:
    """Ask the model the query, and store what a probe predicts: each answer's probability.

    With `generate`, that is the mean over the row's replies of their grade, or of the answer after
    the cue.
    """
    input:
        needs(
            Answers,
            replies="results/generations/{model}/{dataset}/{query}/{paraphrase}/part-{part}.parquet",
            model="results/models/{model}.json",
            texts="results/texts/{dataset}.parquet",
        ),
    output:
        "results/answers/{model}/{dataset}/{query}/{paraphrase}/part-{part}.parquet",
    log:
        "results/logs/answers/{model}/{dataset}/{query}/{paraphrase}/part-{part}.parquet.log",
    benchmark:
        "results/benchmarks/answers/{model}/{dataset}/{query}/{paraphrase}/part-{part}.parquet.tsv"
    priority: 1  # This runs before the slow activations, so that a mistake shows early.
    threads: threads_for(Answers)
    resources:
        **resources_for(Answers),
    shell:
        BUILD


rule extract_representation:
    """Extract another representation of each text alone, such as the mean of its tokens.

    {name} is one of the config's `representations`.
    """
    input:
        needs(
            OtherVectors,
            model="results/models/{model}.json",
            texts="results/texts/{dataset}.parquet",
        ),
    output:
        "results/representations/{model}/{dataset}/{name}/part-{part}.parquet",
    log:
        "results/logs/representations/{model}/{dataset}/{name}/part-{part}.parquet.log",
    benchmark:
        "results/benchmarks/representations/{model}/{dataset}/{name}/part-{part}.parquet.tsv"
    threads: threads_for(OtherVectors)
    resources:
        **resources_for(OtherVectors),
    shell:
        BUILD


rule extract_in_prompt:
    """Extract a representation inside the prompt or a reply, where the model sees the query."""
    input:
        needs(
            PromptVectors,
            replies="results/generations/{model}/{dataset}/{query}/{paraphrase}/part-{part}.parquet",
            model="results/models/{model}.json",
            texts="results/texts/{dataset}.parquet",
        ),
    output:
        "results/representations/{model}/{dataset}/{query}/{paraphrase}/{name}/part-{part}.parquet",
    log:
        "results/logs/representations/{model}/{dataset}/{query}/{paraphrase}/{name}/part-{part}.parquet.log",
    benchmark:
        "results/benchmarks/representations/{model}/{dataset}/{query}/{paraphrase}/{name}/part-{part}.parquet.tsv"
    threads: threads_for(PromptVectors)
    resources:
        **resources_for(PromptVectors),
    shell:
        BUILD


rule extract_jacobians:
    """Compute the Jacobian of the prompt's final state by the text's representation.

    LRE (linear relational embedding) uses it as a probe that needs no training. It is averaged over
    {samples} training rows. {reach} names the layers: all, the middle one, or the paper's five.
    """
    input:
        needs(
            Jacobians,
            model="results/models/{model}.json",
            contexts="results/contexts/{dataset}.parquet",
        ),
    output:
        "results/jacobians/{model}/{dataset}/{query}/{paraphrase}/samples-{samples}-{reach}.npz",
    log:
        "results/logs/jacobians/{model}/{dataset}/{query}/{paraphrase}/samples-{samples}-{reach}.npz.log",
    benchmark:
        "results/benchmarks/jacobians/{model}/{dataset}/{query}/{paraphrase}/samples-{samples}-{reach}.npz.tsv"
    wildcard_constraints:
        samples="[1-9][0-9]*",
        reach="all|middle|paper",
    threads: threads_for(Jacobians)
    resources:
        **resources_for(Jacobians),
    shell:
        BUILD


rule extract_finals:
    """Extract each prompt's final state, and the head that turns it into answers.

    The method `ridge` predicts that state by linear regression, and `project_states` plots it.
    """
    input:
        needs(
            FinalStates,
            model="results/models/{model}.json",
            texts="results/texts/{dataset}.parquet",
        ),
    output:
        states="results/finals/{model}/{dataset}/{query}/{paraphrase}/finals.parquet",
        head="results/finals/{model}/{dataset}/{query}/{paraphrase}/head.npz",
    log:
        "results/logs/finals/{model}/{dataset}/{query}/{paraphrase}/finals.parquet.log",
    benchmark:
        "results/benchmarks/finals/{model}/{dataset}/{query}/{paraphrase}/finals.parquet.tsv"
    threads: threads_for(FinalStates)
    resources:
        **resources_for(FinalStates),
    shell:
        BUILD
