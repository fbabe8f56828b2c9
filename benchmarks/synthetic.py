"""Synthetic activations and answers for timing fits, where a real model would take days.

As in a real layer, the spectrum follows a power law, features differ in scale and mean, and rows
cluster by label. The answers come from a network with a hidden layer, so no linear probe is exact.
`bend` scales that layer's part: at 1 a probe explains nearly all, and at 5 two thirds.
"""

from contextlib import chdir
from pathlib import Path

import numpy as np
from scipy.special import softmax

_LATENT_WIDTH = 512
_HIDDEN_WIDTH = 64
_CHUNK_ROWS = 1_024


class Layer:
    """One layer's activations, and the answers to each paraphrase. `k` is the number of answers."""

    def __init__(self, rows, width=4_096, k=20, bend=5, paraphrases=1):
        self.rows = rows
        self.width = width
        self.k = k
        self.bend = bend
        self.probs = {f"p{i}": np.empty((rows, k), np.float32) for i in range(paraphrases)}
        self._rng = np.random.default_rng(0)
        self.labels = self._rng.integers(k, size=rows)
        self.names = [f"a{i}" for i in range(k)]

    def _normal(self, *shape):
        return self._rng.standard_normal(shape, np.float32)

    def _random_network(self):
        """The weights of the hidden layer and of the output layer."""
        hidden = self._normal(_LATENT_WIDTH, _HIDDEN_WIDTH) / np.float32(_LATENT_WIDTH**0.5)
        output = self._normal(_HIDDEN_WIDTH, self.k) / _HIDDEN_WIDTH**0.5
        return hidden, output

    def chunks(self):
        """Yield the activations in arrays of rows × 1 × width, and fill in `probs` for each."""
        centres = 0.3 * self._normal(self.k, _LATENT_WIDTH)
        decay = np.arange(1, _LATENT_WIDTH + 1, dtype=np.float32) ** -0.5
        mixing = decay[:, None] * self._normal(_LATENT_WIDTH, self.width) / np.linalg.norm(decay)
        scale = np.exp(0.5 * self._normal(self.width))
        mean = self._normal(self.width)
        networks = [self._random_network() for _ in self.probs]
        for start in range(0, self.rows, _CHUNK_ROWS):
            chunk = slice(start, start + _CHUNK_ROWS)
            labels = self.labels[chunk]
            latent = centres[labels] + self._normal(len(labels), _LATENT_WIDTH)
            for probs, (hidden, output) in zip(self.probs.values(), networks, strict=True):
                linear_part = 0.25 * latent @ centres.T
                nonlinear_part = self.bend * np.abs(latent @ hidden) @ output
                probs[chunk] = softmax(linear_part + nonlinear_part, axis=1)
            features = latent @ mixing + 0.3 * self._normal(len(labels), self.width)
            features = features * scale + mean
            yield features[:, None]

    def texts(self):
        import polars as pl  # gpu.py uses this module, and must run without polars.

        ids = np.arange(self.rows)
        labels = [self.names[label] for label in self.labels]
        return pl.DataFrame({"id": ids, "text": ids.astype(str), "label": labels, "group": ids})

    def write_vectors(self, store, path, *stamp):
        store.write_vectors(path, np.arange(self.rows), ["layer_1"], self.chunks(), *stamp)

    def targets(self, methods):
        return [
            f"results/cells/m/d/q/{paraphrase}/{method}/layer-1.json"
            for paraphrase in self.probs
            for method in methods
        ]

    def write(self, folder):
        """Write a working folder in which only the cells are missing, and return its config."""
        from relprobe.config import load_config
        from relprobe.jobs.runner import build
        from relprobe.jobs.targets import stage_of
        from relprobe.plan.grid import Grid
        from relprobe.scoring.scores import Answered, Scored
        from relprobe.storage import receipts, store

        paraphrases = {name: {"prompt": name, "answers": self.names} for name in self.probs}
        config = {
            "models": {"m": {"source": ".", "depth": 1, "width": self.width}},
            "datasets": {"d": {"files": ["d.csv"], "label": "label"}},
            "queries": {"q": paraphrases},
        }
        with chdir(folder):
            Path("config.json").write_text("{}")
            Path("model.safetensors").touch()
            self.texts().write_csv("d.csv")
            grid = Grid(load_config((), config))
            for target in ("models/m.json", "texts/d.parquet", "contexts/d.parquet"):
                build(stage_of(grid, f"results/{target}"))
            activations = stage_of(grid, "results/activations/m/d/part-0.parquet")
            provenance = {"model": {"depth": 1, "width": self.width}, "shards": 1}
            self.write_vectors(store, activations.target, provenance, activations.lineage)
            written = [activations]
            for name, probs in self.probs.items():
                answers = stage_of(grid, f"results/answers/m/d/q/{name}/part-0.parquet")
                mass = probs.sum(axis=1)
                answers.write(Answered({"labels": self.names}, Scored(probs, mass, mass)), None)
                written.append(answers)
            for stage in written:
                receipts.issue(stage.target, stage.lineage)
        return config
