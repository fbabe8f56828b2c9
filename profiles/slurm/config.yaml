# `snakemake --profile slurm`. Edit the lines marked EDIT; docs/cluster.md says more.

default-resources:
  slurm_partition: cpu          # EDIT: a partition for jobs without a GPU
  # slurm_account: my-account   # EDIT: your account, if the cluster wants one
  mem_mb: 2000
  runtime: 10

set-resources:
  extract_activations: &gpu
    slurm_partition: gpu        # EDIT: a partition with GPUs
    gpu: 1                      # EDIT: if the cluster refuses --gpus, write  gres: "gpu:1"
  extract_answers: *gpu
  extract_jacobians: *gpu
  extract_finals: *gpu
  intervene: *gpu
  try_prompts: *gpu
  fit_probe_on_gpu: *gpu

executor: slurm
jobs: 100
local-cores: 2
retries: 2
keep-going: true
rerun-incomplete: true
latency-wait: 60

# With sacct, a cancelled job or a cluster without accounting leaves the run waiting for ever.
slurm-status-command: squeue
slurm-init-seconds-before-status-checks: 10

# Up to 12 layers of one method and question share a submission. They run in turn, and `turn` says
# so: without it the submission would ask for the sum of their CPUs and memory.
group-components:
  fits-{model}-{dataset}-{query}-{paraphrase}-{method}: 12
resources:
  turn: 1
set-resource-scopes:
  turn: local
