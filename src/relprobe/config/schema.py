"""The config's schema. Its docstrings are the config reference."""

from collections.abc import Iterator
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import AfterValidator, BeforeValidator, Field, field_validator, model_validator

from relprobe.config import plugins
from relprobe.config.datasets import Dataset
from relprobe.config.queries import Paraphrase
from relprobe.config.values import (
    Count,
    Distinct,
    Entry,
    Name,
    Names,
    NonNegative,
    OneOrMore,
    Positive,
    Text,
    Whole,
    fold,
)
from relprobe.errors import suggest


class Model(Entry):
    """A causal language model that the transformers library can load."""

    source: Text
    """A name on the Hugging Face hub, or a local folder. It can be a full model or a LoRA
    adapter."""
    precision: Literal["float32", "bfloat16", "int8", "nf4"] = "float32"
    """The numeric precision in which the model runs. Results are always stored in float32."""
    revision: Text | None = None
    """A branch, tag or commit on the hub. It is resolved to a commit once, and then pinned."""
    depth: Count | None = None
    """The number of transformer blocks. By default it is read once from the model's
    `config.json`."""
    width: Count | None = None
    """The hidden size. It is only used to estimate the memory and time that jobs request."""
    billions: Positive | None = None
    """The number of parameters, in billions. Like `width`, it is only used for job requests."""
    weights: Literal["trained", "random"] = "trained"
    """With `random`, the same architecture is randomly initialised, as a control."""
    weights_seed: Whole = 0
    """The seed of the random weights."""
    batch_tokens: Count | None = None
    """The maximum number of tokens in a batch. The default is 1,024 on a CPU and 8,192 on a GPU."""


Role = Annotated[Text, AfterValidator(fold)]


class Representation(Entry):
    """Where in the model and in the text a probe reads."""

    site: Literal["stream", "attention", "mlp", "heads"] = "stream"
    """What is read at layer l: the residual stream after block l, what that block's attention or
    MLP adds to the stream, or the input of its attention's output projection. Only the stream has a
    layer 0."""
    pool: Text = "last"
    """How the tokens' vectors are pooled into one: `last`, `mean` or `max`."""
    span: Text | None = None
    """Read only the tokens of this field of the data set, or of the `context`."""
    roles: Annotated[tuple[Role, ...], Field(min_length=1), OneOrMore] | None = None
    """Read only a conversation's messages that have one of these roles, such as `[assistant]`."""
    turn: Literal["all", "last"] = "all"
    """Whether to read all of those messages, or only the last."""
    within: Literal["context", "prompt", "reply"] = Field(default="context", alias="in")
    """Whether the model reads the context alone, the whole prompt, or the prompt and a reply that
    it has generated."""
    at: Annotated[NonNegative, Field(le=1)] | None = None
    """With `in: reply`, the share of the reply's tokens that the model has read, from 0 to 1. The
    default is all of them."""
    occurrence: Literal["refuse", "first", "last"] = "refuse"
    """What to do if the span appears more than once in a row: stop with an error that names the
    row, or read that occurrence."""
    if_missing: Literal["refuse", "whole"] = "refuse"
    """What to do if a row does not contain the span, or has no message of the `roles`: stop with an
    error that names the row, or read its whole context with a warning."""

    @property
    def selects_messages(self) -> bool:
        return bool(self.roles) or self.turn == "last"

    @property
    def first_layer(self) -> int:
        """Layer 0 comes before the first block, so it has none of the sites inside a block."""
        return 0 if self.site == "stream" else 1

    @field_validator("pool")
    @classmethod
    def _check_pool(cls, name: str) -> str:
        pools = plugins.names("relprobe.lm.pools")
        if name not in pools:
            raise ValueError(f"`{name}` is unknown. {suggest(name, pools)}")
        return name

    @model_validator(mode="after")
    def _check_reply(self) -> Self:
        if self.at is not None and self.within != "reply":
            raise ValueError("`at` is a point in a reply: set `in: reply`")
        if self.span and self.within == "reply":
            raise ValueError("a `span` is in the context, so it cannot be read `in: reply`")
        return self

    @property
    def share_of_reply(self) -> float | None:
        """The share of a reply that is read, or `None` if it reads no reply."""
        if self.within != "reply":
            return None
        return 1.0 if self.at is None else self.at


