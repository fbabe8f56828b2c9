"""The config reference, generated from the schema."""

import ast
import inspect
import json
from collections.abc import Collection
from itertools import pairwise

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from relprobe.config import (
    Config,
    Dataset,
    Example,
    File,
    Generation,
    Labelling,
    Method,
    Model,
    Paraphrase,
    Reading,
    Representation,
    Study,
    Turn,
    load_config,
)
from relprobe.plan import catalogue

_INTRODUCTION = """\
# Config reference

`relprobe reference` generates this page from the schema.

Configs are merged in this order, and later ones override earlier ones:

1. The shipped `config.yaml`.
2. The `config.yaml` of a folder made by `relprobe init`.
3. Each file in `--configfile a.yaml b.yaml` in turn. If the flag is repeated, Snakemake keeps only
   the last one.
4. `--config key=value`.

An entry completely replaces an earlier entry with the same name. To change only some keys, use
`extends: NAME`, which copies the keys of another entry, or of the earlier entry with the same name.
A paraphrase can extend another paraphrase of its query. A model that changes its `source` does not
inherit `revision`, `depth`, `width` or `billions`.

`models`, `datasets`, `queries`, `representations` and `methods` hold definitions, and a study
selects among them. Put `Yes`, `No`, `True`, `False` and the language code `no` in quotes, or YAML
reads them as booleans.
"""

_METHODS_INTRODUCTION = """
## `methods`

Define a method by extending another, as in `long: {extends: klrp-adam, epochs: 300}`. A probe's
`reads` key names its representation, which is `last` by default. With `per_head: true`, the probe
is fitted on each attention head alone, and the head with the lowest validation loss is kept. It
must then read a representation with `site: heads`.
"""

_TABLE_HEADER = "\n| key | default | meaning |\n|---|---|---|\n"


def meanings(schema: type[BaseModel]) -> dict[str, str]:
    """Each key's docstring, read from the source code.

    Pydantic could collect these, but that would slow the start of every job.
    """
    docstrings = {}
    classes = schema.__mro__[: schema.__mro__.index(BaseModel)]
    for cls in reversed(classes):
        (definition,) = ast.parse(inspect.getsource(cls)).body
        for statements in pairwise(ast.iter_child_nodes(definition)):
            match statements:
                case ast.AnnAssign(ast.Name(name)), ast.Expr(ast.Constant(str(docstring))):
                    docstrings[name] = " ".join(docstring.split())
    return docstrings


def _shown_default(field: FieldInfo, is_top_level: bool) -> str:
    """The text of the `default` column. It is empty for sections, which are shipped filled in."""
    if field.is_required():
        return "" if is_top_level else "required"
    default = field.get_default(call_default_factory=True)
    if default is None or (is_top_level and isinstance(default, dict)):
        return ""
    return f"`{json.dumps(default, default=str)}`"


def _shown_meaning(field: FieldInfo, docstring: str) -> str:
    """The text of the `meaning` column: the docstring, and the choices of a `Literal`."""
    type_arguments = getattr(field.annotation, "__args__", ())
    choices = [f"`{choice}`" for choice in type_arguments if isinstance(choice, str)]
    return f"{docstring} One of {', '.join(choices)}." if choices else docstring


def _section(title: str, schema: type[BaseModel], without: Collection[str] = ()) -> str:
    """A heading, the schema's docstring, and a table of its keys except those in `without`."""
    schema.model_rebuild()
    docstrings = meanings(schema)
    rows = []
    for name, field in schema.model_fields.items():
        if name in without:
            continue
        default = _shown_default(field, is_top_level=schema is Config)
        meaning = _shown_meaning(field, docstrings[name])
        rows.append(f"| `{field.alias or name}` | {default} | {meaning} |\n")
    table = _TABLE_HEADER + "".join(rows) if rows else ""
    return f"\n{title}\n\n{inspect.getdoc(schema)}\n{table}"


def _method_sections() -> list[str]:
    """A section for each kind of method, headed by the shipped methods of that kind."""
    shipped = load_config().methods
    shipped_kinds = [entry["kind"] for entry in shipped.values()]
    sections = []
    for kind in dict.fromkeys([*shipped_kinds, *catalogue.kinds()]):
        names = [f"`{name}`" for name, entry in shipped.items() if entry["kind"] == kind]
        title = ", ".join(names) if names else f"`kind: {kind}`"
        sections.append(
            _section(f"### {title}", catalogue.schema(kind), without=Method.model_fields)
        )
    return sections


def reference() -> str:
    """The whole page, as Markdown."""
    sections = [
        _INTRODUCTION,
        _section("## Top level", Config),
        _section("## `models`", Model),
        _section("## `datasets`", Dataset, without=Reading.model_fields),
        _section("### A file", File, without=Reading.model_fields),
        _section("### Reading", Reading),
        _section("## `queries`", Paraphrase),
        _section("### A message", Turn),
        _section("### An example", Example),
        _section("### Generation", Generation),
        _section("## `representations`", Representation),
        _section("## `studies`", Study),
        _section("## `labellings`", Labelling),
        _METHODS_INTRODUCTION,
        *_method_sections(),
    ]
    return "".join(sections)
