"""Reading the probe that was saved beside a cell."""

import os
import shlex
from pathlib import Path

from relprobe.errors import InputError
from relprobe.labelling.saved_probe import Probe
from relprobe.scoring.targets import target_of
from relprobe.storage import paths, stamps, store


def read_probe(path: Path, folder: Path) -> Probe:
    """The probe in the `.npz` file beside a cell. `folder` is the working folder."""
    stamp = stamps.read_stamp(path)
    with stamps.expecting({os.path.normpath(path): [stamp.get("digest")]}):
        weights, provenance = store.read_arrays(path)
    if "test_ids" not in weights:
        raise InputError(f"{path} is not a cell. Name one such as .../klrp/layer-15.json.")
    del weights["test_ids"], weights[target_of(weights).predictions_key]
    cell = paths.Cell.of(str(path))
    scores_path = path.with_suffix(".json")
    scores = stamps.read_json(scores_path) if scores_path.is_file() else {}
    if cell and not _belongs_to(cell, stamp, scores):
        raise InputError(
            f"{path} holds the probe of another cell. Rebuild it with "
            f"`snakemake -j4 {shlex.quote(cell.target)}`."
        )
    return Probe(
        kind=provenance["settings"]["kind"],
        weights=weights,
        labels=provenance["labels"],
        provenance=provenance,
        folder=folder.resolve(),
        cell=cell,
        scores=scores,
        format=stamp["format"],
    )


def _belongs_to(cell: paths.Cell, stamp: stamps.Record, scores: stamps.Record) -> bool:
    """Whether the probe with this stamp was fitted for the cell, and saved with these scores.

    Earlier formats do not name the cell, but they do name most of its parts.
    """
    provenance = stamp["provenance"]
    question = cell.question
    if "cell" in provenance and provenance["cell"] != cell.target:
        return False
    if provenance["layer"] != cell.layer:
        return False
    if provenance["model"]["name"] != question.model:
        return False
    if provenance["data"]["name"] != question.dataset:
        return False
    if "inputs" in stamp and question.path(paths.ANSWERS, part=0) not in stamp["inputs"]:
        return False
    if not scores:
        return True
    return bool(scores["provenance"] == provenance and scores.get("digest") == stamp.get("digest"))
