"""Descriptions of a study's methods, for the page."""

import inspect
import json
from typing import Any

from relprobe.config import Method
from relprobe.report.results import Results

_SITES = {
    "stream": "",
    "attention": "what the attention adds to the stream, at ",
    "mlp": "what the MLP adds to the stream, at ",
    "heads": "the attention heads, at ",
}


def _first_paragraph(settings: Method) -> str:
    """The first paragraph of the docstring of a method's settings, on one line."""
    docstring = inspect.getdoc(settings) or ""
    paragraph, _, _ = docstring.partition("\n\n")
    return " ".join(paragraph.split())


def _describe_tokens(reads: dict[str, Any]) -> str:
    vector = "last token" if reads["pool"] == "last" else f"{reads['pool']} of the tokens"
    if reads["in"] == "reply":
        share = 1 if reads["at"] is None else reads["at"]
        return f"the {vector} of the first {share:.0%} of each reply, and predicts its own outcome"
    in_prompt = reads["in"] == "prompt"
    if in_prompt and not reads["span"]:
        return f"the {vector} of the whole prompt"
    span = "the text" if reads["span"] in (None, "context") else f"the text's {reads['span']}"
    if in_prompt:
        span += " inside the prompt"
    return f"the {vector} of {span}"


def _representations(results: Results, method: str) -> list[str]:
    """A description of each distinct representation that the method's cells have read."""
    cell_by_question = {cell.question: cell for cell in results.cells if cell.method == method}
    descriptions = []
    for cell in cell_by_question.values():
        reads = results.read(cell.target)["provenance"].get("reads")
        if reads:
            site = _SITES[reads.get("site", "stream")]
            descriptions.append(site + _describe_tokens(reads))
    return list(dict.fromkeys(descriptions))


def describe_method(results: Results, method: str) -> str:
    """What a method does, what it reads, and which of its settings differ from the defaults."""
    settings = results.settings[method]
    sentences = [_first_paragraph(settings)]
    if representations := _representations(results, method):
        sentences.append(f"It reads {', or '.join(representations)}.")
    changed = settings.model_dump(mode="json", exclude_defaults=True, exclude={"kind", "reads"})
    sentences += [f"Its setting {key} is {json.dumps(value)}." for key, value in changed.items()]
    return " ".join(sentences).replace("`", "")
