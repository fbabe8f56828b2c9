"""Flagging the rows whose score is above the threshold for a false-positive rate."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import polars as pl

from relprobe.config import Dataset
from relprobe.errors import InputError, located
from relprobe.labelling.chunks import Chunks
from relprobe.labelling.labeller import Labeller
from relprobe.labelling.promise import RISK
from relprobe.labelling.source import Source
from relprobe.progress import progress
from relprobe.scoring.thresholds import with_confidence


class Calibration(NamedTuple):
    """The user's harmless texts, every row of which is a negative."""

    dataset: Dataset
    paths: Sequence[Path]
    checksums: Sequence[str]


class Flag(NamedTuple):
    """How one probe flags rows."""

    probe_index: int
    positive: str
    rate: float
    threshold: float
    n_negatives: int
    """The number of negatives that set the threshold."""
    n_calibration_rows: int | None = None
    """It is `None` if the negatives are the probe's validation rows."""

    @property
    def is_raised(self) -> pl.Expr:
        """Whether a row is flagged. It is null if the probe cannot read the row."""
        return pl.col(f"score:{self.probe_index}").fill_nan(None) > self.threshold


def flags_for(
    labeller: Labeller, rate: float, calibration: Calibration | None, chunks: Chunks
) -> dict[str, Flag]:
    """The flag of each probe that has a `positive` answer, by the probe's name."""
    detectors = {
        index: probe.detector for index, probe in enumerate(labeller.probes) if probe.detector
    }
    if not detectors:
        raise InputError(
            "A false-positive rate needs an answer to detect. Set `positive` on the probe's "
            "paraphrase, and rebuild its cell."
        )
    harmless = _harmless_scores(labeller, calibration, chunks) if calibration else None
    flags = {}
    for index, detector in detectors.items():
        name = labeller.names[index]
        if harmless is None:
            scores = detector.negative_scores
            threshold = detector.threshold(rate)
            shortage = (
                f"negatives among the probe's validation rows, and there are {len(scores):,}. Fit "
                "it on more rows, or set the threshold on harmless texts with `--calibrate`"
            )
        else:
            scores = harmless[f"score:{index}"].drop_nans().to_numpy()
            threshold = with_confidence(scores, rate, RISK)
            shortage = (
                f"harmless texts to calibrate on, and the probe can read {len(scores):,} of the "
                f"{len(harmless):,} rows"
            )
        if threshold.value is None:
            raise InputError(
                f"{name}: {100 * rate:g}% false positives need at least "
                f"{threshold.negatives_needed:,} {shortage}."
            )
        flags[name] = Flag(
            probe_index=index,
            positive=labeller.probes[index].labels[detector.positive],
            rate=rate,
            threshold=threshold.value,
            n_negatives=len(scores),
            n_calibration_rows=None if harmless is None else len(harmless),
        )
    return flags


def _harmless_scores(labeller: Labeller, calibration: Calibration, chunks: Chunks) -> pl.DataFrame:
    """The probes' columns `score:{index}` for the harmless texts, with NaN where there is none."""
    key = [calibration.checksums, calibration.dataset.model_dump()]
    tables = []
    with located("the texts to calibrate on"), progress("calibration", None) as bar:
        source = Source(calibration.dataset, calibration.paths, labeller.probes)
        for number, rows in enumerate(source.chunks()):
            compute = partial(labeller.reading(source).with_probe_answers, rows)
            path = chunks.cached(f"calibration-{number}", key, compute)
            tables.append(chunks.read(path).select("^score:.*$"))
            bar.update(len(rows))
    if not tables:
        raise InputError(f"{calibration.paths[0]} has no rows.")
    return pl.concat(tables)


def with_flags(rows: pl.DataFrame, flags: dict[str, Flag]) -> pl.DataFrame:
    """The labelled rows with each flag, as the last of its probe's columns."""
    for name, flag in flags.items():
        position = rows.get_column_index(f"{name}_by") + 1
        rows = rows.clone().insert_column(position, flag.is_raised.alias(f"{name}_flag"))
    return rows
