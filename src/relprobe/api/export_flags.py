"""What a card says about a probe that detects one answer: its thresholds, and code to flag with."""

from relprobe.labelling.saved_probe import Probe
from relprobe.report.formats import markdown_text, shown
from relprobe.scoring.detection import RATES, Detector

_FLAGGING_CODE = """
def is_flagged({parameters}, threshold{default}):
    values = logits({arguments})
    return bool(values[{positive}] - values[{negative}] > threshold)
"""


def flagging_code(detector: Detector, parameters: str, arguments: str) -> str:
    """A function that flags at the lowest rate for which there is a threshold."""
    thresholds = (detector.threshold(rate).value for rate in RATES.values())
    lowest = next((value for value in thresholds if value is not None), None)
    return _FLAGGING_CODE.format(
        # The threshold is given by name, as it already is after `*values`.
        parameters=parameters if parameters.startswith("*") else f"{parameters}, *",
        default="" if lowest is None else f"={lowest:.6f}",
        arguments=arguments,
        positive=detector.positive,
        negative=1 - detector.positive,
    )


def thresholds_section(probe: Probe, detector: Detector) -> str:
    lines = []
    for suffix, rate in RATES.items():
        threshold = detector.threshold(rate)
        if threshold.value is None:
            finding = f"no threshold, since that needs {threshold.negatives_needed:,} negatives."
        else:
            finding = f"the threshold is **{threshold.value:.6f}**."
            if probe.scores:
                finding += (
                    f" On the test rows, the recall is {shown(probe.scores, f'recall_{suffix}')} "
                    f"and the rate is {shown(probe.scores, f'fpr_{suffix}')}."
                )
        lines.append(f"- For {rate:.0%} false positives, {finding}\n")
    positive = markdown_text(probe.labels[detector.positive])
    return (
        f"## Threshold\n\nA text is flagged if the log-odds of the answer {positive} exceed a "
        f"threshold. These were set on {len(detector.negative_scores):,} negatives that the probe "
        f"was not fitted on.\n\n{''.join(lines)}\n`is_flagged` uses the first threshold above, "
        "unless it is given another. On texts unlike the training data the rate can differ: "
        "`relprobe label --false-positives RATE --calibrate FILE` prints a threshold for yours.\n\n"
    )
