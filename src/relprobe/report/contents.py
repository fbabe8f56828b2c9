"""Which tables and figures there are, and which of them a study gets. The Snakefile reads this."""

from collections.abc import Collection
from typing import NamedTuple

from relprobe import cells

PAPER_MODELS = ("llama-3.1-8b", "gemma-2-2b")


class Exhibit(NamedTuple):
    title: str
    kinds: tuple[str, ...] = ()
    """A study gets it if it has a method of one of these kinds, or if none is named."""
    reads: tuple[str, ...] = ()
    reads_probes: bool = False


TABLES = {
    "table-1": Exhibit("The model against the labels, the majority baseline, and collapse"),
    "table-2": Exhibit("Each method at the middle layer, or at the study's nearest"),
    "table-3": Exhibit("The data sets"),
    "table-4": Exhibit("The queries, and their answers as each tokenizer gives them"),
    "steering": Exhibit("Steering, at the strength chosen on training rows", ("steer",)),
    "erasure": Exhibit("Erasure with LEACE, and of a random subspace", ("erase",)),
    "claims": Exhibit(
        "The paper's claims as paired differences, at the middle layer unless another is named",
        ("adam",),
        reads_probes=True,
    ),
    "published": Exhibit("This run beside the values that the paper reports"),
}
FIGURES = {
    "figure-1": Exhibit(
        "The probe's answers on the simplex, beside the model's", reads_probes=True
    ),
    "figure-2": Exhibit("F1(LLM) by layer, for each paraphrase"),
    "figure-3": Exhibit("F1(GT), F1(LLM) and KL by layer, for each method"),
    "figure-5": Exhibit("How peaked the model's answers are"),
    "appendix-svm": Exhibit("The SVM by layer", ("svm",)),
    "appendix-paraphrases": Exhibit("All metrics for all paraphrases"),
    "transfer": Exhibit(
        "KL explained when a probe is applied to another paraphrase or data set",
        reads=(cells.TRANSFER, cells.CONTROL_METRICS),
    ),
    "ranks": Exhibit("Maps to the final representation, by rank", ("ridge",)),
    "steering": Exhibit("Steering by strength, at the layer nearest the middle", ("steer",)),
    "erasure": Exhibit("How far erasure moves the model's answers", ("erase",)),
}


def of_study(models: Collection[str], kinds: Collection[str]) -> tuple[list[str], list[str]]:
    """The names of the tables and of the figures."""

    def fitting(exhibits: dict[str, Exhibit]) -> list[str]:
        return [name for name, e in exhibits.items() if not e.kinds or set(e.kinds) & set(kinds)]

    of_paper = bool(set(models) & set(PAPER_MODELS))
    return [name for name in fitting(TABLES) if name != "published" or of_paper], fitting(FIGURES)
