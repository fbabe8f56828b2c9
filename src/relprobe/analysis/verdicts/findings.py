"""Five findings, each `yes`, `no` or `undecided`. docs/verdicts.md explains the thresholds."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from relprobe.analysis.verdicts.answer_gain import answer_f1, answer_gain
from relprobe.arrays import Array
from relprobe.scoring import metrics
from relprobe.scoring.intervals import Interval, Jackknife
from relprobe.scoring.scores import AnsweredRows
from relprobe.scoring.targets import DISTRIBUTION

THRESHOLDS = {
    "reads_answer": 0.02,
    "reads_distribution": 0.8,
    "beyond_words": 0.02,
    "beyond_label": 0.02,
    "linear_enough": 0.05,
}
MIN_STRONG_EXPLAINED = 0.7
"""The share that a probe must explain to read the distribution, however hard that is to learn."""
_SCORES = (
    "answer_f1",
    "explained",
    "planted_explained",
    "words_explained",
    "label_explained",
    "planted_bend_gain",
)
_SIGNIFICANCE_LEVEL = 0.05
# Where even a linear target cannot be learnt, the comparison with it says nothing.
_MIN_PLANTED_EXPLAINED = 0.1
# These bound the number of rows needed, as a multiple of the number tested.
_MIN_ROWS_FACTOR = 1.2
_MAX_ROWS_FACTOR = 100


class _Claim(NamedTuple):
    """The claim that a quantity is above a threshold."""

    interval: Interval | None
    threshold: float

    @property
    def is_shown(self) -> bool:
        return self.interval is not None and self.interval.low > self.threshold


def confidence(questions: int) -> float:
    """The confidence level at which a finding's intervals hold for all questions (Bonferroni)."""
    return 1 - _SIGNIFICANCE_LEVEL / questions


def findings(test: AnsweredRows, evidence: dict[str, Array], questions: int = 1) -> dict[str, Any]:
    """The findings with their intervals, and the scores that are reported beside them.

    `test` holds the rows of the evidence, in the same order.
    """
    if not len(test):
        return _without_rows(questions)
    jackknife = Jackknife(test.groups, confidence(questions), cross_validated=True)
    has_labels = _has_labels_besides_targets(test)
    has_label = test.labels >= 0
    has_texts = "kl_lexical" in evidence

    def explained(predictor: str, among: Array | None = None) -> metrics.Statistic:
        return metrics.explained(evidence[f"kl_{predictor}"], evidence["kl_constant"], among)

    def gain(
        stack: str, among: Array | None = None, constant: str = "kl_constant"
    ) -> Interval | None:
        """A stack's gain, as a share of the constant predictor's KL."""
        mean_gain = metrics.mean(evidence[f"kl_gain_{stack}"], among)
        share = metrics.quotient(mean_gain, metrics.mean(evidence[constant], among))
        return _widen_gain(jackknife(replace(share, highest=1)))

    planted_explained = metrics.explained(evidence["kl_planted"], evidence["kl_planted_constant"])
    probe_f1, gain_over_chance = _against_chance(test, evidence, jackknife)
    scores = {
        "answer_f1": probe_f1,
        "explained": jackknife(explained("probe")),
        "planted_explained": jackknife(planted_explained),
        "words_explained": jackknife(explained("lexical")) if has_texts else None,
        "label_explained": jackknife(explained("label", has_label)) if has_labels else None,
        "planted_bend_gain": gain("bend", constant="kl_bend_constant"),
    }
    ratio_to_planted = None
    if _Claim(scores["planted_explained"], _MIN_PLANTED_EXPLAINED).is_shown:
        ratio_to_planted = jackknife(metrics.quotient(explained("probe"), planted_explained))
    intervals = {
        "reads_answer": gain_over_chance,
        "reads_distribution": ratio_to_planted,
        "beyond_words": gain("words") if has_texts else None,
        "beyond_label": gain("label", has_label) if has_labels else None,
        "linear_enough": gain("linear"),
    }
    # A finding is `yes` only if its preconditions are shown too.
    preconditions = {
        "reads_distribution": [
            # As in the paper, the strong property implies the weak one.
            _Claim(intervals["reads_answer"], THRESHOLDS["reads_answer"]),
            _Claim(scores["explained"], MIN_STRONG_EXPLAINED),
        ],
        "linear_enough": [_Claim(scores["planted_bend_gain"], THRESHOLDS["linear_enough"])],
    }

    columns: dict[str, Any] = {"one_sided": bool(evidence["one_sided"])}
    for name, interval in intervals.items():
        outcome, rows_needed = _decide(name, interval, preconditions.get(name, []), len(test))
        columns[name] = outcome
        columns |= metrics.interval_columns(name, interval, estimate_suffix="_estimate")
        columns[f"{name}_rows_needed"] = rows_needed
    if not has_labels:
        columns["beyond_label"] = None
    if not has_texts:
        columns["beyond_words"] = None
    for name in _SCORES:
        columns |= metrics.interval_columns(name, scores[name])
    if "heads" in evidence:
        columns["fold_heads"] = " ".join(map(str, evidence["heads"]))
    return columns | {
        "metric": test.target.explained,
        "n_tested": len(test),
        "stray_id": next(iter(evidence["stray_ids"].tolist()), None),
        "folds": len(evidence["layers"]),
        "fold_layers": " ".join(map(str, evidence["layers"])),
        "confidence": confidence(questions),
        "converged": bool(evidence["converged"].all()),
    }


