"""The schema of a data set. Its docstrings are the config reference."""

import codecs
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from relprobe.config.placeholders import implied_fields, used_in
from relprobe.config.values import Count, Distinct, Entry, OneOrMore, Text, Whole, fold

PARTS = {
    "train": "train",
    "test": "test",
    "validation": "validation",
    "dev": "validation",
    "val": "validation",
    "valid": "validation",
}
"""The part of the split that each accepted name means."""


class Reading(Entry):
    """How a file is read. Each key can be set on a data set, or on one of its files."""

    encoding: Text | None = None
    """The encoding of a text file, such as `cp1252` or `utf-16`. The default is UTF-8."""
    delimiter: Text | None = None
    """The character between columns, or `tab` or `none`. By default it is detected from the
    header."""
    quote: Text | None = None
    """The character that encloses a field. Use `none` if quotation marks are plain text, or `mixed`
    if they enclose some fields and are plain text in others."""
    header: bool | None = None
    """Set it to `false` for a table without a header, and refer to the columns by number, starting
    from 1."""
    skip_rows: Whole | None = None
    """The number of lines above the header. By default the header is found by its column names."""
    empty_rows: Literal["skip", "keep"] | None = None
    """Whether to `skip` or `keep` completely empty rows. By default, labelling keeps them and
    everything else skips them."""
    sheet: Text | None = None
    """The sheet to read from a workbook, if several sheets have the required columns."""
    formulas: Literal["values", "text"] | None = None
    """Whether to read a workbook's formulas as their computed `values` or as the `text` that was
    typed."""

    @field_validator("encoding")
    @classmethod
    def _normalise_encoding(cls, name: str | None) -> str | None:
        if not name:
            return name
        try:
            return codecs.lookup(name).name
        except LookupError:
            raise ValueError(
                f"`{name}` is not a known encoding; try utf-8, cp1252 or utf-16"
            ) from None

    @field_validator("delimiter")
    @classmethod
    def _check_delimiter(cls, value: str | None) -> str | None:
        if value is None or value == "none":
            return value
        if value in ("tab", "\\t"):
            return "\t"
        if len(value) != 1 or value in ('"', "\n", "\r"):
            raise ValueError("give one character other than a quotation mark, `tab` or `none`")
        return value

    @field_validator("quote", mode="before")
    @classmethod
    def _check_quote(cls, value: object) -> object:
        if value is False or (isinstance(value, str) and fold(value) in ("", "none")):
            return "none"
        is_one_character = isinstance(value, str) and len(value) == 1
        if value not in (None, "mixed") and not is_one_character:
            raise ValueError("give one character, `none` or `mixed`")
        return value


class File(Reading):
    """One file of a data set. A path on its own is short for `{path: ...}`."""

    path: Text
    """The path, relative to the working folder, or to `data_dir` if the file has a `url`. Write a
    file on the Hugging Face hub as `hf://datasets/OWNER/NAME/PATH`."""
    split: Literal["train", "validation", "dev", "test"] | None = None
    """For a predefined split, the part that all of this file's rows belong to: `train`,
    `validation` (or `dev`) or `test`."""
    url: Text | None = None
    """The address to download the file from, unless `data_dir` already has it with the right
    checksum."""
    sha256: Annotated[Text, Field(pattern=r"^[0-9a-fA-F]{64}$")] | None = None
    """The SHA-256 checksum that the file must have."""

    @model_validator(mode="after")
    def _url_has_checksum(self) -> Self:
        if self.url and not self.sha256:
            raise ValueError("a file with a `url` needs its `sha256`")
        return self


def _as_file(value: object) -> object:
    return value if isinstance(value, dict | File) else {"path": value}


