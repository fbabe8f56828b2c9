"""A linear probe as two files that need nothing but transformers."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from relprobe.api.export_flags import flagging_code, thresholds_section
from relprobe.api.stored import Folder, built, load_probe
from relprobe.config import placeholders
from relprobe.data.context_form import ContextForm
from relprobe.errors import InputError
from relprobe.labelling.saved_probe import Probe
from relprobe.report.formats import Table, as_markdown, markdown_text, shown
from relprobe.scoring.detection import DETECTOR_ARRAYS
from relprobe.scoring.targets import PREDICTS_NUMBERS
from relprobe.storage import paths, stamps, store
from relprobe.storage.partials import atomically, remove_abandoned
from relprobe.storage.privacy import shareable

if TYPE_CHECKING:
    from relprobe.lm.model import LanguageModel

_POOLING_CODE = {"last": "[-1]", "mean": ".mean(0)", "max": ".amax(0)"}
_OUTPUT_CODE = {
    "answers": {"predict": "probabilities", "link": ".softmax(0)"},
    "numbers": {"predict": "numbers", "link": ""},
}
_SCRIPT = """\
{imports}import torch
from safetensors.torch import load_file
from transformers import {auto_class}, AutoTokenizer

source, options = {source!r}, {options!r}{source_note}
tokenizer = AutoTokenizer.from_pretrained(source, **options)
model = {auto_class}.from_pretrained(source, dtype=torch.{dtype}, **options{attention})
probe, seen = load_file("probe.safetensors"), []
model.get_submodule({block!r}).{hook}
{helpers}
@torch.no_grad()
def logits({parameters}):{reading}
    features = seen.pop().float(){selection}{pool}
    return probe["weight"] @ features + probe["bias"]

def {predict}({parameters}):
    return dict(zip({labels!r}, logits({arguments}){link}.tolist()))
{flagging}
print({predict}({example}))
"""
_READING_CODE = """{filling}
    text = text.replace("\\r\\n", "\\n").replace("\\r", "\\n"){strip}
    ids = tokenizer(text, add_special_tokens=False, split_special_tokens=True).input_ids
    model(torch.tensor([{tokens}])){sink}"""
_SINK_CODE = """
    if len(ids) {lengths} 2 and seen[-1][1].float().norm() > {limit:.6g}:  # an attention sink
        model(torch.tensor([{neutral!r} + ids]))
        seen[:] = [seen[-1][{n_neutral}:]]"""
_FILLING_CODE = "\n    text = {template!r}.format(*(value.strip() for value in values))"
_INPUT_HOOK = "register_forward_pre_hook(lambda _, given: seen.append(given[0][0]))"
_OUTPUT_HOOK = (
    "register_forward_hook(lambda _, __, h: seen.append((h[0] if type(h) is tuple else h)[0]))"
)
_CARD_SCORES = ("kl_explained", "f1_llm", "f1_gt", "auroc_llm", "r2", "mae", "n_train", "n_test")


def export(cell: str | Path, destination: Folder, folder: Folder = ".") -> None:
    """Write `probe.safetensors` and a `README.md` card. Neither may exist yet."""
    from safetensors.numpy import save

    probe = load_probe(cell, folder)
    probe.check_reads_no_reply()
    destination = Path(destination).expanduser()
    weights_path = destination / "probe.safetensors"
    card_path = destination / "README.md"
    if reason := _why_not_exportable(probe):
        raise InputError(f"{cell} cannot be exported: {reason}. `relprobe label` can apply it.")
    for path in (weights_path, card_path):
        if path.exists():
            raise InputError(f"{path} exists already. Nothing was written.")
    card = _card(probe, _verdicts(probe), _script(probe, destination))
    arrays = {"weight": probe.weights["weight"].T, "bias": probe.weights["bias"]}
    tensors = {name: np.ascontiguousarray(array, np.float32) for name, array in arrays.items()}
    remove_abandoned(destination)
    with atomically(weights_path) as partial:
        partial.write_bytes(save(tensors))
        stamps.write_text(card_path, card)


def _why_not_exportable(probe: Probe) -> str | None:
    reads = probe.reads
    model = probe.provenance["model"]
    if reads.site != "stream":
        return f"it reads the site `{reads.site}`, and the exported code reads the residual stream"
    if set(probe.weights) - {*DETECTOR_ARRAYS, PREDICTS_NUMBERS} != {"weight", "bias"}:
        return f"`{probe.kind}` is more than a weight and a bias on a representation"
    if reads.span or reads.within != "context" or reads.pool not in _POOLING_CODE:
        return "it reads a span or a prompt, or has a pool that the exported code cannot build"
    if model.get("weights_seed") is not None:
        return "its model has random weights"
    source: Any = probe.source
    with source.use(probe.layer or 0) as loaded:
        if "base" in model and source.resizes_vocabulary:
            return "its adapter adds tokens, which transformers alone cannot load"
        if loaded.active_stream is not None:
            return "its model has several residual streams, and the exported code expects one"
        if probe.reads_conversations and not loaded.tokens.chat:
            return "it reads conversations, and its model has no chat template"
    return None


def _verdicts(probe: Probe) -> list[str]:
    """A paragraph from each up-to-date study that judges this method on this question."""
    paragraphs = []
    for path in sorted(probe.folder.glob(paths.CONTROL_METRICS.format(study="*"))):
        try:
            verdicts = store.read_provenance(built(probe.folder, path)).get("verdicts", [])
        except InputError:
            continue
        for verdict in verdicts:
            if _is_about(verdict, probe):
                paragraphs.append(
                    f"The study {markdown_text(path.parent.name)} calls this relation "
                    f"**{verdict['verdict']}**, "
                    f"with layer {verdict['layer']} as its best. {verdict['sentence']}"
                )
    return paragraphs or ["No study has judged this probe."]


def _is_about(verdict: dict[str, Any], probe: Probe) -> bool:
    """Whether the verdict is about the probe's question and method, at any layer."""
    question = paths.Question(*(verdict[name] for name in paths.Question._fields))
    cell = probe.cell
    return cell is not None and cell.question == question and cell.method == verdict["method"]


