"""The jobs that ask the hub about a model."""

from relprobe import cells, store
from relprobe.jobs import Spec
from relprobe.lm import hub


def model(spec: Spec) -> None:
    values = {"source": spec["source"], "revision": hub.fetch(spec["source"], spec["revision"])}
    # Snakemake passes over a new file with the old content, so new weights must show here.
    store.write_json(cells.MODEL.format(**spec), values, {"asked_for": spec})


def shape(spec: Spec) -> None:
    from relprobe.lm.load import read_shape

    values = read_shape(spec["source"], spec["revision"])
    store.write_json(cells.SHAPE.format(**spec), values, {"source": spec["source"]})
