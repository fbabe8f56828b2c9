"""Time and memory of LRE's Jacobians for all layers of SmolLM2-135M, on 8 contexts."""

import tempfile

from measure import snakemake, toy

with tempfile.TemporaryDirectory() as folder:
    snakemake(folder, toy("smollm2-135m"), "results/models/smollm2-135m.json")
    target = "results/jacobians/smollm2-135m/starter-languages/language/plain/samples-8-all.npz"
    print(snakemake(folder, toy("smollm2-135m"), target))
