# Needs: a model, a data set's texts, and a paraphrase that has `generate`.
# Leaves: the model's replies, and how well their outcome can be predicted along them.

from relprobe.stages.generate_replies import Generations
from relprobe.stages.settle_answers import ReplyPoints, Settling


rule generate_replies:
    """Have the model write its replies. A job that is killed resumes at its last whole batch."""
    input:
        needs(
            Generations,
            model="results/models/{model}.json",
            texts="results/texts/{dataset}.parquet",
        ),
    output:
        "results/generations/{model}/{dataset}/{query}/{paraphrase}/part-{part}.parquet",
    log:
        "results/logs/generations/{model}/{dataset}/{query}/{paraphrase}/part-{part}.parquet.log",
    benchmark:
        "results/benchmarks/generations/{model}/{dataset}/{query}/{paraphrase}/part-{part}.parquet.tsv"
    priority: 1
    threads: threads_for(Generations)
    resources:
        **resources_for(Generations),
    shell:
        BUILD


rule extract_along_replies:
    """Extract the residual stream before each reply and after each quarter of it, at five layers."""
    input:
        needs(
            ReplyPoints,
            model="results/models/{model}.json",
            texts="results/texts/{dataset}.parquet",
            replies="results/generations/{model}/{dataset}/{query}/{paraphrase}/part-{part}.parquet",
        ),
    output:
        "results/along-replies/{model}/{dataset}/{query}/{paraphrase}/part-{part}.parquet",
    log:
        "results/logs/along-replies/{model}/{dataset}/{query}/{paraphrase}/part-{part}.parquet.log",
    benchmark:
        "results/benchmarks/along-replies/{model}/{dataset}/{query}/{paraphrase}/part-{part}.parquet.tsv"
    threads: threads_for(ReplyPoints)
    resources:
        **resources_for(ReplyPoints),
    shell:
        BUILD


rule settle_answers:
    """Cross-validate a probe of each reply's outcome at each point, beside n-grams of the text so far."""
    input:
        needs(
            Settling,
            contexts="results/contexts/{dataset}.parquet",
            answers="results/answers/{model}/{dataset}/{query}/{paraphrase}/part-{part}.parquet",
            vectors="results/along-replies/{model}/{dataset}/{query}/{paraphrase}/part-{part}.parquet",
        ),
    output:
        "results/studies/{study}/settling/{model}/{dataset}/{query}/{paraphrase}.json",
    log:
        "results/logs/studies/{study}/settling/{model}/{dataset}/{query}/{paraphrase}.json.log",
    resources:
        **resources_for(Settling),
    shell:
        BUILD
