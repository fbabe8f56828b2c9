"""The `relprobe` command. Studies themselves are run by `snakemake`."""

import argparse
import shlex
import sys
from collections.abc import Callable, Iterable
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

import relprobe
from relprobe.api.scaffold import init
from relprobe.config import Config, Dataset, Paraphrase, Reading, load_config, validated
from relprobe.errors import FAILED, InputError, look_up
from relprobe.jobs.failure import explain
from relprobe.plan.reference import meanings, reference

if TYPE_CHECKING:
    import polars as pl

# The keys of a data set that `ask` and `label` take as flags.
_READING_KEYS = ("text", "context", "messages", "tools", "fields", *Reading.model_fields)


def _path(text: str) -> Path:
    return Path(text).expanduser()


def _flags_that_are_set(args: argparse.Namespace, keys: Iterable[str]) -> dict[str, Any]:
    flags = vars(args)
    return {key: flags[key] for key in keys if flags[key] is not None}


def _init(args: argparse.Namespace) -> None:
    init(args.folder)
    print(
        f"Made {args.folder}. Next:\n\n  cd {shlex.quote(str(args.folder))}\n"
        "  snakemake -j4         # the study `quick`\n"
        "  snakemake -j4 mine    # the example in config.yaml, to edit into your own"
    )


def _reference(_args: argparse.Namespace) -> None:
    print(reference(), end="")


def _ask(args: argparse.Namespace) -> None:
    from relprobe.api.asking import try_all

    config_files = args.configfile
    if not config_files:
        local_config = Path("config.yaml")
        config_files = [local_config] if local_config.exists() else []
    config = load_config(config_files)
    paraphrases = _paraphrases_to_try(args, config)
    table = _texts_to_try(args, config, paraphrases.values())
    model = config.models.get(args.model, args.model)
    print(try_all(model, table, paraphrases, args.rows))


def _answers_by_label(items: list[str]) -> dict[str, str]:
    """Parse items of the form `LABEL=ANSWER`, or `ANSWER` for an answer that is its own label."""
    answers = {}
    for item in items:
        label, equals_sign, answer = item.partition("=")
        answers[label] = answer if equals_sign else label
    return answers


def _generation_keys(args: argparse.Namespace) -> dict[str, Any]:
    """A paraphrase's `generate` and `grade`, where the flags give them."""
    keys: dict[str, Any] = {}
    if generate := _flags_that_are_set(args, ("max_tokens", "thinking", "samples", "temperature")):
        keys["generate"] = generate
    if args.grade:
        name, equals_sign, setting = args.grade.partition("=")
        keys["grade"] = {name: setting} if equals_sign else name
    return keys


def _paraphrases_to_try(args: argparse.Namespace, config: Config) -> dict[str, Paraphrase]:
    """The paraphrases of `--query`, then one for each prompt and cue, and for each template."""
    paraphrases: dict[str, Paraphrase] = {}
    if args.query:
        paraphrases |= look_up("query", args.query, config.queries)

    answers = _answers_by_label(args.answers or [])
    shared_keys = {"answers": answers or None, "scoring": args.scoring, "shots": args.shots}
    shared_keys |= _generation_keys(args)
    cues = args.cue or [""]
    wordings = [{"prompt": prompt, "cue": cue} for prompt in args.prompt for cue in cues]
    cues_of_templates = cues if args.max_tokens else [""]
    wordings += [
        {"template": template, "cue": cue}
        for template in args.template
        for cue in cues_of_templates
    ]
    for number, wording in enumerate(wordings, 1):
        paraphrases[f"wording {number}"] = validated(Paraphrase, shared_keys | wording)

    may_have_labels = args.label or args.texts in config.datasets
    lacks_answers = wordings and not answers and not may_have_labels and not args.grade
    if not paraphrases or lacks_answers:
        raise InputError("Give --prompt or --template, with --answers; or a --query of the config.")
    return paraphrases


def _texts_to_try(
    args: argparse.Namespace, config: Config, paraphrases: Iterable[Paraphrase]
) -> "pl.DataFrame":
    """The rows of the file, or of the config's data set, that `args.texts` names."""
    from relprobe.data.download import checksum, fetch
    from relprobe.data.items import check_declared
    from relprobe.data.split import split
    from relprobe.data.texts import read_all, texts_from

    is_in_config = args.texts in config.datasets and not _path(args.texts).is_file()
    if is_in_config:
        entry = config.datasets[args.texts].model_dump(exclude_unset=True)
    else:
        entry = {"files": [args.texts]}
    dataset = validated(Dataset, entry | _flags_that_are_set(args, [*_READING_KEYS, "label"]))

    for file in dataset.files:
        checksum(file, config.data_dir)  # This raises a helpful error if the file is missing.
    paths = [fetch(file, config.data_dir) for file in dataset.files]
    templates = [dataset.context or "", *(paraphrase.wording for paraphrase in paraphrases)]
    for template in templates:
        for file, path in zip(dataset.files, paths, strict=True):
            check_declared(template, dataset, file, path)

    rows = read_all(dataset, paths)
    if is_in_config:
        # The rows are split, since a wording must not be chosen on the rows that will test it.
        texts, _ = texts_from(rows, dataset)
        return split(texts, config.seed)
    return rows.table.with_columns(rows.table["label"].replace("", None))


