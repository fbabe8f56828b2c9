"""The text that `snakemake preflight` prints."""

import sys
import textwrap
from typing import Any

from relprobe.errors import FAILED, listing
from relprobe.scoring.scores import LOW_MASS, judged_mass, reply_counts_in_words
from relprobe.storage import stamps

_MINUTE = 60
_HOUR = 3_600
_MEGABYTE = 1e6
_GIGABYTE = 1e9
_MAX_LISTED_ANSWERS = 20
_MAX_TEXT_CHARS = 80
_MAX_REPLY_CHARS = 200
_LABEL_WIDTH = 18


def _duration(seconds: float) -> str:
    if seconds < 1.5 * _MINUTE:
        return f"{seconds:.0f} s"
    if seconds < 2 * _HOUR:
        return f"{seconds / _MINUTE:.0f} min"
    return f"{seconds / _HOUR:.1f} h"


def _size(n_bytes: float) -> str:
    if n_bytes < _GIGABYTE:
        return f"{n_bytes / _MEGABYTE:.0f} MB"
    return f"{n_bytes / _GIGABYTE:.1f} GB"


def _line(label: str, value: str) -> str:
    return f"  {label:<{_LABEL_WIDTH}}{value}"


def _answer_tokens(outcome: dict[str, Any]) -> str:
    entries = []
    for label, tokens in outcome["answer_tokens"].items():
        quoted_tokens = "+".join(map(repr, tokens))
        entries.append(f"{label} → {quoted_tokens}")
    return listing(entries, _MAX_LISTED_ANSWERS)


def _label_mass(outcome: dict[str, Any]) -> str:
    text = f"{outcome['label_mass']:.3g}"
    if "token_mass" in outcome:
        text += f", or {outcome['token_mass']:.3g} per token"
    return text


def _top_tokens(outcome: dict[str, Any]) -> str:
    return listing(f"{token!r} {prob:.2f}" for token, prob in outcome["favourites"].items())


def _answer_counts(outcome: dict[str, Any]) -> str:
    counts = outcome["given"]
    commonest_first = sorted(counts, key=lambda label: -counts[label])
    entries = [f"{label} {counts[label]}" for label in commonest_first]
    total = f"{outcome['replies']} replies" if "replies" in outcome else f"{outcome['rows']} rows"
    return f"{listing(entries, _MAX_LISTED_ANSWERS)}, of {total}"


def _accuracy(outcome: dict[str, Any]) -> str:
    if outcome["accuracy"] is None:
        return "no labels"
    baseline = outcome["majority_accuracy"]
    return f"{outcome['accuracy']:.2f}, where the majority baseline is {baseline:.2f}"


def _worst_errors(outcome: dict[str, Any]) -> list[str]:
    lines = []
    for index, row in enumerate(outcome["most_wrong"]):
        label = "worst errors" if index == 0 else ""
        error = f"{row['answer']} {row['probability']:.2f}, not {row['label']}"
        lines.append(_line(label, f"{error}: {row['text'][:_MAX_TEXT_CHARS]!r}"))
    return lines


def _warnings(outcome: dict[str, Any]) -> list[str]:
    lines = []
    if "label_mass" in outcome and judged_mass(outcome) < LOW_MASS:
        lines.append(
            "  Warning: the model gives these answers very little probability. "
            "Reword the cue or the answers."
        )
    if len(outcome["given"]) == 1:
        lines.append("  Warning: the model gave the same answer for every row.")
    return lines


def _shortened(reply: str) -> str:
    """The reply in quotes. A long one loses its middle, since its end holds its conclusion."""
    half = _MAX_REPLY_CHARS // 2
    if len(reply) <= _MAX_REPLY_CHARS:
        return repr(reply)
    return f"{reply[:half]!r} ... {reply[-half:]!r}"