def _parse_layers(value: object) -> object:
    if value in ("all", "middle", "paper"):
        return value
    layers = value if isinstance(value, list) else [value]
    if not layers or not all(str(layer).isdecimal() for layer in layers):
        raise ValueError(
            "write `all`, `middle`, `paper`, or a list of numbers from 0, such as [0, 8, 16]"
        )
    return sorted({int(str(layer)) for layer in layers})


Layers = Annotated[Literal["all", "middle", "paper"] | list[int], BeforeValidator(_parse_layers)]

_MAX_FOLDS = 20


class Study(Entry):
    """A selection of cells to compute, with their tables, figures, verdicts and report."""

    models: Names
    """The models to study."""
    pairs: Annotated[dict[Name, Names], Field(min_length=1)]
    """The queries to ask about each data set."""
    evaluate: Annotated[list[Name], OneOrMore, Distinct] = []  # noqa: RUF012
    """Other data sets, which are not split or fitted on. Each probe is scored on all of their rows,
    except those that it saw in training."""
    paraphrases: dict[Name, Names] = Field(default_factory=dict)
    """The paraphrases to ask of particular queries, such as `{truth: [yes-no]}`. Any other query is
    asked in all of its paraphrases."""
    methods: Names = ["klrp", "random"]  # noqa: RUF012 - Pydantic copies defaults
    """The methods to run. Each runs on the paraphrases and data sets that support it. If all
    questions are about numbers, the default has `least-squares` in place of `klrp`."""
    layers: Layers = "all"
    """The layers to probe: `all`, `middle`, a list of numbers, or `paper` for the five relative
    depths at which the paper runs LRE."""
    method_layers: dict[Name, Layers] = Field(default_factory=dict)
    """Overrides `layers` for particular methods, such as `{lre: middle}`."""
    method_paraphrases: dict[Name, Names] = Field(default_factory=dict)
    """Limits particular methods to the paraphrases of these names, such as `{lre: plain}`."""
    skip: Annotated[list[Text], OneOrMore, Distinct] = []  # noqa: RUF012
    """What to leave out, as patterns of the form `model/dataset/query/paraphrase`, optionally
    followed by `/method`. A `*` matches any name. Cells that a verdict depends on are still
    built."""
    probe: Name = "klrp"
    """The method that the verdicts evaluate. Its controls read the same representation. If all
    questions are about numbers and `methods` lacks `klrp`, the default is `least-squares`."""
    folds: Annotated[Count, Field(le=_MAX_FOLDS)] | None = None
    """The number of cross-validation folds for the verdicts, so that every row is tested. With 1,
    only the test set is used. The default is 5, or 1 if the split is predefined or the test set has
    at least 1,000 groups."""
    show_texts: bool = True
    """Set it to `false` for data that you may not share. No file in the study's folder then
    contains a text from its data sets: the report identifies rows by `id`, and omits worked
    examples."""
    numbered: bool = False
    """Also build the paper's `table-1` to `table-8` and `figure-1` to `figure-5`. Without this,
    each is built only if you ask for it by its target."""


class Labelling(Entry):
    """Texts to label with fitted probes. The output is `results/labels/{name}.parquet`."""

    dataset: Name
    """The data set to label. Every row is labelled, regardless of `max_chars` and `limit`. The work
    is divided into the data set's `shards`."""
    probes: Annotated[list[Text], Field(min_length=1), OneOrMore]
    """The probes to apply, each given as the target path of its cell."""
    agreement: Annotated[Positive, Field(le=1)] | None = None
    """The fraction of answers that must match the model's own answers, with 95% confidence."""
    check: bool = True
    """If `agreement` is not set, first ask the model about a sample, and stop if a probe does no
    better than always giving the model's most common answer."""
    false_positives: Annotated[Positive, Field(lt=1)] | None = None
    """Flag the `positive` answer of each probe that has one, at this false-positive rate."""
    calibrate: Name | None = None
    """A data set of harmless texts. The threshold is then set on all of its rows, so that the rate
    holds with 95% confidence, and not on the probe's validation rows."""

    @model_validator(mode="after")
    def _check_calibration(self) -> Self:
        if self.calibrate and not self.false_positives:
            raise ValueError("`calibrate` needs a rate to calibrate for: set `false_positives` too")
        return self


