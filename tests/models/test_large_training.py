"""Candidates from a sample, folds by hash, and the distributed solver's passes, with their sizes scaled down."""

import numpy as np
import pyarrow.compute as pc
import pytest
from sklearn.svm import LinearSVC

import fs_spark
from fs_spark.counting import corpus as corpus_module
from fs_spark.counting.document_block import DocTermCounts
from fs_spark.counting.packed_counts import PackedCounts
from fs_spark.models import primal_solver
from fs_spark.models.objective import DISTRIBUTED_TOLERANCE
from tests.support import make_table

OPTIONS = {"ngrams": "1-2", "tokenizer": "whitespace", "k": 100}


def generate_rows(count, seed=0, class_count=3):
    """Each class prefers its own tenth of a Zipfian vocabulary."""
    rng = np.random.default_rng(seed)
    words = np.arange(2_000)
    rows = []
    for label in range(class_count):
        frequencies = np.where(words % 10 == label, 3.0, 1.0) / (words + 5)
        texts = rng.choice(words, (count // class_count, 30), p=frequencies / frequencies.sum())
        rows += [(f"c{label}", " ".join(f"w{word}" for word in text)) for text in texts]
    return rows


@pytest.fixture
def candidate_counts(monkeypatch):
    """Samples about a fifth of 3,000 generated texts. The list gets the number of candidates of each sample."""
    counts = []
    persist_terms = corpus_module.TokenizedCorpus.persist_terms

    def record_count(corpus, keys):
        counts.append(len(keys))
        return persist_terms(corpus, keys)

    monkeypatch.setattr(corpus_module.TokenizedCorpus, "persist_terms", record_count)
    monkeypatch.setattr("fs_spark.utils.thresholds.MIN_SKETCHED_BYTES", 0)
    monkeypatch.setattr("fs_spark.counting.stratified_sample.SAMPLE_BYTES", 80_000)
    monkeypatch.setattr("fs_spark.counting.stratified_sample.MIN_SAMPLE_TEXTS", 10)
    monkeypatch.setattr("fs_spark.feature_selection.candidates._MIN_CANDIDATES", 0)
    return counts


def test_features_from_a_sample_have_exact_counts_and_ignore_partitioning(candidate_counts, engine):
    rows = generate_rows(3_000)
    run = fs_spark.train(make_table(rows), partitions=1, **OPTIONS)
    reordered = fs_spark.train(make_table(rows[::-1]), partitions=3, **OPTIONS, **engine)
    assert 250 < candidate_counts[0] == candidate_counts[1] <= 300
    assert reordered.features == run.features
    assert reordered.manifest["findings"]["scoring"] == run.manifest["findings"]["scoring"]

    exact = fs_spark.select(make_table(rows), method="cc", aggregate="round-robin", **OPTIONS | {"k": 100_000})
    assert len(set(run.terms()) & set(exact.terms()[:100])) >= 70
    exact_dfs = dict(zip(*exact.features.select(["term", "df"]).to_pydict().values(), strict=True))
    assert run.features["df"].to_pylist() == [exact_dfs[term] for term in run.terms()]


def test_the_sample_has_small_classes_and_classes_of_few_distinct_texts(candidate_counts):
    rare_rows = [("rare", f"lighthouse keeper w{index}") for index in range(3)]
    template_rows = [("spam", "cheap pills"), ("spam", "wire transfer")] * 3_000
    run = fs_spark.train(make_table(generate_rows(3_000) + rare_rows + template_rows), **OPTIONS)
    assert candidate_counts
    assert {"lighthouse keeper", "cheap pills", "wire transfer"} <= set(run.terms())


def test_a_corpus_that_is_large_only_by_its_copies_is_not_sampled(candidate_counts):
    fs_spark.train(make_table(generate_rows(300) * 10), **OPTIONS)
    assert not candidate_counts


def test_held_out_labels_do_not_choose_a_folds_candidates(candidate_counts, monkeypatch):
    """With random labels, candidates that were selected with the held-out ones would score well above chance."""
    monkeypatch.setattr("fs_spark.counting.stratified_sample._MAX_FRACTION", 10)
    monkeypatch.setattr("fs_spark.counting.stratified_sample.SAMPLE_BYTES", 500_000)
    monkeypatch.setattr("fs_spark.feature_selection.candidates._CANDIDATES_PER_FEATURE", 1)
    defaults = {"method": "chi", "ngrams": "1-2", "k": 500}
    monkeypatch.setattr("fs_spark.training.evaluation.get_training_defaults", lambda _: defaults)
    monkeypatch.setattr("fs_spark.training.evaluation.has_scaled_k", lambda _: False)
    labels = np.random.default_rng(1).choice(["a", "b"], 1_500).tolist()
    table = make_table(list(zip(labels, (text for _, text in generate_rows(1_500, class_count=1)), strict=True)))
    results = fs_spark.evaluate(table, method="df", k=5, folds=3).results.to_pylist()
    assert candidate_counts[0] > 500
    assert np.mean([row["accuracy"] for row in results if row["method"] == "recipe"]) < 0.55


def test_folds_by_hash_test_every_text_once_except_frequent_ones(engine, monkeypatch):
    monkeypatch.setattr("fs_spark.training.folds.MAX_STRATIFIED_DOCUMENTS", 0)
    monkeypatch.setattr("fs_spark.training.folds.Folds.from_hashes", None)
    rows = generate_rows(900) + [("c0", "the same text")] * 100
    options = {"method": "chi", "k": 50, "folds": 3, "classifier": "nb", "recipe": False}
    run = fs_spark.evaluate(make_table(rows), partitions=1, **options)
    assert "on 900 documents" in repr(run)
    assert fs_spark.evaluate(make_table(rows[::-1]), partitions=3, **options, **engine).results == run.results


@pytest.mark.parametrize("classifier", ["svm", "logistic"])
def test_the_distributed_solver_needs_few_passes(classifier, monkeypatch):
    table = make_table(generate_rows(6_000))
    options = OPTIONS | {"k": 2_000, "classifier": classifier}
    test_texts = [text for _, text in generate_rows(3_000, seed=1)]
    expected = fs_spark.train(table, **options).predict(test_texts)
    pass_counts = []
    minimize_losses = primal_solver.minimize_losses

    def count_passes(blocks, *arguments):
        minimize_losses(blocks.map(lambda item: pass_counts.append(1) or item), *arguments)

    monkeypatch.setattr("fs_spark.models.distributed_fit.minimize_losses", count_passes)
    actual = fs_spark.train(table, distributed=True, partitions=1, **options).predict(test_texts)
    assert 2 < len(pass_counts) <= 15
    assert np.mean(np.array(actual) == expected) >= 0.995


def test_settings_that_share_passes_match_separate_exact_fits(monkeypatch):
    table = make_table(generate_rows(3_000))
    options = {
        "method": "chi,df",
        "k": [20, 300],
        "cost": [0.1, 1],
        "weighting": "nb,bm25",
        "folds": 2,
        "recipe": False,
    }
    expected = fs_spark.evaluate(table, **options).results
    monkeypatch.setattr("fs_spark.utils.thresholds.MAX_BROADCAST_ENTRIES", 0)
    actual = fs_spark.evaluate(table, **options).results
    setting_columns = ["method", "k", "weighting", "cost", "fold", "features"]
    assert actual.select(setting_columns) == expected.select(setting_columns)
    np.testing.assert_allclose(actual["accuracy"], expected["accuracy"], atol=0.01)


def test_counts_are_packed_only_if_they_fit():
    doc_terms = DocTermCounts(
        np.array([0, 2]), np.array([5, 2**20 - 1], np.uint32), np.array([2**12 - 1, 1], np.uint32)
    )
    unpacked = PackedCounts.from_counts(doc_terms, 2**20 - 1).unpack()
    assert [array.tolist() for array in unpacked] == [array.tolist() for array in doc_terms]
    assert PackedCounts.from_counts(doc_terms, 2**20) is None


@pytest.mark.parametrize("min_df", [60, 0.05])
def test_a_high_min_df_gives_as_many_features_as_exact_selection(min_df, candidate_counts):
    table = make_table(generate_rows(3_000))
    exact = fs_spark.select(table, method="cc", aggregate="round-robin", min_df=min_df, **OPTIONS)
    assert len(fs_spark.train(table, min_df=min_df, **OPTIONS).features) == len(exact.features) > 50


def test_an_ill_conditioned_problem_is_not_stopped_early():
    table = make_table(generate_rows(1_000, class_count=2))
    run = fs_spark.train(table, tokenizer="whitespace", ngrams=1, weighting="tfidf", cost=0.1, distributed=True)
    rows, signs = run.transform(table["text"]), np.where(np.array(table["label"]) == "c1", 1, -1)
    oracle = LinearSVC(C=0.1, tol=1e-10, dual=False).fit(rows, signs)
    terms = run.coefficients.filter(pc.field("label") == "c1")["coefficient"].to_numpy()

    def compute_objective(intercept, coefficients):
        slack = np.maximum(1 - signs * (rows @ coefficients + intercept), 0)
        return (coefficients @ coefficients + intercept**2) / 2 + 0.1 * slack @ slack

    expected = compute_objective(oracle.intercept_[0], oracle.coef_[0])
    assert compute_objective(terms[0], terms[1:]) == pytest.approx(expected, rel=DISTRIBUTED_TOLERANCE)
