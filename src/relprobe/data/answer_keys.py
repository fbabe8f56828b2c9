"""Matching a data set's labels with a paraphrase's answers."""

import logging
import re
from collections.abc import Iterable
from string import ascii_lowercase

import numpy as np
import polars as pl

from relprobe.config import MAX_ANSWERS, Paraphrase
from relprobe.config.values import fold
from relprobe.data.numbers import answers_from_numbers, refuse_continuous
from relprobe.data.spellings import refuse_lists, spellings_of
from relprobe.errors import InputError, listing
from relprobe.scoring.scores import Answered, Scored

log = logging.getLogger(__name__)

MAX_ROWS_TIMES_ANSWERS = 100_000_000
_LAST_INDEX_OF_PLACEHOLDER = re.compile(r"\[(\d+)\][^{}]*\}")


def true_answers(contexts: pl.DataFrame, labels: Iterable[str]) -> pl.Series:
    """For each row, the index of its label in `labels`.

    It is -1 for a row without a label, and null for a label that is not in `labels`. If no label
    is in `labels`, the query is about something else, and every row counts as unlabelled.
    """
    indexes = _matching_indexes(contexts, labels)
    return indexes if (indexes >= 0).any() else indexes.fill_null(-1)


def _matching_indexes(contexts: pl.DataFrame, labels: Iterable[str]) -> pl.Series:
    """For each row, the index of its label in `labels`: -1 without a label, or null if not there.

    Where a file both names and numbers its classes, the labels may be either. Where the answers are
    the options of an exam, a label may be an option's index. The interpretation that matches the
    most rows is used.
    """
    labels = list(labels)
    lookups = [{fold(label): index for index, label in enumerate(labels)}]
    if _are_options(labels):
        lookups.append({str(index): index for index in range(len(labels))})
    candidates = []
    for lookup in lookups:
        for column in contexts.select("^(label|class_number)$"):
            indexes = {value: _index_of(value, lookup) for value in column.drop_nulls().unique()}
            candidates.append(column.replace_strict(indexes, default=-1, return_dtype=pl.Int64))
    return min(candidates, key=pl.Series.null_count)


def _index_of(label: str, lookup: dict[str, int]) -> int | None:
    """The index of a label or, if it is a list, of the first of its spellings that has one."""
    if fold(label) in lookup:
        return lookup[fold(label)]
    keys = map(fold, spellings_of(label))
    return next((lookup[key] for key in keys if key in lookup), None)


def _are_options(labels: list[str]) -> bool:
    """Whether the answers have an order of their own: A, B, C or `{choices[0]}`, `{choices[1]}`.

    Words such as `[positive, negative]` have none, and an index could silently swap them.
    """
    letters = list(ascii_lowercase[: len(labels)])
    letters_in_braces = ["{" + letter + "}" for letter in letters]
    bare_labels = [fold(label).strip("().") for label in labels]
    if bare_labels in (letters, letters_in_braces):
        return True
    return all(_item_index(label) == str(position) for position, label in enumerate(labels))


def _item_index(label: str) -> str | None:
    """The last index in the label's placeholders: "1" for `{choices[1]}`."""
    indexes = _LAST_INDEX_OF_PLACEHOLDER.findall(label)
    return indexes[-1] if indexes else None


def _classes(contexts: pl.DataFrame) -> list[str]:
    return contexts["label"].drop_nulls().unique().sort().to_list()


def unused_labels_warning(contexts: pl.DataFrame, labels: list[str], dataset: str) -> str | None:
    """A warning if the contexts have labels, and none of them is among a question's `labels`."""
    classes = _classes(contexts)
    if not classes or (true_answers(contexts, labels) >= 0).any():
        return None
    return (
        f"{dataset}: none of its labels ({listing(classes)}) is a key of the answers "
        f"({listing(sorted(labels))}), so that query is scored without labels. If the query is "
        "about them, write `answers: {label: answer}`."
    )


def check_labels_have_answers(contexts: pl.DataFrame, labels: list[str], dataset: str) -> None:
    """Raise unless every label of the contexts is among a question's `labels`."""
    has_no_answer = _matching_indexes(contexts, labels).is_null()
    missing = contexts["label"].filter(has_no_answer).unique().sort()
    if len(missing):
        raise InputError(
            f"`{dataset}` has labels without an answer: {listing(missing)}. The keys of `answers` "
            f"are {listing(labels)}. Add the missing ones, name those that mean no label in "
            "`unlabelled` or, if this query is not about the labels, leave `label` out."
        )


def _check_first_index(classes: list[str], labels: list[str], dataset: str) -> None:
    """Raise if the classes are indexes of options, and it is not clear where they start."""
    is_by_index = _are_options(labels) and classes and all(map(str.isdecimal, classes))
    if is_by_index and "0" not in classes:
        raise InputError(
            f"The labels of `{dataset}` are {listing(classes)}, which could count the options from "
            "0 or from 1. Give each its answer, as in `answers: {1: A, 2: B}`."
        )


def answers_for(paraphrase: Paraphrase, contexts: pl.DataFrame, dataset: str) -> dict[str, str]:
    """Each label's answer. It is an error if the paraphrase does not suit these contexts."""
    if paraphrase.generate and not paraphrase.cue:
        return paraphrase.answers or {}  # A grade's answers are not the labels.
    classes = _classes(contexts)
    if not paraphrase.answers:
        refuse_lists(classes, dataset)
        refuse_continuous(contexts["label"], dataset)
    answers = paraphrase.answers or {label: label for label in classes}
    warning = unused_labels_warning(contexts, list(answers), dataset)
    needs_labels = paraphrase.source == "labels" or paraphrase.shots
    if warning and not needs_labels:
        log.warning(warning)
    else:
        check_labels_have_answers(contexts, list(answers), dataset)
        _check_first_index(classes, list(answers), dataset)
    if not 2 <= len(answers) <= MAX_ANSWERS:
        raise InputError(
            f"The labels give {len(answers):,} answers, and there must be 2 to {MAX_ANSWERS:,}. "
            "To use other answers, list them under `answers`."
        )
    if len(answers) * len(contexts) > MAX_ROWS_TIMES_ANSWERS:
        raise InputError(
            f"{len(contexts):,} rows × {len(answers):,} answers are more than the "
            f"{MAX_ROWS_TIMES_ANSWERS:,} that a fit holds in memory: set a `limit` on `{dataset}`."
        )
    return answers


def answers_from_data(
    paraphrase: Paraphrase, contexts: pl.DataFrame, rows: pl.DataFrame, dataset: str
) -> Answered:
    """The targets of `rows`, a part of the contexts, for a paraphrase that asks no model."""
    if paraphrase.source == "numbers":
        return answers_from_numbers(paraphrase.columns, contexts, rows)
    return answers_from_labels(paraphrase, contexts, rows, dataset)


def answers_from_labels(
    paraphrase: Paraphrase, contexts: pl.DataFrame, rows: pl.DataFrame, dataset: str
) -> Answered:
    """The labels of `rows`, a part of the contexts, as one-hot answers for `from: labels`.

    A row without a label has no label mass, and is left out of the fits and the scores.
    """
    labels = list(answers_for(paraphrase, contexts, dataset))
    true_indexes = true_answers(rows, labels).to_numpy()
    probs = (true_indexes[:, None] == np.arange(len(labels))).astype(np.float32)
    mass = probs.sum(axis=1)
    description = "the data set's labels"
    asked = {
        "wording": description,
        "prompt": "",
        "form": description,
        "labels": labels,
        "answer_tokens": {},
    }
    return Answered(asked, Scored(probs=probs, mass=mass, token_mass=mass))
