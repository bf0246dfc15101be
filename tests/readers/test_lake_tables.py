"""Delta, Iceberg and other log-based tables, written by their own libraries, with deleted rows."""

import hashlib
import json
import os
import struct
import zlib
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from threading import Thread
from urllib.parse import quote

import deltalake
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyiceberg.catalog.sql import SqlCatalog
from pyroaring import BitMap64

import fs_spark
from fs_spark.readers.tables import table_logs
from tests.support import posix_only, read_documents, write_file

ROWS = pa.table({"day": ["mon", "mon", "mon", "tue"], "label": list("abab"), "text": ["w", "x", "gone", "z"]})
LIVE_DOCUMENTS = [("a", "w"), ("b", "x"), ("b", "z")]

requires_posix_iceberg = posix_only("pyiceberg does not write the table to the path of its file:///C:/ URI")


@pytest.fixture
def delta_path(tmp_path):
    deltalake.write_deltalake(tmp_path / "t", ROWS, partition_by=["day"])
    deltalake.DeltaTable(tmp_path / "t").delete("text = 'gone'")
    return tmp_path / "t"


@pytest.fixture
def catalog(tmp_path):
    with SqlCatalog("test", uri=f"sqlite:///{tmp_path}/catalog.db", warehouse=(tmp_path / "lake").as_uri()) as catalog:
        catalog.create_namespace("db")
        yield catalog


@pytest.fixture
def iceberg_table(catalog):
    table = catalog.create_table("db.t", ROWS.schema)
    table.append(ROWS)
    table.delete("text = 'gone'")
    return table


def test_a_delta_table_is_read_through_its_log_from_any_directory(delta_path, engine):
    assert (
        sorted(read_documents(delta_path, **engine))
        == sorted(read_documents(delta_path.parent, **engine))
        == LIVE_DOCUMENTS
    )
    assert (
        sorted(read_documents(delta_path, format="delta", **engine))
        == sorted(read_documents(delta_path / "day=*", **engine))
        == LIVE_DOCUMENTS
    )
    assert (
        read_documents(delta_path / "day=mon", **engine)
        == read_documents(delta_path, where="day=mon", **engine)
        == LIVE_DOCUMENTS[:2]
    )
    assert read_documents(delta_path / "day=mon/*.parquet", **engine) == LIVE_DOCUMENTS[:2]
    assert fs_spark.count(delta_path).manifest["inputs"][0]["table_versions"] == {delta_path.as_posix(): 1}


def rewrite_add_actions(root, update_action):
    """Apply `update_action` to each add action of the table's first commit."""
    commit = root / "_delta_log" / f"{0:020}.json"
    actions = [json.loads(line) for line in commit.read_text("utf-8").splitlines()]
    for action in actions:
        if "add" in action:
            update_action(action["add"])
    commit.write_text("\n".join(map(json.dumps, actions)), "utf-8")


def write_deletion_vector(path, row_indices):
    """Write a deletion vector file as the Delta protocol specifies, and return its descriptor."""
    bitmap = struct.pack("<i", 1681511377) + BitMap64(row_indices).serialize()
    path.write_bytes(b"\x01" + struct.pack(">i", len(bitmap)) + bitmap + struct.pack(">I", zlib.crc32(bitmap)))
    location = {"storageType": "p", "pathOrInlineDv": path.as_uri(), "offset": 1}
    return location | {"sizeInBytes": len(bitmap), "cardinality": len(row_indices)}


def get_texts_by_id(source, **options):
    return {row["id"]: " ".join(row["tokens"]) for row in fs_spark.tokenize(source, **options).tokens.to_pylist()}


def test_deletion_vectors_remove_rows_and_change_no_row_id(tmp_path, engine):
    root, row_count = tmp_path / "t 表", 30_000
    texts = [f"t{index}x{hashlib.sha256(str(index).encode()).hexdigest()}" for index in range(row_count)]
    rows = pa.table({"day": ["mon 1%"] * row_count, "text": texts})
    deltalake.write_deltalake(root, rows, partition_by=["day"], configuration={"delta.enableDeletionVectors": "true"})
    texts_before = get_texts_by_id(root)
    deleted_indices = {0, *range(5, row_count - 100, 7)}
    descriptor = write_deletion_vector(root / "vector.bin", deleted_indices)
    rewrite_add_actions(root, lambda action: action.update(deletionVector=descriptor))
    deleted_texts = {texts[index] for index in deleted_indices}
    expected = {row_id: text for row_id, text in texts_before.items() if text not in deleted_texts}
    assert len(expected) == row_count - len(deleted_indices)
    for partitions in (1, 3):
        assert get_texts_by_id(root, partitions=partitions, **engine) == expected
    assert get_texts_by_id(next(root.glob("day=*"))) == expected
    assert fs_spark.count(root, where="day=mon 1%").manifest["dropped"] == {}


