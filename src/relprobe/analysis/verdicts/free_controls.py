"""What the model reveals about its reply without a probe, scored on the verdict's own folds."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from relprobe.analysis.fit_cell import training_of
from relprobe.analysis.predictions import predictions
from relprobe.analysis.verdicts.stacking import stacking_gain
from relprobe.arrays import Array, log_softmax
from relprobe.data.replies import FREE
from relprobe.data.rows import Rows
from relprobe.probes import klrp
from relprobe.probes._calibration import calibrate
from relprobe.scoring import metrics
from relprobe.scoring.scores import FEW_RANKED, AnsweredRows

PREDICTORS = {
    "probe": "probe",
    "first_token": "first token's probability",
    "whole_reply": "whole reply's probability",
    "immediate_answer": "immediate answer",
    "lexical": "n-grams",
}
"""The name that each predictor is shown by."""
_SMALLEST_PROBABILITY = 1e-12
_KLRP = klrp.Settings(kind="klrp")


def _predict(rows: Rows, name: str, seed: int) -> Array:
    """The log-probabilities for the test rows, from a fit of one free column on the others."""
    values = rows.table[FREE + name].to_numpy()
    if values.ndim == 1:

        def features(ids: Array) -> Array:
            return np.asarray(values[rows.places(ids), None], np.float32)

        fit = klrp.fit(training_of(rows, features, seed), _KLRP)
        return predictions(_KLRP.kind, fit.weights, features(rows.test.ids))
    # It is a distribution over the answers already, and needs only a scale and a bias.
    logits = np.log(np.maximum(values.astype(np.float64), _SMALLEST_PROBABILITY))
    (scale,), bias = calibrate(logits[None, rows.places(rows.train.ids)], rows.train.probs)
    return np.asarray(log_softmax(scale * logits[rows.places(rows.test.ids)] + bias))


def free_evidence(
    splits: Sequence[Rows],
    joined: dict[str, Array],
    tested: AnsweredRows,
    fold_of_row: Array,
    seed: int,
) -> dict[str, Array]:
    """Each predictor's out-of-fold `predicted_*`, and the probe's gain over it, `kl_gain_over_*`.

    It is empty for a question without replies. `joined` holds the folds' predictions.
    """
    names = [name for name in PREDICTORS if FREE + name in splits[0].table]
    if not names:
        return {}
    controls = {name: np.vstack([_predict(rows, name, seed) for rows in splits]) for name in names}
    controls["lexical"] = joined["output_lexical"]
    evidence = {"predicted_probe": joined["output_probe"]}
    for name, log_probs in controls.items():
        stack = [joined["output_constant"], log_probs, joined["output_probe"]]
        evidence[f"predicted_{name}"] = log_probs
        evidence[f"kl_gain_over_{name}"] = stacking_gain(tested.probs, stack, fold_of_row)
    return evidence


def free_controls(tested: AnsweredRows, evidence: dict[str, Array]) -> list[dict[str, Any]]:
    """A record for the probe and for each control, with 95% intervals, if there are replies.

    `auroc_lead` is the probe's AUROC minus the control's. `gain` is the share of the KL that the
    probe explains on top of the control.
    """
    if "predicted_probe" not in evidence:
        return []
    n_uncommon = len(tested) - np.bincount(tested.likeliest).max()
    kl_constant = evidence["kl_constant"]

    def auroc(name: str) -> metrics.Statistic | None:
        if n_uncommon < FEW_RANKED:
            return None
        return metrics.macro_auroc(tested.likeliest, evidence[f"predicted_{name}"])

    records = []
    for name, shown_name in PREDICTORS.items():
        if f"predicted_{name}" not in evidence:
            continue
        kl = metrics.kl_rows(tested.probs, evidence[f"predicted_{name}"])
        of_probe = auroc("probe")
        of_predictor = auroc(name)
        statistics = {
            "kl_explained": metrics.explained(kl, kl_constant),
            "auroc_llm": of_predictor,
            "auroc_lead": None,
            "gain": None,
        }
        if name != "probe":
            mean_gain = metrics.mean(evidence[f"kl_gain_over_{name}"])
            statistics["gain"] = metrics.quotient(mean_gain, metrics.mean(kl_constant))
            if of_probe and of_predictor:
                statistics["auroc_lead"] = metrics.difference(of_probe, of_predictor)
        scores = metrics.estimates(statistics, tested.groups, cross_validated=True)
        records.append({"predictor": shown_name} | scores)
    return records
