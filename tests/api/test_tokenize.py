import pyarrow.parquet as pq

import fs_spark


def test_blocks_with_different_term_ids_are_written_to_one_file(review_table, monkeypatch, tmp_path):
    """Also covers a word and a character n-gram with equal strings and different ids."""
    options = {"ngrams": 1, "char_ngrams": "1-2"}
    expected = fs_spark.cut(review_table["text"], **options)
    monkeypatch.setattr("fs_spark.utils.thresholds.TEXT_SLICE_BYTES", 5_000)
    monkeypatch.setattr("fs_spark.utils.thresholds.MAX_BLOCK_DOCUMENTS", 100)
    fs_spark.tokenize(review_table, tmp_path, partitions=1, **options)
    assert pq.read_table(tmp_path / "tokens.parquet")["tokens"].to_pylist() == expected
