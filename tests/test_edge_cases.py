"""Unusual weights, corpora and output directories."""

import shutil

import pyarrow as pa
import pytest

import fs_spark


@pytest.mark.parametrize("scale", [1, 1e-46])
def test_class_priors_follow_the_document_weights(scale, review_table):
    weights = [scale * (9 if label == "neg" else 1) for label in review_table["label"].to_pylist()]
    model = fs_spark.train(review_table.append_column("weight", pa.array(weights)), weight_col="weight", ngrams=1)
    assert model.predict_proba([""])[0] == pytest.approx([0.9, 0.1])


def test_a_discriminant_with_no_variance_within_classes_is_rejected():
    with pytest.raises(fs_spark.UserError, match="differ within a class"):
        fs_spark.train({"label": list("abab"), "text": ["x y", "z w"] * 2}, project="discriminant")


def test_a_run_is_never_written_inside_a_table_of_another(review_file, tmp_path):
    fs_spark.select(review_file, tmp_path / "run")
    with pytest.raises(fs_spark.UserError, match="inside a table"):
        fs_spark.tokenize(review_file, tmp_path / "run/features.parquet/tokens")


def test_a_run_with_an_added_part_is_not_reused(review_file, tmp_path):
    fs_spark.select(review_file, tmp_path)
    shutil.copy(tmp_path / "features.parquet/part-000000.parquet", tmp_path / "features.parquet/part-9.parquet")
    with pytest.raises(fs_spark.UserError, match="did not write"):
        fs_spark.select(review_file, tmp_path, reuse=True, overwrite=True)
