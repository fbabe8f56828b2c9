"""Fetching a model, so that every job can load the same commit without a network."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from huggingface_hub import errors, snapshot_download

from relprobe.errors import InputError

DESCRIPTION = ["*.json", "*.txt", "*.model", "*.jinja", "*.tiktoken"]
_OTHER_FORMATS = ["*/*", "consolidated*"]


def snapshot(source: str, revision: str | None, patterns: list[str], **options: Any) -> Path:
    """The folder with a model's files that match the patterns, downloaded if need be."""
    if Path(source).expanduser().is_dir():
        return Path(source).expanduser()
    try:
        folder = snapshot_download(
            source,
            revision=revision,
            allow_patterns=patterns,
            ignore_patterns=_OTHER_FORMATS,
            **options,
        )
    except errors.GatedRepoError:
        raise InputError(
            f"{source} is gated. Ask for access at https://huggingface.co/{source}, then run "
            "`hf auth login` or set HF_TOKEN."
        ) from None
    except errors.RevisionNotFoundError:
        raise InputError(f"{source} has no `revision` {revision}.") from None
    except (errors.RepositoryNotFoundError, errors.HFValidationError):
        raise InputError(
            f"`{source}` is neither a folder nor a model on the hub. If it is private, run "
            "`hf auth login` or set HF_TOKEN."
        ) from None
    except OSError as error:
        command = f"hf download {source}" + (f" --revision {revision}" if revision else "")
        raise InputError(
            f"{source} is not in the model cache and could not be downloaded: {error}\n"
            f"Check the name, and run `{command}` where there is a network and HF_HUB_OFFLINE is "
            f"not set. A gated model needs HF_TOKEN, and access from "
            f"https://huggingface.co/{source}."
        ) from None
    return Path(folder)


def download(source: str, revision: str | None, **options: Any) -> Path:
    """The folder with a model's description and one form of its weights."""
    for weights in ("*.safetensors", "pytorch_model*.bin"):
        folder = snapshot(source, revision, [*DESCRIPTION, weights], **options)
        if any(folder.glob(weights)):
            return folder
    raise InputError(f"{source} holds no weights in a form that transformers loads.")


def fetch(source: str, revision: str | None) -> str | None:
    """Fill the cache, and return the commit. A folder has none."""
    folder = download(source, revision)
    return None if folder == Path(source).expanduser() else folder.name


def folder_of(source: str, commit: str | None) -> Path:
    """A fetched model's folder. The hub is asked only if the cache has lost it."""
    with suppress(InputError):
        return download(source, commit, local_files_only=True)
    return download(source, commit)
