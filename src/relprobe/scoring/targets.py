"""What a probe predicts: a distribution over answers, or numbers.

A target owns its loss, its baseline and its metrics. Its *values* and a probe's *predictions* are
both arrays of rows × columns. Both losses are KL divergences, so folds, controls and verdicts treat
them alike.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from relprobe.arrays import Array, log_softmax
from relprobe.scoring import metrics, regression

if TYPE_CHECKING:
    from relprobe.scoring.scores import AnsweredRows

Statistics = dict[str, metrics.Statistic | None]
PREDICTS_NUMBERS = "predicts_numbers"
"""The key that marks the weights of a probe for numbers."""


class Target(ABC):
    name: ClassVar[str]
    explained: ClassVar[str]
    """The metric for the share of the baseline's loss that a probe explains."""
    compared: ClassVar[tuple[str, ...]]
    """The metrics in which two cells are compared."""
    prefix: ClassVar[str]
    """The prefix of its columns in a table."""
    predictions_key: ClassVar[str]
    """The name under which a cell stores its predictions for the test rows."""
    missing: ClassVar[float]
    """What a row without a value holds in every column."""
    marks: ClassVar[dict[str, Array]] = {}
    """What a probe's weights hold, so that `target_of` can tell what they predict."""

    @staticmethod
    @abstractmethod
    def has_value(values: Array) -> Array:
        """A mask of the rows that are not `missing`."""

    @abstractmethod
    def normalised(self, values: Array) -> Array: ...

    @abstractmethod
    def as_prediction(self, values: Array) -> Array: ...

    @abstractmethod
    def as_values(self, predicted: Array) -> Array: ...

    @abstractmethod
    def from_logits(self, logits: Any) -> Any:
        """The predictions for the outputs of an affine map."""

    @abstractmethod
    def kl_rows(self, values: Array, predicted: Array) -> Array:
        """The loss of each row."""

    def constant(self, values: Array) -> Array:
        """The baseline, which always predicts the mean of the values."""
        return self.as_prediction(values.mean(axis=0))

    def kl_to_explain(self, values: Array, by_constant: Array) -> Array:
        """For each tested row, the loss of which a verdict says that a probe explains a share."""
        return self.kl_rows(values, by_constant)

    @abstractmethod
    def statistics(
        self, test: "AnsweredRows", predicted: Array, constant: Array, has_kl: bool = True
    ) -> Statistics:
        """A probe's main metrics, which include those that are `compared`."""

    @abstractmethod
    def scores(
        self,
        test: "AnsweredRows",
        predicted: Array,
        constant: Array,
        has_kl: bool = True,
        ratings: Array | None = None,
    ) -> dict[str, Any]:
        """All of a probe's metrics, with their confidence intervals."""


class Distribution(Target):
    """The values are the answers' probabilities, and the predictions are log-probabilities."""

    name = "answers"
    explained = "kl_explained"
    compared = ("kl_explained", "kl", "f1_llm", "f1_gt")
    prefix = "p_"
    predictions_key = "test_log_probs"
    missing = 0

    @staticmethod
    def has_value(values: Array) -> Array:
        return np.asarray(values.any(axis=1))

    def normalised(self, values: Array) -> Array:
        return np.asarray(values / values.sum(axis=1, keepdims=True, dtype=np.float64))

    def as_prediction(self, values: Array) -> Array:
        return metrics.finite_log(values)

    def as_values(self, predicted: Array) -> Array:
        return np.asarray(np.exp(predicted))

    def from_logits(self, logits: Any) -> Any:
        return log_softmax(logits)

    def kl_rows(self, values: Array, predicted: Array) -> Array:
        return metrics.kl_rows(values, predicted)

    def statistics(
        self, test: "AnsweredRows", predicted: Array, constant: Array, has_kl: bool = True
    ) -> Statistics:
        from relprobe.scoring.scores import probe_statistics

        return probe_statistics(test, predicted, constant, has_kl)

    def scores(
        self,
        test: "AnsweredRows",
        predicted: Array,
        constant: Array,
        has_kl: bool = True,
        ratings: Array | None = None,
    ) -> dict[str, Any]:
        from relprobe.scoring.scores import probe_scores

        return probe_scores(test, predicted, constant, has_kl, ratings)


class Numbers(Target):
    """The values and the predictions are numbers, in the data's own units.

    The loss is half the squared error in standard deviations, averaged over the columns. That is
    the KL divergence between Gaussians around the two, so the KL explained is an R².
    """

    name = "numbers"
    explained = "r2"
    compared = ("r2", "rank_correlation", "mae")
    prefix = "value_"
    predictions_key = "test_numbers"
    missing = np.nan
    marks: ClassVar[dict[str, Array]] = {PREDICTS_NUMBERS: np.array(True)}

    def __init__(self, columns: Sequence[str] = (), deviations: Array | float = 1) -> None:
        self.columns = columns
        self.deviations = deviations

    @staticmethod
    def has_value(values: Array) -> Array:
        return np.asarray(~np.isnan(values).any(axis=1))

    def normalised(self, values: Array) -> Array:
        return values

    def as_prediction(self, values: Array) -> Array:
        return values

    def as_values(self, predicted: Array) -> Array:
        return predicted

    def from_logits(self, logits: Any) -> Any:
        return logits

    def kl_rows(self, values: Array, predicted: Array) -> Array:
        return np.asarray(np.square((values - predicted) / self.deviations).mean(axis=-1) / 2)

    def kl_to_explain(self, values: Array, by_constant: Array) -> Array:
        """The tested rows' own variance. The training rows may have quite another mean."""
        return self.kl_rows(values, self.constant(values))

    def statistics(
        self, test: "AnsweredRows", predicted: Array, constant: Array, has_kl: bool = True
    ) -> Statistics:
        return regression.statistics(test.values, predicted)

    def scores(
        self,
        test: "AnsweredRows",
        predicted: Array,
        constant: Array,
        has_kl: bool = True,
        ratings: Array | None = None,
    ) -> dict[str, Any]:
        """With several columns, each also has its own metrics, such as `latitude/r2`."""
        statistics = regression.statistics(test.values, predicted)
        for index, column in enumerate(self.columns if len(self.columns) > 1 else ()):
            of_column = regression.statistics(test.values[:, [index]], predicted[:, [index]])
            statistics |= {f"{column}/{name}": value for name, value in of_column.items()}
        return metrics.estimates(statistics, test.groups)


DISTRIBUTION = Distribution()


def target_of(weights: Mapping[str, Array]) -> Target:
    """What a probe's weights predict. It serves to predict, and not to score."""
    return Numbers() if PREDICTS_NUMBERS in weights else DISTRIBUTION


def prefix_in(provenance: Mapping[str, Any]) -> str:
    """The prefix of the columns of the stored answers that have this provenance."""
    return Numbers.prefix if provenance.get("target") == Numbers.name else DISTRIBUTION.prefix
