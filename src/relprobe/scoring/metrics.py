"""The metrics, as functions of row weights so that a jackknife can reuse them."""

from collections.abc import Mapping
from dataclasses import replace
from math import inf
from typing import Any, NamedTuple

import numpy as np

from relprobe.arrays import Array
from relprobe.scoring.intervals import Interval, Jackknife
from relprobe.scoring.statistic import Margins
from relprobe.scoring.statistic import Statistic as Statistic

_CALIBRATION_BINS = 10
_CHANCE_AUROC = 0.5
_SMALLEST_PROBABILITY = 1e-30
_ROUNDING_ERROR = 1e-10


def _plogp(probs: Array) -> Array:
    """p log p, with 0 log 0 = 0."""
    return np.asarray(probs * np.log(np.where(probs > 0, probs, 1)))


def kl_rows(probs: Array, log_predicted: Array) -> Array:
    """KL(p ‖ q) of each row, in nats."""
    plogq = probs * np.where(probs > 0, log_predicted, 0)
    kl = (_plogp(probs) - plogq).sum(axis=-1)
    return np.asarray(np.maximum(kl, 0))


def entropy(probs: Array) -> Array:
    """The entropy of each row in base k, so between 0 and 1."""
    return np.asarray(-_plogp(probs).sum(axis=-1) / np.log(probs.shape[-1]))


def finite_log(probs: Array) -> Array:
    """The log-probabilities. An answer that never occurs gets a tiny probability."""
    return np.asarray(np.log(np.maximum(probs, _SMALLEST_PROBABILITY)))


def log_mean(probs: Array) -> Array:
    """The log of the mean distribution, which is the constant predictor."""
    return finite_log(probs.mean(axis=0))


def _ratio(numerator: Array, denominator: Array, floor: float = 0) -> Array:
    """The elementwise ratio, with NaN where the denominator does not exceed `floor`."""
    undefined = np.full(numerator.shape, np.nan)
    return np.asarray(np.divide(numerator, denominator, out=undefined, where=denominator > floor))


def _selected_rows(n_rows: int, among: Array | None) -> Array:
    """The indices of the rows that `among` marks, or of all rows if it is `None`."""
    return np.arange(n_rows) if among is None else np.flatnonzero(among)


def _dilution(estimate: float, n_rows: int, worst: float, best: float, n_unseen: float) -> Margins:
    """How far a mean over `n_rows` rows moves if `n_unseen` of the worst or the best are added."""
    unseen_share = n_unseen / (n_rows + n_unseen)
    return Margins(unseen_share * max(estimate - worst, 0), unseen_share * max(best - estimate, 0))


def diluted(
    statistic: Statistic, n_rows: int, n_counted: int, worst: float, best: float
) -> Statistic:
    """The statistic, with the margins for unseen rows that score `worst` or `best`.

    `n_counted` of its `n_rows` rows count towards it.
    """

    def unseen_margins(n_unseen: float) -> Margins:
        return _dilution(value(statistic, n_rows), n_counted, worst, best, n_unseen)

    return replace(statistic, unseen_margins=unseen_margins)


def mean(
    values: Array, among: Array | None = None, lowest: float = -inf, highest: float = inf
) -> Statistic:
    """The mean of values from `lowest` to `highest`, over the rows that `among` marks.

    The mean of booleans is a share, whose range is known.
    """
    mask = np.ones(len(values)) if among is None else among.astype(np.float64)

    def compute(weights: Array) -> Array:
        return _ratio(weights @ (values * mask), weights @ mask)

    if values.dtype != bool:
        return Statistic(compute, lowest, highest)
    return diluted(Statistic(compute, 0, 1), len(values), int(mask.sum()), worst=0, best=1)


def mean_kl(kl: Array, kl_constant: Array) -> Statistic:
    """The mean KL. On an unseen row, a probe may be perfect or no better than the constant."""
    statistic = mean(kl, lowest=0)

    def unseen_margins(n_unseen: float) -> Margins:
        return _dilution(kl.mean(), len(kl), 0, kl_constant.mean(), n_unseen)

    return replace(statistic, unseen_margins=unseen_margins)


