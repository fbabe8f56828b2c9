"""Does a probe carry over to another paraphrase or data set with the same labels?"""

from collections.abc import Iterator
from itertools import groupby

import numpy as np
import polars as pl

from relprobe import cells, metrics, store
from relprobe.cells import Cell
from relprobe.config.values import fold
from relprobe.jobs import Spec
from relprobe.probes import klrp
from relprobe.report.results import Results, frame
from relprobe.rows import Rows
from relprobe.scores import probe_statistics


def _scores(source: Rows, target: Rows, layer: int, features: np.ndarray) -> store.Record:
    """The source's probe on the target's test groups with no text that it was trained on.

    The control is the target's constant predictor, through `kl_explained`.
    """
    probe = Cell(source.question, "klrp", layer)
    trained_on = source.table.filter(split="train")["text"]
    seen = pl.col("text").is_in(trained_on.implode()).any().over("group")
    unseen = ~target.table.filter(split="test").select(seen).to_series().to_numpy()
    index = {fold(label): i for i, label in enumerate(source.labels)}
    weights = store.read_arrays(probe.probe, ["weight", "bias"])[0]
    predicted = klrp.predict(weights, features[unseen])[:, [index[fold(x)] for x in target.labels]]
    test = target.test[unseen]
    return {
        "model": source.question.model,
        **{f"source_{k}": v for k, v in source.question._asdict().items() if k != "model"},
        **{k: v for k, v in target.question._asdict().items() if k != "model"},
        "layer": layer,
        **metrics.estimates(probe_statistics(test, predicted, target.log_constant), test.groups),
        "n_test": len(test),
        "n_seen": int((~unseen).sum()),
        "probe": probe.target,
    }


def _records(results: Results) -> Iterator[store.Record]:
    for _, questions in groupby(results.questions, lambda q: (q.model, q.dataset)):
        targets = [results.rows(question) for question in questions]
        for cell in results.controls_of(targets[0].question, "klrp"):
            assert cell.layer is not None
            features = targets[0].representations(targets[0].test, cell.layer)
            for target in targets:
                for source in map(results.rows, results.questions):
                    same_labels = set(map(fold, source.labels)) == set(map(fold, target.labels))
                    if same_labels and source.question.model == target.question.model:
                        yield _scores(source, target, cell.layer, features)


def matrix(spec: Spec) -> None:
    results, path = Results(spec), cells.TRANSFER.format(**spec)
    table = frame(list(_records(results))).with_columns(target=pl.lit(path))
    store.write_table(path, table, results.provenance())
