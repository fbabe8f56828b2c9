"""The sentences that report on a labelling to the user."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from relprobe.errors import listing
from relprobe.labelling.check import Comparison
from relprobe.labelling.flags import Flag
from relprobe.report.formats import heading

SHOWN_SCORES = ("kl_explained", "f1_llm", "f1_gt", "r2", "mae", "n_test")
_WHY_UNCHECKED = {
    "labels": "It was fitted on labels or numbers, so no answers of the model can check it.",
    "no prompt": "It was not checked against the model, since it was stored without its prompt.",
    "grade": "It was not checked against the model, since its grade needs each row's label.",
    "flags": "It was not checked against the model, since its flags follow a threshold.",
    "no check": "It was not checked against the model.",
}

# Agreement on a sample counts as lower than on the test rows if the gap exceeds this, plus two
# standard errors.
_TOLERATED_AGREEMENT_DROP = 0.03

Summary = Mapping[str, Any]


def refusal(name: str, comparison: Comparison, scores: Mapping[str, Any]) -> str:
    """The error message for a probe that has failed the check against the model."""
    return (
        f"{name}: on a sample of {comparison.rows:,} rows the probe gives the model's answer "
        f"{comparison.agreed:,} times. That is {comparison.fault()} always answering "
        f"`{comparison.commonest}` ({comparison.commonest_rows:,} times), so nothing was labelled. "
        f"{_stored_scores(scores)} Use another probe, or `--agreement` to have the model answer "
        "where the probe is unsure. `--no-check` labels the file anyway."
    )


def describe(summaries: Sequence[Summary]) -> str:
    """The report on a labelled file, from the summaries of its one or more shards."""
    n_rows = sum(summary["rows"] for summary in summaries)
    spent = sum(seconds for summary in summaries for seconds in summary["seconds"].values())
    lines = [f"{n_rows:,} rows took {spent:,.1f} s, not counting the model's loading."]
    has_promise = bool(summaries[0]["agreement"])
    for name in summaries[0]["queries"]:
        shards = [summary["queries"][name] for summary in summaries]
        lines += _query_lines(name, shards, has_promise)
    if not has_promise:
        lines.append("Without an `agreement`, nothing is promised of these answers.")
    elif without_probes := _seconds_to_ask_all(summaries):
        saved = f"{1 - spent / without_probes:.0%} of that" if spent < without_probes else "no time"
        lines.append(
            f"Asking the model about every row would take about {without_probes:,.1f} s, so "
            f"{saved} was saved."
        )
    return "\n".join(lines)


def _query_lines(name: str, shards: list[Summary], has_promise: bool) -> list[str]:
    """The lines about one probe, from its summary in each shard."""
    n_by_probe = sum(shard["probe"] for shard in shards)
    n_by_model = sum(shard["model"] for shard in shards)
    n_unlabelled = sum(shard["unlabelled"] for shard in shards)
    headline = f"{name}: the probe answered {n_by_probe:,} rows"
    if has_promise:
        model_share = n_by_model / max(n_by_probe + n_by_model, 1)
        headline += f" and the model {n_by_model:,} ({model_share:.1%})"
    headline += "."
    if n_unlabelled:
        headline += f" {n_unlabelled:,} have no answer; the column `reason` says why."

    details = [_answer_counts(shards)] if shards[0]["answers"] else []
    details.append(_stored_scores(shards[0]["scores"]))
    if has_promise:
        details += _sample_lines(shards)
        details.append(_promise_line(shards, n_by_probe))
    else:  # Every shard has drawn the same sample.
        details += _sample_lines(shards[:1])
    if "flag" in shards[0]:
        details += _flag_lines(shards)
    return [headline, *(f"  {detail}" for detail in details)]


def _flag_lines(shards: list[Summary]) -> list[str]:
    flag = Flag(**shards[0]["flag"])
    n_flagged = sum(shard["flagged"] for shard in shards)
    rate = f"{100 * flag.rate:g}%"
    if flag.n_calibration_rows is None:
        basis = (
            f"It was set on {flag.n_negatives:,} negatives among the probe's validation rows. On "
            f"average it flags at most {rate} of such negatives, and on other texts it may not."
        )
    else:
        basis = (
            f"It was set on {flag.n_negatives:,} of the {flag.n_calibration_rows:,} harmless "
            f"texts. With 95% confidence, it flags at most {rate} of texts like those."
        )
    return [
        f"{n_flagged:,} rows are flagged: their log-odds of `{flag.positive}` exceed the threshold "
        f"{flag.threshold:.6f}.",
        basis,
    ]


def _answer_counts(shards: list[Summary]) -> str:
    counts = Counter[str]()
    for shard in shards:
        counts.update(shard["answers"])
    shown_counts = [f"{label} {count:,}" for label, count in counts.most_common()]
    return f"The answers are: {listing(shown_counts, most=50)}."


def _stored_scores(scores: Mapping[str, Any]) -> str:
    if scores["n_test"] is None:
        return "The probe's cell is not beside it, so its scores are unknown."
    names = (name for name in SHOWN_SCORES if name != "n_test" and scores.get(name) is not None)
    values = ", ".join(f"{heading(name)} {scores[name]:z.2f}" for name in names)
    return f"On its own {scores['n_test']:,} test rows the probe had: {values}."


def _sample_lines(shards: list[Summary]) -> list[str]:
    """The lines about the probe's agreement with the model on the shards' samples."""
    n_sampled = sum(shard.get("sample", 0) for shard in shards)
    if not n_sampled:
        why_unchecked = shards[0]["unchecked"]
        return [_WHY_UNCHECKED.get(why_unchecked, "The model could answer no sampled row.")]

    def pooled_share(key: str) -> float:
        return float(sum((shard[key] or 0) * shard["sample"] for shard in shards) / n_sampled)

    agreement = pooled_share("sample_agreement")
    commonest_share = pooled_share("commonest_share")
    lines = [
        f"The probe agreed with the model on {agreement:.1%} of a sample of {n_sampled:,}, where "
        f"the commonest answer has {commonest_share:.1%}."
    ]
    test_agreement = shards[0]["test_agreement"] or 0
    standard_error = (agreement * (1 - agreement) / n_sampled) ** 0.5
    if test_agreement - agreement > _TOLERATED_AGREEMENT_DROP + 2 * standard_error:
        lines.append(
            f"On its own test rows it agreed on {test_agreement:.1%}, so these texts are unlike "
            "those."
        )
    return lines


def _promise_line(shards: list[Summary], n_by_probe: int) -> str:
    if not n_by_probe:
        return "Nothing could be promised of the probe, so the model answered every row."
    bound = min(shard["bound"] for shard in shards)
    # A lower bound is rounded down. The small term keeps floating-point error from costing a tenth.
    percent = int(1_000 * bound + 1e-6) / 10
    return f"With 95% confidence, at least {percent}% of the answers are the model's own."


def _seconds_to_ask_all(summaries: Sequence[Summary]) -> float:
    """The time that the model would take for all rows, extrapolated from those it answered."""
    total = 0.0
    for name in summaries[0]["queries"]:
        n_by_model = sum(summary["queries"][name]["model"] for summary in summaries)
        n_by_probe = sum(summary["queries"][name]["probe"] for summary in summaries)
        model_seconds = sum(summary["seconds"].get(f"model:{name}", 0) for summary in summaries)
        if n_by_model:
            total += model_seconds / n_by_model * (n_by_probe + n_by_model)
    return total