def explained(kl: Array, kl_constant: Array, among: Array | None = None) -> Statistic:
    """1 − KL / KL of the constant predictor. It is undefined if the latter is rounding error."""
    unexplained = quotient(mean(kl, among), mean(kl_constant, among))
    statistic = Statistic(lambda weights: 1 - unexplained(weights), highest=1)
    n_counted = len(_selected_rows(len(kl), among))
    return diluted(statistic, len(kl), n_counted, worst=0, best=1)


def _class_counts(classes: Array, weights: Array, n_classes: int) -> Array:
    """The total weight of each class in each resample, as resamples × classes."""
    n_resamples = len(weights)
    # Each resample gets its own range of bins, so that one `bincount` serves all.
    offsets = n_classes * np.arange(n_resamples)[:, None]
    counts = np.bincount((offsets + classes).ravel(), weights.ravel(), n_classes * n_resamples)
    return counts.reshape(n_resamples, n_classes)


class _Counts(NamedTuple):
    """For each resample and class, the rows that are of it, are predicted as it, and are both."""

    true: Array
    predicted: Array
    correct: Array


def _mean_f1(counts: _Counts, full_weight_rows: int | None) -> Array:
    occurrences = counts.true + counts.predicted
    f1 = 2 * counts.correct / np.maximum(occurrences, 1)
    if full_weight_rows:
        class_weights = np.minimum(counts.true / full_weight_rows, 1)
    else:
        class_weights = occurrences > 0
    return _ratio((f1 * class_weights).sum(axis=1), class_weights.sum(axis=1))


def _f1_margins(counts: _Counts, full_weight_rows: int | None, n_unseen: float) -> Margins:
    """How far macro F1 moves if more rows of one class are all missed, or are all found."""
    if counts.true.shape[1] == 1:
        # A miss needs a second class.
        counts = _Counts(*(np.pad(count, ((0, 0), (0, 1))) for count in counts))
    estimate = _mean_f1(counts, full_weight_rows)[0]
    unseen = n_unseen * np.eye(counts.true.shape[1])  # There is one case for each class.
    rarest, second_rarest = np.argsort(counts.true[0])[:2]
    mistaken_for = np.full(len(unseen), rarest)
    mistaken_for[rarest] = second_rarest

    true = counts.true + unseen
    all_missed = _Counts(true, counts.predicted + unseen[mistaken_for], counts.correct)
    all_found = _Counts(true, counts.predicted + unseen, counts.correct + unseen)
    return Margins(
        below=max(estimate - _mean_f1(all_missed, full_weight_rows).min(), 0),
        above=max(_mean_f1(all_found, full_weight_rows).max() - estimate, 0),
    )


def macro_f1(
    truth: Array, predicted: Array, among: Array | None = None, full_weight_rows: int | None = None
) -> Statistic:
    """The mean F1 of the classes that occur on either side, as scikit-learn's `average="macro"`.

    With `full_weight_rows`, a class with fewer true rows than that counts in proportion to them.
    """
    rows = _selected_rows(len(truth), among)
    classes, class_indices = np.unique([truth[rows], predicted[rows]], return_inverse=True)
    true_class, predicted_class = class_indices.reshape(2, -1)
    is_correct = true_class == predicted_class
    k = len(classes)

    def counts(weights: Array) -> _Counts:
        weights = weights[:, rows]
        return _Counts(
            true=_class_counts(true_class, weights, k),
            predicted=_class_counts(predicted_class, weights, k),
            correct=_class_counts(true_class[is_correct], weights[:, is_correct], k),
        )

    def unseen_margins(n_unseen: float) -> Margins:
        return _f1_margins(counts(np.ones((1, len(truth)))), full_weight_rows, n_unseen)

    def compute(weights: Array) -> Array:
        return _mean_f1(counts(weights), full_weight_rows)

    return Statistic(compute, 0, 1, unseen_margins)


def chance_f1(truth: Array, predicted: Array, full_weight_rows: int | None = None) -> Statistic:
    """The macro F1 that the same predictions would get if they were shuffled among the rows."""
    classes, class_indices = np.unique([truth, predicted], return_inverse=True)
    true_class, predicted_class = class_indices.reshape(2, -1)

    def compute(weights: Array) -> Array:
        n_true = _class_counts(true_class, weights, len(classes))
        n_predicted = _class_counts(predicted_class, weights, len(classes))
        n_correct = n_true * n_predicted / weights.sum(axis=1, keepdims=True)
        return _mean_f1(_Counts(n_true, n_predicted, n_correct), full_weight_rows)

    return Statistic(compute, 0, 1)


