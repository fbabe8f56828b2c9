"""The jobs that make a data set's contexts."""

import hashlib
import json
import logging

from relprobe import cells, store
from relprobe.config import Dataset
from relprobe.contexts import split as splitting
from relprobe.contexts.download import fetch
from relprobe.contexts.texts import build_texts
from relprobe.errors import InputError
from relprobe.jobs import Spec
from relprobe.report.census import describe

log = logging.getLogger(__name__)


def texts(spec: Spec) -> None:
    name, dataset = spec["dataset"], Dataset(**spec["entry"])
    try:
        table, census = build_texts(dataset, [fetch(f, spec["data_dir"]) for f in dataset.files])
    except InputError as error:
        raise InputError(f"datasets.{name}: {error}") from None
    checksums = {file.path: sha for file, sha in zip(dataset.files, spec["sha256"], strict=True)}
    digest = hashlib.sha256(json.dumps([spec["entry"], spec["sha256"]]).encode()).hexdigest()
    provenance = {"data": {"name": name, "sha256": checksums, "digest": digest}}
    store.write_table(cells.TEXTS.format(**spec), table, provenance)
    store.write_json(cells.CENSUS.format(**spec), census, provenance)
    log.info("%s: %s", name, describe(census))
    for warning in census["warnings"]:
        log.warning("%s: %s", name, warning)


def split(spec: Spec) -> None:
    source = cells.TEXTS.format(**spec)
    try:
        table = splitting.split(store.read_table(source), spec["seed"])
    except InputError as error:
        raise InputError(f"datasets.{spec['dataset']}: {error}") from None
    table = table.select("id", "text", "label", "split", "validation", "group")
    provenance = store.read_provenance(source) | {"seed": spec["seed"]}
    store.write_table(cells.CONTEXTS.format(**spec), table, provenance)
