import math
from collections import Counter

import pyarrow as pa
import pytest

import fs_spark
from fs_spark.scores import SCORES
from tests.support import make_table, tokenize_with_jieba

ONE_PASS_METHODS = [name for name, score in SCORES.items() if not score.document_statistic]


def test_counts_equal_jieba_and_counter(reviews, review_file, engine):
    expected = {}
    for label, text in reviews:
        term_counts = Counter(tokenize_with_jieba(text))
        for term, tf in term_counts.items():
            density = tf / (term_counts.total() + len(term_counts))
            sums = {
                "docs": 1,
                "tf": tf,
                "tf_squared": tf * tf,
                "tf_log": tf * math.log(tf),
                "share": tf / term_counts.total(),
                "density": density,
                "density_squared": density * density,
            }
            expected.setdefault((term, label), Counter()).update(sums)
    run = fs_spark.count(review_file, partitions=3, **engine)
    rows = run.counts.to_pylist()
    units = run.manifest["findings"]["units"]
    assert len(rows) == len(expected)
    for row in rows:
        assert {name: row[name] * unit for name, unit in units.items()} == pytest.approx(
            dict(expected[row["term"], row["label"]]), abs=1e-5
        )


def test_small_blocks_and_early_compaction_do_not_change_features(review_table, monkeypatch):
    expected = fs_spark.select(review_table, method=ONE_PASS_METHODS).features
    monkeypatch.setattr("fs_spark.utils.thresholds.TEXT_SLICE_BYTES", 2_000)
    monkeypatch.setattr("fs_spark.utils.thresholds.MAX_BLOCK_ENTRIES", 500)
    monkeypatch.setattr("fs_spark.utils.thresholds.MIN_COMPACTION_PAIRS", 0)
    monkeypatch.setattr("fs_spark.utils.thresholds.SCORE_TILE_CELLS", 400)
    assert fs_spark.select(review_table, method=ONE_PASS_METHODS).features == expected


def test_merged_counts_give_exactly_the_features_of_one_pass(review_table, tmp_path, engine):
    sorted_table = review_table.sort_by("label")  # so that the first run has one class only
    runs = [
        fs_spark.count(part, tmp_path / str(index), ngrams="1-2")
        for index, part in enumerate([sorted_table[:200], sorted_table[200:]])
    ]
    expected = fs_spark.select(review_table, method=ONE_PASS_METHODS, ngrams="1-2")
    for merged in (runs, fs_spark.count(runs, **engine)):
        run = fs_spark.select(merged, method=ONE_PASS_METHODS, **engine)
        assert (run.features, run.manifest["classes"]) == (expected.features, expected.manifest["classes"])


def test_saved_multi_label_counts_give_the_same_features():
    corpus = pa.table({"label": [["a", "b"], ["a"], ["b", "c"], ["c"]], "text": ["x y", "x", "x z z", "z"]})
    options = {"method": "chi,ig,df,tf", "min_df": 1}
    expected = fs_spark.select(corpus, **options).features
    assert fs_spark.select(fs_spark.count(corpus), **options).features == expected
    assert {row["term"]: row["df"] for row in expected.to_pylist()} == {"x": 3, "y": 1, "z": 2}


def test_merging_runs_with_different_term_options_names_the_option(tmp_path):
    corpus = make_table([("a", "x"), ("b", "y")])
    with pytest.raises(fs_spark.UserError, match=r"ngrams is \(1, 1\) and \(1, 2\)"):
        fs_spark.select([fs_spark.count(corpus), fs_spark.count(corpus, ngrams="1-2")])
    with pytest.raises(fs_spark.UserError, match="stopwords has other words"):
        fs_spark.select([fs_spark.count(corpus), fs_spark.count(corpus, stopwords="en")])
    with pytest.raises(fs_spark.UserError, match="stem=True does not apply"):
        fs_spark.select(fs_spark.count(corpus), stem=True)


def test_unlabeled_counts_support_only_unsupervised_methods():
    counts = fs_spark.count(pa.table({"text": ["x y", "x"]}))
    assert fs_spark.select(counts, method="df").terms() == ["x"]
    with pytest.raises(fs_spark.UserError, match="2 documents with no label"):
        fs_spark.select(counts)
