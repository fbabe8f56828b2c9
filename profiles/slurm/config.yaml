# `snakemake --profile slurm`. Edit the lines marked EDIT; docs/cluster.md says more.

default-resources:
  slurm_partition: cpu          # EDIT: a partition for jobs without a GPU
  # slurm_account: my-account   # EDIT: your account, if the cluster wants one
  mem_mb: 2000
  runtime: 10

set-resources:
  gpu_jobs:                     # relprobe gives these to every job that needs a GPU
    slurm_partition: gpu        # EDIT: a partition with GPUs
    gpu: 1                      # EDIT: if the cluster refuses --gpus, write  gres: "gpu:1"

executor: slurm
jobs: 100
local-cores: 2
retries: 2
keep-going: true
latency-wait: 60

# With sacct, a cancelled job or a cluster without accounting leaves the run waiting for ever.
slurm-status-command: squeue
slurm-init-seconds-before-status-checks: 10
