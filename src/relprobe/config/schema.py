"""The config's schema. Its docstrings are the config reference."""

import codecs
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, TypeAdapter, field_validator, model_validator

from relprobe import plugins
from relprobe.config.values import (
    Count,
    Entry,
    Name,
    Names,
    OneOrMore,
    Positive,
    Text,
    Whole,
    fold,
)
from relprobe.errors import suggest

MAX_ANSWERS = 2_000


class Model(Entry):
    """A causal language model of transformers."""

    source: Text
    """A name on the Hugging Face hub, or a folder: of a whole model, or of a LoRA adapter."""
    precision: Literal["float32", "bfloat16", "int8", "nf4"] = "float32"
    """The arithmetic. Results are stored in float32 whichever it is."""
    revision: Text | None = None
    """A branch, tag or commit on the hub. It is resolved to a commit once."""
    depth: Count | None = None
    """The number of blocks. If absent, it is read once from the model's `config.json`."""
    width: Count | None = None
    """The size of a representation. It only sizes requests for memory and time."""
    billions: Positive | None = None
    """The number of parameters, in billions. It only sizes requests, too."""
    batch_tokens: Count | None = None
    """The most tokens in a batch: 1,024 on a CPU and 8,192 on a GPU if absent."""


class Reading(Entry):
    """How a file is read. Each key can stand on a data set, or on one of its files."""

    encoding: Text | None = None
    """The encoding of a text file, such as `cp1252` or `utf-16`. UTF-8 if absent."""
    delimiter: Text | None = None
    """The character between columns, `tab` or `none`. Found from the header if absent."""
    quote: Text | None = None
    """The character that encloses a field; `none` where quotation marks are plain text; or `mixed`
    where they enclose some fields and are plain text in others."""
    header: bool | None = None
    """`false` for a table without a header, whose columns are then given by number from 1."""
    skip_rows: Whole | None = None
    """The number of lines above the header. If absent, the header is found by its names."""
    sheet: Text | None = None
    """The sheet of a workbook, where several have the columns."""
    formulas: Literal["values", "text"] | None = None
    """Whether a workbook's formulas stand for their results or for what was typed."""

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, name: str | None) -> str | None:
        try:
            return name and codecs.lookup(name).name
        except LookupError:
            raise ValueError(f"`{name}` is no encoding; try utf-8, cp1252 or utf-16") from None

    @field_validator("delimiter")
    @classmethod
    def _one_delimiter(cls, value: str | None) -> str | None:
        if value in ("tab", "\\t"):
            return "\t"
        if value not in (None, "none") and (len(str(value)) != 1 or value in ('"', "\n", "\r")):
            raise ValueError("give one character other than a quotation mark, `tab` or `none`")
        return value

    @field_validator("quote", mode="before")
    @classmethod
    def _one_quote(cls, value: object) -> object:
        if value is False or (isinstance(value, str) and fold(value) in ("", "none")):
            return "none"
        if value not in (None, "mixed") and not (isinstance(value, str) and len(value) == 1):
            raise ValueError("give one character, `none` or `mixed`")
        return value


class File(Reading):
    """One file of a data set. A path alone stands for `{path: ...}`."""

    path: Text
    """From the working folder or, for a file with a `url`, from `data_dir`."""
    url: Text | None = None
    """Where to download the file if `data_dir` lacks it."""
    sha256: Annotated[Text, Field(pattern=r"^[0-9a-fA-F]{64}$")] | None = None
    """The checksum that a download must have."""

    @model_validator(mode="after")
    def _url_has_checksum(self) -> Self:
        if self.url and not self.sha256:
            raise ValueError("a file with a `url` needs its `sha256`")
        return self


def _file(value: object) -> object:
    return value if isinstance(value, dict | File) else {"path": value}


class Dataset(Reading):
    """A set of contexts."""

    files: Annotated[list[Annotated[File, BeforeValidator(_file)]], Field(min_length=1), OneOrMore]
    """CSV, TSV, JSON, Parquet or Excel files, or a context a line as text; also gzipped."""
    text: Text = "text"
    """The column of contexts."""
    label: Text | None = None
    """The column of true answers. The method needs none."""
    group: Text | None = None
    """A column whose equal values mark rows that must stay on one side of the split."""
    unlabelled: Annotated[list[Text], OneOrMore] = []  # noqa: RUF012
    """Values of the `label` column that mean no label, such as `["-1"]`."""
    strip: bool = True
    """Remove the white space around a text. A space or line break at its end is a token too."""
    max_chars: Count = 250
    """Longer contexts are dropped, and counted."""
    limit: Count | None = None
    """Keep a stratified sample of this many rows, the same for every seed."""
    shards: Count = 1
    """The number of jobs that share each extraction."""
    prepare: Literal["tense", "truth", "relations"] | None = None
    """A named preparation, for the shipped sets whose files need one."""
    credit: Text | None = None
    """The source and licence, shown in the report."""

    def reading(self, file: File) -> Reading:
        """The settings for one file: its own, and else the data set's."""
        own = file.model_dump(include=set(Reading.model_fields), exclude_none=True)
        return Reading(**self.model_dump(include=set(Reading.model_fields)) | own)


def _answers(value: object) -> object:
    if isinstance(value, list):
        return dict(zip(*[TypeAdapter(list[Text]).validate_python(value)] * 2, strict=True))
    if value == "labels":
        return None
    if not isinstance(value, dict | None):
        raise ValueError("write `{label: answer, ...}`, a list of answers, or `labels`")
    return value


