"""The tables and figures, and which of them a study gets.

The Snakefile imports this module, which must therefore stay light. Each exhibit gives the name of
the function that makes it, and that function is imported only when it is called.
"""

from collections.abc import Collection
from importlib import import_module
from typing import Any, Literal, NamedTuple

from relprobe import probes
from relprobe.plan.catalogue import intervention_schemas

PAPER_MODELS = ("llama-3.1-8b", "gemma-2-2b")

_PROBE_KINDS = tuple(probes.kinds())
Source = Literal[
    "cells", "controls", "verdicts", "transfer", "comparisons", "projections", "settling"
]
REPLIES = "generate"
"""This counts as a kind of method that a study has if one of its paraphrases has `generate`."""


class Exhibit(NamedTuple):
    """A table or a figure."""

    title: str
    maker: str
    """The path, within this package, of a function that takes the results and the `arguments`."""
    kinds: tuple[str, ...] = ()
    """A study gets the exhibit if it has a method of one of these kinds, or if this is empty."""
    reads: tuple[Source, ...] = ()
    """What the exhibit reads besides the study's metrics, contexts and answers."""
    arguments: tuple[Any, ...] = ()
    unprinted: tuple[str, ...] = ()
    """The columns of a table that appear only in its CSV."""
    is_numbered: bool = False
    """Whether it is one of the paper's tables and figures, which a study gets only on request."""

    def make(self, results: Any) -> Any:
        module_name, _, function_name = self.maker.rpartition(".")
        module = import_module(f"{__package__}.{module_name}")
        function = getattr(module, function_name)
        return function(results, *self.arguments)

    def applies_to(self, kinds: Collection[str]) -> bool:
        """Whether a study with methods of these kinds gets the exhibit."""
        return not self.kinds or any(kind in kinds for kind in self.kinds)


class ExhibitNames(NamedTuple):
    tables: list[str]
    figures: list[str]


def _intervention_exhibits(maker: str) -> dict[str, Exhibit]:
    """An exhibit for each kind of intervention."""
    exhibits = {}
    for kind, schema in intervention_schemas().items():
        display = schema.display
        exhibits[display.name] = Exhibit(
            display.title, maker, kinds=(kind,), reads=("cells",), arguments=(kind, display)
        )
    return exhibits


TABLES = {
    "verdicts": Exhibit(
        "The verdicts, and the KL explained by each predictor on held-out rows",
        "tables.verdicts",
        reads=("verdicts",),
        unprinted=("confidence",),
    ),
    "comparisons": Exhibit(
        "Paired differences between models and between paraphrases, in the verdicts' KL explained",
        "tables.comparisons",
        reads=("comparisons",),
        unprinted=("between",),
    ),
    "model-against-labels": Exhibit(
        "The model's scores against the true labels, the majority baseline, and the collapse score",
        "tables.model_against_labels",
    ),
    "methods-at-middle-layer": Exhibit(
        "Each method at the middle layer, or at the nearest layer that the study includes",
        "tables.middle_layer",
        unprinted=("auroc_gt", "accuracy_gt", "calibration_error"),
    ),
    "datasets": Exhibit("The data sets", "tables.datasets"),
    "prompts": Exhibit(
        "The prompts as the model read them, and the answers' tokens", "tables.queries"
    ),
    "transfer": Exhibit(
        "Each linear probe at its verdict's layer, applied to the questions with the same labels",
        "tables.transfer",
        reads=("transfer", "verdicts"),
    ),
    "free-controls": Exhibit(
        "Each verdict's probe beside what the model reveals without one, on the verdict's folds",
        "replies.free_controls",
        kinds=(REPLIES,),
        reads=("verdicts",),
    ),
    "settling": Exhibit(
        "KL explained of each reply's outcome, before the reply and at points along it",
        "replies.settling",
        kinds=(REPLIES,),
        reads=("verdicts", "settling"),
    ),
    **_intervention_exhibits("tables.intervention"),
    "claims": Exhibit(
        "The paper's claims as paired differences, at the middle layer unless another is named",
        "claims.claims",
        kinds=("adam",),
        reads=("cells",),
    ),
    "published": Exhibit(
        "Each number that the paper publishes, beside this run's",
        "paper.published.table",
    ),
}
FIGURES = {
    "kl-explained-by-layer": Exhibit(
        "KL explained by layer, from each verdict's own folds",
        "figures.verdicts.explained",
        reads=("verdicts",),
    ),
    "models-by-depth": Exhibit(
        "The verdicts' KL explained by relative depth, for each model that has findings",
        "figures.verdicts.models_by_depth",
        reads=("verdicts",),
    ),
    "controls-by-layer": Exhibit(
        "KL explained by the probe and its controls on the test rows, by layer",
        "figures.layers.controls",
        reads=("verdicts",),
    ),
    "probe-against-model": Exhibit(
        "The probe's answers on the test rows, compared with the model's",
        "figures.distributions.simplex",
        reads=("controls",),
    ),
    "paraphrases-by-layer": Exhibit(
        "F1(LLM) by layer, for each paraphrase", "figures.layers.paraphrases", _PROBE_KINDS
    ),
    "methods-by-layer": Exhibit(
        "F1(GT), F1(LLM) and KL by layer, for each method", "figures.layers.methods", _PROBE_KINDS
    ),
    "peakedness": Exhibit("How peaked the model's answers are", "figures.distributions.peakedness"),
    "svm-by-layer": Exhibit("The SVM by layer", "figures.layers.svm", kinds=("svm",)),
    "all-metrics-by-layer": Exhibit(
        "All metrics for all paraphrases", "figures.layers.all_paraphrases", _PROBE_KINDS
    ),
    "transfer": Exhibit(
        "KL explained and AUROC when a probe is applied to another paraphrase or data set",
        "figures.transfer.transfer",
        reads=("transfer", "verdicts"),
    ),
    "ranks": Exhibit(
        "Maps to the final representation, by rank",
        "figures.interventions.ranks",
        kinds=("ridge",),
        reads=("cells",),
    ),
    "settling": Exhibit(
        "When the answer is settled: KL explained before the reply and at points along it",
        "figures.settling.settling",
        kinds=(REPLIES,),
        reads=("verdicts", "settling"),
    ),
    **_intervention_exhibits("figures.interventions.intervention"),
    "published": Exhibit(
        "The numbers that the paper publishes, against this run's", "paper.agreement.figure"
    ),
}


