"""Steering SmolLM2-360M on 600 rows of the `cities.csv` that is named as the argument."""

import json
import sys
import tempfile
from pathlib import Path

from measure import snakemake, toy

CELL = "results/cells/smollm2-360m/cities/truth/true-false/{}/layer-16.json"
CELL = CELL.replace("16", "1") if "--toy" in sys.argv else CELL
SHOWN = "strength flip_rate flip_rate_means flip_rate_random label_mass label_mass_unsteered"

files = [str(Path(sys.argv[1]).resolve())]
cities = {"files": files, "text": "statement", "label": "label", "group": "city", "limit": 600}
config = {"datasets": {"cities": cities}} | toy("smollm2-360m")
with tempfile.TemporaryDirectory() as folder:
    snakemake(folder, config, "results/models/smollm2-360m.json")
    for method in ("klrp", "steer"):
        print(method, snakemake(folder, config, CELL.format(method)), flush=True)
    cell = json.loads(Path(folder, CELL.format("steer")).read_bytes())
for name in SHOWN.split():
    print(
        name,
        *(
            f"{cell[key]:.3g}"
            for key in (name, f"{name}_low", f"{name}_high")
            if cell.get(key) is not None
        ),
    )
print(*cell.get("curve", []), sep="\n")
