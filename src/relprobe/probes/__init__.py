"""The methods: one module for each kind, with `Settings`, `fit` and `predict`.

Arrays go in and arrays come out. The Snakefile imports the modules for their settings, so they
import any library heavier than NumPy inside their functions.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol, TypeVar, cast

from relprobe.arrays import Array
from relprobe.config import Method, plugins
from relprobe.scoring.targets import DISTRIBUTION, Target

Weights = dict[str, Array]
Features = Callable[[Array], Array]
"""A function from rows' ids to their representations at one layer."""
Shared = TypeVar("Shared")


class _Cached(NamedTuple):
    """An entry of `Training.memory`: a value, and the features that it was computed from."""

    features: Array
    value: Any


@dataclass(frozen=True)
class Training:
    """The training part. A method never sees a test row."""

    features: Array
    """The representations, rows × width, or the texts for a method without a layer."""
    values: Array
    """What is to be predicted: the model's answers, rows × answers, or numbers."""
    labels: Array
    """The index of each row's true answer, or -1 if it has no label."""
    n_fit: int
    """The number of fitting rows. The rows after them are for choosing hyperparameters."""
    seed: int = 0
    device: str | None = None
    """A PyTorch device to fit on, or `None` for NumPy."""
    extra: Weights = field(default_factory=dict)
    """The Jacobians or final representations, with the head, where the method `needs` them."""
    refit: bool = True
    """It is `False` where only the note `validation_kl` is wanted, so that a fit may stop early."""
    memory: dict[str, Any] = field(default_factory=dict)
    """The cache that `shared` uses. Fits on the same rows may be given the same cache."""
    n_test: int = 0
    """The number of test rows."""
    n_heads: int | None = None
    """The number of attention heads that lie side by side in the features, if they are heads."""
    target: Target = DISTRIBUTION

    @property
    def probs(self) -> Array:
        """The values, for a method that predicts only answers."""
        assert self.target is DISTRIBUTION, "These values are not probabilities."
        return self.values

    def shared(self, compute: Callable[["Training"], Shared]) -> Shared:
        """The result of `compute(self)`, cached for all fits with the same features and `n_fit`."""
        key = f"{compute.__module__}.{compute.__qualname__} of {self.n_fit} on {self.device}"
        if key not in self.memory or self.memory[key].features is not self.features:
            self.memory[key] = _Cached(self.features, compute(self))
        return cast(Shared, self.memory[key].value)


@dataclass(frozen=True)
class Fit:
    weights: Weights
    notes: dict[str, Any] = field(default_factory=dict)
    """What the cell should record about the fit."""
    by_rank: Callable[[Array], Iterable[tuple[int, Array]]] | None = None
    """If the probe is a map between representations, this takes features, and gives each lower
    rank with its log-probabilities."""
    by_head: Sequence["Fit"] = ()
    """With `per_head`, the fit on each attention head. This fit is the best of them."""


class Kind(Protocol):
    """What a module of this package provides.

    It may also have `fit_together`, which takes a list of each argument of `fit`, all on the same
    features, and gives exactly what `fit` would give for each.
    """

    Settings: type[Method]

    def fit(self, training: Training, settings: Any) -> Fit: ...

    def predict(self, weights: Weights, features: Array) -> Array:
        """The log-probabilities, rows × answers, or the numbers."""


def kinds() -> list[str]:
    return plugins.names(__name__)


def kind(name: str) -> Kind:
    return cast(Kind, plugins.load(__name__, name))
