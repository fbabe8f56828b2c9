"""Downloading a file by its checksum."""

from pathlib import Path

from relprobe.config import File
from relprobe.contexts.locate import locate
from relprobe.errors import InputError


def fetch(file: File, data_dir: str) -> Path:
    """The file's path, after a download if it is not there. One that is there is left as it is."""
    path = locate(file, data_dir)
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
