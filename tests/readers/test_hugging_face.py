"""Arrow IPC files, `save_to_disk` directories and `ClassLabel` columns, in the layouts of `datasets`."""

import json

import polars
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import fs_spark
from tests.support import make_table, read_documents, write_file

ROWS = [("pos", "good"), ("neg", "bad"), ("pos", "fine")]


def write_ipc(table, path, create_writer=pa.ipc.new_stream):
    path.parent.mkdir(parents=True, exist_ok=True)
    with create_writer(str(path), table.schema) as writer:
        writer.write_table(table, max_chunksize=2)


def create_class_label(*names):
    return {"names": names, "_type": "ClassLabel"}


def create_table(labels, feature):
    metadata = {"huggingface": json.dumps({"info": {"features": {"label": feature}}})}
    return pa.table({"text": [f"t{index}" for index in range(len(labels))], "label": labels}, metadata=metadata)


def save_dataset(rows, directory):
    write_ipc(make_table(rows), directory / "data-00000-of-00001.arrow")
    write_file(directory, "state.json", json.dumps({"_data_files": [{"filename": "data-00000-of-00001.arrow"}]}))
    write_file(directory, "dataset_info.json", "{}")


@pytest.mark.parametrize("name", ["a.arrow", "a.feather", "no-suffix"])
@pytest.mark.parametrize("create_writer", [pa.ipc.new_stream, pa.ipc.new_file])
def test_both_ipc_formats_are_read(tmp_path, name, create_writer):
    write_ipc(make_table(ROWS), tmp_path / name, create_writer)
    assert read_documents(tmp_path) == read_documents(tmp_path / name, format="feather") == ROWS


def test_compressed_feather_with_string_views_is_read(tmp_path, engine):
    polars.from_arrow(make_table(ROWS)).write_ipc(tmp_path / "a.feather", compression="zstd")
    assert read_documents(tmp_path, **engine) == ROWS


def test_a_truncated_ipc_file_is_rejected(tmp_path):
    write_ipc(make_table(ROWS), tmp_path / "a.arrow")
    write_file(tmp_path, "a.arrow", (tmp_path / "a.arrow").read_bytes()[:-20])
    with pytest.raises(fs_spark.UserError, match=r"Cannot read .*a\.arrow"):
        read_documents(tmp_path)


def test_saved_datasets_are_read_from_their_index_files(tmp_path):
    for split, rows in {"train": ROWS[:2], "test": ROWS[2:], "stale": ROWS}.items():
        save_dataset(rows, tmp_path / split)
    write_file(tmp_path, "dataset_dict.json", json.dumps({"splits": ["train", "test"]}))
    for name in ("cache-0123456789abcdef.arrow", "data-00001-of-00002.arrow"):
        write_ipc(make_table(ROWS), tmp_path / "train" / name)
    assert sorted(read_documents(tmp_path)) == sorted(ROWS)
    assert read_documents(tmp_path / "train") == read_documents(tmp_path, where="split=train") == ROWS[:2]
    (tmp_path / "test/data-00000-of-00001.arrow").unlink()
    with pytest.raises(fs_spark.UserError, match=r"does not exist, although state\.json lists it"):
        read_documents(tmp_path)


@pytest.mark.parametrize(("suffix", "write_table"), [("parquet", pq.write_table), ("arrow", write_ipc)])
def test_class_names_are_resolved_for_each_file(tmp_path, suffix, write_table, engine):
    write_table(create_table([0, 1, -1], create_class_label("neg", "pos")), tmp_path / f"a.{suffix}")
    write_table(create_table([0, 1, None], create_class_label("pos", "neg")), tmp_path / f"b.{suffix}")
    manifest = fs_spark.count(tmp_path, **engine).manifest
    assert (manifest["classes"], manifest["dropped"]) == ({"neg": 2, "pos": 2}, {"no label": 2})
    assert sorted(read_documents(tmp_path, where="label=pos", **engine)) == [("pos", "t0"), ("pos", "t1")]


@pytest.mark.parametrize("list_type", ["Sequence", "List", "LargeList", None])
def test_lists_of_class_labels_are_resolved(tmp_path, list_type):
    element_feature = create_class_label("joy", "anger", "fear")
    feature = {"feature": element_feature, "_type": list_type} if list_type else [element_feature]
    write_ipc(create_table([[0, 1], [1, 0], None, [2, -1], []], feature), tmp_path / "a.arrow")
    assert fs_spark.count(tmp_path).manifest["classes"] == {"joy": 2, "anger": 2, "fear": 1}


def test_class_labels_in_a_struct_are_resolved(tmp_path):
    feature = {"coarse": create_class_label("neg", "pos"), "score": {"dtype": "int64", "_type": "Value"}}
    pq.write_table(create_table([{"coarse": 1, "score": 0}], feature), tmp_path / "a.parquet")
    assert read_documents(tmp_path, label_col="label.coarse", where="label.score=0") == [("pos", "t0")]


def test_a_class_index_without_a_name_is_rejected(tmp_path):
    pq.write_table(create_table([0, 2], create_class_label("neg", "pos")), tmp_path / "a.parquet")
    with pytest.raises(fs_spark.UserError, match="has the index 2; expected -1 to 1"):
        read_documents(tmp_path)
