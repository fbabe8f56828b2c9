"""The one row, if any, whose answer is so unusual that it could decide a verdict alone.

As a test row it would hold much of the KL. As a validation row it would choose the penalty.
"""

import numpy as np

from relprobe.scoring.scores import AnsweredRows

_MAX_KL_RATIO = 3  # of the most unusual row to the next
_MIN_ROWS = 50  # With fewer, a row may be all that a fold has for validation.


def stray_ids(rows: AnsweredRows) -> list[int]:
    """The id of the row that is far further from the mean answer than all others, or no id."""
    if len(rows) < _MIN_ROWS:
        return []
    kl = rows.target.kl_rows(rows.values, rows.target.constant(rows.values))
    runner_up, furthest = np.argsort(kl)[-2:]
    is_stray = kl[furthest] > _MAX_KL_RATIO * kl[runner_up]
    return [int(rows.ids[furthest])] if is_stray else []
