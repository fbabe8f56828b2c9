"""What a probe's score means. docs/verdicts.md gives the reason for each threshold."""

from typing import Any, NamedTuple

from relprobe import metrics
from relprobe.arrays import Array
from relprobe.scores import AnsweredRows, probe_statistics

UNANSWERED_MASS = 0.01
ONE_ANSWER = 0.99
MOSTLY_ONE_ANSWER, FLAT_CSS = 0.9, 0.95
CONSTANT_CSS = 0.999
STRONG_EXPLAINED = 0.8


class Predictions(NamedTuple):
    """Log-probabilities for the test rows."""

    klrp: Array
    random: Array
    constant: Array
    lexical: Array


def evidence(test: AnsweredRows, predictions: Predictions) -> dict[str, Any]:
    """The probe's scores, and its paired gains over each control."""
    probe, random, constant, lexical = (
        probe_statistics(test, predicted, predictions.constant) for predicted in predictions
    )
    statistics = {name: probe[name] for name in ("f1_llm", "kl", "kl_explained")}
    statistics["lexical_kl_explained"] = lexical["kl_explained"]
    for name, control in {"random": random, "constant": constant, "lexical": lexical}.items():
        assert control["kl"] and probe["kl"] and control["f1_llm"] and probe["f1_llm"]
        statistics[f"kl_gain_{name}"] = metrics.difference(control["kl"], probe["kl"])
        statistics[f"f1_gain_{name}"] = metrics.difference(probe["f1_llm"], control["f1_llm"])
    return metrics.estimates(statistics, test.groups)


def judge_answers(llm: dict[str, Any]) -> tuple[str, str] | None:
    """The verdict where the model's answers leave a probe nothing to find."""
    if llm["label_mass"] < UNANSWERED_MASS:
        return "unanswered", (
            f"The model puts {100 * llm['label_mass']:.2g}% of its probability on the answers, "
            "so it is not answering this question."
        )
    top, css = llm["top_share"], llm["css"]
    if top >= ONE_ANSWER or (top >= MOSTLY_ONE_ANSWER and css >= FLAT_CSS) or css >= CONSTANT_CSS:
        return "collapsed", (
            f"The model's answer hardly depends on the context: it gives one answer on {top:.0%} "
            f"of the rows, and its CSS is {css:.3f}."
        )
    return None


def judge(llm: dict[str, Any], found: dict[str, Any], layer: int | None) -> tuple[str, str]:
    """The first verdict that applies, and a sentence that says why."""
    if settled := judge_answers(llm):
        return settled

    def beats(metric: str, *controls: str) -> bool:
        return all(found[f"{metric}_gain_{control}_low"] > 1e-9 for control in controls)

    if found["kl_explained"] is None or not beats("kl", "random", "constant"):
        return "none", f"At its best layer, {layer}, the probe does no better than the null."
    explained = f"explains {_share(found, 'kl_explained')} of the KL"
    whole = found["kl_explained_low"] >= STRONG_EXPLAINED
    if not whole and not beats("f1", "random", "constant"):
        return "none", (
            f"At layer {layer} the probe {explained}, but finds the likeliest answer no better "
            "than the null."
        )
    ngrams = f"n-grams explain {_share(found, 'lexical_kl_explained')}"
    if not beats("kl", "lexical"):
        return "lexical", (
            f"At layer {layer} the probe {explained}, which is not clearly more than the words "
            f"alone give: {ngrams}."
        )
    if whole:
        return (
            "strong",
            f"At layer {layer} the probe reads the whole distribution: it {explained}; {ngrams}.",
        )
    f1 = f"{found['f1_llm']:.2f} [{found['f1_llm_low']:.2f}, {found['f1_llm_high']:.2f}]"
    return "weak", (
        f"At layer {layer} the probe reads the likeliest answer with F1 {f1}, and {explained}; "
        f"{ngrams}."
    )


def _share(found: dict[str, Any], name: str) -> str:
    value, low, high = (round(100 * found[name + end]) for end in ("", "_low", "_high"))
    return f"{value}% [{low}%, {high}%]"


def verdict(
    test: AnsweredRows, llm: dict[str, Any], predictions: Predictions, layer: int | None
) -> dict[str, Any]:
    """A row of verdicts.csv, without the names."""
    found = evidence(test, predictions)
    word, sentence = judge(llm, found, layer)
    own = {name: llm[name] for name in ("label_mass", "css", "top_share")}
    return {"verdict": word, "sentence": sentence} | own | found