def quotient(numerator: Statistic, denominator: Statistic) -> Statistic:
    def compute(weights: Array) -> Array:
        return _ratio(numerator(weights), denominator(weights), floor=_ROUNDING_ERROR)

    return Statistic(compute)


class _Ranking(NamedTuple):
    """How the rows of one class (the positives) rank against all others (the negatives)."""

    positives: Array
    """The indices of the positive rows, by increasing score."""
    placement: Any
    """A sparse matrix, (positives + 1) × rows, that places each negative among the positives.

    Half of a negative is placed at the first positive that ties with it or exceeds it, and half at
    the first that exceeds it, so a tie counts as half. The last place is above all positives.
    """


def _ranking(scores: Array, positives: Array, negatives: Array) -> _Ranking:
    from scipy.sparse import csr_array

    positives = positives[np.argsort(scores[positives])]
    first_not_below = np.searchsorted(scores[positives], scores[negatives], "left")
    first_above = np.searchsorted(scores[positives], scores[negatives], "right")
    places = np.concatenate([first_not_below, first_above])
    halves = np.full(2 * len(negatives), 0.5)
    shape = (len(positives) + 1, len(scores))
    placement = csr_array((halves, (places, np.tile(negatives, 2))), shape=shape)
    return _Ranking(positives, placement)


def macro_auroc(truth: Array, scores: Array, among: Array | None = None) -> Statistic:
    """The mean area under the ROC curve of each class that occurs, against the rest."""
    rows = _selected_rows(len(truth), among)
    rankings = []
    for label in np.unique(truth[rows]):
        is_positive = truth[rows] == label
        rankings.append(_ranking(scores[:, label], rows[is_positive], rows[~is_positive]))

    def class_areas(weights: Array) -> Array:
        areas = np.empty((len(rankings), len(weights)))
        weights = np.ascontiguousarray(weights.T)  # rows × resamples
        for index, ranking in enumerate(rankings):
            negatives_below = np.cumsum(ranking.placement @ weights, axis=0)
            all_negatives = negatives_below[-1]
            all_pairs = weights[ranking.positives].sum(axis=0) * all_negatives
            concordant_pairs = (weights[ranking.positives] * negatives_below[:-1]).sum(axis=0)
            areas[index] = _ratio(concordant_pairs, all_pairs)
        return areas

    def compute(weights: Array) -> Array:
        areas = class_areas(weights)
        return _ratio(np.nansum(areas, axis=0), np.isfinite(areas).sum(axis=0))

    def unseen_margins(n_unseen: float) -> Margins:
        """The margins if more rows of one class were ranked at random, or ranked first.

        For a reversed ranking they are ranked last instead, which mirrors the interval.
        """
        areas = class_areas(np.ones((1, len(truth))))[:, 0]
        by_class = []
        for area, ranking in zip(areas, rankings, strict=True):
            worst, best = (_CHANCE_AUROC, 1) if area >= _CHANCE_AUROC else (0, _CHANCE_AUROC)
            by_class.append(_dilution(area, len(ranking.positives), worst, best, n_unseen))
        # With two classes, both areas are the same, so they move together.
        n_distinct_areas = 1 if len(areas) == 2 else len(areas)
        return Margins(*np.max(by_class, axis=0) / n_distinct_areas)

    return Statistic(compute, 0, 1, unseen_margins)


def _centred_ranks(values: Array, weights: Array) -> Array:
    """Twice each value's mean rank in each resample, shifted so that their weighted mean is 0."""
    order = np.argsort(values)
    cumulative = np.pad(np.cumsum(weights[:, order], axis=1), ((0, 0), (1, 0)))
    weight_below = cumulative[:, np.searchsorted(values[order], values, "left")]
    weight_up_to = cumulative[:, np.searchsorted(values[order], values, "right")]
    total_weight = cumulative[:, -1:]
    return np.asarray(weight_below + weight_up_to - total_weight)


