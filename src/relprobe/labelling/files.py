"""`relprobe.label`: from a file of texts to a file of answers."""

import hashlib
import shutil
from collections.abc import Mapping, Sequence
from numbers import Integral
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
from relprobe.labelling.promise import RISK

if TYPE_CHECKING:
    from relprobe.lm.wrapped import Wrapped

_DOWNLOADS = "results/downloads"


Given = str | Path | Probe


def label(
    texts: str | Path,
    probes: Given | Sequence[Given] | Mapping[str, Given],
    output: str | Path,
    *,
    agreement: float | None = None,
    folder: Folder = ".",
    model: "Wrapped | None" = None,
    seed: int = 0,
    **reading: Any,
) -> dict[str, Any]:
    """Label every row of a file with the probes, which are cells' targets or `Probe`s.

    A mapping names their columns. `reading` takes a data set's keys, such as `text` or `encoding`.
    The summary is returned, with its sentences under `text`. If the call is cut short, the same
    call carries on from there.
    """
    output, fitted = _checked_output(texts, output), _probes(probes, folder, model)
    agreement = validated(
        Labelling, {"dataset": "texts", "probes": "all", "agreement": agreement}
    ).agreement
    if not isinstance(seed, Integral) or seed < 0:
        raise InputError("`seed` must be a whole number from 0.")
    dataset, data_dir = (
        validated(Dataset, {"files": [str(texts)], **reading}),
        str(Path(folder, _DOWNLOADS)),
    )
    names = [*map(str, probes)] if isinstance(probes, Mapping) else []
    stems = [
        checksum(dataset.files[0], data_dir),
        dataset.model_dump(),
        names,
        *map(_digest, fitted),
    ]
    paths, work = [fetch(dataset.files[0], data_dir)], output.with_name(f".{output.name}.chunks")
    if not (total := sum(map(len, rows_of(dataset, paths)))):
        raise InputError(f"{texts} has no rows.")
    labeller = Labeller(fitted, work, stamps.digest_of(stems), agreement, RISK, int(seed), names)
    parts, summary = labeller.run(rows_of(dataset, paths), total)
    if receipts.sha256(paths[0]) != stems[0]:
        raise InputError(f"{texts} has changed while it was being labelled. Run this again.")
    summary["text"] = describe([summary])
    write_labels(parts, output, {"summary": summary["text"], "probes": [p.about for p in fitted]})
    shutil.rmtree(work)
    return summary


def _checked_output(texts: object, output: object) -> Path:
    if not isinstance(texts, str | Path) or not isinstance(output, str | Path):
        raise InputError("`texts` and `output` name files. For texts in memory, use `Probe.apply`.")
    if Path(output).suffix.lower() not in (".parquet", ".csv") or Path(output).is_dir():
        raise InputError(f"{output}: the output must be a file that ends in .parquet or .csv.")
    if Path(output).resolve() == Path(texts).resolve():
        raise InputError(f"{output} is the input. Name another file for the output.")
    return Path(output)


def _probes(probes: Any, folder: Folder, model: "Wrapped | None") -> list[Probe]:
    given = [*probes.values()] if isinstance(probes, Mapping) else probes
    given = given if isinstance(given, list | tuple) and given else [given]
    fitted = [own if isinstance(own, Probe) else load_probe(own, folder) for own in given]
    if any("model" not in probe.about for probe in fitted):
        raise InputError(
            "A probe that was fitted on arrays knows no model, and cannot label texts."
        )
    return [probe.on(model) for probe in fitted] if model else fitted


def _digest(probe: Probe) -> str:
    arrays = (array for _, array in sorted(probe.weights.items()))
    weights = [hashlib.sha256(array.tobytes()).hexdigest() for array in arrays]
    return stamps.digest_of([weights, probe.cell, probe.about])
