"""The `relprobe` command. Studies themselves are run by `snakemake`."""

import argparse
import shlex
import shutil
import sys
from importlib.metadata import version
from pathlib import Path

from relprobe.config import shipped_folder
from relprobe.errors import FAILED, InputError, listing
from relprobe.plan.reference import reference

PROFILES = ("profiles/default/config.yaml", "profiles/slurm/config.yaml")


def init(folder: Path) -> None:
    """Make a working folder. If any of its files exists, nothing is written."""
    package = Path(__file__).parent
    sources = {
        "Snakefile": package / "example" / "Snakefile",
        "config.yaml": package / "example" / "config.yaml",
        "reviews.csv": package / "contexts" / "starter" / "reviews.csv",
        **{name: shipped_folder() / name for name in PROFILES},
    }
    if taken := [name for name in (*sources, "slurm") if _stands(folder / name)]:
        raise InputError(f"{folder} already has {listing(taken)}. Nothing was written.")
    for name, source in sources.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, folder / name)
    (folder / "slurm").symlink_to("profiles/slurm")  # `--profile slurm` does not look in profiles/.


def _stands(path: Path) -> bool:
    return path.exists() or path.is_symlink()


def main() -> None:
    parser = argparse.ArgumentParser("relprobe", description=__doc__)
    parser.add_argument("--version", action="version", version=version("relprobe"))
    commands = parser.add_subparsers(dest="command", required=True)
    making = commands.add_parser("init", help="make a working folder with a commented example")
    making.add_argument("folder", type=Path, metavar="DIR")
    commands.add_parser("reference", help="print every key of the config")
    arguments = parser.parse_args()
    if arguments.command == "reference":
        print(reference(), end="")
        return
    try:
        init(arguments.folder)
    except (InputError, OSError) as error:
        sys.exit(f"{FAILED}{error}")
    print(
        f"Made {arguments.folder}. Next:\n\n  cd {shlex.quote(str(arguments.folder))}\n"
        "  snakemake -j4         # the study `quick`\n"
        "  snakemake -j4 mine    # the example in config.yaml, to edit into your own"
    )
