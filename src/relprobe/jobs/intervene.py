"""The jobs that change the residual stream while the model is asked the query."""

from typing import Any

import numpy as np

from relprobe import metrics, probes, store
from relprobe.cells import Cell
from relprobe.config import Steer
from relprobe.jobs import Spec, question_of
from relprobe.jobs.session import Session
from relprobe.lm import erase, steer
from relprobe.lm.answers import Scorer
from relprobe.probes import klrp
from relprobe.rows import Rows
from relprobe.scores import PROBE_METRICS, Answered, probe_statistics


class _Intervention(Session):
    def __init__(self, spec: Spec) -> None:
        super().__init__(spec)
        self.layer = int(spec["layer"])
        self.cell = Cell(question_of(spec), spec["method"], self.layer)
        self.rows = Rows(self.cell.question)
        self._prompter = self.prompter(
            self.cell.question, spec["wording"], self.rows.table["label"]
        )
        self.scorer = Scorer(self.model, self._prompter.answers)

    def asked(self, rows: Answered) -> steer.Asked:
        texts = self.rows.texts(rows)
        spans = [self._prompter.span(text) for text in texts]
        if self.spec["settings"]["tokens"] == "last":
            spans = [span[-1:] for span in spans]
        return steer.Asked(rows, [self._prompter.encode(text) for text in texts], spans)

    def steer(self, settings: Steer) -> dict[str, Any]:
        train, seed = self.rows.train, self.spec["seed"]
        features = self.rows.representations(train, self.layer)
        means = {
            int(answer): features[train.likeliest == answer].mean(axis=0, dtype=np.float64)
            for answer in np.unique(train.likeliest)
        }
        if len(means) < 2:
            note = "The model gives one answer on all training rows, so there is none to aim at."
            return {"flip_rate": None, "flip_rate_random": None, "label_mass": None, "note": note}
        probe = Cell(self.cell.question, "klrp", self.layer).probe
        weight = store.read_arrays(probe, ["weight"])[0]["weight"]
        tuning = train[np.random.default_rng(seed).permutation(len(train))[: settings.tuning_rows]]
        parts = self.asked(tuning), self.asked(self.rows.test)
        strengths, title = settings.strengths, self.cell.target
        return steer.steer(self.scorer, self.layer, weight, means, *parts, strengths, seed, title)

    def erase(self) -> dict[str, Any]:
        rows, seed = self.rows, self.spec["seed"]
        train, test = self.asked(rows.train), self.asked(rows.test)
        seen, unseen = (erase.in_prompt(self.model, part, self.layer) for part in (train, test))
        erasers, rank = erase.erasers(seen, rows.train.probs, seed)

        readable = {}
        stages = {"_before": np.asarray} | {f"_after{end}": e for end, e in erasers.items()}
        for end, change in stages.items():
            training = probes.Training(
                change(seen), rows.train.probs, rows.train.labels, rows.n_fit
            )
            weights = klrp.fit(training, klrp.Settings(kind="klrp")).weights
            fresh = probe_statistics(
                rows.test, klrp.predict(weights, change(unseen)), rows.log_constant
            )
            readable[f"kl_explained{end}"] = fresh["kl_explained"]
        moved = erase.movement(self.scorer, self.layer, erasers, test)
        return moved | metrics.estimates(readable, rows.test.groups) | {"rank": rank}


def cell(spec: Spec) -> None:
    job, settings = _Intervention(spec), spec["settings"]
    found = job.steer(Steer(**settings)) if settings["kind"] == "steer" else job.erase()
    sizes = {"n_train": len(job.rows.train), "n_test": len(job.rows.test)}
    provenance = job.rows.provenance | {
        "seed": spec["seed"],
        "settings": settings,
        "layer": job.layer,
    }
    store.write_json(job.cell.target, dict.fromkeys(PROBE_METRICS) | found | sizes, provenance)
