# Snakemake applies this to every run, on a cluster too, and it wins over `--profile`: keep it short.
# The default scheduler solves an integer program before each job, which costs more than a small fit.
scheduler: greedy
# One progress display in the place of Snakemake's own lines, which `--verbose` and `-n` still give.
logger: relprobe
