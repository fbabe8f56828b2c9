"""The findings in words. Each clause says only what its finding shows."""

from math import floor
from typing import Any

from relprobe.analysis.verdicts.findings import THRESHOLDS
from relprobe.scoring.targets import Numbers

# The rows needed are capped at 100 times the rows tested, and then rounded. Above this multiple,
# the number may be the cap.
_CAPPED_ROWS_FACTOR = 90
_CLAUSES = {
    "reads_answer": {
        "yes": "A linear probe finds the likeliest answer better than chance (F1 {f1}).",
        "no": "A linear probe finds the likeliest answer no better than chance (F1 {f1}).",
        "undecided": "Whether a linear probe finds the likeliest answer better than chance (F1 "
        "{f1})",
    },
    "reads_distribution": {
        "yes": "It reads the whole distribution: it explains {explained} of the KL{yardstick}.",
        "no": "It does not read the whole distribution: it explains {explained} of the KL"
        "{yardstick}.",
        "undecided": "It explains {explained} of the KL{yardstick}. Whether it reads the whole "
        "distribution",
    },
    "beyond_words": {
        "yes": "It adds to n-grams, which explain {words}.",
        "no": "It adds next to nothing to n-grams, which explain {words}.",
        "undecided": "Whether it adds to n-grams, which explain {words},",
    },
    "beyond_label": {
        "yes": "It adds to the label, which explains {label}.",
        "no": "It adds next to nothing to the label, which explains {label}.",
        "undecided": "Whether it adds to the label, which explains {label},",
    },
    "linear_enough": {
        "yes": "A non-linear probe gains little.",
        "no": "A non-linear probe explains {gain} more.",
        "undecided": "Whether a non-linear probe gains much",
    },
}
_CLAUSES_FOR_NUMBERS = _CLAUSES | {
    "reads_answer": {
        "yes": "A linear probe predicts the numbers better than chance.",
        "no": "A linear probe predicts the numbers no better than chance.",
        "undecided": "Whether a linear probe predicts the numbers better than chance",
    },
    "reads_distribution": {
        "yes": "It predicts them closely: it explains {explained} of their variance{yardstick}.",
        "no": "It does not predict them closely: it explains {explained} of their variance"
        "{yardstick}.",
        "undecided": "It explains {explained} of their variance{yardstick}. Whether it predicts "
        "them closely",
    },
}


def _percent(share: float | None) -> str:
    return "an undefined share" if share is None else f"{share:z.0%}"


def sentence(findings: dict[str, Any]) -> str:
    """The findings in words, with one clause for each finding that applies."""
    placeholders = {
        "yardstick": _yardstick(findings),
        "words": _percent(findings["words_explained"]),
        "label": _percent(findings["label_explained"]),
        "explained": _percent(findings["explained"]),
        "f1": f"{findings['answer_f1'] or 0:.2f}",
        "gain": _percent(findings["linear_enough_estimate"]),
    }
    wordings = _CLAUSES_FOR_NUMBERS if findings["metric"] == Numbers.explained else _CLAUSES
    clauses = [_one_sided_clause(findings["top_share"])] if findings["one_sided"] else []
    for name in THRESHOLDS:
        decision = findings.get(name)
        if not decision:
            continue
        clause = wordings[name][decision].format(**placeholders)
        if decision == "undecided":
            clause += _undecided_ending(findings, name)
        clauses.append(clause)
    if "fold_heads" in findings:
        clauses.append(_heads_clause(findings))
    if not findings["beyond_words"]:
        clauses.append("Without the texts, whether it adds to n-grams is unknown.")
    if findings["stray_id"] is not None:
        clauses.append(
            f"The row with the id {findings['stray_id']} is left out, because its answer is far "
            "more unusual than any other."
        )
    if not findings["converged"]:
        clauses.append("Some of these fits did not converge.")
    return " ".join(clauses)


def _heads_clause(findings: dict[str, Any]) -> str:
    choices = zip(findings["fold_layers"].split(), findings["fold_heads"].split(), strict=True)
    names = dict.fromkeys(f"head {head} of layer {layer}" for layer, head in choices)
    if len(names) == 1:
        return f"The probe reads {next(iter(names))}, which was chosen on validation rows."
    return f"The probe reads one attention head, and the folds chose {', '.join(names)}."


def _one_sided_clause(top_share: float) -> str:
    # The percentage is rounded down to one decimal, so that 100% means every row.
    percent = floor(1_000 * top_share + 1e-6) / 10
    return (
        f"The model gives one answer on {percent:g}% of the rows, so the likeliest answer is "
        "judged after subtracting the training rows' mean log-probabilities."
    )


def _yardstick(findings: dict[str, Any]) -> str:
    """The share explained of the planted targets, unless they were too hard to compare with."""
    if findings["reads_distribution_estimate"] is None:
        return ""
    planted = _percent(findings["planted_explained"])
    return f", where an exactly linear relation gives {planted} with these rows"


def _misses_planted_bend(findings: dict[str, Any]) -> bool:
    lowest_gain = findings["planted_bend_gain_low"]
    return lowest_gain is None or lowest_gain <= THRESHOLDS["linear_enough"]


def _undecided_ending(findings: dict[str, Any], name: str) -> str:
    """The end of an undecided finding's clause, with the number of rows that would decide it."""
    rows_needed = findings[f"{name}_rows_needed"]
    if not rows_needed and name == "linear_enough" and _misses_planted_bend(findings):
        return " is undecided, since it does not find a planted bend with these rows."
    if not rows_needed:
        return " is undecided."
    qualifier = "over" if rows_needed > _CAPPED_ROWS_FACTOR * findings["n_tested"] else "about"
    unit = "rows" if findings["folds"] > 1 else "test rows"
    return f" is undecided ({qualifier} {rows_needed:,} {unit} would tell)."
