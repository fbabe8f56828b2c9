"""Does a probe carry over to another paraphrase or data set with the same labels?"""

from typing import Any

import polars as pl

from relprobe import metrics
from relprobe.arrays import Array
from relprobe.config.values import fold
from relprobe.rows import Rows
from relprobe.scores import probe_statistics


def share_labels(source: Rows, target: Rows) -> bool:
    return set(map(fold, source.labels)) == set(map(fold, target.labels))


def transfer_scores(source: Rows, target: Rows, log_probs: Array) -> dict[str, Any]:
    """The source's predictions, on the target's test groups with no text that it was trained on.

    The control is the target's constant predictor, through `kl_explained`.
    """
    trained_on = source.table.filter(split="train")["text"]
    seen = pl.col("text").is_in(trained_on.implode()).any().over("group")
    unseen = ~target.table.filter(split="test").select(seen).to_series().to_numpy()
    index = {fold(label): i for i, label in enumerate(source.labels)}
    predicted = log_probs[unseen][:, [index[fold(label)] for label in target.labels]]
    test = target.test[unseen]
    found = metrics.estimates(probe_statistics(test, predicted, target.log_constant), test.groups)
    return found | {"n_test": len(test), "n_seen": int((~unseen).sum())}
