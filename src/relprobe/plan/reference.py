"""The config reference, written from the schema."""

import ast
import inspect
import json
from collections.abc import Collection
from itertools import pairwise

from pydantic import BaseModel

from relprobe.config import (
    Config,
    Dataset,
    Example,
    File,
    Labelling,
    Model,
    Paraphrase,
    Reading,
    Representation,
    Study,
    load_config,
)
from relprobe.plan import catalogue

_INTRODUCTION = """\
# Config reference

`relprobe reference` prints this page from the schema.

The shipped `config.yaml` comes first; then the `config.yaml` of a folder made by `relprobe init`;
then each file in `--configfile a.yaml b.yaml` (of two such flags, Snakemake keeps only the last);
then `--config key=value`. An entry replaces the earlier one of its name, whole. `extends: NAME`
starts an entry from the keys of another, or of the earlier one of its own name; a paraphrase can
extend a sibling. A model that changes its `source` inherits no `revision`, `depth`, `width` or
`billions`.

`models`, `datasets`, `queries`, `representations` and `methods` define things, and a study selects
among them. Put `Yes`, `No`, `True`, `False` and the language code `no` in quotes, or YAML reads
them as booleans.
"""


def meanings(schema: type[BaseModel]) -> dict[str, str]:
    """Each key's docstring. Pydantic could collect these, but every job would pay for it."""
    found = {}
    for owner in reversed(schema.__mro__[: schema.__mro__.index(BaseModel)]):
        (definition,) = ast.parse(inspect.getsource(owner)).body
        for statements in pairwise(ast.iter_child_nodes(definition)):
            match statements:
                case ast.AnnAssign(ast.Name(name)), ast.Expr(ast.Constant(str(meaning))):
                    found[name] = " ".join(meaning.split())
    return found


def _section(title: str, schema: type[BaseModel], without: Collection[str] = ()) -> str:
    schema.model_rebuild()
    rows, said = [], meanings(schema)
    for name, field in schema.model_fields.items():
        default = field.get_default(call_default_factory=True)
        shown = "" if default is None else f"`{json.dumps(default, default=str)}`"
        shown = "" if schema is Config and isinstance(default, dict) else shown
        if field.is_required():
            shown = "" if schema is Config else "needed"
        choices = getattr(field.annotation, "__args__", ())
        words = [f"`{choice}`" for choice in choices if isinstance(choice, str)]
        meaning = said[name] + (f" One of {', '.join(words)}." if words else "")
        rows += [] if name in without else [f"| `{field.alias or name}` | {shown} | {meaning} |\n"]
    table = "\n| key | default | meaning |\n|---|---|---|\n" + "".join(rows) if rows else ""
    return f"\n{title}\n\n{inspect.getdoc(schema)}\n{table}"


def reference() -> str:
    shipped = load_config().methods
    text = _INTRODUCTION + _section("## Top level", Config) + _section("## `models`", Model)
    text += _section("## `datasets`", Dataset, Reading.model_fields)
    text += _section("### A file", File, Reading.model_fields) + _section("### Reading", Reading)
    text += _section("## `queries`", Paraphrase) + _section("### An example", Example)
    text += _section("## `representations`", Representation) + _section("## `studies`", Study)
    text += _section("## `labellings`", Labelling)
    text += "\n## `methods`\n\nStart from one: `long: {extends: klrp-adam, epochs: 300}`."
    text += " A probe's `reads` names its representation, which is `last` if absent.\n"
    for kind in dict.fromkeys([*(entry["kind"] for entry in shipped.values()), *catalogue.kinds()]):
        names = ", ".join(f"`{name}`" for name, entry in shipped.items() if entry["kind"] == kind)
        text += _section(
            f"### {names or f'`kind: {kind}`'}", catalogue.schema(kind), ["kind", "reads"]
        )
    return text