def _script(probe: Probe, destination: Path) -> str:
    """The Python code on the card, which applies the probe with transformers alone."""
    from relprobe.api import export_conversations
    from relprobe.lm import architectures

    model = probe.provenance["model"]
    layer = probe.layer or 0
    with probe.source.use(layer) as loaded:
        module_names = {module: name for name, module in loaded.network.named_modules()}
        block = module_names[loaded.blocks[max(layer - 1, 0)]]
        if probe.reads_conversations:
            parts = export_conversations.script_parts(probe, loaded.tokens)
        else:
            parts = _text_parts(probe, loaded)
        has_softcapping = getattr(loaded.config, "attn_logit_softcapping", None)
        is_multimodal = any(".language_model" in name for name in module_names.values())
        auto_class = architectures.auto_class(loaded.network.config, is_multimodal)
    flagging = ""
    if probe.detector:
        flagging = flagging_code(probe.detector, parts["parameters"], parts["arguments"])
    source, source_note = _model_location(probe, destination)
    return _SCRIPT.format(
        auto_class=auto_class.__name__,
        source=source,
        source_note=source_note,
        options={"revision": model["revision"]} if model["revision"] else {},
        dtype="float32" if model["precision"] == "float32" else "bfloat16",
        attention=', attn_implementation="eager"' if has_softcapping else "",
        block=block,
        hook=_INPUT_HOOK if layer == 0 else _OUTPUT_HOOK,
        pool=_POOLING_CODE[probe.reads.pool],
        labels=probe.labels,
        flagging=flagging,
        **_OUTPUT_CODE[probe.target.name],
        **parts,
    )


def _text_parts(probe: Probe, model: "LanguageModel") -> dict[str, str]:
    """The parts of the script that turn a plain text into the positions to pool."""
    from relprobe.lm import sinks

    lead = model.tokens.lead
    neutral = model.tokens.neutral
    probe.check_pooling(len(lead))
    sink_code = _SINK_CODE.format(
        lengths="==" if probe.reads.pool == "last" else ">=",
        limit=sinks.norm_limit(model, probe.layer or 0),
        neutral=neutral,
        n_neutral=len(neutral),
    )
    template_parts = _template_parts(probe.form)
    return {
        "imports": "",
        "helpers": "",
        "parameters": template_parts["arguments"],
        "arguments": template_parts["arguments"],
        "reading": _READING_CODE.format(
            filling=template_parts["filling"],
            strip=".strip()" if probe.strips else "",
            tokens=f"{lead!r} + ids" if lead else f"ids if len(ids) > 1 else {neutral!r} + ids",
            sink="" if lead else sink_code,
        ),
        "selection": f"[{max(len(lead), 1)}:]",
        "example": template_parts["example"],
    }