def _label(args: argparse.Namespace) -> None:
    summary = relprobe.label(
        args.texts,
        args.probe,
        args.output,
        agreement=args.agreement,
        folder=args.folder,
        seed=args.seed,
        check=args.check,
        force=args.force,
        **_flags_that_are_set(args, _READING_KEYS),
    )
    print(f"{summary['text']}\nWrote {args.output}.")


def _export(args: argparse.Namespace) -> None:
    relprobe.export(args.cell, args.destination, args.folder)
    print(f"Wrote probe.safetensors and README.md to {args.destination}.")


def _add_ask_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", help="a model's name in the config or on the hub, or a folder")
    parser.add_argument("texts", help="a file, or the name of a data set in the config")
    parser.add_argument(
        "--prompt", action="append", default=[], help="a chat prompt; may be repeated"
    )
    parser.add_argument("--cue", action="append", help="the start of the reply; may be repeated")
    parser.add_argument(
        "--template", action="append", default=[], help="plain text with {context}; may be repeated"
    )
    parser.add_argument(
        "--answers",
        nargs="+",
        metavar="[LABEL=]ANSWER",
        help="the possible answers (default: the labels)",
    )
    parser.add_argument("--query", help="try every paraphrase of this query in the config")
    parser.add_argument("--scoring", choices=("first", "sequence"), default="first")
    parser.add_argument(
        "--shots", type=int, default=0, help="the number of worked examples to draw"
    )
    parser.add_argument("--max-tokens", type=int, help="generate replies of up to this length")
    parser.add_argument(
        "--grade", metavar="NAME[=SETTING]", help="contains, exact, number or pattern=REGEX"
    )
    parser.add_argument("--thinking", action="store_const", const=True, help="let the model think")
    parser.add_argument("--samples", type=int, help="the number of replies to each text")
    parser.add_argument("--temperature", type=float, help="sample the replies (default: greedy)")
    parser.add_argument("--label", help="the column of true answers")
    parser.add_argument(
        "--rows", type=int, default=50, help="the number of texts to try (default: 50)"
    )
    parser.add_argument("--configfile", nargs="+", type=_path)


def _add_label_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("texts", help="a file in any format that a data set can have")
    parser.add_argument(
        "--probe",
        action="append",
        required=True,
        metavar="CELL",
        help="the target path of a probe's cell; may be repeated",
    )
    parser.add_argument("--output", required=True, help="a .parquet or .csv file")
    parser.add_argument(
        "--agreement",
        type=float,
        help="the fraction of answers that must match the model's own, such as 0.95",
    )
    parser.add_argument(
        "--no-check",
        dest="check",
        action="store_false",
        help="do not first compare the probes with the model on a sample",
    )
    parser.add_argument("--force", action="store_true", help="replace an existing output")
    parser.add_argument(
        "--seed", type=int, default=0, help="the seed of the sample that the model answers"
    )


def _add_folder_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--folder", default=".", help="the working folder, which holds `results`")


def _add_reading_arguments(parser: argparse.ArgumentParser, help_by_key: dict[str, str]) -> None:
    group = parser.add_argument_group("reading the file")
    for key in _READING_KEYS:
        flags = [f"--{key.replace('_', '-')}"]
        if "_" in key:
            flags.append(f"--{key}")
        group.add_argument(*flags, nargs="+" if key == "fields" else None, help=help_by_key[key])


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("relprobe", description=__doc__)
    parser.add_argument("--version", action="version", version=version("relprobe"))
    commands = parser.add_subparsers(dest="command", required=True)
    dataset_help = meanings(Dataset)

    def add_command(
        name: str, run: Callable[[argparse.Namespace], None], description: str
    ) -> argparse.ArgumentParser:
        subparser = commands.add_parser(name, help=description, description=description)
        subparser.set_defaults(run=run)
        return subparser

    init_parser = add_command("init", _init, "make a working folder with a commented example")
    init_parser.add_argument("folder", type=_path, metavar="DIR")

    add_command("reference", _reference, "print every key of the config")

    ask_parser = add_command("ask", _ask, "try wordings on a few texts")
    _add_ask_arguments(ask_parser)
    _add_reading_arguments(ask_parser, dataset_help)

    label_parser = add_command("label", _label, "label a file of texts with fitted probes")
    _add_label_arguments(label_parser)
    _add_folder_argument(label_parser)
    _add_reading_arguments(label_parser, dataset_help)

    export_parser = add_command(
        "export", _export, "write a linear probe as safetensors, with a model card"
    )
    export_parser.add_argument("cell", metavar="CELL")
    export_parser.add_argument("destination", metavar="FOLDER")
    _add_folder_argument(export_parser)
    return parser


def main() -> None:
    args = _parser().parse_args()
    try:
        args.run(args)
    except Exception as error:
        sys.exit(f"{FAILED}{explain(error)}")
