"""The examples in the guide for contributors work as they stand."""

import re
import shutil

import polars as pl
import yaml
from project import ROOT


def test_the_probe_that_the_docs_add_appears_in_the_table_and_the_report(copy_of_study, tmp_path):
    page = (ROOT / "docs/architecture.md").read_text("utf-8")
    code, line = (
        re.search(f"```{kind}\n(.*?)```", page, re.DOTALL)[1] for kind in ("python", "yaml")
    )
    shutil.copytree(ROOT / "src", tmp_path / "src")
    shutil.copy(ROOT / "config.yaml", tmp_path)
    (tmp_path / "src/relprobe/probes/centroid.py").write_text(code)
    copy_of_study.config["methods"] = yaml.safe_load(line)
    copy_of_study.config["studies"]["mine"]["methods"] = ["centroid"]
    copy_of_study.run(env={"PYTHONPATH": str(tmp_path / "src")})
    folder = copy_of_study.folder / "results/studies/mine"
    assert pl.read_csv(folder / "tables/table-2.csv")["method"].to_list() == ["centroid"] * 2
    assert "</svg> centroid" in (folder / "report.html").read_text("utf-8")
