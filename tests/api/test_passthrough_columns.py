import datetime
import decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import fs_spark
from tests.support import write_file


@pytest.fixture(scope="module")
def orders(topics):
    extra_columns = {
        "id": pa.array(range(1_000, 1_360), pa.int32()),
        "day": [datetime.date(2020, 1, 1 + index % 28) if index % 7 else None for index in range(360)],
        "price": [decimal.Decimal(index) / 100 for index in range(360)],
        "score": [[index] for index in range(360)],
    }
    return pa.table(topics.to_pydict() | extra_columns)


@pytest.mark.parametrize("job", ["predict", "cluster", "keywords", "tokenize", "vectorize"])
def test_passthrough_columns_preserve_types_and_row_alignment(job, orders):
    options = {"predict": {"model": fs_spark.train(orders)}, "cluster": {"clusters": 3}}.get(job, {})
    actual = getattr(fs_spark, job)(orders, keep="id,day,price,score", partitions=3, dedupe=True, **options).to_arrow()
    score_column = "input_score" if job in ("predict", "keywords") else "score"
    expected = orders.take([row_id - 1_000 for row_id in actual["id"].to_pylist()])
    assert len(set(actual["id"].to_pylist())) == 360
    assert actual.select(["id", "day", "price"]) == expected.select(["id", "day", "price"])
    assert actual[score_column].to_pylist() == expected["score"].to_pylist()


def test_dataframe_columns_are_passed_through(orders, spark):
    frame = spark.createDataFrame(orders.select(["text", "id", "day"]).to_pylist()[1:6])
    assert fs_spark.tokenize(frame, keep="day").tokens["day"].to_pylist() == orders["day"].to_pylist()[1:6]


def test_text_file_columns_are_strings_and_parquet_columns_use_the_first_file_type(tmp_path):
    csv_path = write_file(tmp_path, "rows.csv", "text,code\ngood,007\n")
    assert fs_spark.tokenize(csv_path, keep="code").tokens["code"].to_pylist() == ["007"]
    jsonl_path = write_file(tmp_path, "rows.jsonl", '{"text": "good", "seen": ["a", "b"]}')
    assert fs_spark.tokenize(jsonl_path, keep="seen").tokens["seen"].to_pylist() == ['["a", "b"]']
    (tmp_path / "parts").mkdir()
    for name, columns in {"a": {"code": [1]}, "b": {"code": pa.array([2], pa.int8())}}.items():
        pq.write_table(pa.table({"text": ["good"]} | columns), tmp_path / f"parts/{name}.parquet")
    assert fs_spark.tokenize(tmp_path / "parts", keep="code").tokens["code"].to_pylist() == [1, 2]
    pq.write_table(pa.table({"text": ["good"], "code": ["x"]}), tmp_path / "parts/d.parquet")
    with pytest.raises(fs_spark.UserError, match='keep="code"'):
        fs_spark.tokenize(tmp_path / "parts", keep="code")


INSTANT = datetime.datetime(2023, 11, 14, 22, 13, 20, 123456, datetime.UTC)
# Each column's value, and the value that is read back.
UNSUPPORTED_VALUES = {
    "time": (pa.scalar(datetime.time(1, 2, 3), pa.time32("s")), "01:02:03"),
    "float16": (pa.array([1.5]).cast(pa.float16())[0], 1.5),
    "uint8": (pa.scalar(255, pa.uint8()), 255),
    "uint32": (pa.scalar(2**32 - 1, pa.uint32()), 2**32 - 1),
    "uint64": (pa.scalar(2**64 - 1, pa.uint64()), 2**64 - 1),
    "duration": (pa.scalar(2, pa.duration("s")), 2_000_000),
    "fixed_binary": (pa.scalar(b"\xff\x00", pa.binary(2)), b"\xff\x00"),
    "uuid": (pa.array([b"0123456789abcdef"], pa.uuid())[0], b"0123456789abcdef"),
    "nanoseconds": (pa.scalar(1700000000123456789, pa.timestamp("ns", "Asia/Shanghai")), INSTANT),
    "naive": (pa.scalar(1700000000123456789, pa.timestamp("ns")), INSTANT.replace(tzinfo=None)),
    "date64": (pa.scalar(INSTANT.date(), pa.date64()), INSTANT.date()),
    "decimal256": (pa.scalar(decimal.Decimal(10**40), pa.decimal256(50)), str(10**40)),
    "null": (pa.scalar(None), None),
}


