"""Packages in which each module is one kind of a thing: a probe, an intervention, a stage."""

import pkgutil
from functools import cache
from importlib import import_module


@cache
def names(package: str) -> list[str]:
    """The package's modules, less those that start with an underscore."""
    found = pkgutil.iter_modules(import_module(package).__path__)
    return [module.name for module in found if module.name[0] != "_"]
