"""A working folder that commit 21d08f9 made (format 1): a tiny Llama, and every method.

The archive leaves out the logs, Snakemake's records and the pictures.
"""

import json
import tarfile

import numpy as np
import polars as pl
import pytest
from project import ROOT

import relprobe
from relprobe import metrics


@pytest.fixture
def released(tmp_path):
    with tarfile.open(ROOT / "tests/releases/format-1.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path


def test_it_opens_whole_through_the_api(released):
    table = relprobe.load_metrics("mine", released)
    assert table["method"].n_unique() == 13
    for row in table.filter(~pl.col("method").is_in(["steer", "erase"])).iter_rows(named=True):
        contexts, features = relprobe.load_activations("m", "d", row["layer"] or 0, released)
        labels, probs = relprobe.load_answers("m", "d", "q", row["paraphrase"], released)
        test, probe = contexts["split"] == "test", relprobe.load_probe(row["target"], released)
        found = probe.apply(contexts["text"].filter(test)).select("^p_.*$").to_numpy()
        assert probe.labels == labels
        if row["layer"] is not None:
            np.testing.assert_allclose(probe.predict(features[test]), found, atol=1e-4)
        if row["kl"] is not None:
            kl = metrics.kl_rows(probs[test], np.log(found)).mean()
            assert kl == pytest.approx(row["kl"], rel=1e-3)
        assert json.loads((released / row["target"]).read_bytes())["format"] == 1
