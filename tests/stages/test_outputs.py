"""What a run of the real Snakemake leaves."""

import os

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tiny
from building import build_targets
from project import ACTIVATIONS, CELL, CELLS, MODEL
from reference import Reference
from scipy import stats

from relprobe.config import Paraphrase
from relprobe.storage import store


def parts(project, folder):
    return pl.concat(map(store.read_table, sorted((project.folder / folder).iterdir())))


def assert_stores_equal_the_reference(project):
    reference = Reference(project.folder / "weights")
    # The reference would obey a control token, so it is asked about the other rows.
    contexts = project.table("results/contexts/d.parquet")
    plain = ~contexts["text"].str.contains("<|", literal=True)
    texts = contexts.filter(plain)["text"]
    activations, answers = (
        parts(project, f) for f in (ACTIVATIONS, f"results/answers/{MODEL}/d/q/chat")
    )
    assert activations["id"].equals(contexts["id"]) and answers["id"].equals(contexts["id"])
    vectors = np.stack(
        [activations.filter(plain)[f"layer_{i}"].to_numpy() for i in range(3)], axis=1
    )
    np.testing.assert_allclose(vectors, reference.activations(texts), atol=1e-3)
    probs, mass = reference.answers(Paraphrase(**project.config["queries"]["q"]["chat"]), texts)
    np.testing.assert_allclose(answers.filter(plain)[:, 1:], np.c_[probs, mass], rtol=1e-3)


def test_the_stores_have_the_promised_columns_and_values(study):
    assert study.table("results/contexts/d.parquet").columns[:4] == ["id", "text", "label", "split"]
    schema = pq.read_schema(study.folder / ACTIVATIONS / "part-0.parquet")
    assert schema.names == ["id", "layer_0", "layer_1", "layer_2"]
    assert (schema.types[1].list_size, schema.types[1].value_type) == (32, pa.float32())
    answers = study.table(f"results/answers/{MODEL}/d/q/chat/part-0.parquet")
    assert answers.columns == ["id", "p_en", "p_fr", "p_de", "label_mass"]
    assert_stores_equal_the_reference(study)


def test_each_row_of_the_metrics_is_the_cell_that_it_names(study):
    table = study.table("results/studies/mine/metrics.parquet")
    assert set(table["method"]) == set(study.config["studies"]["mine"]["methods"])
    assert table.filter(method="lre")["paraphrase"].to_list() == ["chat", "plain"]
    assert table.filter(method="svm")["kl"].is_between(0, 2).all()
    for row in table.iter_rows(named=True):
        cell = study.json(row["target"])
        for name in ("f1_gt", "f1_llm", "kl", "kl_explained", "n_train", "n_test"):
            assert row[name] == cell[name]
        assert (cell["n_train"], cell["n_test"]) == (48, 12)


def test_a_cell_says_what_made_it(study):
    cell = study.json(f"{CELLS}/plain/lre/layer-1.json")
    made = cell["provenance"]
    train = study.table("results/contexts/d.parquet").filter(split="train")
    assert (cell["format"], made["seed"], made["prompt"]) == (3, 0, "{context} It is")
    assert made["answer_tokens"]["en"] == [" English"]
    assert (made["model"]["source"], made["model"]["precision"]) == ("weights", "float32")
    assert len(made["data"]["sha256"]["my texts.csv"]) == 64 and "torch" in made["versions"]
    assert len(set(cell["sample_ids"]) & set(train["id"])) == 8 and 0 <= cell["beta"] <= 10


def test_a_claim_is_the_difference_of_the_two_cells_that_it_names(study):
    table = pl.read_csv(study.folder / "results/studies/mine/tables/claims.csv")
    assert {"random less klrp", "klrp less lre", "klrp, chat less this"} <= set(table["claim"])
    for row in table.iter_rows(named=True):
        first, second = (study.json(row[key])[row["metric"]] for key in ("target", "against"))
        assert row["difference"] == pytest.approx(first - second, abs=1e-9)


def test_a_claims_interval_is_near_a_bootstrap_of_the_stored_predictions(copy_of_study):
    study = copy_of_study
    tiny.save(study.folder / "weights", "llama", depth=2)  # Its losses have light tails.
    study.config["studies"]["mine"] |= {"methods": ["klrp", "random"], "method_layers": {}}
    claims = "results/studies/mine/tables/claims.csv"
    build_targets(study, claims)
    table = pl.read_csv(study.folder / claims)
    (row,) = table.filter(claim="random less klrp", paraphrase="chat").to_dicts()
    answers = study.table(f"results/answers/{MODEL}/d/q/chat/part-0.parquet")
    losses = []
    for key in ("target", "against"):
        with np.load(study.folder / row[key].replace(".json", ".npz")) as stored:
            probs = answers.filter(pl.col("id").is_in(stored["test_ids"]))[:, 1:-1].to_numpy()
            losses.append(stats.entropy(probs, np.exp(stored["test_log_probs"]), axis=1))
    gains = losses[0] - losses[1]
    low, high = stats.bootstrap([gains], np.mean, method="percentile", rng=1).confidence_interval
    # On 12 rows, a percentile bootstrap is too narrow.
    assert row["difference_low"] < low < high < row["difference_high"]
    assert row["difference_high"] - row["difference_low"] < 1.5 * (high - low)