def create_unsupported_table():
    """Return two rows with each unsupported type at the top level and nested, and the expected first row."""
    columns = {}
    expected = {}
    for name, (scalar, value) in UNSUPPORTED_VALUES.items():
        values = pa.concat_arrays([pa.repeat(scalar, 1), pa.nulls(1, scalar.type)])
        structs = pa.StructArray.from_arrays([values, pa.array([1, 2])], ["x", "X"])
        columns[name] = values
        columns[f"{name}_structs"] = pa.LargeListArray.from_arrays([0, 1, 2], structs)
        columns[f"{name}_map"] = pa.MapArray.from_arrays([0, 1, 2], pa.array(["k", "k"]), values)
        columns[f"{name}_vector"] = pa.FixedSizeListArray.from_arrays(values, 1)
        expected |= {name: value, f"{name}_structs": [{"x": value, "X_2": 1}]}
        expected |= {f"{name}_map": [("k", value)], f"{name}_vector": [value]}
    return pa.table({"text": ["a", "b"], **columns}), expected


@pytest.mark.parametrize("job", ["tokenize", "keywords"])
def test_unsupported_types_are_converted_at_every_depth(job):
    source, expected = create_unsupported_table()
    run = getattr(fs_spark, job)(source, keep=list(expected), labels=False, partitions=2)
    assert expected in run.to_arrow().select(list(expected)).to_pylist()


def test_spark_reads_every_passthrough_type_from_every_output(spark, mounted_directory, tmp_path):
    source, expected = create_unsupported_table()
    options = {"keep": list(expected), "labels": False}
    fs_spark.tokenize(source, tmp_path / "run", out_table="kept_types", **options)
    fs_spark.tokenize(source, "viewfs://test/data/kept_types", **options)
    frames = [
        spark.read.parquet(str(path / "tokens.parquet"))
        for path in (tmp_path / "run", mounted_directory / "kept_types")
    ]
    frames.append(spark.table("kept_types"))
    rows = [frame.select(*expected).orderBy("uint8", ascending=False).collect() for frame in frames]
    assert rows[0] == rows[1] == rows[2]
    assert frames[0].dtypes == frames[1].dtypes == frames[2].dtypes
    assert (rows[0][0].time, rows[0][0].uint64, rows[0][0].float16_vector) == ("01:02:03", 2**64 - 1, [1.5])
    spark.sql("drop table kept_types")


def test_a_type_with_no_conversion_is_rejected():
    with pytest.raises(fs_spark.UserError, match=r'"empty" has the type struct<>.* keep\b'):
        fs_spark.tokenize(pa.table({"text": ["a"], "empty": [{}]}), keep="empty", labels=False)


def test_output_column_names_are_unique_ignoring_case():
    texts = ["good fine", "bad poor", "odd plain"] * 10
    model = fs_spark.train({"text": texts, "label": ["Pos", "pos", "pos_2"] * 10}, label_case="keep")
    table = fs_spark.predict({"text": ["bad poor"]}, model=model, probabilities=True).predictions
    assert table.column_names[-3:] == ["probability_Pos", "probability_pos_3", "probability_pos_2"]
    assert table["probability_pos_3"] == table["probability"]


def test_a_struct_of_string_views_is_filtered_and_passed_through():
    meta = pa.array([{"tag": "x"}, {"tag": "y"}], pa.struct({"tag": pa.string_view()}))
    run = fs_spark.tokenize(pa.table({"text": ["a", "b"], "meta": meta}), where="meta.tag=y", keep="meta", labels=False)
    assert run.tokens["meta"].to_pylist() == [{"tag": "y"}]
