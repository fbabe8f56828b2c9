"""`relprobe.label`: from a file of texts to a file of answers."""

import hashlib
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from relprobe import receipts, stamps
from relprobe.config import Dataset, Labelling, validated
from relprobe.contexts.download import fetch
from relprobe.contexts.locate import checksum
from relprobe.errors import InputError
from relprobe.fitted import Folder, Probe, load_probe
from relprobe.labelling.labeller import Labeller, rows_of
from relprobe.labelling.output import describe, write_labels

if TYPE_CHECKING:
    from relprobe.lm.wrapped import Wrapped

_DOWNLOADS = "results/downloads"


def label(
    texts: str | Path,
    probes: str | Path | Probe | Sequence[str | Path | Probe],
    output: str | Path,
    *,
    agreement: float | None = None,
    folder: Folder = ".",
    model: "Wrapped | None" = None,
    seed: int = 0,
    **reading: Any,
) -> dict[str, Any]:
    """Label every row of a file with the probes, which are cells' targets or `Probe`s.

    `reading` takes a data set's keys, such as `text` or `encoding`. The summary is returned, with
    its sentences under `text`. If the call is cut short, the same call carries on from there.
    """
    output, given = Path(output), [probes] if isinstance(probes, str | Path | Probe) else probes
    if not isinstance(texts, str | Path):
        raise InputError("`texts` names a file. For texts in memory, use `Probe.apply`.")
    if output.suffix.lower() not in (".parquet", ".csv"):
        raise InputError(f"{output}: the output must end in .parquet or .csv.")
    if output.resolve() == Path(texts).resolve():
        raise InputError(f"{output} is the input. Name another file for the output.")
    asked = {"dataset": "texts", "probes": [*map(str, given)], "agreement": agreement}
    agreement = validated(Labelling, asked).agreement
    dataset = validated(Dataset, {"files": [str(texts)], **reading})
    fitted = [own if isinstance(own, Probe) else load_probe(own, folder) for own in given]
    for probe in fitted if model else ():
        probe.source = probe.checked(model)
    data_dir = str(Path(folder, _DOWNLOADS))
    stems = [checksum(dataset.files[0], data_dir), dataset.model_dump(), *map(_digest, fitted)]
    paths, work = [fetch(dataset.files[0], data_dir)], output.with_name(f".{output.name}.chunks")
    if not (total := sum(map(len, rows_of(dataset, paths)))):
        raise InputError(f"{texts} has no rows.")
    labeller = Labeller(fitted, work, stamps.digest_of(stems), agreement, seed=seed)
    parts, summary = labeller.run(rows_of(dataset, paths), total)
    if receipts.sha256(paths[0]) != stems[0]:
        raise InputError(f"{texts} has changed while it was being labelled. Run this again.")
    summary["text"] = describe([summary])
    write_labels(parts, output, {"summary": summary["text"], "probes": [p.about for p in fitted]})
    shutil.rmtree(work)
    return summary


def _digest(probe: Probe) -> str:
    weights = [
        hashlib.sha256(array.tobytes()).hexdigest() for _, array in sorted(probe.weights.items())
    ]
    return stamps.digest_of([weights, probe.cell, probe.about])
