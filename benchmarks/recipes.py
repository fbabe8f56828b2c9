"""How far two recipes' fixed settings decide the study `small`. Run it after the study.

Adam is fitted on the last layer again, shrunk to the middle layer's size. LRE's β is tried past
its range, on training rows alone.
"""

import numpy as np

from relprobe import cells, metrics, probes, store
from relprobe.cells import Cell, Question
from relprobe.head import Head
from relprobe.probes import adam
from relprobe.rows import Rows

BETAS = (10, 20, 50, 100, 1_000)


def shrunk_adam(rows: Rows, middle: int, last: int) -> str:
    size = {
        layer: np.linalg.norm(rows.representations(rows.train, layer)) for layer in (middle, last)
    }
    growth = size[last] / size[middle]
    train, test = (rows.representations(part, last) / growth for part in (rows.train, rows.test))
    training = probes.Training(
        features=train,
        probs=rows.train.probs,
        labels=rows.train.labels,
        n_fit=rows.n_fit,
        seed=0,
        device=None,
        extra={},
    )
    fit = adam.fit(training, adam.Settings(kind="adam"))
    shrunk = metrics.kl_rows(rows.test.probs, adam.predict(fit.weights, test)).mean()
    before, after = (
        store.read_json(Cell(rows.question, "klrp-adam", layer).target)["kl"] for layer in size
    )
    return f"size × {growth:.1f}; KL {before:.3f} middle, {after:.3f} last, {shrunk:.3f} shrunk"


def larger_betas(rows: Rows, middle: int) -> str:
    path = rows.question.path(cells.JACOBIANS, samples=8, reach="middle")
    arrays = store.read_arrays(path)[0]
    head, offset = Head.among(arrays), arrays[f"offset_{middle}"]
    moves = rows.representations(rows.train, middle) @ arrays[f"jacobian_{middle}"].T

    def f1(beta: float) -> float:
        predicted = head(beta * moves + offset).argmax(axis=1)
        return metrics.value(
            metrics.macro_f1(rows.train.probs.argmax(axis=1), predicted), len(moves)
        )

    return "F1(LLM) by β: " + ", ".join(f"{beta}: {f1(beta):.2f}" for beta in BETAS)


if __name__ == "__main__":
    asked = store.read_table(cells.LLM_METRICS.format(study="small")).select(Question._fields)
    for _, paraphrases in asked.group_by("model", "dataset", maintain_order=True):
        main = Rows(Question(*paraphrases.row(0)))
        plain = Rows(main.question._replace(paraphrase="plain"))
        depth = main.provenance["model"]["depth"]
        print(main.question, shrunk_adam(main, depth // 2, depth))
        print(plain.question, larger_betas(plain, depth // 2))
