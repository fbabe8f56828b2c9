"""How long a model takes for a study's steps, as its preflight measured on the study's device."""

from typing import NamedTuple, Self

from relprobe.storage.paths import Question
from relprobe.storage.stamps import Record

ALL_LAYERS_FACTOR = 2  # The Jacobians of all layers take twice as long as the middle one alone.
# The preflight stores no vectors, so this is an estimate, for a shared file system.
_STORED_VALUES_PER_SECOND = 2.5e7


class Timings(NamedTuple):
    """All times are in seconds. The methods return `None` for what the preflight has not tried."""

    load_seconds: float
    datasets: Record
    questions: Record

    @classmethod
    def of_preflight(cls, preflight: Record) -> Self:
        return cls(preflight["load_seconds"], preflight["activations"], preflight["questions"])

    def reading(self, dataset: str, share: float = 1) -> float | None:
        """The time for the model to read this share of a data set's texts, without a query."""
        return _scaled(self.datasets.get(dataset, {}).get("seconds"), share)

    def asking(self, question: Question, passes: float = 1) -> float | None:
        """The time for this many passes over all of a question's prompts."""
        return _scaled(self.questions.get(str(question), {}).get("pass_seconds"), passes)

    def writing(self, question: Question, share: float = 1) -> float | None:
        """The time to generate this share of a question's replies."""
        return _scaled(self.questions.get(str(question), {}).get("writing_seconds"), share)

    def jacobians(self, question: Question, samples: int, is_middle_only: bool) -> float | None:
        factor = samples if is_middle_only else samples * ALL_LAYERS_FACTOR
        return _scaled(self.questions.get(str(question), {}).get("jacobian_seconds"), factor)


def with_storing(seconds: float | None, values: float) -> float | None:
    """A measured time, plus that for writing this many numbers to a file."""
    return None if seconds is None else seconds + values / _STORED_VALUES_PER_SECOND


def _scaled(seconds: float | None, factor: float) -> float | None:
    return None if seconds is None else seconds * factor
