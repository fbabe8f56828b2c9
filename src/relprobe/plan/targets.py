"""Patterns for wildcards, and what is said of a target that no rule makes."""

import re
from collections.abc import Iterable
from difflib import SequenceMatcher
from string import Formatter
from typing import NoReturn

from relprobe import cells
from relprobe.errors import InputError, suggest
from relprobe.plan.grid import RESERVED, Grid

_NUMBER = "(?:0|[1-9][0-9]*)"
WILDCARDS = {
    field: "[^/]+"
    for pattern in cells.TARGETS
    for _, field, *_ in Formatter().parse(pattern)
    if field
} | {"layer": _NUMBER, "part": _NUMBER, "samples": "[1-9][0-9]*", "reach": "(?:all|middle)"}


def one_of(names: Iterable[str]) -> str:
    return "(?:" + ("|".join(map(re.escape, names)) or "(?!)") + ")"


def none_of(names: Iterable[str]) -> str:
    """Any name but these, where a slash or an extension follows."""
    return rf"(?!{one_of(names)}(?:/|\.json$|\.npz$))[^/]+"


def _regex(pattern: str) -> str:
    pieces = Formatter().parse(pattern)
    return "".join(
        re.escape(text) + (WILDCARDS[field] if field else "") for text, field, *_ in pieces
    )


UNKNOWN = "(?!(?:" + "|".join(map(_regex, (*cells.TARGETS, cells.BEGUN))) + ")$).+"


def refuse(grid: Grid, target: str) -> NoReturn:
    if "/" not in target:
        hint = suggest(target, [*grid.config.studies, *RESERVED])
        raise InputError(f"There is no study `{target}`. {hint}")
    if (
        "results/" in target
        and re.fullmatch(UNKNOWN, within := target[target.rfind("results/") :]) is None
    ):
        raise InputError(f"Targets start from the working folder. Did you mean `{within}`?")
    depth = target.removeprefix("results/").count("/") + 1

    def nearness(candidate: str) -> tuple[bool, float]:
        return candidate.count("/") == depth, SequenceMatcher(None, candidate, target).ratio()

    nearest = max((_filled(pattern, target) for pattern in cells.TARGETS), key=nearness)
    raise InputError(f"No rule makes `{target}`. Did you mean `{nearest}`?")


def _filled(pattern: str, target: str) -> str:
    """The pattern with its wildcards taken from the same places in the target."""
    own = pattern.split("/")
    given = ([""] * len(own) + target.split("/"))[-len(own) :]
    numbers = re.findall(r"\d+", given[-1]) or ["0"]
    number, stem = str(int(numbers[-1])), given[-1].rpartition(".")[0] or given[-1]
    folders = [b if a.startswith("{") and b else a for a, b in zip(own[:-1], given, strict=False)]
    name = re.sub(r"\{(layer|part|samples)\}", number, own[-1]).replace("{reach}", "all")
    return "/".join([*folders, re.sub(r"\{\w+\}", lambda _: stem, name)])
