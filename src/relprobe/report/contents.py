"""The tables and figures, and which of them a study gets.

The Snakefile reads this, so each names the function that makes it, and imports none.
"""

from collections.abc import Collection
from importlib import import_module
from typing import Any, Literal, NamedTuple

from relprobe.plan.catalogue import intervention_schemas

PAPER_MODELS = ("llama-3.1-8b", "gemma-2-2b")

Source = Literal["cells", "controls", "verdicts", "transfer"]


class Exhibit(NamedTuple):
    title: str
    maker: str
    """A function of this package that takes the study's results, and then the `arguments`."""
    kinds: tuple[str, ...] = ()
    """A study gets it if it has a method of one of these kinds, or if none is named."""
    reads: tuple[Source, ...] = ()
    """What it reads besides the study's metrics, contexts and answers."""
    arguments: tuple[Any, ...] = ()

    def make(self, results: Any) -> Any:
        module, _, name = self.maker.rpartition(".")
        return getattr(import_module(f"{__package__}.{module}"), name)(results, *self.arguments)


def _of_interventions(maker: str) -> dict[str, Exhibit]:
    return {
        own.display.name: Exhibit(
            own.display.title, maker, (kind,), ("cells",), (kind, own.display)
        )
        for kind, own in intervention_schemas().items()
    }


TABLES = {
    "table-1": Exhibit(
        "The model against the labels, the majority baseline, and collapse",
        "tables.model_against_labels",
    ),
    "table-2": Exhibit(
        "Each method at the middle layer, or at the study's nearest", "tables.middle_layer"
    ),
    "table-3": Exhibit("The data sets", "tables.datasets"),
    "table-4": Exhibit(
        "The queries, and their answers as each tokenizer gives them", "tables.queries"
    ),
    **_of_interventions("tables.intervention"),
    "claims": Exhibit(
        "The paper's claims as paired differences, at the middle layer unless another is named",
        "claims.claims",
        kinds=("adam",),
        reads=("cells",),
    ),
    "published": Exhibit(
        "This run beside the values that the paper reports", "published.published"
    ),
}
FIGURES = {
    "figure-1": Exhibit(
        "The probe's answers on the simplex, beside the model's",
        "figures.distributions.simplex",
        reads=("controls",),
    ),
    "figure-2": Exhibit("F1(LLM) by layer, for each paraphrase", "figures.layers.paraphrases"),
    "figure-3": Exhibit(
        "F1(GT), F1(LLM) and KL by layer, for each method", "figures.layers.methods"
    ),
    "figure-5": Exhibit("How peaked the model's answers are", "figures.distributions.peakedness"),
    "appendix-svm": Exhibit("The SVM by layer", "figures.layers.svm", kinds=("svm",)),
    "appendix-paraphrases": Exhibit(
        "All metrics for all paraphrases", "figures.layers.all_paraphrases"
    ),
    "transfer": Exhibit(
        "KL explained when a probe is applied to another paraphrase or data set",
        "figures.beyond.transfer",
        reads=("transfer", "verdicts"),
    ),
    "ranks": Exhibit(
        "Maps to the final representation, by rank",
        "figures.beyond.ranks",
        kinds=("ridge",),
        reads=("cells",),
    ),
    **_of_interventions("figures.beyond.intervention"),
}


def of_study(models: Collection[str], kinds: Collection[str]) -> tuple[list[str], list[str]]:
    """The names of the tables and of the figures."""

    def fitting(exhibits: dict[str, Exhibit]) -> list[str]:
        return [name for name, e in exhibits.items() if not e.kinds or set(e.kinds) & set(kinds)]

    of_paper = bool(set(models) & set(PAPER_MODELS))
    return [name for name in fitting(TABLES) if name != "published" or of_paper], fitting(FIGURES)
