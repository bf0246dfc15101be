import datetime
import decimal
import gzip
import json

import deltalake
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import fs_spark
from fs_spark.curation.kept_rows import RowSelection
from tests.support import write_file


@pytest.fixture(scope="module")
def keep_all(topics):
    model = fs_spark.train(topics, ngrams=1)
    return lambda *arguments, **options: fs_spark.filter(
        *arguments, model=model, target_class="a", threshold=0, **options
    )


def read_lines(directory):
    parts = sorted((directory / "documents").iterdir())
    return {part.name: gzip.decompress(part.read_bytes()).splitlines() for part in parts}


def test_json_records_are_copied_byte_for_byte_and_shard_for_shard(keep_all, tmp_path):
    first_lines = [b'{"text": "a1 \\u597d", "n": 1.50, "big": 123456789012345678901234567890 }', b'{"text":"b1"}']
    second_lines = [b'{"extra":{"deep":[1,null,"x"]},"text":"c1"}', b"{ }"]
    write_file(tmp_path, "in/first.jsonl", b"\xef\xbb\xbf" + b"\r\n\r\n".join(first_lines))
    write_file(tmp_path, "in/second.jsonl.gz", gzip.compress(b"\n{broken\n\xef\xbb\xbf".join(second_lines)))
    run = keep_all(tmp_path / "in", tmp_path / "run", skip_bad_rows=True)
    parts = read_lines(tmp_path / "run")
    assert list(parts) == ["part-000000-000-first.jsonl.gz", "part-000001-000-second.jsonl.gz"]
    for lines, expected_lines in zip(parts.values(), [first_lines, second_lines], strict=True):
        assert [line.rpartition(b'"probability"')[0].rstrip(b",") + b"}" for line in lines] == expected_lines
        assert all(0 < json.loads(line)["probability"] < 1 for line in lines)
    assert run.manifest["dropped"] == {"bad row": 1, "empty row": 1}


def test_a_small_shard_is_not_divided_between_tasks(keep_all, topics, tmp_path, monkeypatch):
    monkeypatch.setattr("fs_spark.utils.thresholds.MIN_SPLIT_BYTES", 1_000)
    monkeypatch.setattr("fs_spark.engine.local.count_usable_cores", lambda: 4)
    for name in "xyz":
        write_file(tmp_path, f"in/{name}.jsonl", "".join(f"{json.dumps(row)}\n" for row in topics.to_pylist()))
    keep_all(tmp_path / "in", tmp_path / "run")
    assert list(map(len, read_lines(tmp_path / "run").values())) == [360] * 3


def test_a_batch_of_wide_rows_with_short_texts_stays_small(keep_all, tmp_path, monkeypatch):
    monkeypatch.setattr("fs_spark.utils.thresholds.BATCH_BYTES", 20_000)
    batch_sizes = []
    to_table = RowSelection.to_table
    monkeypatch.setattr(
        RowSelection, "to_table", lambda rows: batch_sizes.append(len(rows.keep_mask)) or to_table(rows)
    )
    keep_all(write_file(tmp_path, "a.jsonl", f'{{"text":"a1","html":"{"x" * 1_000}"}}\n' * 100))
    assert (sum(batch_sizes), max(batch_sizes)) == (100, 20)


def test_the_dedupe_option_keeps_the_whole_row_with_the_lowest_id(keep_all, tmp_path):
    path = write_file(tmp_path, "a.jsonl", '{"id":2,"text":"a1"}\n{"id":1,"text":"a1","note":"x"}\n')
    rows = keep_all(path, dedupe=True).documents.drop_columns("probability")
    assert rows.to_pylist() == [{"id": 1, "text": "a1", "note": "x"}]


def test_typed_shards_with_different_columns_are_read_as_one_table(keep_all, tmp_path):
    paths = [tmp_path / f"{name}.parquet" for name in "abc"]
    for path, columns in zip(paths, [{}, {"size": [1]}, {"size": ["large"]}], strict=True):
        pq.write_table(pa.table({"text": ["a1"], **columns}), path)
    run = keep_all(paths[:2])
    assert run.documents["size"].to_pylist() == [None, 1]
    run.to_csv(tmp_path / "rows.csv")
    assert [line.count(",") for line in (tmp_path / "rows.csv").read_text("utf-8").splitlines()] == [2, 2, 2]
    with pytest.raises(fs_spark.UserError, match="which conflict"):
        keep_all(paths).to_arrow()