def _template_parts(form: ContextForm | None) -> dict[str, str]:
    """The parts of the script that depend on the data set's `context` template.

    With a template, the script's function takes a value for each placeholder, in their order.
    """
    example = '"Put your text here."'
    if not form:
        return {"arguments": "text", "filling": "", "example": example}
    names = [placeholder.name for placeholder in placeholders.used_in(form.template, form.fields)]
    # Control characters mark the placeholders, so that the template's own braces can be escaped.
    markers = {name: f"\0{names.index(name)}\1" for name in names}
    marked = placeholders.fill(form.template, markers)
    template = marked.translate(str.maketrans({"{": "{{", "}": "}}", "\0": "{", "\1": "}"}))
    return {
        "arguments": "*values",
        "filling": _FILLING_CODE.format(template=template),
        "example": example if len(names) == 1 else ", ".join(map(repr, names)),
    }


def _model_location(probe: Probe, destination: Path) -> tuple[str, str]:
    """Where the script finds the model, and a comment for it if the reader must supply the path.

    A path is given only if it reveals nothing about the folders around the working folder.
    """
    model = probe.provenance["model"]
    if model["revision"]:
        return model["source"], ""
    weights = Path(os.path.normpath(probe.folder / Path(model["source"]).expanduser()))
    destination = destination.resolve()
    if weights.is_relative_to(probe.folder) and destination.is_relative_to(probe.folder.parent):
        return os.path.relpath(weights, destination), ""
    return weights.name, "  # Give the path of the model's folder."


def _tokens_read(probe: Probe) -> str:
    reads = probe.reads
    if not probe.reads_conversations:
        return "the text's tokens"
    messages = "the last message" if reads.turn == "last" else "all messages"
    senders = f" from {' or '.join(reads.roles)}" if reads.roles else ""
    return f"the tokens of {messages}{senders}"


def _facts(probe: Probe) -> dict[str, Any]:
    """The rows of the card's table: how the probe was made, and its scores."""
    provenance = shareable(probe.provenance, show_texts=False)
    model = provenance["model"]
    revision = model["revision"] or f"a folder whose files have the digest {model.get('content')}"
    facts = {
        "model": model["source"],
        "revision": revision,
        "precision": model["precision"],
        "layer": f"{probe.layer} of {model['depth']}, where 0 is the input of the first block",
        "representation": f"the {probe.reads.pool} of {_tokens_read(probe)}, before any final norm",
        "method": probe.kind,
        "data set": provenance["data"]["name"],
    }
    if probe.form:
        facts["context"] = probe.form.template
    facts["prompt"] = provenance["prompt"] or provenance["form"]
    if probe.paraphrase and probe.paraphrase.grade:
        facts["grade of the reply"] = str(probe.paraphrase.grade)
    facts["labels"] = ", ".join(probe.labels)
    for name in _CARD_SCORES:
        if probe.scores.get(name) is not None:
            facts[name] = shown(probe.scores, name)
    return facts


def _card(probe: Probe, verdicts: list[str], script: str) -> str:
    facts = _facts(probe)
    table = Table(
        "Scores are on the test part, with 95% intervals",
        pl.DataFrame([*facts.items()], ["what", "value"], orient="row"),
    )
    precision_note = ""
    is_stored_quantised = "stored_format" in probe.provenance["model"]
    if facts["precision"] not in ("float32", "bfloat16") and not is_stored_quantised:
        precision_note = " They leave the model unquantised, so the results will differ a little."
    target = "what the model would answer to the prompt below"
    if probe.is_of_labels:
        target = "the text's numbers" if PREDICTS_NUMBERS in probe.weights else "the text's label"
    thresholds = thresholds_section(probe, probe.detector) if probe.detector else ""
    return (
        "# A linear probe\n\nIt predicts, from a model's representation of a text alone, "
        f"{target}.\n\n{as_markdown(table)}\n{thresholds}## Verdict\n\n"
        + "\n\n".join(verdicts)
        + "\n\n## Applying it\n\n`weight` is labels × width and applies to raw features, as does "
        "`bias`. These lines read the layer through a hook, because the last of transformers' "
        "`hidden_states` is taken after the final norm and would give other answers."
        f"{precision_note}\n\n```python\n{script}```\n"
    )
