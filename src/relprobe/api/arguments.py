"""Converting a call's arguments to what the workflow would have planned from a config."""

from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

import polars as pl

from relprobe.config import Model, load_config
from relprobe.data import coerce
from relprobe.errors import InputError
from relprobe.lm import hub
from relprobe.lm.load import Checkpoint
from relprobe.lm.wrapped import Wrapped
from relprobe.plan.checkpoints import checkpoint_of
from relprobe.plan.grid import FOR_NUMBERS
from relprobe.plan.sources import Origin, folder_content

Source = Checkpoint | Wrapped

_NEAREST_CONFIG_PRECISION = {"float16": "float32", "fp4": "nf4"}


def wrap(network: Any, tokenizer: Any, batch_tokens: int | None = None) -> Wrapped:
    """Hold a model that is already loaded, for `probe`, `ask`, `label` and `Probe.apply`."""
    return Wrapped(network, tokenizer, batch_tokens)


def source_of(model: Any) -> tuple[Source, Model]:
    """The model, and an entry of the config that describes it.

    A model in memory has no files yet, so its entry names the folder that `Result.save` writes.
    """
    if isinstance(model, tuple | list) and len(model) == 2:
        model = wrap(*model)
    if isinstance(model, Wrapped):
        precision = _NEAREST_CONFIG_PRECISION.get(model.precision, model.precision)
        entry = {"source": "weights", "precision": precision, "batch_tokens": model.batch_tokens}
        return model, Model.model_validate(entry)
    if isinstance(model, str | Path):
        model = load_config().models.get(str(model)) or Model(source=str(model))
    if not isinstance(model, Model):
        raise InputError(
            "`model` must be a name, a folder, a pair `(network, tokenizer)`, or what "
            f"`relprobe.wrap` gives; not {type(model).__name__}."
        )
    if content := folder_content(model.source):
        absolute_folder = Path(model.source).expanduser().resolve()
        model = model.model_copy(update={"source": str(absolute_folder)})
    return _pinned_checkpoint(model, content)


@lru_cache(1)
def _pinned_checkpoint(entry: Model, content: str | None) -> tuple[Checkpoint, Model]:
    """The checkpoint of a config entry, and the entry with its revision pinned to a commit.

    `content` is the digest of the model's folder, or `None` for a model on the hub.
    """
    commit = None if content else hub.folder_of(entry.source, entry.revision).name
    seed = entry.weights_seed if entry.weights == "random" else None
    origin = Origin(entry.source, entry.revision, content, commit)
    checkpoint = checkpoint_of(
        origin, entry.precision, batch_tokens=entry.batch_tokens, weights_seed=seed
    )
    return checkpoint, entry.model_copy(update={"revision": commit})


def rows_of(texts: Any, labels: Any, groups: Any, fields: Any, strip: bool) -> pl.DataFrame:
    """The user's rows as a table, in the form that a data set's reader would give."""
    table = coerce.table_of(texts, fields, strip)
    table = table.with_columns(
        pl.Series("label", coerce.words("labels", labels, len(table)), pl.String),
        pl.Series("group", coerce.words("groups", groups, len(table)), pl.String),
    )
    ids = pl.int_range(pl.len(), dtype=pl.Int64).alias("id")
    return table.select(ids, "text", "label", "group", pl.exclude("text", "label", "group"))


def census_warnings(census: dict[str, Any]) -> list[str]:
    """The warnings about the user's rows."""
    lines = list(census["warnings"])
    if n_empty := census["dropped"]["empty"]:
        lines.append(f"{n_empty:,} texts are empty, and were left out.")
    return lines


def wording_of(keys: dict[str, Any]) -> dict[str, Any]:
    """A paraphrase's keys as YAML would give them. The argument `from_` becomes the key `from`."""
    wording = {key.removesuffix("_"): value for key, value in keys.items() if value is not None}
    answers = wording.get("answers")
    if isinstance(answers, dict):
        labels = coerce.words("answers", list(answers), len(answers))
        wording["answers"] = dict(zip(labels, answers.values(), strict=True))
    elif not isinstance(answers, str | None):
        wording["answers"] = coerce.listed("answers", answers)
    return wording


def numbers_of(numbers: Any) -> dict[str, Any]:
    """The columns by name, from a mapping, a data frame, a matrix or a single column."""
    if hasattr(numbers, "columns"):
        return {str(name): numbers[name] for name in numbers.columns}
    if isinstance(numbers, Mapping):
        return {str(name): column for name, column in numbers.items()}
    rows = coerce.listed("numbers", coerce.plain(numbers))
    if not any(isinstance(row, list) for row in rows):
        return {"number": rows}
    if not all(isinstance(row, list) and len(row) == len(rows[0]) for row in rows):
        raise InputError("Every row of `numbers` must have the same number of columns.")
    columns = zip(*rows, strict=True)
    return {f"number_{index}": list(column) for index, column in enumerate(columns)}


def probe_for(numbers: Any, methods: Any) -> tuple[str, Any]:
    """The probe that the verdict judges, and the `methods` argument with its default filled in."""
    judged = "klrp" if numbers is None else FOR_NUMBERS
    return judged, ((judged, "random") if methods is None else methods)
