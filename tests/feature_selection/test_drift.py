"""The `drift` of select --against."""

import itertools

import numpy as np
import pyarrow as pa
import pytest

import fs_spark

WORDS = {"tokenizer": "whitespace", "ngrams": 1}


def make_corpus(size, seed, shift=0):
    """Draw 20 words for each document from a Zipf distribution. `shift` changes the words after the third rank."""
    ranks = np.random.default_rng(seed).zipf(1.1, (size, 20)) % 50_000
    return pa.table({"text": [" ".join(f"w{rank + shift * (rank > 3)}" for rank in row) for row in ranks.tolist()]})


def get_drift(source, reference, **options):
    return fs_spark.select(source, against=reference, **WORDS | options).metrics.get("drift")


def test_drift_equals_its_definition_by_pairs_of_documents(engine):
    left, right = make_corpus(30, 0), make_corpus(50, 1, shift=7)
    left_sets, right_sets = ([set(text.split()) for text in side["text"].to_pylist()] for side in (left, right))

    def count_mean_overlap(pairs):
        return np.mean([len(first & second) for first, second in pairs])

    within = sum(count_mean_overlap(itertools.combinations(sets, 2)) for sets in (left_sets, right_sets))
    expected = 1 - 2 * count_mean_overlap(itertools.product(left_sets, right_sets)) / within
    assert get_drift(left, right, partitions=3, **engine) == pytest.approx(expected, abs=1e-12)


@pytest.mark.parametrize("size", [40, 4_000])
def test_drift_does_not_depend_on_the_corpus_size(size):
    reference = make_corpus(5_000, 0)
    assert 0 <= get_drift(make_corpus(size, 1), reference) < 0.02
    assert get_drift(make_corpus(size, 1, shift=50_000), reference) == pytest.approx(0.26, abs=0.07)


def test_labels_groups_saved_counts_and_selection_options_do_not_change_drift(tmp_path):
    left, right = (
        corpus.append_column("label", [[["a", "b"], ["a"], []] * 20]).append_column("day", [["x", "y"] * 30])
        for corpus in (make_corpus(60, 0), make_corpus(60, 1, shift=7))
    )
    expected = get_drift(left.select(["text"]), right.select(["text"]))
    (tmp_path / "terms.txt").write_text("w1\nw2\n")
    variants = [{"group_by": "day"}, {"k": 1, "min_df": 9}, {"terms": tmp_path / "terms.txt"}, {"partitions": 5}]
    assert [get_drift(left, right, **options) for options in variants] == [expected] * len(variants)
    counts = fs_spark.count(right.select(["text"]), **WORDS)
    assert get_drift(left, counts) == get_drift(counts, left) == expected


def test_drift_can_be_required_only_where_it_is_measured():
    reference = make_corpus(50, 0)
    with pytest.raises(fs_spark.RequirementError, match="drift is 0"):
        get_drift(make_corpus(50, 1, shift=50_000), reference, require="drift<=0.1")
    with pytest.raises(fs_spark.RequirementError, match="drift could not be measured"):
        get_drift(make_corpus(1, 1), reference, require="drift<=0.1")
    with pytest.raises(fs_spark.UserError, match="there is no against"):
        get_drift(reference, None, require="drift<=0.1")
