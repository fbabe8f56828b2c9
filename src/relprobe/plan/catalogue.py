"""The kinds of method, their validated settings, and the questions that each can run on."""

from typing import Any

from relprobe import interventions, probes
from relprobe.config import (
    Dataset,
    Intervention,
    Method,
    Paraphrase,
    Representation,
    plugins,
    validated,
)
from relprobe.config.queries import check_examples
from relprobe.errors import InputError, Mistakes, suggest

NEEDS_NEXT_TOKEN = "it needs an answer right after the prompt, and `generate` puts a reply there"


def intervention_schemas() -> dict[str, type[Intervention]]:
    names = plugins.names(interventions.__name__)
    return {name: interventions.kind(name).Settings for name in names}


def kinds() -> list[str]:
    return [*probes.kinds(), *intervention_schemas()]


def schema(kind: str) -> type[Method]:
    """The class of the settings of a kind of probe or intervention."""
    return intervention_schemas().get(kind) or probes.kind(kind).Settings


def settings(name: str, entry: dict[str, Any]) -> Method:
    """The validated settings of a method's entry in the config."""
    if name == "llm":
        raise InputError("methods.llm: that name is taken by `llm.json`. Choose another.")
    if "kind" not in entry:
        raise InputError(f"methods.{name}: start from another method, as in `extends: klrp`.")
    if entry["kind"] not in kinds():
        kind = str(entry["kind"])
        raise InputError(f"methods.{name}.kind: `{kind}` is unknown. {suggest(kind, kinds())}")
    method = validated(schema(entry["kind"]), entry, "methods", name)
    needs = set(method.needs)
    can_choose_representation = "activations" in needs and needs.isdisjoint({"jacobians", "model"})
    if method.reads != "last" and not can_choose_representation:
        raise InputError(
            f"methods.{name}.reads: `{method.kind}` cannot read another representation."
        )
    if method.per_head and (method.needs_model or not method.validates):
        raise InputError(
            f"methods.{name}.per_head: `{method.kind}` cannot be fitted head by head. That needs "
            "a probe of the representation alone that has a validation loss, such as `klrp`."
        )
    return method


def check_methods(config: dict[str, Any], mistakes: Mistakes) -> None:
    """Collect the mistakes in all methods' entries. It is a `check` for `load_config`."""
    for name, entry in config["methods"].items():
        with mistakes:
            settings(str(name), entry)


def obstacle(
    method: Method,
    dataset: Dataset,
    paraphrase: Paraphrase,
    reads: Representation = Representation(),  # noqa: B008
) -> str | None:
    """Why the method cannot run on this data set, paraphrase and representation, or `None`."""
    needs = set(method.needs)
    uses_head = bool(needs & {"jacobians", "finals"})
    if paraphrase.target not in method.predicts:
        return f"it predicts {' or '.join(method.predicts)}, and not {paraphrase.target}"
    if "labels" in needs and not dataset.label:
        return "it needs a data set with a `label`"
    if paraphrase.source == "labels" and (uses_head or "model" in needs):
        return "it needs a prompt, and `from: labels` has none"
    if paraphrase.generate and (uses_head or "model" in needs):
        return NEEDS_NEXT_TOKEN
    if "labels" in needs and paraphrase.grade:
        return "it is fitted to labels, which are not among the answers of a `grade`"
    if "jacobians" in needs and dataset.messages:
        return "it cannot read conversations"
    if uses_head and paraphrase.scoring != "first":
        return "it predicts one token, so it does not support `scoring: sequence`"
    if uses_head and paraphrase.answers_vary(dataset.named):
        return "it needs the same answers for every row"
    return unreadable(reads, dataset, paraphrase) if "activations" in needs else None


def unreadable(
    reads: Representation, dataset: Dataset, paraphrase: Paraphrase | None
) -> str | None:
    """Why the representation cannot be read for this data set and paraphrase, or `None`."""
    if reads.within == "prompt" and paraphrase and paraphrase.source != "model":
        return f"it reads the prompt, and `from: {paraphrase.source}` has none"
    if reads.within == "reply" and paraphrase and not paraphrase.generate:
        return "it reads a reply, and the paraphrase has no `generate`"
    if reads.span not in (None, "context", *dataset.named):
        return f"it reads the span `{reads.span}`, which is not among the data set's `fields`"
    if reads.span not in (None, "context") and dataset.messages:
        return "a conversation has no spans"
    if reads.selects_messages and not dataset.messages:
        return "`roles` and `turn` need a data set with `messages`"
    return None


def check_paraphrase(paraphrase: Paraphrase, dataset: Dataset, name: str) -> None:
    """Raise if the paraphrase cannot be asked about the data set, which is called `name`."""
    if paraphrase.grades_by_label and not dataset.label:
        raise InputError(f"its `grade` needs a `label` column, and datasets.{name} has none.")
    for column in paraphrase.columns:
        if column not in dataset.named:
            raise InputError(f"add the column `{column}` to the `fields` of datasets.{name}.")
    needs_labels = paraphrase.answers is None or paraphrase.shots or paraphrase.source == "labels"
    if needs_labels and not dataset.label and not paraphrase.columns:
        setting = "`shots`" if paraphrase.shots else "an answer that is taken from the labels"
        raise InputError(f"{setting} needs a `label` column, and datasets.{name} has none.")
    check_examples(paraphrase, has_conversations=bool(dataset.messages))
    used_fields = paraphrase.names(dataset.named)
    for example in paraphrase.examples:
        for field in used_fields:
            if field not in example.fields:
                raise InputError(f"give each example a value for `{field}`, under `fields`.")
