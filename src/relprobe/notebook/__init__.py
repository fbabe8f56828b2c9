"""Texts and a model in memory, without a config or Snakemake."""
