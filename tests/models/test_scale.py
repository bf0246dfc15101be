"""Large-corpus training code paths, run on small corpora by lowering their thresholds."""

import io
import random
from collections import Counter

import numpy as np
import pyarrow as pa
import pytest
from sklearn.svm import LinearSVC

import fs_spark
from fs_spark.counting.corpus import NgramSketch
from fs_spark.models.objective import DISTRIBUTED_TOLERANCE, TOLERANCE
from fs_spark.text.analyzer import Analyzer
from tests.models.logistic_oracle import LogisticOracle
from tests.support import make_table


def load_arrays(run):
    with run.opened() as directory:
        return np.load(io.BytesIO(directory.get_file("model.npz").read()))


@pytest.mark.parametrize("distributed", [False, True])
@pytest.mark.parametrize(
    ("classifier", "oracle", "loss"),
    [
        ("svm", LinearSVC(C=2, tol=1e-9, dual=False), lambda margin: np.maximum(1 - margin, 0) ** 2),
        ("logistic", LogisticOracle(cost=2), lambda margin: np.logaddexp(0, -margin)),
    ],
)
def test_each_solver_minimizes_the_weighted_objective(classifier, oracle, loss, distributed, review_table):
    weights = np.random.default_rng(0).uniform(0.2, 3, len(review_table))
    corpus = review_table.append_column("trust", pa.array(weights))
    options = {"cost": 2, "ngrams": 1, "weight_col": "trust", "partitions": 3}
    model = fs_spark.train(corpus, classifier=classifier, distributed=distributed, **options)
    rows = model.transform(corpus["text"])
    signs = np.where(np.array(corpus["label"]) == "pos", 1, -1)

    def compute_objective(coefficients, intercept):
        penalty = (coefficients @ coefficients + intercept * intercept) / 2
        return penalty + 2 * weights @ loss(signs * (rows @ coefficients + intercept))

    oracle.fit(rows, signs, weights)
    tolerance = DISTRIBUTED_TOLERANCE if distributed else TOLERANCE
    actual = compute_objective(load_arrays(model)["fitted.coefficients"][1], load_arrays(model)["fitted.intercepts"][1])
    assert actual == pytest.approx(compute_objective(oracle.coef_[0], oracle.intercept_[0]), rel=tolerance)


def test_the_distributed_solver_agrees_with_the_driver_solver(topics, engine, monkeypatch):
    expected = fs_spark.train(topics).predict(topics["text"])
    monkeypatch.setattr("fs_spark.utils.thresholds.MAX_DRIVER_FIT_BYTES", 0)
    monkeypatch.setattr("fs_spark.models.fitting._fit_on_driver", None)
    monkeypatch.setattr("fs_spark.engine.spark.SparkDataset.prepare_for_iteration", lambda dataset, _: dataset)
    actual = fs_spark.train(topics, partitions=2, **engine).predict(topics["text"])
    assert np.mean(np.array(expected) == actual) >= 0.995


@pytest.mark.parametrize("distributed", [False, True])
def test_non_convergence_is_reported(distributed, topics, monkeypatch):
    monkeypatch.setattr("fs_spark.models.dual_solver.MAX_EPOCHS", 1)
    monkeypatch.setattr("fs_spark.models.primal_solver.MAX_PASSES", 2)
    assert "did not converge" in repr(fs_spark.train(topics, distributed=distributed))


@pytest.mark.parametrize("options", [{}, {"method": "chi", "aggregate": "max"}, {"split_col": "split"}])
@pytest.mark.parametrize("candidates_per_feature", [1, 20])
def test_pruning_rare_ngrams_does_not_change_the_features(
    options, candidates_per_feature, review_table, engine, monkeypatch
):
    corpus = review_table.append_column("split", pa.array(["train", "train", "test"] * 200))
    expected = fs_spark.train(corpus, k=60, **options)
    min_dfs = []
    drop_rare_ngrams = NgramSketch.drop_rare_ngrams

    def record_min_df(sketch, min_df):
        min_dfs.append(min_df)
        return drop_rare_ngrams(sketch, min_df)

    monkeypatch.setattr("fs_spark.utils.thresholds.MIN_SKETCHED_BYTES", 0)
    monkeypatch.setattr("fs_spark.feature_selection.ngram_selection._CANDIDATES_PER_FEATURE", candidates_per_feature)
    monkeypatch.setattr(NgramSketch, "drop_rare_ngrams", record_min_df)
    run = fs_spark.train(corpus, k=60, partitions=2, **options, **engine)
    assert (run.features, "vocabulary" in run.manifest["findings"]) == (expected.features, False)
    assert len(min_dfs) > (candidates_per_feature == 1)  # Too high a min_df estimate causes a retry.


@pytest.mark.parametrize("options", [{}, {"ngrams": "1-3", "stopwords": "zh"}, {"char_ngrams": "2-5"}])
def test_feature_lookup_gives_the_same_vectors_as_full_tokenization(options, review_table, monkeypatch):
    term_options = options or {"ngrams": "1-2", "char_ngrams": "1-3", "keep_punctuation": True}
    with monkeypatch.context() as patch:
        patch.setattr("fs_spark.counting.corpus.FeatureLookup", None)  # A small corpus keeps all its n-grams.
        expected = fs_spark.vectorize(review_table, k=3_000, **term_options)
    monkeypatch.setattr("fs_spark.utils.thresholds.MIN_SKETCHED_BYTES", 0)
    for actual in (
        fs_spark.vectorize(review_table, features=expected).to_scipy(),
        expected.transform(review_table["text"]),
    ):
        assert abs(actual - expected.to_scipy()).max() < 1e-12 < actual.sum()


