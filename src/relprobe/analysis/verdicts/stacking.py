"""What one predictor adds to another, in a weighted sum of their logits."""

from collections.abc import Sequence

import numpy as np

from relprobe.arrays import Array
from relprobe.probes._calibration import calibrate
from relprobe.scoring.targets import DISTRIBUTION, Numbers, Target

# Each predictor is calibrated already. Without a limit, a weight that suits the folds in which one
# says next to nothing would blow up its mistakes in the fold where it does not.
_MAX_WEIGHT = 1.5


def stacking_gain(
    values: Array,
    predictions: Sequence[Array],
    fold_of_row: Array,
    among: Array | None = None,
    target: Target = DISTRIBUTION,
) -> Array:
    """How much each row's KL falls when a predictor is added to a baseline.

    `predictions` holds those of the constant, the baseline and the added predictor. Each
    fold's weights are fitted on the other folds, on the rows that `among` marks if there are any.
    """
    constant, baseline, added = predictions
    logits = np.array([baseline - constant, added - constant])

    def stacked_kl(sources: Array, fit_on: Array, in_fold: Array) -> Array:
        weights = _best_weights(target, sources[:, fit_on], values[fit_on], constant[fit_on])
        stacked_logits = np.tensordot(weights, sources[:, in_fold], 1) + constant[in_fold]
        return target.kl_rows(values[in_fold], target.from_logits(stacked_logits))

    gain = np.empty(len(values))
    for fold in np.unique(fold_of_row):
        in_fold = fold_of_row == fold
        fit_on = ~in_fold
        if among is not None and (fit_on & among).any():
            fit_on &= among
        kl_alone = stacked_kl(logits[:1], fit_on, in_fold)
        gain[in_fold] = kl_alone - stacked_kl(logits, fit_on, in_fold)
    return gain


def _best_weights(target: Target, sources: Array, values: Array, constant: Array) -> Array:
    """The weights of the sources, which are added to the constant, that give the least loss."""
    from scipy.optimize import lsq_linear

    if not isinstance(target, Numbers):
        weights, _ = calibrate(sources, values, constant, _MAX_WEIGHT)
        return weights
    design = (sources / target.deviations).reshape(len(sources), -1).T
    residuals = ((values - constant) / target.deviations).ravel()
    return np.asarray(lsq_linear(design, residuals, (0, _MAX_WEIGHT), method="bvls").x)
