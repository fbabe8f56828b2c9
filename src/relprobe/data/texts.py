"""Cleaning, grouping and sampling a data set's rows, with counts of the rows that are dropped."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from relprobe.arrays import Array
from relprobe.config import Dataset, File
from relprobe.config.datasets import PARTS
from relprobe.config.values import fold
from relprobe.data.context import MAX_TEXT_BYTES
from relprobe.data.items import check_items
from relprobe.data.prepare import PREPARATIONS, extra_columns
from relprobe.data.readers.delimited import QUOTED_FIELD
from relprobe.data.readers.lines import form_of
from relprobe.data.readers.parquet import class_names
from relprobe.data.readers.read import PARQUET_FORMS
from relprobe.data.split import choose, classes, codes, seen_in_training
from relprobe.errors import InputError, listing

MIN_ROWS = 20
FEW_GROUPS = 150  # Below this the test part has under 30 groups, too few to resample.
FEW_PER_CLASS = 5  # Below this a class cannot have a row in each part.
MAX_ROWS = 2_000_000
MAX_ROWS_READ = 5_000_000
_CHUNK_ROWS = 100_000
_GROUPS_PER_TEST_GROUP = 5
_PART_CODES = 4  # A row's given part is `train`, `validation`, `test` or null.


class ReadRows(NamedTuple):
    """A data set's rows as they were read, before any is dropped."""

    table: pl.DataFrame
    """Cleaned rows, in which an empty label or group is `""`."""
    warnings: Sequence[str] = ()
    multiline_fields: int = 0
    """The number of CSV and TSV fields with several lines. A stray quotation mark can make one by
    joining several rows."""


def build_texts(dataset: Dataset, paths: list[Path]) -> tuple[pl.DataFrame, dict[str, Any]]:
    """A table with the columns `id`, `text`, `label` and `group`, and a census of the data set.

    `id` is a row's number among all the rows that were read.
    """
    return texts_from(read_all(dataset, paths), dataset)


def texts_from(rows_read: ReadRows, dataset: Dataset) -> tuple[pl.DataFrame, dict[str, Any]]:
    """The table and the census of `build_texts`, from rows that are already in memory."""
    all_rows = rows_read.table
    check_items(dataset.context or "", all_rows)
    non_empty = all_rows.filter(pl.col("text") != "")
    usable = non_empty
    if dataset.max_chars:
        usable = non_empty.filter(pl.col("text").str.len_chars() <= dataset.max_chars)
    _check_lengths(usable, "the texts")
    dropped = {
        "empty": (all_rows["text"] == "").sum(),
        "too_long": len(non_empty) - len(usable),
        "by_preparation": all_rows["text"].null_count(),
    }
    n_kept = min(len(usable), dataset.limit or len(usable))
    _check_size(n_kept, len(all_rows), dropped, dataset)

    texts = usable.with_columns(label=_commonest_spelling(usable["label"]), group=_groups(usable))
    if (usable["group"] != "").any():
        # Transfer compares the group values across data sets.
        texts = texts.with_columns(group_value=usable["group"].str.to_lowercase())
    if dataset.limit and dataset.limit < len(texts):
        texts = _stratified_sample(texts, dataset.limit)
    dropped["over_limit"] = len(usable) - len(texts)

    lengths = texts["text"].str.len_chars()
    class_counts = texts["label"].drop_nulls().value_counts()
    class_counts = class_counts.sort("count", "label", descending=[True, False])
    census = {
        "read": len(all_rows),
        "rows": len(texts),
        "dropped": dropped,
        "longest_read": non_empty["text"].str.len_chars().max(),
        "multiline_fields": rows_read.multiline_fields,
        "seen_in_training": int(seen_in_training(texts).sum()),
        "groups": texts["group"].n_unique(),
        "ungrouped": (usable["group"] == "").sum() if dataset.group else 0,
        "classes": dict(class_counts.iter_rows()),
        "unlabelled": texts["label"].null_count() if len(class_counts) else 0,
        "chars": {"min": lengths.min(), "mean": lengths.mean(), "max": lengths.max()},
        "bytes": texts["text"].str.len_bytes().sum(),
    }
    warnings = [*rows_read.warnings, *fitting_warnings(census, texts)]
    return texts, census | {"warnings": warnings}


def _stratified_sample(texts: pl.DataFrame, size: int) -> pl.DataFrame:
    """A sample of the rows, stratified by class and by given part. It is the same for all seeds."""
    strata = classes(texts)
    if "given" in texts:
        strata = strata * _PART_CODES + codes(texts["given"])
    one_group_per_row = np.arange(len(texts))
    share = size / len(texts)
    return texts.filter(choose(one_group_per_row, strata, share, np.random.default_rng(0)))