def _numbered(
    title: str, maker: str, kinds: tuple[str, ...] = (), reads: tuple[Source, ...] = ()
) -> Exhibit:
    return Exhibit(title, f"paper.{maker}", kinds, reads, is_numbered=True)


TABLES |= {
    "table-1": _numbered(
        "The models' F1 against the labels, their collapse score, and the majority baseline",
        "scores.models",
    ),
    "table-2": _numbered(
        "Each method at the middle layer, or the nearest in the study",
        "scores.methods",
        _PROBE_KINDS,
    ),
    "table-3": _numbered("The data sets", "setup.datasets"),
    "table-4": _numbered("An example and the task of each data set", "setup.tasks"),
    "table-5": _numbered("LRE's best layer, β and rank", "scores.best_lre", ("lre-paper",)),
    "table-6": _numbered("The SVM at the middle layer", "scores.svm", ("svm",)),
    "table-7": _numbered(
        "The probe at the middle layer, for each paraphrase", "scores.paraphrases", _PROBE_KINDS
    ),
    "table-8": _numbered("The instruction of each paraphrase", "setup.instructions"),
}
FIGURES |= {
    "figure-1": _numbered(
        "The model after the query, and the probe on the context alone, at the last layer",
        "geometry.figure",
        reads=("cells", "controls", "projections"),
    ),
    "figure-2": _numbered(
        "The probe's F1(LLM) by layer, for each paraphrase", "curves.paraphrases", _PROBE_KINDS
    ),
    "figure-3": _numbered(
        "The probe and its permutation baseline by relative depth", "curves.depths", _PROBE_KINDS
    ),
    "figure-4": _numbered(
        "LRE's F1(LLM) over its search grid", "spreads.lre_search", ("lre-paper",), ("cells",)
    ),
    "figure-5": _numbered("The largest probability of an answer", "spreads.peakedness"),
}


def of_study(
    models: Collection[str], kinds: Collection[str], numbered: bool = False
) -> ExhibitNames:
    """The tables and figures of a study with these models and these kinds of methods."""
    has_paper_model = any(model in PAPER_MODELS for model in models)

    def names_among(exhibits: dict[str, Exhibit]) -> list[str]:
        names = [
            name
            for name, exhibit in exhibits.items()
            if exhibit.applies_to(kinds) and (numbered or not exhibit.is_numbered)
        ]
        if not has_paper_model:
            names.remove("published")
        return names

    return ExhibitNames(names_among(TABLES), names_among(FIGURES))
