"""Running stages: which are due, how Snakemake is told, and what a job's process does."""
