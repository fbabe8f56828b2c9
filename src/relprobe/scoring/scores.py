"""The metrics that a cell holds: for a probe on the test part, and for the model on all rows."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from relprobe.arrays import Array
from relprobe.scoring import metrics
from relprobe.scoring.targets import DISTRIBUTION, Target

PROBE_METRICS = (
    "f1_gt",
    "f1_llm",
    "f1_llm_wrong",
    "kl",
    "kl_explained",
    "auroc_llm",
    "auroc_gt",
    "accuracy_gt",
    "calibration_error",
)
_ANSWER_SCORES = ("f1_gt", "accuracy", "auroc_gt", "css", "top_share")

# `f1_llm_wrong` and the AUROC need this many rows outside the commonest class. With fewer, a
# constant does as well as a probe, and resampling cannot show how much depends on those rows.
FEW_WRONG = 10
FEW_RANKED = 5
ROW_COUNTS = (
    "spliced_rows",
    "rows_with_missing_options",
    "rows_with_equal_options",
    "rows_without_numbers",
)
REPLY_COUNTS = ("replies", "cut_off_replies", "left_out_replies")
LOW_MASS = 0.05  # Under this label mass, the user is warned.


class Scored(NamedTuple):
    """What the model says after each of some prompts."""

    probs: Array
    """The reference distribution, prompts × answers. With `from: numbers`, it holds those."""
    mass: Array
    """The probability of all answers together."""
    token_mass: Array
    """The mass, with each answer's probability as the geometric mean over its tokens. Unlike
    `mass`, it does not shrink with the answers' length, so one threshold serves for all lengths."""


class Answered(NamedTuple):
    """The answers to a question, with a record of how they were obtained."""

    asked: dict[str, Any]
    """The provenance of the prompt, or of the labels if they are used instead of a prompt."""
    scored: Scored


@dataclass(frozen=True)
class AnsweredRows:
    """Contexts with the model's answers, row by row."""

    ids: Array
    values: Array
    """The reference distribution, rows × answers, or the numbers of a numeric target."""
    label_mass: Array
    labels: Array
    """The index of the true answer, or -1 for a row without a label."""
    groups: Array
    target: Target = DISTRIBUTION

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, rows: Array | slice) -> Self:
        arrays = {name: array[rows] for name, array in vars(self).items() if name != "target"}
        return replace(self, **arrays)

    @property
    def probs(self) -> Array:
        """The values, for code that works only on distributions."""
        assert self.target is DISTRIBUTION, "These values are not probabilities."
        return self.values

    @property
    def likeliest(self) -> Array:
        return np.asarray(self.probs.argmax(axis=1))


def _count_outside_commonest(classes: Array) -> int:
    """The number of rows that are not of the commonest class."""
    return len(classes) - int(np.bincount(classes, minlength=1).max())


def _is_model_wrong(rows: AnsweredRows) -> Array:
    """A mask of the rows whose label is known and is not the model's likeliest answer."""
    return np.asarray((rows.labels >= 0) & (rows.labels != rows.likeliest))


def _auroc(truth: Array, scores: Array) -> metrics.Statistic | None:
    """The macro AUROC over the labelled rows, or `None` if nearly all are of one class."""
    labelled = truth >= 0
    if _count_outside_commonest(truth[labelled]) < FEW_RANKED:
        return None
    return metrics.macro_auroc(truth, scores, labelled)


def probe_statistics(
    test: AnsweredRows, log_predicted: Array, log_constant: Array, has_kl: bool = True
) -> dict[str, metrics.Statistic | None]:
    """A probe's F1 and KL statistics on the test rows."""
    predicted = log_predicted.argmax(axis=1)
    labelled = test.labels >= 0
    kl = metrics.kl_rows(test.probs, log_predicted)
    kl_constant = metrics.kl_rows(test.probs, log_constant)
    explained = metrics.explained(kl, kl_constant)
    if np.allclose(log_predicted, log_constant):
        # The constant predictor explains nothing, whatever rows are still unseen.
        explained = metrics.Statistic(explained.compute, highest=explained.highest)
    return {
        "f1_gt": metrics.macro_f1(test.labels, predicted, labelled),
        "f1_llm": metrics.macro_f1(test.likeliest, predicted),
        "f1_llm_wrong": metrics.macro_f1(test.likeliest, predicted, _is_model_wrong(test)),
        "kl": metrics.mean_kl(kl, kl_constant) if has_kl else None,
        "kl_explained": explained if has_kl else None,
    }


def probe_scores(
    test: AnsweredRows,
    log_predicted: Array,
    log_constant: Array,
    has_kl: bool = True,
    ratings: Array | None = None,
) -> dict[str, float | None]:
    """All of a probe's metrics on the test rows, with their confidence intervals.

    For an ordered query, `ratings` holds the numeric value of each answer.
    """
    statistics = probe_statistics(test, log_predicted, log_constant, has_kl)
    predicted = log_predicted.argmax(axis=1)
    labelled = test.labels >= 0
    wrong_answers = test.likeliest[_is_model_wrong(test)]
    if _count_outside_commonest(wrong_answers) < FEW_WRONG:
        statistics["f1_llm_wrong"] = None
    calibration_error = metrics.calibration_error(test.probs, log_predicted) if has_kl else None
    statistics |= {
        "auroc_llm": _auroc(test.likeliest, log_predicted),
        "auroc_gt": _auroc(test.labels, log_predicted),
        "accuracy_gt": metrics.mean(test.labels == predicted, labelled),
        "calibration_error": calibration_error,
    }
    if ratings is not None:
        probe_rating = np.exp(log_predicted) @ ratings if has_kl else ratings[predicted]
        model_rating = test.probs @ ratings
        true_rating = ratings[test.labels]
        statistics |= {
            "rank_correlation": metrics.rank_correlation(model_rating, probe_rating),
            "rank_correlation_gt": metrics.rank_correlation(true_rating, probe_rating, labelled),
        }
    estimates = metrics.estimates(statistics, test.groups)
    return estimates | {"n_wrong": len(wrong_answers)}