def _against_chance(
    test: AnsweredRows, evidence: dict[str, Array], jackknife: Jackknife
) -> tuple[Interval | None, Interval | None]:
    """The probe's F1 and its gain over the best null. Numbers have no F1, and gain in R²."""
    if test.target is DISTRIBUTION:
        model_answers = evidence["answer_model"]
        probe_answers = evidence["answer_probe"]
        null_answers = [evidence["answer_random"], evidence["answer_constant"]]
        f1 = jackknife(answer_f1(model_answers, probe_answers))
        return f1, answer_gain(model_answers, probe_answers, null_answers, jackknife)
    of_probe = metrics.explained(evidence["kl_probe"], evidence["kl_constant"])
    of_random = metrics.explained(evidence["kl_random"], evidence["kl_constant"])
    # The constant explains nothing. As for F1, only the probe has margins for unseen rows.
    over_random = metrics.difference(of_probe, of_random)
    gains = [of_probe, replace(over_random, unseen_margins=of_probe.unseen_margins)]
    intervals = [interval for interval in map(jackknife, gains) if interval]
    return None, (Interval(*np.min(intervals, axis=0)) if intervals else None)


def _without_rows(questions: int) -> dict[str, Any]:
    """The columns of `findings`, for a question on which no row is tested."""
    columns: dict[str, Any] = {"one_sided": False}
    for name in THRESHOLDS:
        columns[name] = None
        columns |= metrics.interval_columns(name, None, estimate_suffix="_estimate")
        columns[f"{name}_rows_needed"] = None
    for name in _SCORES:
        columns |= metrics.interval_columns(name, None)
    return columns | {
        "metric": DISTRIBUTION.explained,
        "n_tested": 0,
        "stray_id": None,
        "folds": 0,
        "fold_layers": "",
        "confidence": confidence(questions),
        "converged": True,
    }


def _has_labels_besides_targets(test: AnsweredRows) -> bool:
    """Whether there are labels that are not the targets. If they are, nothing lies beyond them."""
    if not (test.labels >= 0).any():
        return False
    if test.target is not DISTRIBUTION:
        return True
    label_probs = test.probs[range(len(test)), test.labels]
    return not (label_probs == 1).all()


def _widen_gain(interval: Interval | None) -> Interval | None:
    """The interval of a gain, with its upper end based on the variance that holds at that end.

    That is needed because a gain's variance grows with the gain.
    """
    if not interval:
        return None
    margin = interval.high - interval.estimate
    if margin <= 0:
        return interval
    shift = margin**2 / max(interval.estimate, margin) / 2
    high = interval.estimate + shift + np.hypot(shift, margin)
    return interval._replace(high=min(high, 1))


def _decide(
    name: str, interval: Interval | None, preconditions: list[_Claim], n_tested: int
) -> tuple[str, int | None]:
    """The finding's outcome and, if that is `undecided`, about how many rows would decide it."""
    if not interval:
        return "undecided", None
    threshold = THRESHOLDS[name]
    points_to_yes = interval.estimate > threshold
    if name == "linear_enough":  # Its estimate is the gain of the non-linear probe.
        points_to_yes = not points_to_yes

    rows_needed = []
    if interval.low <= threshold <= interval.high:
        rows_needed.append(_rows_needed(interval, threshold, n_tested))
    for claim in preconditions if points_to_yes else []:
        if not claim.interval or claim.interval.estimate <= claim.threshold:
            # More rows would help only if they changed the estimate.
            return "undecided", None
        if not claim.is_shown:
            rows_needed.append(_rows_needed(claim.interval, claim.threshold, n_tested))
    if rows_needed:
        return "undecided", max(rows_needed)
    return ("yes" if points_to_yes else "no"), None


def _rows_needed(interval: Interval, threshold: float, n_tested: int) -> int:
    """About how many rows the interval needs to clear the threshold, if the estimate stays put."""
    gap = abs(interval.estimate - threshold)
    if interval.estimate > threshold:
        margin = interval.estimate - interval.low
    else:
        margin = interval.high - interval.estimate
    factor = (margin / max(gap, 1e-9)) ** 2
    needed = n_tested * min(max(factor, _MIN_ROWS_FACTOR), _MAX_ROWS_FACTOR)
    return int(float(f"{needed:.1e}"))  # This rounds to two significant digits.