def rank_correlation(first: Array, second: Array, among: Array | None = None) -> Statistic:
    """Spearman's rank correlation, with tied values at their mean rank."""
    rows = _selected_rows(len(first), among)

    def compute(weights: Array) -> Array:
        x = _centred_ranks(first[rows], weights[:, rows])
        y = _centred_ranks(second[rows], weights[:, rows])
        sum_xy = (weights[:, rows] * x * y).sum(axis=1)
        sum_xx = (weights[:, rows] * x * x).sum(axis=1)
        sum_yy = (weights[:, rows] * y * y).sum(axis=1)
        return _ratio(sum_xy, np.sqrt(sum_xx * sum_yy))

    return diluted(Statistic(compute, -1, 1), len(first), len(rows), worst=0, best=1)


def calibration_error(probs: Array, log_predicted: Array) -> Statistic:
    """The expected calibration error of the probe against the model, in ten bins of confidence.

    It compares the probe's confidence in its answer with the model's probability of that answer.
    """
    answer = log_predicted.argmax(axis=1)
    confidence = np.exp(log_predicted.max(axis=1))
    overconfidence = confidence - probs[np.arange(len(probs)), answer]
    bins = np.minimum(_CALIBRATION_BINS * confidence, _CALIBRATION_BINS - 1).astype(int)
    by_bin = np.eye(_CALIBRATION_BINS)[bins] * overconfidence[:, None]

    def compute(weights: Array) -> Array:
        return np.asarray(np.abs(weights @ by_bin).sum(axis=1) / weights.sum(axis=1))

    def unseen_margins(n_unseen: float) -> Margins:
        # Noise in a bin adds to the error whatever its sign, so the estimate can be too high by
        # the margins of all bins together. `n_unseen` is about the square of a normal quantile.
        bin_margins = np.sqrt(n_unseen * np.square(by_bin).sum(axis=0)) / len(probs)
        return Margins(below=bin_margins.sum())

    return Statistic(compute, 0, 1, unseen_margins)


def entropy_of_mean(probs: Array) -> Statistic:
    """The entropy of the mean distribution, in base k. A sample's is less than the population's."""

    def compute(weights: Array) -> Array:
        return entropy(weights @ probs / weights.sum(axis=1, keepdims=True))

    return Statistic(compute, 0, 1, is_biased=True)


def collapse_score(probs: Array) -> Statistic:
    """CSS: 1 minus the information that the context gives about the answer, in base k.

    It is 1 when all rows are the same distribution, which a bias alone would fit.
    """
    information = difference(entropy_of_mean(probs), mean(entropy(probs)))
    return Statistic(lambda weights: np.minimum(1 - information(weights), 1), 0, 1, is_biased=True)


def difference(first: Statistic, second: Statistic) -> Statistic:
    """The paired difference of two statistics: both are computed on the same resamples."""

    def unseen_margins(n_unseen: float) -> Margins:
        of_first = first.unseen_margins(n_unseen)
        of_second = second.unseen_margins(n_unseen)
        return Margins(
            below=max(of_first.below, of_second.above), above=max(of_first.above, of_second.below)
        )

    return Statistic(
        lambda weights: first(weights) - second(weights),
        lowest=first.lowest - second.highest,
        highest=first.highest - second.lowest,
        unseen_margins=unseen_margins,
        is_biased=first.is_biased or second.is_biased,
    )


def value(statistic: Statistic, rows: int) -> float:
    """The point estimate: the statistic with a weight of 1 on every row."""
    return float(statistic(np.ones((1, rows)))[0])


def interval_columns(
    name: str, interval: Interval | None, estimate_suffix: str = ""
) -> dict[str, float | None]:
    """An estimate and its `_low` and `_high` ends by name. What is not finite is `None`."""
    names = (name + estimate_suffix, f"{name}_low", f"{name}_high")
    if not interval:
        return dict.fromkeys(names)
    values = [float(number) if np.isfinite(number) else None for number in interval]
    return dict(zip(names, values, strict=True))


def estimates(
    statistics: Mapping[str, Statistic | None],
    groups: Array,
    *,
    confidence: float = 0.95,
    cross_validated: bool = False,
) -> dict[str, float | None]:
    """Each statistic, with the `_low` and `_high` ends of its confidence interval.

    All three are `None` for a statistic that is `None`, or undefined on these rows. The intervals
    of `cross_validated` predictions also allow for the training rows that the folds share.
    """
    jackknife = Jackknife(groups, confidence, cross_validated) if len(groups) else None
    columns: dict[str, float | None] = {}
    for name, statistic in statistics.items():
        interval = jackknife(statistic) if jackknife and statistic else None
        columns |= interval_columns(name, interval)
    return columns