def test_a_delta_table_with_column_mapping_has_stable_row_ids(tmp_path, engine):
    rows = pa.table({"day": list(range(40)), "review body": [f"t{index}" for index in range(40)]})
    deltalake.write_deltalake(tmp_path, rows, partition_by=["day"], configuration={"delta.columnMapping.mode": "name"})
    expected = get_texts_by_id(tmp_path)
    assert sorted(expected.values()) == sorted(rows["review body"].to_pylist())
    for _ in range(3):
        assert get_texts_by_id(tmp_path, **engine) == expected


@posix_only("it needs symlinks")
def test_a_symlinked_delta_partition_is_read_through_the_log(delta_path, tmp_path):
    (delta_path / "day=mon").rename(tmp_path / "elsewhere")
    (delta_path / "day=mon").symlink_to(tmp_path / "elsewhere")
    assert sorted(read_documents(delta_path)) == sorted(read_documents(delta_path / "day=*")) == LIVE_DOCUMENTS
    assert (
        read_documents(delta_path / "day=mon") == read_documents(delta_path / "day=mon/*.parquet") == LIVE_DOCUMENTS[:2]
    )


@pytest.mark.parametrize("format_path", [Path.as_uri, lambda path: quote(path.as_posix())])
def test_delta_files_with_absolute_paths_are_read(tmp_path, format_path):
    deltalake.write_deltalake(tmp_path / "t", ROWS)
    moved_file = next((tmp_path / "t").glob("*.parquet")).rename(tmp_path / "a %20 表.parquet")
    rewrite_add_actions(tmp_path / "t", lambda action: action.update(path=format_path(moved_file)))
    assert [text for _, text in read_documents(tmp_path / "t")] == ROWS["text"].to_pylist()


def test_delta_columns_resolve_in_any_case_and_are_null_in_older_files(tmp_path):
    deltalake.write_deltalake(tmp_path, ROWS[:1])
    data_file = next(tmp_path.glob("*.parquet"))
    pq.write_table(ROWS[:1].rename_columns(["day", "label", "TEXT"]), data_file)
    rewrite_add_actions(tmp_path, lambda action: action.update(size=data_file.stat().st_size))
    deltalake.write_deltalake(tmp_path, ROWS[1:2].append_column("file", [[7]]), mode="append", schema_mode="merge")
    rows = fs_spark.tokenize(tmp_path, keep="file").tokens.to_pylist()
    assert {row["tokens"][0]: row["file"] for row in rows} == {"w": None, "x": 7}


@requires_posix_iceberg
def test_an_iceberg_table_is_read_at_the_version_that_the_user_chooses(iceberg_table, tmp_path, engine):
    root = tmp_path / "lake/db/t"
    for path in (root, root / "data"):
        with pytest.raises(fs_spark.UserError, match='format="iceberg"'):
            read_documents(path)
    assert (
        sorted(read_documents(root, format="iceberg", **engine))
        == sorted(read_documents(iceberg_table.metadata_location, **engine))
        == LIVE_DOCUMENTS
    )
    write_file(root, "metadata/version-hint.text", iceberg_table.metadata_location.rpartition("/")[2])
    assert sorted(read_documents(root, **engine)) == LIVE_DOCUMENTS


@requires_posix_iceberg
def test_an_iceberg_table_with_a_renamed_column_is_read(iceberg_table, engine):
    with iceberg_table.update_schema() as update:
        update.rename_column("text", "review")
    assert sorted(read_documents(iceberg_table.metadata_location, **engine)) == LIVE_DOCUMENTS


@requires_posix_iceberg
def test_iceberg_columns_resolve_by_field_id(catalog, engine):
    rows = pa.table({"review body": ["ham", "spam"], "is-spam": ["no", "yes"], "old": ["a", "b"], "note": ["c", "d"]})
    table = catalog.create_table("db.t", rows.schema)
    table.append(rows)
    assert read_documents(table.metadata_location, where="is-spam!=yes", label_col="old", **engine) == [("a", "ham")]
    for old_name, new_name in [("old", "label"), ("note", "old")]:
        with table.update_schema() as update:
            update.rename_column(old_name, new_name)
    metadata_file = Path(table.metadata_location.removeprefix("file://"))
    metadata = json.loads(metadata_file.read_text("utf-8"))
    metadata_file.write_text(json.dumps(metadata | {"schemas": metadata["schemas"][-1:]}), "utf-8")
    assert read_documents(metadata_file, text_col="old", **engine) == [("a", "c"), ("b", "d")]


