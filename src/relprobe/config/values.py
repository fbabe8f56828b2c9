"""The kinds of value in a config, and what is said when YAML hands over another kind."""

import re
import unicodedata
from collections.abc import Callable
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    model_validator,
)

from relprobe.errors import suggest

_LONGEST_NAME = 200


def _text(value: object) -> object:
    if isinstance(value, bool):
        words = "yes, on or true" if value else "no, off or false"
        raise ValueError(
            f"YAML reads {words} as a boolean, and text belongs here: put it in quotes"
        )
    return str(value) if isinstance(value, int | float) else value


def _number(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("a number belongs here, not a boolean")
    scientific = isinstance(value, str) and re.fullmatch(r"[\d.]+e[+-]?\d+", value)
    return float(str(value)) if scientific else value


def _name(value: str) -> str:
    if not re.fullmatch(r"(?![.\s-])[^/\\{}\x00-\x1f]+(?<!\s)", value):
        raise ValueError(
            f"`{value}` becomes part of a path, so it cannot hold a slash or a brace, "
            "start with a dot, a dash or a space, or end with a space"
        )
    if re.search("<[a-z][a-z0-9_]*>", value):
        raise ValueError(
            f"`{value}` becomes part of a path, where Snakemake takes a word in angle brackets for "
            "a variable: leave them out"
        )
    if len(value.encode()) > _LONGEST_NAME:
        raise ValueError(f"a name becomes part of a path, so keep it under {_LONGEST_NAME} bytes")
    return value


def _list(value: object) -> object:
    return value if isinstance(value, list | tuple) else [value]


def _distinct(values: list[Any]) -> list[Any]:
    return list(dict.fromkeys(values))


Text = Annotated[str, BeforeValidator(_text)]
Name = Annotated[Text, AfterValidator(_name)]
Whole = Annotated[int, Field(ge=0), BeforeValidator(_number)]
Count = Annotated[int, Field(ge=1), BeforeValidator(_number)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False), BeforeValidator(_number)]
OneOrMore = BeforeValidator(_list)
Distinct = AfterValidator(_distinct)
Names = Annotated[list[Name], Field(min_length=1), OneOrMore, Distinct]


def fold(name: str) -> str:
    """The form in which headers and labels are compared: case and spaces around do not count."""
    return unicodedata.normalize("NFC", name).strip().casefold()


class Entry(BaseModel):
    """A mapping in the config. A key that it does not know is refused, with the nearest one."""

    model_config = ConfigDict(frozen=True, defer_build=True, serialize_by_alias=True)

    @model_validator(mode="wrap")
    @classmethod
    def _known_keys(cls, value: object, validate: Callable[[object], Any]) -> Any:
        """An unknown key hides none of the entry's other mistakes."""
        known = [field.alias or name for name, field in cls.model_fields.items()]
        if not isinstance(value, dict) or value.keys() <= set(known):
            return validate(value)
        reasons = [f"unknown key `{k}`. {suggest(str(k), known)}" for k in value if k not in known]
        problems: list[Any] = [
            {"type": "value_error", "input": value, "ctx": {"error": reason}} for reason in reasons
        ]
        try:
            validate({key: inner for key, inner in value.items() if key in known})
        except ValidationError as error:
            problems += error.errors()
        raise ValidationError.from_exception_data(cls.__name__, problems)
