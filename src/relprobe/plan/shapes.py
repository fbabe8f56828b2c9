"""A model's depth and size: from the config, or read once and remembered."""

import hashlib
import json
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from relprobe import cells
from relprobe.config import Model
from relprobe.errors import FAILED, InputError


class Shape(NamedTuple):
    depth: int
    width: int
    billions: float


def identity(model: Model) -> dict[str, object]:
    """What tells these weights from others. A folder is known by its files' sizes and times."""
    folder = Path(model.source).expanduser()
    files = [path for path in sorted(folder.glob("*")) if path.is_file()]
    stamps = [(path.name, path.stat().st_size, int(path.stat().st_mtime)) for path in files]
    return {"source": model.source, "revision": model.revision, "files": stamps}


def shape(model: Model) -> Shape:
    """Where the config gives only a depth, the size is that of a typical model so deep."""
    if model.depth:
        width = model.width or 128 * model.depth
        return Shape(model.depth, width, model.billions or 14 * model.depth * width**2 / 1e9)
    key = hashlib.sha256(json.dumps(identity(model)).encode()).hexdigest()[:16]
    path = Path(cells.SHAPE.format(key=key))
    if not path.exists():
        # In a process of its own, because only transformers knows each config's key for the depth.
        spec = json.dumps({"source": model.source, "revision": model.revision, "key": key})
        command = [sys.executable, "-m", "relprobe.jobs", "fetch.shape", spec]
        done = subprocess.run(command, capture_output=True, text=True)
        if done.returncode:
            raise InputError(done.stderr.strip().rpartition(FAILED)[2])
    remembered = json.loads(path.read_bytes())
    return Shape(*(remembered[name] for name in Shape._fields))
