"""What `snakemake preflight` prints."""

import sys
import textwrap
from typing import Any

from relprobe import stamps
from relprobe.errors import FAILED, listing
from relprobe.scores import LOW_MASS


def _duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7_200 else f"{seconds / 3_600:.1f} h"


def _size(size: float) -> str:
    return f"{size / 1e6:.0f} MB" if size < 1e9 else f"{size / 1e9:.1f} GB"


def _question(name: str, found: dict[str, Any]) -> list[str]:
    if "error" in found:
        return [name, f"  Error: {found['error']}"]
    tokens = (f"{label} → {'+'.join(map(repr, t))}" for label, t in found["answer_tokens"].items())
    given = (f"{label} {n}" for label, n in sorted(found["given"].items(), key=lambda x: -x[1]))
    accuracy = "no labels" if found["accuracy"] is None else f"{found['accuracy']:.2f}"
    lines = [
        name,
        textwrap.indent(found["example"], "  │ ", lambda _: True),
        f"  form              {found['form']}",
        f"  answer tokens     {listing(tokens, 20)}",
        f"  label mass        {found['label_mass']:.3g}",
        f"  would rather say  {listing(f'{t!r} {p:.2f}' for t, p in found['favourites'].items())}",
        f"  answers given     {listing(given, 20)}, of {found['rows']} training rows",
        f"  accuracy          {accuracy}",
    ]
    if spliced := found["spliced_rows"]:
        lines.append(f"  spliced           {spliced} rows, to keep the context's own last token")
    if found["label_mass"] < LOW_MASS:
        lines.append(
            "  Warning: the model hardly gives these answers. Reword the cue or the answers."
        )
    if len(found["given"]) == 1:
        lines.append("  Warning: the model gave one answer to every row.")
    return lines


def describe(trials: list[dict[str, Any]]) -> str:
    lines = [""]
    for trial in trials:
        for name, found in trial["questions"].items():
            lines += [*_question(name, found), ""]
        parts = [*trial["questions"].values(), *trial["activations"].values()]
        seconds, size = (sum(part.get(key, 0) for part in parts) for key in ("seconds", "bytes"))
        model = trial["provenance"]["model"]
        lines += [
            f"{model['name']}: activations and answers will take about {_duration(seconds)} "
            f"on this {'CPU' if model['device'] == 'cpu' else 'GPU'} and {_size(size)} of disk. "
            "Loading the model, fits and Jacobians come on top.",
            "",
        ]
    return "\n".join(lines)


def main(paths: list[str]) -> None:
    trials = [stamps.read_json(path) for path in paths]
    print(describe(trials))
    questions = [found for trial in trials for found in trial["questions"].values()]
    if errors := [found["error"] for found in questions if "error" in found]:
        sys.exit(FAILED + "\n".join(errors))


if __name__ == "__main__":
    main(sys.argv[1:])
