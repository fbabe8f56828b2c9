"""From a method's entry in the config to its checked settings."""

from typing import Any

from relprobe import interventions, plugins, probes
from relprobe.config import Dataset, Intervention, Method, Paraphrase, validated
from relprobe.errors import InputError, suggest


def intervention_schemas() -> dict[str, type[Intervention]]:
    names = plugins.names(interventions.__name__)
    return {name: interventions.kind(name).Settings for name in names}


def kinds() -> list[str]:
    return [*probes.kinds(), *intervention_schemas()]


def schema(kind: str) -> type[Method]:
    return intervention_schemas().get(kind) or probes.kind(kind).Settings


def settings(name: str, entry: dict[str, Any]) -> Method:
    if name == "llm":
        raise InputError("methods.llm: that name is taken by `llm.json`. Choose another.")
    if "kind" not in entry:
        raise InputError(f"methods.{name}: start from another method, as in `extends: klrp`.")
    if entry["kind"] not in kinds():
        kind = str(entry["kind"])
        raise InputError(f"methods.{name}.kind: `{kind}` is unknown. {suggest(kind, kinds())}")
    return validated(schema(entry["kind"]), entry, "methods", name)


def obstacle(method: Method, dataset: Dataset, paraphrase: Paraphrase) -> str | None:
    """Why the method cannot run on this data set and paraphrase, if it cannot."""
    if "labels" in method.needs and not dataset.label:
        return "it needs a data set with a `label`"
    if "jacobians" in method.needs and not paraphrase.starts_with_context:
        return "it needs a plain paraphrase whose `template` starts with {context}"
    if {"jacobians", "finals"} & set(method.needs) and paraphrase.scoring != "first":
        return "it predicts one token, so it cannot follow `scoring: sequence`"
    return None
