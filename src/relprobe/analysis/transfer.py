"""Does a probe carry over to another paraphrase or data set with the same labels?"""

from typing import Any

import numpy as np
import polars as pl

from relprobe.arrays import Array
from relprobe.config.values import fold
from relprobe.data.rows import Rows
from relprobe.scoring.scores import probe_scores


def share_labels(source: Rows, target: Rows) -> bool:
    return set(map(fold, source.labels)) == set(map(fold, target.labels))


def transfer_scores(
    source: Rows, target: Rows, log_probs: Array, has_kl: bool = True
) -> dict[str, Any]:
    """The scores of the source's probe on the target's test groups that it was not trained on.

    `log_probs` holds its predictions for all of the target's test rows. The control is the target's
    constant predictor.
    """
    is_unseen = ~_in_training_group(source, target)
    source_columns = {fold(label): column for column, label in enumerate(source.labels)}
    in_target_order = [source_columns[fold(label)] for label in target.labels]
    predicted = log_probs[is_unseen][:, in_target_order]
    test = target.test[is_unseen]
    scores = probe_scores(test, predicted, target.log_constant, has_kl, target.ratings)
    return scores | {"n_test": len(test), "n_seen": int((~is_unseen).sum())}


def _in_training_group(source: Rows, target: Rows) -> Array:
    """For each of the target's test rows, whether the source was trained on its group.

    A group counts as seen if any of its texts was, or its value in the `group` column. Within one
    data set the split has already kept the groups apart.
    """
    if source.whole_table.equals(target.whole_table):
        return np.zeros(len(target.test), bool)
    source_train = source.table.filter(split="train")
    target_test = target.table.filter(split="test")
    is_seen = pl.lit(False)
    for column in ("text", "group_value"):
        if column in source_train and column in target_test:
            is_trained_on = pl.col(column).is_in(source_train[column].implode())
            is_seen |= is_trained_on & (pl.col(column) != "")
    by_group = target_test.with_columns(seen=is_seen).select(pl.col("seen").any().over("group"))
    return by_group["seen"].to_numpy()