class Dataset(Reading):
    """A set of contexts: the texts that the model reads."""

    files: Annotated[
        list[Annotated[File, BeforeValidator(_as_file)]], Field(min_length=1), OneOrMore
    ]
    """CSV, TSV, JSON, Parquet or Excel files, or text files with one context per line. They may be
    gzipped."""
    text: Text = "text"
    """The column that holds the contexts."""
    context: Text | None = None
    """A template that builds each context, instead of `text`. `{column}` is replaced by that
    column's value, and `{column[0]}` or `{column.key[0]}` by an item inside it."""
    messages: Text | None = None
    """A column of conversations, instead of `text`. Each is a list of messages, in the format of
    chat templates or of ShareGPT."""
    tools: Text | None = "tools"
    """The column that holds each conversation's tools, if the file has it. It is used only with
    `messages`."""
    fields: Annotated[list[Text], OneOrMore, Distinct] = []  # noqa: RUF012
    """The columns that `context`, prompts, answers and a `span` may refer to. By default, these are
    the columns that `context` refers to."""
    split: Text | None = None
    """A column that holds a predefined split: `train`, `validation` (or `dev`) or `test` for each
    row."""
    label: Text | None = None
    """The column of true answers. It is optional, since probes are fitted to the model's
    answers. A label may be a JSON list of accepted spellings."""
    group: Text | None = None
    """A column of groups. Rows with the same value stay on the same side of the split."""
    unlabelled: Annotated[list[Text], OneOrMore] = []  # noqa: RUF012
    """Values of the `label` column that mean a row has no label, such as `["-1"]`."""
    strip: bool = True
    """Remove the white space around each text, or around each message's content. Otherwise a
    trailing space or line break is a token too."""
    max_chars: Count | None = None
    """Drop contexts with more characters than this, and report how many. By default none is
    dropped."""
    limit: Count | None = None
    """Keep a stratified sample of this many rows. The sample does not depend on `seed`."""
    shards: Count = 1
    """The number of jobs that each extraction is divided into."""
    prepare: (
        Literal["tense", "truth", "negation", "both-forms", "countries", "relations", "places"]
        | None
    ) = None
    """The name of a built-in preprocessing step, for the shipped data sets that need one."""
    credit: Text | None = None
    """The source and licence, which the report shows."""

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        if self.context and self.messages:
            raise ValueError("give `context` or `messages`, not both")
        if self.context and not used_in(self.context, self.named):
            raise ValueError("`context` uses none of the `fields`, so all rows would be the same")
        if "context" in self.named:
            raise ValueError("the name `context` is reserved for the whole text: rename the column")
        has_unread_fields = bool(self.fields) and self.prepare != "places"
        if self.prepare and (has_unread_fields or self.context or self.messages or self.split):
            raise ValueError(
                "`prepare` cannot be combined with `context`, `fields`, `messages` or `split`"
            )
        has_split = [bool(file.split) for file in self.files]
        if any(has_split) and not all(has_split) and not self.split:
            raise ValueError("give every file its `split`, or none of them")
        return self

    @property
    def named(self) -> list[str]:
        """The names of the fields: `fields`, or else the columns that `context` refers to."""
        return self.fields or implied_fields(self.context or "")

    @property
    def columns(self) -> list[str]:
        """The columns that every file must have, starting with the column of the contexts."""
        if self.messages:
            context_column = self.messages
        elif self.context:
            context_column = self.named[0]
        else:
            context_column = self.text
        columns = [context_column, self.label, self.group, self.split, *self.named]
        return list(dict.fromkeys(column for column in columns if column))

    def without_urls(self) -> Self:
        """A copy without URLs, for digests: a checksum identifies a file wherever it is hosted."""
        files = [file.model_copy(update={"url": None}) for file in self.files]
        return self.model_copy(update={"files": files})

    def reading(self, file: File) -> Reading:
        """The settings for reading one file. The file's settings override the data set's."""
        keys = set(Reading.model_fields)
        dataset_settings = self.model_dump(include=keys)
        file_settings = file.model_dump(include=keys, exclude_none=True)
        return Reading(**(dataset_settings | file_settings))
