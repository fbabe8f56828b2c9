# Does a language model hold a relation linearly?
#
#   files ─▶ contexts ─┬─▶ activations ─┬─▶ cells ─▶ tables, figures, verdicts, report
#                      └─▶ answers     ─┘
#
# Q is {model}/{dataset}/{query}/{paraphrase}. `relprobe/cells.py` spells out every target:
#
#   NAME                                        a study
#   preflight                                   a trial of the study's prompts
#   results/cells/Q/llm.json                    the model against the labels
#   results/cells/Q/{method}/layer-{l}.json     one probe at one layer
#   results/studies/{study}/...                 metrics, verdicts, tables, figures, report
#   results/labels/{name}.parquet               new texts, labelled by probes


include: "workflow/rules/setup.smk"
include: "workflow/rules/contexts.smk"
include: "workflow/rules/extract.smk"
include: "workflow/rules/probe.smk"
include: "workflow/rules/intervene.smk"
include: "workflow/rules/report.smk"
include: "workflow/rules/label.smk"
include: "workflow/rules/batches.smk"
include: "workflow/rules/preflight.smk"
include: "workflow/rules/studies.smk"


workflow.default_target = STUDY
