"""`relprobe.label`: from a file of texts to a file of answers."""

import hashlib
from collections.abc import Mapping, Sequence
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any

from relprobe.api.stored import Folder, load_probe
from relprobe.config import Dataset, Labelling, validated
from relprobe.data.download import checksum, fetch
from relprobe.errors import InputError
from relprobe.labelling.chunks import Chunks
from relprobe.labelling.flags import Calibration
from relprobe.labelling.run import LabellingRun
from relprobe.labelling.saved_probe import Probe
from relprobe.storage import stamps
from relprobe.storage.partials import remove_abandoned

if TYPE_CHECKING:
    from relprobe.lm.wrapped import Wrapped

_DOWNLOADS = "results/downloads"

ProbeOrTarget = str | Path | Probe


def label(
    texts: str | Path,
    probes: ProbeOrTarget | Sequence[ProbeOrTarget] | Mapping[str, ProbeOrTarget],
    output: str | Path,
    *,
    agreement: float | None = None,
    false_positives: float | None = None,
    calibrate: str | Path | None = None,
    check: bool = True,
    force: bool = False,
    folder: Folder = ".",
    model: "Wrapped | None" = None,
    seed: int = 0,
    **reading: Any,
) -> dict[str, Any]:
    """Label every row of a file with the probes, which are cells' targets or `Probe`s.

    A mapping names their columns. `reading` takes a data set's keys, such as `text` or `encoding`.
    The summary is returned, with its sentences under `text`. If the call is cut short, the same
    call carries on from there. `calibrate` names a file of harmless texts, which is read in the
    same way, and sets the threshold for `false_positives`.
    """
    output = _checked_output(texts, output)
    loaded_probes = _load_probes(probes, folder, model)
    entry = {"dataset": "texts", "probes": "all", "agreement": agreement, "check": check}
    entry |= {
        "false_positives": false_positives,
        "calibrate": None if calibrate is None else "harmless",
    }
    options = validated(Labelling, entry)
    if not isinstance(seed, Integral) or seed < 0:
        raise InputError("`seed` must be a non-negative integer.")
    dataset, paths, checksums = _input_file(texts, reading, folder, output)
    calibration = None
    if calibrate is not None:
        calibration = Calibration(*_input_file(calibrate, reading, folder, output))

    names = [str(name) for name in probes] if isinstance(probes, Mapping) else []
    probe_digests = [_digest(probe) for probe in loaded_probes]
    digest = stamps.digest_of(
        [stamps.FORMAT, checksums, dataset.model_dump(), names, *probe_digests]
    )
    chunks = Chunks(output.with_name(f".{output.name}.chunks"), digest)
    with chunks.held(output):
        permission = _OverwritePermission(output, chunks)
        if force:
            permission.grant()
        permission.check()
        remove_abandoned(output.parent)
        run = LabellingRun(
            probes=loaded_probes,
            dataset=dataset,
            paths=paths,
            checksums=checksums,
            chunks=chunks,
            names=names,
            agreement=options.agreement,
            check=options.check,
            false_positives=options.false_positives,
            calibration=calibration,
            seed=int(seed),
        )
        return run.write(output, before_writing=permission.check)


def _input_file(
    name: object, reading: dict[str, Any], folder: Folder, output: Path
) -> tuple[Dataset, list[Path], list[str]]:
    """The file as a data set, with its local path and its checksum."""
    if not isinstance(name, str | Path):
        raise InputError(f"Expected the name of a file of texts, not {type(name).__name__}.")
    dataset = validated(Dataset, {"files": [str(name)], **reading})
    data_dir = str(Path(folder, _DOWNLOADS))
    checksums = [checksum(file, data_dir) for file in dataset.files]
    paths = [fetch(file, data_dir) for file in dataset.files]
    if output.exists() and any(output.samefile(path) for path in paths):
        raise InputError(f"{output} is the input. Name another file for the output.")
    return dataset, paths, checksums


class _OverwritePermission:
    """Permission to replace the output file, valid for as long as that file is unchanged.

    It is stored with the chunks, so that a resumed run still has it.
    """

    def __init__(self, output: Path, chunks: Chunks) -> None:
        self._output = output
        self._digest = chunks.digest
        self._path = chunks.folder / "force"

    def grant(self) -> None:
        if self._output.exists():
            stamps.write_text(self._path, self._output_state())

    def check(self) -> None:
        if not self._output.exists():
            return
        if not self._path.exists() or self._path.read_text() != self._output_state():
            raise InputError(
                f"{self._output} exists already. Name another output, or replace it with `--force` "
                "(in Python, `force=True`)."
            )

    def _output_state(self) -> str:
        status = self._output.stat()
        return stamps.digest_of([self._digest, status.st_size, status.st_mtime_ns])


def _checked_output(texts: object, output: object) -> Path:
    if not isinstance(texts, str | Path) or not isinstance(output, str | Path):
        raise InputError("`texts` and `output` name files. For texts in memory, use `Probe.apply`.")
    path = Path(output).expanduser()
    if path.suffix.lower() not in (".parquet", ".csv") or path.is_dir():
        raise InputError(f"{output}: the output must be a file that ends in .parquet or .csv.")
    for parent in path.parents:
        if parent.is_file():
            raise InputError(f"{output} cannot be written, since {parent} is a file.")
    return path


def _load_probes(probes: Any, folder: Folder, model: "Wrapped | None") -> list[Probe]:
    """The `probes` argument as a list of probes, each on `model` if there is one."""
    entries = [*probes.values()] if isinstance(probes, Mapping) else probes
    if not isinstance(entries, list | tuple) or not entries:
        entries = [entries]  # An empty list becomes an entry too, which `load_probe` refuses.
    loaded = [entry if isinstance(entry, Probe) else load_probe(entry, folder) for entry in entries]
    if any("model" not in probe.provenance for probe in loaded):
        raise InputError("A probe that was fitted on arrays has no model, and cannot label texts.")
    return [probe.on(model) for probe in loaded] if model else loaded


def _digest(probe: Probe) -> str:
    weight_checksums = [
        hashlib.sha256(probe.weights[name].tobytes()).hexdigest() for name in sorted(probe.weights)
    ]
    return stamps.digest_of([weight_checksums, probe.cell, probe.provenance])
