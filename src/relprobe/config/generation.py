"""The schema of a generated reply and of its grade. Its docstrings are the config reference."""

from types import ModuleType
from typing import Annotated, Self

from pydantic import Field, model_validator

from relprobe.config import plugins
from relprobe.config.values import Count, Entry, NonNegative, OneOrMore, Text, Whole
from relprobe.errors import suggest

_GRADES = "relprobe.data.grades"

Grade = str | dict[str, str]
"""The name of a grade, or a mapping from that name to its setting."""


class Generation(Entry):
    """How the model writes its reply, under a paraphrase's `generate`."""

    max_tokens: Count
    """The most tokens in a reply. A longer reply is cut off, and counted."""
    thinking: bool = False
    """Turn on the chat template's thinking mode, if it has one."""
    samples: Count = 1
    """The number of replies to each row. More than one needs a `temperature`."""
    temperature: NonNegative = 0
    """The sampling temperature. At 0, decoding is greedy."""
    seed: Whole = 0
    """The seed of the samples. It is independent of the top-level `seed`."""
    stop: Annotated[list[Annotated[Text, Field(min_length=1)]], OneOrMore] = []  # noqa: RUF012
    """Texts that end a reply, such as a line break. They are not part of it."""

    @model_validator(mode="after")
    def _check_samples(self) -> Self:
        if self.samples > 1 and not self.temperature:
            raise ValueError("greedy `samples` would all be the same: set a `temperature`")
        return self


def grade_parts(grade: object) -> tuple[ModuleType, str | None]:
    """A grade's module and its setting. It raises a `ValueError` if either is wrong."""
    if isinstance(grade, str):
        name = grade
        setting = None
    elif isinstance(grade, dict) and len(grade) == 1:
        ((name, value),) = grade.items()
        setting = str(value)
    else:
        raise ValueError("write `grade` as a name, such as `contains`, or as `{pattern: REGEX}`")
    names = plugins.names(_GRADES)
    if name not in names:
        raise ValueError(f"the grade `{name}` is unknown. {suggest(str(name), names)}")
    module = plugins.load(_GRADES, name)
    module.grader(setting)  # This raises if the setting is wrong.
    return module, setting