def test_sparse_coefficients_predict_and_explain_like_dense_coefficients(topics, monkeypatch):
    dense = fs_spark.train(topics, weighting="ltc")
    for module in ("training_data", "linear"):
        monkeypatch.setattr(f"fs_spark.models.{module}.MAX_DENSE_COEFFICIENTS", 0)
    sparse = fs_spark.train(topics)
    assert (load_arrays(sparse)["scales"].shape[0], "fitted.coefficients" in load_arrays(sparse)) == (1, False)
    expected, actual = (fs_spark.predict(topics, model=model, explain=1).predictions for model in (dense, sparse))
    assert expected["prediction"] == actual["prediction"]
    assert np.mean(np.array(expected["terms"].to_pylist()) == actual["terms"].to_pylist()) > 0.95


def test_round_robin_selects_k_terms_when_class_rankings_overlap():
    rng = random.Random(0)
    shared_terms = [f"s{index}" for index in range(300)]
    rows = [(str(label), " ".join(rng.sample(shared_terms, 290))) for label in range(12) for _ in range(3)]
    corpus = make_table([*rows, *[("other", "x y")] * 200])
    options = {"method": "cc", "aggregate": "round-robin"}
    all_terms = fs_spark.select(corpus, k=10_000, **options).terms()
    assert fs_spark.select(corpus, k=250, **options).terms() == all_terms[:250]


def test_a_sample_depends_only_on_the_seed_and_has_no_duplicates(topics):
    from fs_spark.counting.block_builder import build_blocks
    from fs_spark.counting.sampling import sample_documents
    from fs_spark.documents.batch import DocumentBatch
    from fs_spark.documents.labels import Labels
    from fs_spark.engine import make_local_dataset
    from fs_spark.readers.input_splits import InMemorySplit
    from fs_spark.text.settings import TermOptions, TermSettings

    texts = topics["text"].to_pylist() + topics["text"].to_pylist()[:30] * 50

    def sample_hashes(seed, partition_count):
        batches = [pa.array(texts[start::partition_count], pa.large_string()) for start in range(partition_count)]
        splits = make_local_dataset(
            *(InMemorySplit([DocumentBatch(batch, Labels.make_unlabelled(len(batch)))]) for batch in batches)
        )
        blocks = splits.flat_map(lambda split: build_blocks(split, TermSettings(TermOptions()), True, False, Analyzer))
        return sample_documents(blocks, len(texts), 100, seed).hashes.tolist()

    assert (
        sample_hashes(1, partition_count=1)
        == sample_hashes(1, partition_count=3)
        != sample_hashes(2, partition_count=1)
    )
    assert len(set(sample_hashes(1, partition_count=3))) == 100


def test_weights_must_be_numbers_and_a_zero_drops_its_row(topics):
    def add_weights(values):
        return topics.append_column("w", pa.array(values * 180))

    assert fs_spark.train(add_weights([0, 1.5]), weight_col="w").manifest["dropped"] == {"weight 0": 180}
    for invalid_weights in ([-1, 1], [None, 1], ["high", "1"]):
        with pytest.raises(fs_spark.UserError, match='weight_col="w" holds'):
            fs_spark.train(add_weights(invalid_weights), weight_col="w")


def test_evaluate_gives_the_same_results_on_a_corpus_too_large_to_broadcast(topics, engine, monkeypatch):
    options = {"method": "chi", "k": [5, 20], "folds": 2, "partitions": 2}
    expected = fs_spark.evaluate(topics, **options).results
    monkeypatch.setattr("fs_spark.utils.thresholds.MAX_BROADCAST_ENTRIES", 0)
    assert fs_spark.evaluate(topics, **options, **engine).results == expected


def test_test_rows_need_no_weight_and_dedupe_keeps_the_maximum_weight(topics):
    weights = pa.array([None if split == "test" else 1 for split in topics["split"].to_pylist()])
    assert "on 90 documents" in repr(
        fs_spark.train(topics.append_column("w", weights), weight_col="w", split_col="split")
    )
    copies = pa.concat_tables([topics, topics[:50]]).append_column("w", pa.array([1] * 360 + [50] * 50))
    class_weights = Counter(topics["label"].to_pylist()[50:] + topics["label"].to_pylist()[:50] * 50)
    expected = np.log([class_weights[label] / class_weights.total() for label in "abc"])
    for rows in (copies, copies[::-1]):
        model = fs_spark.train(rows, weight_col="w", dedupe=True, classifier="nb")
        assert load_arrays(model)["fitted.intercepts"] == pytest.approx(expected)


@pytest.mark.parametrize("classifier", ["svm", "logistic", "nb"])
@pytest.mark.parametrize("scale", [1 / 600, 1e6])
def test_only_the_ratios_of_weights_matter_by_default(classifier, scale, review_table):
    weights = np.random.default_rng(0).uniform(0.2, 3, len(review_table))
    expected, actual = (
        fs_spark.train(
            review_table.append_column("w", pa.array(weights * factor)), weight_col="w", classifier=classifier, ngrams=1
        ).predict_proba(review_table["text"])
        for factor in (1, scale)
    )
    assert actual == pytest.approx(expected, abs=0.01)
