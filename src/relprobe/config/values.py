"""The types of a config's values, with the error messages for values of the wrong type."""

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

_MAX_NAME_BYTES = 200
_SCIENTIFIC_NOTATION = re.compile(r"[\d.]+e[+-]?\d+")
_PATH_COMPONENT = re.compile(r"(?![.\s-])[^/\\{}\x00-\x1f]+(?<!\s)")
_SNAKEMAKE_VARIABLE = re.compile("<[a-z][a-z0-9_]*>")


def _as_text(value: object) -> object:
    if isinstance(value, bool):
        spellings = "yes, on or true" if value else "no, off or false"
        raise ValueError(
            f"YAML reads {spellings} as a boolean, but text is expected here: put it in quotes"
        )
    return str(value) if isinstance(value, int | float) else value


def _as_number(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("expected a number, not a boolean")
    if isinstance(value, str) and _SCIENTIFIC_NOTATION.fullmatch(value):
        return float(value)
    return value


def _check_name(value: str) -> str:
    if not _PATH_COMPONENT.fullmatch(value):
        raise ValueError(
            f"`{value}` becomes part of a path, so it cannot contain a slash or a brace, "
            "start with a dot, a dash or a space, or end with a space"
        )
    if _SNAKEMAKE_VARIABLE.search(value):
        raise ValueError(
            f"`{value}` becomes part of a path, where Snakemake treats a word in angle brackets as "
            "a variable: remove the brackets"
        )
    if len(value.encode()) > _MAX_NAME_BYTES:
        raise ValueError(f"a name becomes part of a path, so keep it under {_MAX_NAME_BYTES} bytes")
    return value


def _as_list(value: object) -> object:
    return value if isinstance(value, list | tuple) else [value]


def _distinct(values: list[Any]) -> list[Any]:
    return list(dict.fromkeys(values))


Text = Annotated[str, BeforeValidator(_as_text)]
Name = Annotated[Text, AfterValidator(_check_name)]
Whole = Annotated[int, Field(ge=0), BeforeValidator(_as_number)]
Count = Annotated[int, Field(ge=1), BeforeValidator(_as_number)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False), BeforeValidator(_as_number)]
NonNegative = Annotated[float, Field(ge=0, allow_inf_nan=False), BeforeValidator(_as_number)]
OneOrMore = BeforeValidator(_as_list)
Distinct = AfterValidator(_distinct)
Names = Annotated[list[Name], Field(min_length=1), OneOrMore, Distinct]


def fold(name: str) -> str:
    """The form in which headers and labels are compared, ignoring case and surrounding spaces."""
    return unicodedata.normalize("NFC", name).strip().casefold()


class Entry(BaseModel):
    """A mapping in the config. An unknown key is an error, which suggests the closest valid key."""

    model_config = ConfigDict(frozen=True, defer_build=True, serialize_by_alias=True)

    @model_validator(mode="wrap")
    @classmethod
    def _refuse_unknown_keys(cls, value: object, validate: Callable[[object], Any]) -> Any:
        """Report unknown keys together with the entry's other mistakes."""
        valid_keys = [field.alias or name for name, field in cls.model_fields.items()]
        if not isinstance(value, dict) or value.keys() <= set(valid_keys):
            return validate(value)
        problems: list[Any] = []
        for key in value:
            if key not in valid_keys:
                reason = f"unknown key `{key}`. {suggest(str(key), valid_keys)}"
                problems.append({"type": "value_error", "input": value, "ctx": {"error": reason}})
        try:
            validate({key: setting for key, setting in value.items() if key in valid_keys})
        except ValidationError as error:
            problems += error.errors()
        raise ValidationError.from_exception_data(cls.__name__, problems)
