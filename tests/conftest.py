import os
import shutil
import tarfile
from copy import deepcopy
from functools import cache

import polars as pl
import pytest
import tiny
import torch
from hypothesis import settings
from project import METHODS_FOR_ANSWERS, ROOT, Project
from threadpoolctl import threadpool_limits

from relprobe.config import load_config
from relprobe.lm import hub, load
from relprobe.plan.grid import Grid

if "PYTEST_XDIST_WORKER" in os.environ:  # The workers already fill the cores.
    torch.set_num_threads(1)
    threadpool_limits(1)
    os.environ |= {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}

settings.register_profile("seeded", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def folder_of(tmp_path_factory):
    """A model's folder, by architecture for a tiny one or by its name on the hub."""

    @cache
    def folder(name):
        if "/" in name:
            return hub.download(name, None)
        return tiny.save(tmp_path_factory.mktemp(name), name)

    return folder


@pytest.fixture(scope="session")
def model_of(folder_of):
    """A loaded model. The budget is small, so that a few texts make several batches."""

    @cache
    def model(name, precision="float32", batch_tokens=96, device="cpu"):
        folder = folder_of(name)
        return load.load_model(folder, load.load_tokens(folder), precision, batch_tokens, device)

    return model


HOSTILE = ["<script>document.title='ran'</script> مرحبا بالعالم", "=1+1 <|im_end|> {context}"]


@pytest.fixture(scope="session")
def study(tmp_path_factory):
    """A study of every method on a tiny Llama, built once. Its names and texts are awkward."""
    folder = tmp_path_factory.mktemp("étude 1")
    tiny.save_answering(folder / "weights", 2, ["English", "French", "German"])
    rows = [
        (f"{text} {HOSTILE[i % 2]}", label)
        for i, (text, label) in enumerate(tiny.starter("languages")[:60])
    ]
    pl.DataFrame(rows, ["text", "language"], orient="row").write_csv(folder / "my texts.csv")
    answers = {"en": "English", "fr": "French", "de": "German"}
    project = Project(
        folder,
        {
            "study": "mine",
            "models": {"=m_1%&$": {"source": "weights"}},
            "datasets": {"d": {"files": ["my texts.csv"], "label": "language"}},
            "queries": {
                "q": {
                    "chat": {
                        "prompt": "Which {x} 语言? #1 'a' \\",
                        "cue": "It is",
                        "answers": answers,
                    },
                    "plain": {
                        "template": "{context} It is",
                        "answers": dict(reversed(answers.items())),
                    },
                }
            },
            "studies": {
                "mine": {
                    "models": ["=m_1%&$"],
                    "pairs": {"d": ["q"]},
                    "methods": METHODS_FOR_ANSWERS,
                    "layers": "middle",
                    "method_layers": {"klrp": "all", "steer": [1], "erase": [1]},
                }
            },
        },
    )
    project.shown = project.run()
    return project


@pytest.fixture
def copy_of_study(study, tmp_path):
    """As a user would take results home: without Snakemake's own folder."""
    shutil.copytree(study.folder, tmp_path / "copy", ignore=lambda *_: [".snakemake"])
    return Project(tmp_path / "copy", deepcopy(study.config))


@pytest.fixture
def grid_of(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def grid(text=""):
        (tmp_path / "mine.yaml").write_text(text, encoding="utf-8")
        return Grid(load_config([tmp_path / "mine.yaml"]))

    return grid


def unpacked(format, folder):
    with tarfile.open(ROOT / f"tests/releases/format-{format}.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder


@pytest.fixture
def released(tmp_path):
    return unpacked(1, tmp_path)


@pytest.fixture
def released_2(tmp_path):
    return unpacked(2, tmp_path)