@requires_posix_iceberg
def test_iceberg_files_without_field_ids_resolve_by_name_mapping(catalog, tmp_path):
    row_count = 30_000
    texts = [hashlib.sha256(str(index).encode()).hexdigest() for index in range(row_count)]
    pq.write_table(pa.table({"text": texts}), tmp_path / "imported.parquet")
    table = catalog.create_table("db.t", pa.schema({"text": pa.string()}))
    table.add_files([str(tmp_path / "imported.parquet")])
    expected = {f"{tmp_path}/imported.parquet:{row_number}": text for row_number, text in enumerate(texts, 1)}
    assert get_texts_by_id(table.metadata_location, partitions=3) == expected
    with table.update_schema() as update:
        update.rename_column("text", "review")
    assert get_texts_by_id(table.metadata_location, partitions=3) == expected


@requires_posix_iceberg
def test_the_newest_iceberg_metadata_overrides_a_stale_version_hint(iceberg_table, tmp_path):
    root = tmp_path / "lake/db/t"
    _, before_delete, after_delete = sorted(root.glob("metadata/*.metadata.json"))
    write_file(root, "metadata/98765432-1111-4111-8111-111111111111.metadata.json", before_delete.read_bytes())
    before_delete.rename(root / "metadata/v1.metadata.json")
    after_delete.rename(root / "metadata/v2.metadata.json")
    write_file(root, "metadata/version-hint.text", "1")
    assert sorted(read_documents(root)) == LIVE_DOCUMENTS
    write_file(root, "metadata/00002-conflict.metadata.json", "{}")
    with pytest.raises(fs_spark.UserError, match="one of its newest metadata files"):
        read_documents(root)


@pytest.mark.parametrize("table_format", ["delta", "iceberg"])
@pytest.mark.parametrize("query", ["endpoint_override=http://{}", "scheme=http&endpoint_override={}"])
def test_the_endpoint_of_the_uri_overrides_the_environment(table_format, query, bucket, tmp_path, monkeypatch):
    endpoint = os.environ["AWS_ENDPOINT_URL"]
    if table_format == "delta":
        deltalake.write_deltalake("s3://corpus/db/t", ROWS[:2], storage_options={"AWS_ALLOW_HTTP": "true"})
    else:
        settings = {"s3.endpoint": endpoint, "s3.region": "us-east-1"}
        with SqlCatalog("test", uri=f"sqlite:///{tmp_path}/c.db", warehouse="s3://corpus", **settings) as catalog:
            catalog.create_namespace("db")
            catalog.create_table("db.t", ROWS.schema).append(ROWS[:2])
    # This server answers every request with an error.
    with HTTPServer(("127.0.0.1", 0), BaseHTTPRequestHandler) as error_server:
        Thread(target=error_server.serve_forever, daemon=True).start()
        for variable in ("AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3"):
            monkeypatch.setenv(variable, f"http://127.0.0.1:{error_server.server_port}")
        uri = f"s3://corpus/db/t?region=us-east-1&{query.format(endpoint.removeprefix('http://'))}"
        try:
            assert read_documents(uri, format=table_format) == LIVE_DOCUMENTS[:2]
        finally:
            error_server.shutdown()


def test_a_table_is_rejected_if_its_library_is_missing(delta_path, monkeypatch):
    monkeypatch.setitem(table_logs.LIBRARIES, "delta", "absent_library")
    with pytest.raises(fs_spark.UserError, match='pip install absent_library.* format="delta"'):
        read_documents(delta_path / "day=mon")


@pytest.mark.parametrize(
    ("log_path", "message"),
    [("t/.hoodie/hoodie.properties", 'format="hudi"'), ("t/day=mon/base_0000002/bucket_0", "Export it from Hive")],
)
@pytest.mark.parametrize("path", ["", "t", "t/day=mon", "t/day=mon/*"])
def test_hudi_and_hive_acid_tables_are_rejected_from_parent_and_child_paths(log_path, message, path, tmp_path):
    write_file(tmp_path, log_path, "x")
    write_file(tmp_path, "t/day=mon/a.csv", "label,text\na,x\n")
    with pytest.raises(fs_spark.UserError, match=message):
        read_documents(tmp_path / path)


def test_streaming_output_is_read_with_the_format_that_the_error_suggests(spark, tmp_path):
    write_file(tmp_path, "in/a.json", json.dumps({"label": "a", "text": "x"}))
    stream = spark.readStream.schema("label string, text string").json(str(tmp_path / "in")).writeStream
    stream = stream.option("checkpointLocation", str(tmp_path / "state")).trigger(availableNow=True)
    stream.start(str(tmp_path / "sink")).awaitTermination()
    part_file = next((tmp_path / "sink").glob("part-*"))
    write_file(tmp_path, "sink/part-uncommitted.parquet", part_file.read_bytes())
    with pytest.raises(fs_spark.UserError, match='format="org.apache.spark.sql.parquet"'):
        read_documents(tmp_path / "sink")
    assert read_documents(tmp_path / "sink", format="org.apache.spark.sql.parquet") == [("a", "x")]
