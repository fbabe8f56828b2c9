# Does a language model hold a relation linearly, such as that between a review and its sentiment?
# The model is asked a query about each text, and a linear probe must predict its answers from its
# representation of the text alone.
#
#   files ─▶ texts ─┬─▶ contexts ────┐
#                   ├─▶ activations ─┼─▶ cells ─▶ verdicts, tables, figures, page
#                   └─▶ answers ─────┘
#
# A context is a text that the model is asked about. The table of contexts adds each one's side of
# the split. A label is a text's ground truth, and an answer is what the model says. A question is
# one {model}/{dataset}/{query}/{paraphrase}. If its paraphrase has `generate`, the model first
# writes replies, and the answers follow from those.
#
# The config defines the names that the wildcards take:
#
#   {model}, {dataset}      a language model, and a set of texts
#   {query}, {paraphrase}   what the model is asked about each text, and one wording of that
#   {method}, {layer}       a kind of probe, and the layer that it reads
#   {part}                  one shard of a data set's rows
#   {study}                 a selection of the above; its name is a target
#
# A wildcard that a rule has in an input but not in its output ranges over all that the job needs,
# such as every {part} of a data set, or every cell of a study.


include: "workflow/rules/common.smk"


wildcard_constraints:
    model="[^/]+",
    dataset="[^/]+",
    query="[^/]+",
    paraphrase="[^/]+",
    method="[^/]+",
    study="[^/]+",
    name="[^/]+",
    table="[^/]+",
    figure="[^/]+",
    layer="0|[1-9][0-9]*",
    part="0|[1-9][0-9]*",


include: "workflow/rules/data.smk"
include: "workflow/rules/extract.smk"
include: "workflow/rules/generate.smk"
include: "workflow/rules/probe.smk"
include: "workflow/rules/study.smk"
include: "workflow/rules/report.smk"
include: "workflow/rules/label.smk"
include: "workflow/rules/preflight.smk"
include: "workflow/rules/scheduling.smk"


rule default_study:
    """Build the config's `study`. The default is `quick`, or `paper` on a cluster."""
    default_target: True
    input:
        partial(relprobe_run.study_inputs, None),


for study in relprobe_run.studies():

    rule:
        name:
            study
        input:
            partial(relprobe_run.study_inputs, study),