def cleaned(text: pl.Expr, strip: bool = True) -> pl.Expr:
    """The text with one kind of line ending and, with `strip`, no white space around it.

    A text of white space alone becomes empty. No other change is ever made to a text.
    """
    text = text.str.replace_all(r"\r\n?", "\n")
    return text.str.strip_chars() if strip else text.str.replace(r"^\s+$", "")


def read_chunks(
    dataset: Dataset,
    file: File,
    path: Path,
    size: int = _CHUNK_ROWS,
    clean: bool = True,
    tally: Counter[str] | None = None,
) -> Iterator[pl.DataFrame]:
    """One file's rows, in tables of `size` rows. The last table is shorter, and may be empty."""
    schema = dict.fromkeys(("text", "label", "group", *extra_columns(dataset)), pl.String)
    tally = Counter() if tally is None else tally
    prepare = PREPARATIONS[dataset.prepare]
    rows = prepare(path, dataset, dataset.reading(file), tally)
    while True:
        chunk = pl.DataFrame(list(islice(rows, size)), schema=schema, orient="row")
        text = cleaned(pl.col("text"), dataset.strip) if clean else pl.col("text")
        template = {"template": pl.lit(dataset.context)} if dataset.context else {}
        yield chunk.with_columns(text, cleaned(pl.exclude("text")), **template)
        if len(chunk) < size:
            return


def _with_given_split(rows: pl.DataFrame, file: File) -> pl.DataFrame:
    """The rows with their part in the column `given`, if the file or a column assigns one."""
    if file.split:
        return rows.with_columns(given=pl.lit(PARTS[file.split]))
    if "given" not in rows:
        return rows
    part_names = rows["given"].str.to_lowercase()
    used_names = set(part_names.filter(rows["text"] != ""))
    unknown_names = sorted(used_names - set(PARTS))
    if unknown_names:
        raise InputError(
            f"{file.path}: the `split` column holds {listing(map(repr, unknown_names))}. Each row "
            "needs `train`, `validation`, `dev` or `test`."
        )
    return rows.with_columns(given=part_names.replace(PARTS))


def _check_lengths(rows: pl.DataFrame, source: object) -> None:
    sizes = rows["text"].str.len_bytes()
    too_long = (sizes > MAX_TEXT_BYTES).arg_true()
    if len(too_long):
        row = too_long[0]
        raise InputError(
            f"{source}: a text has {sizes[row]:,} bytes, and the limit is {MAX_TEXT_BYTES:,}. It "
            f"starts {rows['text'][row][:40]!r}. Remove it, or set `max_chars` to drop such rows."
        )


def read_all(dataset: Dataset, paths: list[Path]) -> ReadRows:
    """The rows of all the data set's files, numbered in the column `id`."""
    tables: list[pl.DataFrame] = []
    warnings = []
    tally: Counter[str] = Counter()
    n_read = 0
    for file, path in zip(dataset.files, paths, strict=True):
        chunks = []
        for chunk in read_chunks(dataset, file, path, tally=tally):
            if not dataset.max_chars:
                _check_lengths(chunk, path)
            chunks.append(chunk)
            n_read += len(chunk)
            if n_read > MAX_ROWS_READ:
                raise InputError(
                    f"{path}: at most {MAX_ROWS_READ:,} rows can be read. Use a sample of the data."
                )
        table = pl.concat(chunks)
        tables.append(_with_given_split(_with_class_names(table, dataset, path), file))
        quoted = _still_quoted(table["text"])
        if dataset.reading(file).quote == "none" and len(quoted):
            warnings.append(
                f"{len(quoted):,} texts of {path.name} still look quoted, and `quote: mixed` would "
                f"read them without their enclosing and doubled marks: {quoted[0][:60]!r}."
            )
    table = pl.concat(tables, how="diagonal")
    table = table.select(pl.int_range(pl.len(), dtype=pl.Int64).alias("id"), pl.all())
    return ReadRows(table, warnings, tally["multiline"])


def _still_quoted(texts: pl.Series) -> pl.Series:
    """The texts that are enclosed in quotation marks and have a doubled mark inside."""
    is_enclosed = texts.str.contains(f"^{QUOTED_FIELD}$")
    has_doubled_mark = texts.str.contains('.""')
    return texts.filter(is_enclosed & has_doubled_mark)