def test_a_nested_field_beside_the_text_is_not_taken_for_the_label(keep_all, tmp_path):
    run = keep_all(write_file(tmp_path, "a.jsonl", '{"text":"a1","meta":{"source":"web"}}\n' * 30))
    assert (run.metrics["kept_documents"], run.manifest["classes"]) == (30, {})


def test_two_objects_on_one_line_are_not_taken_for_two_records(keep_all, tmp_path):
    path = write_file(tmp_path, "a.jsonl", '{"text":"a1"}\n' * 300 + '{"text":"a2"}{"text":"a3"}\n\n{"text":"a4"}\n')
    with pytest.raises(fs_spark.UserError, match="is not a JSON object"):
        keep_all(path)


def test_json_shards_share_one_parquet_schema(keep_all, tmp_path):
    write_file(tmp_path, "in/1.jsonl", '{"text":"a1","day":"2024-01-02","n":1,"m":{"tags":[]},"mixed":1,"e":{}}\n')
    write_file(tmp_path, "in/2.jsonl", '{"text":"b1","n":0.5,"m":{"tags":["x"],"ok":true},"mixed":[2],"late":7}\n')
    keep_all(tmp_path / "in", tmp_path / "run", output_format="parquet")
    assert pq.read_table(tmp_path / "run/documents").drop_columns(["text", "probability"]).to_pydict() == {
        "day": ["2024-01-02", None],
        "n": [1.0, 0.5],
        "m": [{"tags": [], "ok": None}, {"tags": ["x"], "ok": True}],
        "mixed": ["1", "[2]"],
        "e": ["{}", None],
        "late": [None, 7],
    }


def test_typed_columns_keep_their_types_or_become_json(keep_all, tmp_path):
    table = pa.table(
        {
            "text": ["a1", None, "c1"],
            "size": pa.array([1, None, 3], pa.int16()),
            "weight": [2.0, 1e12, 1e-7],
            "ratio": [float("nan"), 0.5, None],
            "day": [datetime.date(2024, 1, 2)] * 3,
            "price": [decimal.Decimal("1.50")] * 3,
            "image": pa.array([b"\xff\0"] * 3, pa.large_binary()),
            "meta": [{"tags": ["x"]}, None, {"tags": []}],
            "counts": pa.array([[("k", 1)]] * 3, pa.map_(pa.string(), pa.int32())),
        }
    )
    pq.write_table(table, tmp_path / "a.parquet")
    rows = keep_all(tmp_path / "a.parquet").documents.drop_columns(["probability", "ratio"])
    assert rows.to_pylist() == table.drop_columns("ratio").to_pylist()
    assert rows["size"].type == pa.int16()
    keep_all(tmp_path / "a.parquet", tmp_path / "run", output_format="jsonl.gz")
    (lines,) = read_lines(tmp_path / "run").values()
    assert lines[0].startswith(
        b'{"text":"a1","size":1,"weight":2.0,"ratio":null,"day":"2024-01-02","price":"1.50","image":"/wA=",'
        b'"meta":{"tags":["x"]},"counts":{"k":1},"probability":'
    )
    assert [json.loads(line)["weight"] for line in lines] == [2.0, 1e12, 1e-7]


def test_dropped_rows_and_partition_columns_stay_aligned(keep_all, tmp_path):
    content = "text,note,stars\na1,一,1\n,,\nb1,二,2\ntext,note,stars\nc1,三,3\n"
    write_file(tmp_path, "in/day=7/a.csv", content.encode("gbk"))
    rows = keep_all(tmp_path / "in", where="stars!=2", encoding="gbk").documents.drop_columns("probability")
    assert rows.to_pydict() == {"text": ["a1", "c1"], "note": ["一", "三"], "stars": ["1", "3"], "day": ["7", "7"]}


def test_a_delta_table_keeps_the_types_of_its_partition_columns(keep_all, tmp_path):
    table = pa.table({"text": ["a1", "b1"], "tags": [["x"], []], "day": [datetime.date(2024, 1, 2), None]})
    deltalake.write_deltalake(tmp_path / "table", table, partition_by="day")
    rows = keep_all(tmp_path / "table").documents.drop_columns("probability").sort_by("text")
    assert rows.to_pylist() == table.to_pylist()


