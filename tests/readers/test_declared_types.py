"""A column keeps the type that its schema or table log declares."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import fs_spark

ROWS = {"text": ["t0", "t1", "t2"], "label": ["a", "b", "a"]}
BYTES = [b"\xff\x89", b"", None]


def read_column(source, name, **options):
    return fs_spark.tokenize(source, tokenizer="whitespace", keep=name, **options).to_arrow()[name].to_pylist()


def write_delta(path, columns, **options):
    pytest.importorskip("deltalake").write_deltalake(path, pa.table(ROWS | columns), **options)


@pytest.mark.parametrize(
    ("values", "where", "expected"),
    [
        (["1.10", "1.2", "2.5"], "ver!=1.1", ["1.10", "1.2", "2.5"]),
        (["1.10", "1.2", "2.5"], ["ver=1.1", "ver=1.2"], ["1.2"]),
        (["007", "008", "010"], ["ver=7", "ver=008"], ["008"]),
        ([7, 8, None], "ver=007", [7]),
        ([7, 8, None], "ver=", [None]),
    ],
)
def test_delta_partition_has_the_type_in_the_log(values, where, expected, tmp_path):
    write_delta(tmp_path, {"ver": values}, partition_by=["ver"])
    assert read_column(tmp_path, "ver", where=where) == expected


def test_delta_struct_field_is_null_in_older_files(tmp_path):
    write_delta(tmp_path, {"s": [{"a": "x"}] * 3})
    write_delta(tmp_path, {"s": [{"a": "x", "b": "new"}] * 3}, mode="append", schema_mode="merge")
    assert sorted(read_column(tmp_path, "s.b"), key=str) == [None] * 3 + ["new"] * 3
    tokens = fs_spark.tokenize(tmp_path, text_col="s.b").tokens["tokens"].to_pylist()
    assert sorted(tokens) == [[]] * 3 + [["new"]] * 3


@pytest.mark.parametrize("data_type", [pa.large_binary(), pa.binary_view()], ids=str)
def test_keep_preserves_bytes_and_nulls(data_type, tmp_path):
    column = pa.array(BYTES, data_type)
    table = pa.table(ROWS | {"x": column, "s": pa.StructArray.from_arrays([column], ["x"])})
    pq.write_table(table, tmp_path / "a.parquet")
    for source in (table, tmp_path / "a.parquet"):
        assert read_column(source, "x") == read_column(source, "s.x") == BYTES


def test_keep_preserves_bytes_in_a_rewritten_delta_file(tmp_path):
    write_delta(tmp_path, {"x": BYTES})
    pytest.importorskip("deltalake").DeltaTable(tmp_path).delete("text = 't1'")
    assert read_column(tmp_path, "x") == [BYTES[0], None]


def write_class_labels(path, names, is_list=False):
    feature = {"_type": "ClassLabel", "names": names}
    features = {"label": {"_type": "Sequence", "feature": feature} if is_list else feature}
    table = pa.table(ROWS | {"label": [[0], [1], [0]] if is_list else [0, 1, 0]})
    pq.write_table(table.replace_schema_metadata({"huggingface": json.dumps({"info": {"features": features}})}), path)
    return path


@pytest.mark.parametrize("is_list", [False, True])
@pytest.mark.parametrize("where", ["label!=1", "label!=-1", "label=0"])
def test_class_index_in_where_is_rejected_with_the_names(where, is_list, tmp_path):
    with pytest.raises(fs_spark.UserError, match="neg, pos"):
        read_column(write_class_labels(tmp_path / "a.parquet", ["neg", "pos"], is_list), "label", where=where)


def test_integer_that_is_a_class_name_is_compared(tmp_path):
    assert read_column(write_class_labels(tmp_path / "a.parquet", ["1", "2"]), "label", where="label!=1") == ["2"]
