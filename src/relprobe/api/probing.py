"""`relprobe.probe`: one question, from texts to a verdict, through the library that jobs call."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import polars as pl

from relprobe.api.analysis import QUESTION, STUDY
from relprobe.api.arguments import numbers_of, probe_for, rows_of, source_of, wording_of
from relprobe.api.result import Result
from relprobe.api.session import Session
from relprobe.config import load_config
from relprobe.data import coerce
from relprobe.data.context import field_names
from relprobe.errors import InputError
from relprobe.plan.catalogue import check_methods
from relprobe.plan.grid import Grid

_CUSTOM_REPRESENTATION = "own"  # The name of a representation that `reads` defines with a mapping.


def probe(
    model: Any,
    texts: Any,
    *,
    prompt: str | None = None,
    cue: str | None = None,
    answers: Any = None,
    labels: Any = None,
    numbers: Any = None,
    groups: Any = None,
    fields: Mapping[str, Any] | None = None,
    layers: Any = "all",
    methods: Sequence[str] | Mapping[str, Mapping[str, Any]] | None = None,
    reads: str | Mapping[str, Any] = "last",
    per_head: bool = False,
    folds: int | None = None,
    seed: int = 0,
    strip: bool = True,
    **paraphrase: Any,
) -> Result:
    """Can a linear probe on the texts alone predict what the model answers to this query?

    `model` is a name, a folder, a pair `(network, tokenizer)`, or what `wrap` gives. Any other key
    of a paraphrase may be given too, such as `template`, `shots` or `scoring`. With `numbers`, the
    probe predicts those, and the model is not asked.
    """
    if numbers is not None:
        columns = numbers_of(numbers)
        fields = {**(fields or {}), **columns}
        paraphrase = {"from": "numbers", "columns": list(columns)} | paraphrase
    judged, methods = probe_for(numbers, methods)
    table = rows_of(texts, labels, groups, fields, strip)
    wording = wording_of({"prompt": prompt, "cue": cue, "answers": answers} | paraphrase)
    study_keys = {"layers": layers, "folds": folds, "probe": judged}
    config = _config(table, strip, wording, study_keys, methods, reads, per_head)
    config = coerce.plain(config | {"seed": seed})
    # The config is checked with a placeholder for the model, to report mistakes before loading it.
    placeholder = {"models": {QUESTION.model: {"source": "."}}}
    Grid(load_config((), config | placeholder, check_methods))
    source, entry = source_of(model)
    with source.use() as loaded:
        shape = {"depth": loaded.depth, "width": loaded.width}
        config["models"] = {QUESTION.model: entry.model_dump(exclude_defaults=True) | shape}
        session = Session(source, loaded, config, table)
        session.run()
    for warning in session.warnings:
        warnings.warn(warning, stacklevel=2)
    return Result(session.analysis, session)


class _Methods(NamedTuple):
    definitions: dict[str, Any]
    """The entries for the config's `methods`."""
    selected: list[str]
    """The names of the methods that the study runs."""
    judged: str
    """The name of the method that the verdict is about."""


def _config(
    table: pl.DataFrame,
    strip: bool,
    wording: Any,
    study_keys: dict[str, Any],
    methods: Any,
    reads: Any,
    per_head: bool,
) -> dict[str, Any]:
    """The config that `Result.save` writes, without its model."""
    dataset = _dataset_entry(table, strip)
    if not isinstance(methods, str | Sequence | Mapping) or not isinstance(reads, str | Mapping):
        raise InputError("`methods` must be a list of names, and `reads` a name or a mapping.")
    if isinstance(reads, str):
        representation = reads
        representations = {}
    else:
        representation = _CUSTOM_REPRESENTATION
        representations = {representation: dict(reads)}
    study_methods = _methods_reading(
        representation, methods, study_keys["probe"], representations, per_head
    )
    study = {
        "models": [QUESTION.model],
        "pairs": {QUESTION.dataset: [QUESTION.query]},
        "methods": study_methods.selected,
        "probe": study_methods.judged,
    }
    return {
        "study": STUDY,
        "datasets": {QUESTION.dataset: dataset},
        "queries": {QUESTION.query: {QUESTION.paraphrase: wording}},
        "representations": representations,
        "methods": study_methods.definitions,
        "studies": {STUDY: study_keys | study},
    }


def _dataset_entry(table: pl.DataFrame, strip: bool) -> dict[str, Any]:
    """The config's entry for the file of texts that `Result.save` writes."""
    dataset: dict[str, Any] = {"files": ["texts.jsonl"], "strip": strip}
    for column in ("label", "group"):
        if (table[column] != "").any():
            dataset[column] = column
    reserved = {"text", "label", "group", "messages"}
    if "messages" in table:
        dataset["messages"] = "messages"
        reserved.add("tools")
    dataset["fields"] = field_names(table)
    if clashes := reserved.intersection(dataset["fields"]):
        raise InputError(f"A field cannot be called `{clashes.pop()}`.")
    return dataset


def _methods_reading(
    representation: str, methods: Any, judged: str, representations: dict[str, Any], per_head: bool
) -> _Methods:
    """The study's methods, from the `methods` argument.

    For a representation other than `last`, each method that reads activations is replaced by a
    variant that reads that representation, with `per_head` if that is set.
    """
    definitions = dict(methods) if isinstance(methods, Mapping) else {}
    names = [methods] if isinstance(methods, str) else list(methods)
    if representation == "last" and not per_head:
        return _Methods(definitions, names, judged)

    additions = coerce.plain({"methods": definitions, "representations": representations})
    known = Grid(load_config((), additions, check_methods)).methods

    def define_variant(method: str) -> str:
        """Define the method's variant and return its name, or `method` if it needs none."""
        if method in known and "activations" not in known[method].needs:
            return method
        variant = f"{method}-{representation}"
        definitions[variant] = {"extends": method, "reads": representation}
        if per_head:
            definitions[variant]["per_head"] = True
        return variant

    judged = define_variant(judged)
    if per_head:
        define_variant("random")  # The verdict's permutation baseline chooses a head too.
    selected = [define_variant(method) for method in names]
    return _Methods(definitions, selected, judged)
