"""The curves beside a verdict, from the verdict's own folds and with 95% intervals."""

from typing import Any

from relprobe.analysis.verdicts.answer_gain import answer_f1
from relprobe.arrays import Array
from relprobe.scoring import metrics
from relprobe.scoring.scores import AnsweredRows


def layer_curve(tested: AnsweredRows, evidence: dict[str, Array]) -> list[dict[str, Any]]:
    """The KL explained and the F1 if every fold uses the same layer, for each layer."""
    points = []
    for index, layer in enumerate(evidence["tried_layers"]):
        kl = evidence["kl_by_layer"][:, index]
        answers = evidence["answer_by_layer"][:, index]
        statistics = {
            "kl_explained": metrics.explained(kl, evidence["kl_constant"]),
            "answer_f1": answer_f1(evidence["answer_model"], answers) if len(answers) else None,
        }
        scores = metrics.estimates(statistics, tested.groups, cross_validated=True)
        points.append({"layer": int(layer)} | scores)
    return points


def learning_curve(tested: AnsweredRows, evidence: dict[str, Array]) -> list[dict[str, Any]]:
    """The KL explained with fewer training rows."""
    points = []
    for n_rows, kl in zip(evidence["learning_rows"], evidence["kl_learning"].T, strict=True):
        statistics = {"kl_explained": metrics.explained(kl, evidence["kl_constant"])}
        scores = metrics.estimates(statistics, tested.groups, cross_validated=True)
        points.append({"rows": round(n_rows)} | scores)
    return points
