"""A study's methods in words."""

import inspect
import json
from typing import Any

from relprobe.report.results import Results


def _reading(reads: dict[str, Any]) -> str:
    vector = "last token" if reads["pool"] == "last" else f"{reads['pool']} of the tokens"
    if reads["in"] == "prompt" and not reads["span"]:
        return f"the {vector} of the whole prompt"
    part = "the text" if reads["span"] in (None, "context") else f"the text's {reads['span']}"
    return f"the {vector} of {part}{' inside the prompt' if reads['in'] == 'prompt' else ''}"


def meaning(results: Results, name: str) -> str:
    """What its kind is, what its cells have read, and the keys that the config gives it."""
    method = results.settings[name]
    sentences = [" ".join((inspect.getdoc(method) or "").partition("\n\n")[0].split())]
    chosen = {cell.question: cell for cell in results.cells if cell.method == name}.values()
    found = (results.read(cell.target)["provenance"].get("reads") for cell in chosen)
    if readings := dict.fromkeys(_reading(reads) for reads in found if reads):
        sentences.append(f"It reads {', or '.join(readings)}.")
    given = method.model_dump(mode="json", exclude_defaults=True, exclude={"kind", "reads"})
    sentences += [f"Its setting {key} is {json.dumps(value)}." for key, value in given.items()]
    return " ".join(sentences).replace("`", "")