def test_jacobians_of_the_middle_layer_alone_equal_those_of_all_layers(copy_of_study):
    paths = [f"results/jacobians/{MODEL}/d/q/plain/samples-8-{r}.npz" for r in ("middle", "all")]
    copy_of_study.run(paths[1])
    middle, whole = (store.read_arrays(copy_of_study.folder / path)[0] for path in paths)
    assert "jacobian_0" in whole and "jacobian_0" not in middle
    for name in ("jacobian_1", "offset_1", "sample_ids"):
        np.testing.assert_allclose(middle[name], whole[name], atol=1e-6)
    assert not np.allclose(middle["jacobian_1"], whole["jacobian_0"], atol=1e-3)


def test_steering_at_strength_0_gives_the_stored_answers(study):
    for paraphrase in ("chat", "plain"):
        assert study.json(f"{CELLS}/{paraphrase}/steer/layer-1.json")["drift_at_zero"] < 1e-5


def test_the_transfer_matrix_has_the_cells_on_its_diagonal(study):
    table = study.table("results/studies/mine/transfer.parquet")
    assert len(table.filter(method="klrp")) == 2 * 2 * 3
    assert {"svm", "labels", "mass-mean", "klrp-mean", "klrp-adam", "lre"} < set(table["method"])
    for row in table.filter(pl.col("paraphrase") == pl.col("source_paraphrase")).to_dicts():
        cell = study.json(row["probe"])
        for name in ("kl", "kl_low", "f1_llm", "f1_gt", "auroc_llm", "n_test"):
            assert row[name] == pytest.approx(cell[name], abs=1e-9)


def test_transfer_never_tests_on_a_text_that_it_was_trained_on(copy_of_study):
    copy_of_study.config["datasets"]["e"] = {"extends": "d", "limit": 50}
    del copy_of_study.config["queries"]["q"]["chat"]
    study = {"models": [MODEL], "pairs": {"d": ["q"], "e": ["q"]}, "layers": [1]}
    copy_of_study.config["studies"]["mine"] = study
    copy_of_study.run(target := "results/studies/mine/transfer.parquet")
    (row,) = copy_of_study.table(target).filter(source_dataset="d", dataset="e").to_dicts()
    trained, tested = (
        set(copy_of_study.table(f"results/contexts/{name}.parquet").filter(split=part)["text"])
        for name, part in (("d", "train"), ("e", "test"))
    )
    assert (row["n_test"], row["n_seen"]) == (len(tested - trained), len(tested & trained))
    assert row["n_seen"] > 0


def test_a_cell_built_alone_is_exactly_that_of_the_study(study, copy_of_study):
    targets = [
        f"{CELLS}/plain/{method}/layer-1.json" for method in ("random-adam", "svm", "klrp-mean")
    ]
    for target in (*targets, f"results/representations/{MODEL}/d/mean/part-0.parquet"):
        (copy_of_study.folder / target).unlink()
    copy_of_study.run(*targets)
    assert all(copy_of_study.json(target) == study.json(target) for target in targets)


def test_three_shards_give_the_same_cell_and_leave_no_part_behind(study, copy_of_study):
    copy_of_study.config["datasets"]["d"]["shards"] = 3
    copy_of_study.run(CELL)
    assert len(os.listdir(copy_of_study.folder / ACTIVATIONS)) == 3  # noqa: PTH208
    assert_stores_equal_the_reference(copy_of_study)
    assert copy_of_study.json(CELL)["kl"] == pytest.approx(study.json(CELL)["kl"], abs=1e-5)
    copy_of_study.config["datasets"]["d"]["shards"] = 2
    copy_of_study.run(f"{ACTIVATIONS}/part-0.parquet")
    assert [path.name for path in (copy_of_study.folder / ACTIVATIONS).iterdir()] == [
        "part-0.parquet"
    ]


def test_claims_pair_the_rows_that_both_paraphrases_test(copy_of_study):
    copy_of_study.config["queries"]["q"]["plain"]["shots"] = 9
    copy_of_study.config["studies"]["mine"] |= {"methods": ["klrp"], "method_layers": {}}
    copy_of_study.run(target := "results/studies/mine/tables/claims.csv")
    sizes = [
        copy_of_study.json(f"{CELLS}/{paraphrase}/klrp/layer-1.json")["n_test"]
        for paraphrase in ("chat", "plain")
    ]
    assert (
        sizes[0] > sizes[1]
        and len(pl.read_csv(copy_of_study.folder / target).drop_nulls("difference")) == 2
    )


@pytest.mark.slow
def test_a_study_whose_models_are_asked_different_paraphrases_has_its_page(copy_of_study):
    config = copy_of_study.config
    config["models"]["twin"] = {"source": "weights"}
    config["queries"]["other"] = {"plain": config["queries"]["q"]["plain"]}
    config["studies"]["mine"] |= {
        "models": ["twin", MODEL],
        "pairs": {"d": ["q", "other"]},
        "methods": ["klrp", "lre"],
        "method_layers": {},
        "skip": "twin/*/*/plain",
    }
    copy_of_study.run()
    verdicts = pl.read_csv(copy_of_study.folder / "results/studies/mine/verdicts.csv")
    assert verdicts["model"].to_list() == ["twin", *[f"'{MODEL}"] * 3]  # A CSV guards the "=".
    assert verdicts["paraphrase"].to_list() == ["chat", "chat", "plain", "plain"]
    assert not (copy_of_study.folder / "results/answers/twin/d/q/plain").exists()