def model_scores(
    rows: AnsweredRows, ratings: Array | None = None, token_mass: Array | None = None
) -> dict[str, float | None]:
    """The model's own metrics, with their confidence intervals.

    Pass `token_mass` if answers were scored by all of their tokens.
    """
    if rows.target is not DISTRIBUTION:  # The values are the data's own, and no model is asked.
        mass = {"label_mass": metrics.mean(rows.label_mass)}
        only_mass = dict.fromkeys(_ANSWER_SCORES) | mass
        return metrics.estimates(only_mass, rows.groups) | {"n": len(rows)}
    labelled = rows.labels >= 0
    majority_label = np.bincount(rows.labels[labelled], minlength=1).argmax()
    majority = np.full(len(rows), majority_label)
    commonest_answer = np.bincount(rows.likeliest).argmax()
    statistics = {
        "f1_gt": metrics.macro_f1(rows.labels, rows.likeliest, labelled),
        "accuracy": metrics.mean(rows.labels == rows.likeliest, labelled),
        "auroc_gt": _auroc(rows.labels, rows.probs),
        "majority_f1": metrics.macro_f1(rows.labels, majority, labelled),
        "majority_accuracy": metrics.mean(rows.labels == majority, labelled),
        "css": metrics.collapse_score(rows.probs),
        "entropy_of_mean": metrics.entropy_of_mean(rows.probs),
        "mean_entropy": metrics.mean(metrics.entropy(rows.probs), lowest=0, highest=1),
        "label_mass": metrics.mean(rows.label_mass, lowest=0, highest=1),
        "top_share": metrics.mean(rows.likeliest == commonest_answer),
    }
    if token_mass is not None:
        statistics["token_mass"] = metrics.mean(token_mass, lowest=0)
    if ratings is not None:
        true_rating = ratings[rows.labels]
        model_rating = rows.probs @ ratings
        statistics["rank_correlation_gt"] = metrics.rank_correlation(
            true_rating, model_rating, labelled
        )
    return metrics.estimates(statistics, rows.groups) | {"n": len(rows)}


def judged_mass(scores: Mapping[str, Any]) -> float:
    """The mass that shows whether the model answers at all.

    It is the token mass if answers were scored by all of their tokens, and else the label mass.
    """
    if scores.get("token_mass") is None:
        return float(scores["label_mass"])
    return float(scores["token_mass"])


def mass_in_words(scores: Mapping[str, Any]) -> str:
    unit = "" if scores.get("token_mass") is None else " per token"
    return f"{100 * judged_mass(scores):.2g}% of its probability{unit}"


def mass_warning(question: str, scores: Mapping[str, Any]) -> list[str]:
    """A list with one warning if the answers get little probability, and else an empty list."""
    if judged_mass(scores) >= LOW_MASS:
        return []
    return [
        f"{question}: the model gives the answers only {mass_in_words(scores)}. "
        "`snakemake preflight` or `relprobe ask` shows what it would rather say."
    ]


def question_warnings(
    question: str, asked: Mapping[str, Any], scores: Mapping[str, Any]
) -> list[str]:
    """The warnings about a question, from its prompt's provenance and the model's own scores."""
    warnings = _row_warnings(question, asked) + mass_warning(question, scores)
    if asked.get("cut_off_replies") or asked.get("left_out_replies"):
        warnings.append(f"{question}: {reply_counts_in_words(asked)}")
    return warnings


def reply_counts_in_words(asked: Mapping[str, Any]) -> str:
    """A sentence on the replies that were cut off, and on those that have no outcome."""
    paraphrase = asked["paraphrase"]
    sentence = (
        f"{asked['cut_off_replies']:,} of {asked['replies']:,} replies were cut off at "
        f"{paraphrase['generate']['max_tokens']:,} tokens"
    )
    if n_left_out := asked["left_out_replies"]:
        reason = "unfinished reasoning"
        if "grade" in paraphrase:
            reason += " or a missing label"
        return f"{sentence}, and {n_left_out:,} are left out for {reason}."
    if asked["cut_off_replies"]:
        return f"{sentence}, and are graded as they stand."
    return f"{sentence}."


def _row_warnings(question: str, provenance: Mapping[str, Any]) -> list[str]:
    """A warning for each kind of irregular row."""
    problems = {
        "rows_with_missing_options": "lack an option, which gets probability 0",
        "rows_with_equal_options": "have two equal options, which get equal probabilities",
        "rows_without_numbers": "lack one of the numbers, and are left out",
    }
    return [
        f"{question}: {provenance[key]:,} rows {problem}."
        for key, problem in problems.items()
        if provenance.get(key)
    ]
