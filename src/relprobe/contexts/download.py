"""Downloading a file by its checksum."""

import shutil
from pathlib import Path

from relprobe.config import File
from relprobe.contexts.locate import HUB, locate
from relprobe.errors import InputError
from relprobe.stamps import atomically


def fetch(file: File, data_dir: str) -> Path:
    """The file's path, after a download if it is not there. One that is there is left as it is."""
    path = locate(file, data_dir)
    if file.path.startswith(HUB) and not path.is_file():
        _from_hub(file.path, path)
    if path.is_file() or not file.url:
        return path
    import pooch

    pooch.get_logger().setLevel("WARNING")
    advice = f"Try again, or put the file at {path} yourself."
    try:
        # pooch writes to a temporary file, and moves it only once the checksum agrees.
        pooch.retrieve(file.url, f"sha256:{file.sha256}", fname=path.name, path=path.parent)
    except ValueError as error:
        raise InputError(f"The download of {file.url} was refused: {error} {advice}") from None
    except OSError as error:  # The errors of requests are of this kind too.
        raise InputError(f"Could not download {file.url} to {path}: {error}. {advice}") from None
    return path


def _from_hub(address: str, path: Path) -> None:
    from huggingface_hub import hf_hub_download

    parts = address.removeprefix(HUB).split("/", 3)
    if len(parts) < 4 or parts[0] != "datasets" or "*" in address or ".." in address.split("/"):
        raise InputError(f"{address}: name one file, as `hf://datasets/OWNER/NAME/PATH`.")
    name, _, revision = parts[2].partition("@")
    try:
        cached = hf_hub_download(
            f"{parts[1]}/{name}", parts[3], repo_type="dataset", revision=revision or None
        )
    except Exception as error:  # Its HTTP library's errors share no kind with its own.
        raise InputError(
            f"Could not download {address} ({type(error).__name__}: {error}). Check the name, "
            f"run `hf auth login` if it is gated, or put the file at {path} yourself."
        ) from None
    with atomically(path) as partial:
        shutil.copyfile(cached, partial)