class Config(Entry):
    """Settings for the whole run, and the sections of named definitions."""

    study: Name | None = None
    """The study that `snakemake` builds when it has no target. The default is `quick`, or `paper`
    with the Slurm profile."""
    seed: Whole = 0
    """The random seed of the split and the fits. It does not affect the sample that `limit`
    draws."""
    data_dir: Text = "results/downloads"
    """The folder for downloads. A file with a `url` is looked for here first, and saved here."""
    device: Literal["auto", "cpu", "cuda", "mps"] | None = None
    """The device on which models run: `auto`, `cpu`, `cuda` or `mps`. `auto` uses a GPU if PyTorch
    can, and otherwise the CPU. The default is `cuda` if a cluster profile requests a GPU, and
    otherwise `auto`."""
    fit_device: Literal["cpu", "cuda"] = "cpu"
    """The device for fitting the methods that can use a GPU."""
    models: dict[Name, Model]
    """Models, by name."""
    datasets: dict[Name, Dataset]
    """Data sets, by name."""
    queries: dict[Name, Annotated[dict[Name, Paraphrase], Field(min_length=1)]]
    """Queries, by name. Each maps names to paraphrases, of which the first is the main one."""
    representations: dict[Name, Representation] = {"last": Representation()}  # noqa: RUF012
    """Representations, by name. A method chooses one with `reads`."""
    labellings: dict[Name, Labelling] = Field(default_factory=dict)
    """Labelling jobs, by name."""
    methods: dict[Name, dict[Text, Any]]
    """Methods, by name. Each has a `kind` and that kind's settings."""
    studies: dict[Name, Study]
    """Studies, by name."""

    @model_validator(mode="after")
    def _check_references(self) -> Self:
        if mistakes := undefined_names(self.model_dump()):
            raise ValueError("\n".join(mistakes))
        return self


class _Reference(NamedTuple):
    """A key of the config whose value names entries of a section."""

    key: str
    value: Any
    """A name, a list of names, a mapping with names as keys, or anything else that was written."""
    section: str

    @property
    def names(self) -> list[str]:
        items = self.value if isinstance(self.value, list | dict) else [self.value]
        return [item for item in items if isinstance(item, str)]


def _references(config: dict[str, Any]) -> Iterator[_Reference]:
    yield _Reference("study", config.get("study"), "studies")
    for name, study in config["studies"].items():
        yield _Reference(f"studies.{name}.models", study.get("models"), "models")
        pairs = study.get("pairs")
        yield _Reference(f"studies.{name}.pairs", pairs, "datasets")
        yield _Reference(f"studies.{name}.evaluate", study.get("evaluate"), "datasets")
        if isinstance(pairs, dict):
            for queries in pairs.values():
                yield _Reference(f"studies.{name}.pairs", queries, "queries")
        yield _Reference(f"studies.{name}.paraphrases", study.get("paraphrases"), "queries")
        for key in ("methods", "method_layers", "method_paraphrases", "probe"):
            yield _Reference(f"studies.{name}.{key}", study.get(key), "methods")
    for name, method in config["methods"].items():
        yield _Reference(f"methods.{name}.reads", method.get("reads"), "representations")
    for name, labelling in config["labellings"].items():
        for key in ("dataset", "calibrate"):
            yield _Reference(f"labellings.{name}.{key}", labelling.get(key), "datasets")


def undefined_names(config: dict[str, Any]) -> list[str]:
    """A message for each name that the config uses but does not define.

    The config need not be valid, so that these can be listed together with its other mistakes.
    """
    messages = []
    for reference in _references(config):
        defined = [str(name) for name in config[reference.section]]
        for name in reference.names:
            if name not in defined:
                hint = suggest(name, defined)
                messages.append(f"{reference.key}: `{name}` is not defined. {hint}")
    return messages