class Paraphrase(Entry):
    """One wording of a query. It has a `prompt` (chat) or a `template` (plain)."""

    prompt: Text | None = None
    """The system message. The context is the user's message."""
    cue: Text = ""
    """The start of the model's reply, which the answer continues."""
    template: Text | None = None
    """Plain text in which `{context}` stands for the context."""
    answers: Annotated[dict[Text, Text] | None, BeforeValidator(_answers)]
    """Each label's answer; or a list of answers; or `labels`, for the labels themselves."""
    space: bool = True
    """Put a space before the answer, unless the prompt ends in white space."""
    scoring: Literal["first", "sequence"] = "first"
    """Score an answer by its first token, or by all of its tokens."""

    @model_validator(mode="after")
    def _chat_or_plain(self) -> Self:
        if (self.prompt is None) == (self.template is None):
            raise ValueError("give either `prompt` (chat) or `template` (plain)")
        if self.template is not None and "{context}" not in self.template:
            raise ValueError("`template` must hold {context}")
        if self.template is not None and self.cue:
            raise ValueError("a `template` takes no `cue`: end the template with those words")
        return self

    @field_validator("answers")
    @classmethod
    def _usable(cls, answers: dict[str, str] | None) -> dict[str, str] | None:
        if answers is None:
            return None
        if not 2 <= len(answers) <= MAX_ANSWERS:
            raise ValueError(f"give 2 to {MAX_ANSWERS:,} answers, not {len(answers):,}")
        if len({fold(label) for label in answers}) < len(answers):
            raise ValueError("two labels differ only in case or spaces, and would count as one")
        if not all(answer.strip() for answer in answers.values()):
            raise ValueError("an answer is empty")
        return {label: answer.strip() for label, answer in answers.items()}

    @property
    def starts_with_context(self) -> bool:
        return self.template is not None and self.template.startswith("{context}")


class Representation(Entry):
    """Where in the residual stream a probe reads."""

    pool: Text = "last"
    """How the context's tokens become one vector."""

    @field_validator("pool")
    @classmethod
    def _known_pool(cls, name: str) -> str:
        if name not in (known := plugins.names("relprobe.pools")):
            raise ValueError(f"`{name}` is unknown. {suggest(name, known)}")
        return name


def _layers(value: object) -> object:
    if value in ("all", "middle"):
        return value
    listed = value if isinstance(value, list) else [value]
    if not listed or not all(str(layer).isdecimal() for layer in listed):
        raise ValueError("write `all`, `middle`, or a list of numbers from 0, such as [0, 8, 16]")
    return sorted({int(str(layer)) for layer in listed})


Layers = Annotated[Literal["all", "middle"] | list[int], BeforeValidator(_layers)]


class Study(Entry):
    """A selection of cells, with their tables, figures, verdicts and page."""

    models: Names
    """The models to ask."""
    pairs: Annotated[dict[Name, Names], Field(min_length=1)]
    """For each data set, its queries. Every paraphrase of a query is asked."""
    methods: Names = ["klrp", "random"]  # noqa: RUF012 - Pydantic copies defaults
    """Each runs on the paraphrases and data sets that allow it."""
    layers: Layers = "all"
    """`all`, `middle`, or a list of numbers."""
    method_layers: dict[Name, Layers] = Field(default_factory=dict)
    """Other layers for some of the methods, such as `{lre: middle}`."""


class Config(Entry):
    """Settings for the whole run, and the definitions by name."""

    study: Name | None = None
    """What a bare `snakemake` builds. If absent: `quick`, or `paper` with the Slurm profile."""
    seed: Whole = 0
    """Moves the split and the fits, never the sample that `limit` draws."""
    data_dir: Text = "results/downloads"
    """A file with a `url` is looked for here first, and saved here."""
    device: Literal["auto", "cpu", "cuda", "mps"] | None = None
    """Where models run. `auto` takes a GPU if PyTorch can use one, and else the CPU. If absent, it
    is `cuda` where a cluster profile asks for a GPU, and `auto` elsewhere."""
    fit_device: Literal["cpu", "cuda"] = "cpu"
    """Where the methods that can use a GPU are fitted."""
    models: dict[Name, Model]
    """Models, by name."""
    datasets: dict[Name, Dataset]
    """Data sets, by name."""
    queries: dict[Name, Annotated[dict[Name, Paraphrase], Field(min_length=1)]]
    """Queries, by name. Each maps names to paraphrases; the first is the main one."""
    methods: dict[Name, dict[Text, Any]]
    """Methods, by name: a `kind` and its settings."""
    studies: dict[Name, Study]
    """Studies, by name."""

    @model_validator(mode="after")
    def _selects_what_is_defined(self) -> Self:
        uses: list[tuple[str, list[str], list[str]]] = [
            ("study", [self.study] if self.study else [], list(self.studies))
        ]
        for name, study in self.studies.items():
            queries = [query for queries in study.pairs.values() for query in queries]
            uses += [
                (f"studies.{name}.models", study.models, list(self.models)),
                (f"studies.{name}.pairs", list(study.pairs), list(self.datasets)),
                (f"studies.{name}.pairs", queries, list(self.queries)),
                (f"studies.{name}.methods", study.methods, list(self.methods)),
                (f"studies.{name}.method_layers", list(study.method_layers), list(self.methods)),
            ]
        for key, used, defined in uses:
            for name in used:
                if name not in defined:
                    raise ValueError(f"{key}: `{name}` is not defined. {suggest(name, defined)}")
        return self