def _with_class_names(rows: pl.DataFrame, dataset: Dataset, path: Path) -> pl.DataFrame:
    """The rows with the file's class names as labels, and `""` for the `unlabelled` values.

    If the file names its classes, their numbers are kept in the column `class_number`.
    """
    may_name_classes = dataset.label and form_of(path) in PARQUET_FORMS
    names = class_names(path, str(dataset.label)) if may_name_classes else {}
    unlabelled_values = set(map(fold, dataset.unlabelled))
    label_of_value = {}
    for value in rows["label"].unique():
        name = names.get(value, value)
        is_unlabelled = fold(value) in unlabelled_values or fold(name) in unlabelled_values
        label_of_value[value] = "" if is_unlabelled else name
    label = pl.col("label").replace(label_of_value)
    if not names:
        return rows.with_columns(label=label)
    return rows.with_columns(label=label, class_number=pl.when(label != "").then("label"))


def _check_size(n_kept: int, n_read: int, dropped: dict[str, Any], dataset: Dataset) -> None:
    if n_kept < MIN_ROWS:
        causes = [f"{dropped['empty']:,} are empty"]
        if dataset.max_chars:
            causes.append(
                f"{dropped['too_long']:,} are longer than `max_chars` ({dataset.max_chars})"
            )
        if dataset.limit:
            causes.append(f"`limit` is {dataset.limit}")
        raise InputError(
            f"Only {n_kept} rows are left, and a probe needs at least {MIN_ROWS}. Of {n_read:,} "
            f"read, {', and '.join(causes)}."
        )
    if n_kept > MAX_ROWS:
        raise InputError(
            f"There are {n_kept:,} rows, and at most {MAX_ROWS:,} are supported: set `limit`."
        )


def _commonest_spelling(cells: pl.Series) -> pl.Series:
    """Each cell as the commonest of those that differ from it only in case, or null if empty."""
    counts = cells.rename("cell").value_counts().sort("count", "cell", descending=[True, False])
    commonest: dict[str, str | None] = {"": None}
    for cell in counts["cell"]:
        commonest.setdefault(fold(cell), cell)
    spelling = {cell: commonest[fold(cell)] for cell in counts["cell"]}
    return cells.replace_strict(spelling, return_dtype=pl.String)


def _groups(rows: pl.DataFrame) -> pl.Series:
    """For each row, the lowest `id` that it is connected to through equal texts or group values."""
    components = codes(rows["text"])
    if (rows["group"] != "").any():
        group_codes = codes(_commonest_spelling(rows["group"]))
        components = _connected_components(components, group_codes)
    lowest_id = pl.col("id").min().over("component")
    return rows.with_columns(component=components).select(lowest_id)["id"]


def _connected_components(text_codes: Array, group_codes: Array) -> Array:
    """Each row's component in the graph in which a row joins its text to its group value."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    has_group = group_codes > 0
    text_nodes = text_codes[has_group]
    group_nodes = text_codes.max() + group_codes[has_group]
    n_nodes = text_codes.max() + group_codes.max() + 1
    edges = (text_nodes, group_nodes)
    graph = coo_array((np.ones(len(text_nodes)), edges), shape=(n_nodes, n_nodes))
    _, component_of_node = connected_components(graph, directed=False)
    return np.asarray(component_of_node[text_codes])


def fitting_warnings(census: dict[str, Any], texts: pl.DataFrame) -> list[str]:
    """Those of a census's warnings that matter only if the data set is split and fitted on."""
    warnings = []
    n_groups = census["groups"]
    if "given" in texts:
        n_test_groups = texts.filter(~seen_in_training(texts), given="test")["group"].n_unique()
        if n_test_groups < FEW_GROUPS / _GROUPS_PER_TEST_GROUP:
            warnings.append(
                f"The given test part has {n_test_groups} groups of rows, so few that even the "
                "intervals understate the doubt."
            )
    elif n_groups < FEW_GROUPS:
        unit = "rows" if n_groups == census["rows"] else "groups of rows"
        n_test_groups = round(n_groups / _GROUPS_PER_TEST_GROUP)
        warnings.append(
            f"{n_groups} {unit} are few: with about {n_test_groups} in the test part, even the "
            "intervals understate the doubt."
        )
    if census["ungrouped"]:
        warnings.append(
            f"{census['ungrouped']:,} rows have an empty `group`, and may land on either side of "
            "the split. Merged cells give their value to the first row only."
        )
    rare_classes = [
        f"{label} ({count})" for label, count in census["classes"].items() if count < FEW_PER_CLASS
    ]
    if rare_classes:
        warnings.append(f"Classes with too few rows to probe: {listing(rare_classes)}.")
    if len(census["classes"]) == 1:
        (only_label,) = census["classes"]
        warnings.append(
            f"Every labelled row has the label `{only_label}`, so scores against the labels say "
            "nothing. Check the `label` column."
        )
    if census["unlabelled"]:
        warnings.append(f"{census['unlabelled']:,} rows have no label, and F1(GT) leaves them out.")
    return warnings