def _reply_lines(outcome: dict[str, Any]) -> list[str]:
    """The lines that show some replies with their outcomes, and what all of them would take."""
    lines = []
    for index, row in enumerate(outcome["shown_replies"]):
        label = f", labelled {row['label'][:_MAX_TEXT_CHARS]!r}" if row["label"] else ""
        cut_off = "" if row["finished"] else " (cut off)"
        judged = f"{row['outcome'] or 'left out'}: {_shortened(row['reply'])}{cut_off}"
        lines.append(_line("" if index else "replies", repr(row["text"][:_MAX_TEXT_CHARS]) + label))
        lines.append(_line("", f"  {judged}"))
    lines.append(_line("cut off", reply_counts_in_words(outcome)))
    if outcome["given"]:
        lines.append(_line("answers given", _answer_counts(outcome)))
    if "label_mass" in outcome:
        lines.append(_line("answer tokens", _answer_tokens(outcome)))
        lines.append(_line("label mass", _label_mass(outcome)))
    if "accuracy" in outcome:
        immediate = f"{outcome['immediate_accuracy']:.2f} without reasoning"
        lines.append(_line("accuracy", f"{outcome['accuracy']:.2f}, and {immediate}"))
    expected = f"about {_duration(outcome['seconds'])} for all {outcome['all_rows']:,} rows"
    return [*lines, _line("expected time", expected)]


def describe_try(name: str, outcome: dict[str, Any]) -> list[str]:
    """The lines that report how the model answered one question on a sample of rows."""
    if "error" in outcome:
        return [name, f"  Error: {outcome['error']}"]
    if "example" not in outcome:
        return [name, "  The targets come from the data set, and no model is asked."]
    lines = [
        name,
        # Without the predicate, blank lines would get no bar.
        textwrap.indent(outcome["example"], "  │ ", predicate=lambda line: True),
        _line("form", outcome["form"]),
    ]
    if "replies" in outcome:
        return lines + _reply_lines(outcome) + _warnings(outcome)
    lines += [
        _line("answer tokens", _answer_tokens(outcome)),
        _line("label mass", _label_mass(outcome)),
        _line("would rather say", _top_tokens(outcome)),
        _line("answers given", _answer_counts(outcome)),
        _line("accuracy", _accuracy(outcome)),
        *_worst_errors(outcome),
    ]
    if spliced_rows := outcome["spliced_rows"]:
        lines.append(_line("spliced", f"{spliced_rows} rows, to keep the context's own last token"))
    return lines + _warnings(outcome)


def _total(trial: dict[str, Any], key: str) -> Any:
    """The sum of one estimate over a trial's questions and activations."""
    parts = [*trial["questions"].values(), *trial["activations"].values()]
    return sum(part.get(key, 0) for part in parts)


def _describe_model(trial: dict[str, Any]) -> list[str]:
    """The lines that report a model's numerical checks, and the resources that it will need."""
    model = trial["provenance"]["model"]
    title = f"{model['name']} on {model['device_name']}"
    if model["offloaded"]:
        title += ", partly offloaded"

    checks = trial["provenance"]["checks"]
    largest_error = max(error for error, _ in checks.values())
    agreement = f"all {len(checks)} agree with a plain forward pass, to within {largest_error:.1g}"
    lines = [title, _line("checks", agreement)]

    if gpu_bytes := trial["gpu_bytes"]:
        lines.append(_line("GPU memory", f"{_size(gpu_bytes)} at most, on these rows"))

    seconds = _total(trial, "seconds")
    unit = "hours on this CPU" if model["device"] == "cpu" else "GPU-hours"
    model_time = f"about {_duration(seconds)} ({seconds / _HOUR:.2g} {unit}), without loading"
    fit_hours = _total(trial, "fit_seconds") / _HOUR
    return [
        *lines,
        _line("loading", _duration(trial["load_seconds"])),
        _line("model time", model_time),
        _line("fits", f"about {fit_hours:.2g} CPU-hours"),
        _line("disk", f"about {_size(_total(trial, 'bytes'))}"),
    ]


def describe(trials: list[dict[str, Any]]) -> str:
    """The whole report. There is one trial for each model."""
    lines = [""]
    for trial in trials:
        for name, outcome in trial["questions"].items():
            lines += [*describe_try(name, outcome), ""]
        lines += [*_describe_model(trial), ""]
    return "\n".join(lines)


def main(paths: list[str]) -> None:
    trials = [stamps.read_json(path) for path in paths]
    print(describe(trials))
    outcomes = [outcome for trial in trials for outcome in trial["questions"].values()]
    errors = [outcome["error"] for outcome in outcomes if "error" in outcome]
    if errors:
        sys.exit(FAILED + "\n".join(errors))


if __name__ == "__main__":
    main(sys.argv[1:])