@pytest.mark.parametrize("output_format", ["jsonl.gz", "parquet"])
def test_an_existing_probability_is_renamed(output_format, keep_all, tmp_path):
    run = write_file(tmp_path, "a.jsonl", '{"text":"a1","probability":"high","m":{"probability":1}}\n')
    for _ in range(2):
        run = keep_all(run, output_format=output_format)
    (row,) = run.documents.to_pylist()
    assert row["probability"] == row["input_input_probability"]
    assert (row["input_probability"], row["m"]) == ("high", {"probability": 1})


@pytest.mark.parametrize("output_format", ["jsonl.gz", "parquet"])
def test_a_run_is_an_input_with_its_columns_remembered(output_format, keep_all, topics, tmp_path):
    columns = {"text": ["x"] * 360, "head": topics["split"], "rest": topics["text"], "label": ["y"] * 360}
    table = pa.table(columns | {"kind": topics["label"]})
    for text_col in ("rest", "head:2,rest"):
        options = {"text_col": text_col, "label_col": "kind"}
        run = keep_all(table, output_format=output_format, **options)
        assert fs_spark.select(run).features == fs_spark.select(table, **options).features
    assert fs_spark.train(run, k=20).manifest["settings"]["text_col"] == ["head:2", "rest"]
    assert not fs_spark.count(keep_all({"text": ["a1"] * 30}, output_format=output_format)).manifest["classes"]


def test_a_run_with_a_missing_part_is_not_an_input(keep_all, topics, tmp_path):
    keep_all(topics, tmp_path / "run", partitions=2)
    min((tmp_path / "run/documents").iterdir()).unlink()
    with pytest.raises(fs_spark.UserError, match="is incomplete"):
        fs_spark.count(tmp_path / "run")


def test_documents_in_files_keep_their_names_and_classes(keep_all, tmp_path):
    for name in ("pos/1.txt", "pos/2.txt", "neg/3.txt", "neg/4.txt"):
        write_file(tmp_path, f"in/{name}", f"text of {name}")
    row = keep_all(tmp_path / "in").documents.to_pylist()[0]
    assert (row["id"].rpartition("/in/")[2], row["text"], row["label"]) == ("neg/3.txt", "text of neg/3.txt", "neg")


def test_renaming_a_member_keeps_the_other_bytes(keep_all, tmp_path):
    line = b'{"text":"a1", "x":1e400,"Probability" : {"probability":"\\""},"d":0.12345678901234567890123}'
    write_file(tmp_path, "rows.jsonl", line + b"\n")
    keep_all(tmp_path / "rows.jsonl", tmp_path / "run")
    [[output_line]] = read_lines(tmp_path / "run").values()
    assert output_line.startswith(line.replace(b'"Probability"', b'"input_Probability"')[:-1] + b',"probability":0.')


def test_a_binary_text_column_stays_text_in_json_lines(keep_all, tmp_path):
    rows = pa.table({"text": pa.array(["a1 房间".encode()]), "blob": pa.array([b"\xff"])})
    keep_all(rows, tmp_path / "run", output_format="jsonl.gz")
    [[line]] = read_lines(tmp_path / "run").values()
    assert (json.loads(line)["text"], json.loads(line)["blob"]) == ("a1 房间", "/w==")


def test_probability_never_becomes_a_label(keep_all, tmp_path):
    run = keep_all(pa.table({"text": ["a1", "b1"] * 20}), tmp_path / "run")
    with pytest.raises(fs_spark.UserError, match="label_col"):
        fs_spark.select(run.path)
    write_file(tmp_path, "labelled.csv", "text,label\nc1,x\nc1,y\n")
    assert fs_spark.dedupe([run.path, tmp_path / "labelled.csv"]).manifest["findings"]["kept_classes"] == {
        "x": 1,
        "y": 1,
    }


def test_a_run_remembers_a_renamed_label_and_a_text_weight(keep_all, tmp_path):
    rows = pa.table({"text": ["a1", "b1"], "probability": ["high", "low"]})
    run = keep_all(rows, tmp_path / "run", label_col="probability", text_col="text:2")
    tokens = fs_spark.tokenize(run.path).tokens.to_pydict()
    assert (tokens["label"], tokens["tokens"]) == (["high", "low"], [["a1", "a1"], ["b1", "b1"]])
