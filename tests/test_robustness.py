"""With corrupt files and unusual options, every job succeeds, or raises UserError and leaves no output."""

import dataclasses
import gzip
import io
import json
import os

import openpyxl
import pyarrow.orc
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fs_spark
from fs_spark.cli.parser import JOBS
from fs_spark.utils.options import parse_bool
from tests.support import format_delimited, make_table

ROWS = [
    ("好评", "房间很干净，服务很好"),
    ("差评", '房间太脏了 "bad"\n服务很差'),
    ("好评", "位置很好 good"),
    ("差评", "太吵了，很差"),
] * 5
OPTION_VALUES_TEXT = """
    0 1 2 3 -1 0.5 1.0 1e9 99999 nan 1-2 2-1 x a=b label=好评 好 , tab none text label text:2 file utf-16 rot13 gbk
    lines documents json xlsx parquet words zh mi ts cwfs cc,df anova round-robin mean nb knn rbf tree fuzzy-svm lsa pca
    discriminant topics bm25 tcfs iterative ensemble hierarchical cmim fsfc cluster-ig neighbourhood rfe rough-set
    harmony pso balanced lower
"""
OPTION_VALUES = ["", *OPTION_VALUES_TEXT.split()]
SPARK_OR_SLOW_OPTIONS = {
    "master",
    "remote",
    "table",
    "sql",
    "out_table",
    "partitions",
    "seconds",
    "evaluations",
    "pos",
    "restarts",
}
MAX_EXAMPLES = int(os.environ.get("FS_SPARK_EXAMPLES", 40))


def write_to_bytes(write):
    stream = io.BytesIO()
    write(stream)
    return stream.getvalue()


def write_workbook(stream):
    workbook = openpyxl.Workbook()
    for row in [("label", "text"), *ROWS]:
        workbook.active.append(row)
    workbook.save(stream)


CSV = format_delimited([("label", "text"), *ROWS])
FILES = {
    "a.csv": CSV.encode(),
    "b.csv": CSV.encode("gb18030"),
    "c.txt": CSV.encode("utf-16"),
    "a.csv.gz": gzip.compress(CSV.encode(), mtime=0),
    "a.jsonl": "\n".join(json.dumps(row, ensure_ascii=False) for row in make_table(ROWS).to_pylist()).encode(),
    "a.json": json.dumps(make_table(ROWS).to_pylist()).encode(),
    "a.txt": "".join(f"__label__{label} {text.split()[0]}\n" for label, text in ROWS).encode(),
    "a.parquet": write_to_bytes(lambda stream: pq.write_table(make_table(ROWS), stream)),
    "a.orc": write_to_bytes(lambda stream: pyarrow.orc.write_table(make_table(ROWS), stream)),
    "a.xlsx": write_to_bytes(write_workbook),
}


@pytest.fixture(scope="module")
def required_options():
    model = fs_spark.train(make_table(ROWS))
    other_model = fs_spark.train(make_table([(label, f"{text}啊") for label, text in ROWS]))
    return {job: {} for job in JOBS} | {
        "predict": {"model": model},
        "filter": {"model": model, "target_class": ROWS[0][0], "share": 0.5},
        "compare": {"baseline": other_model, "model": other_model},
        "similar": {"vectors": fs_spark.vectorize(make_table(ROWS))},
        "cluster": {"clusters": 2, "restarts": 1},
        "evaluate": {"k": 3, "folds": 2, "method": "chi"},
    }


def assert_succeeds_or_rejects(job, source, directory, options):
    try:
        run = getattr(fs_spark, job)(source, directory / "run", **options)
    except fs_spark.UserError:
        assert not [name for name in os.listdir(directory) if "run" in name]
    else:
        assert run.manifest["documents"] > 0
        assert {name: len(run.to_arrow(name)) for name in run.manifest["tables"]} == run.manifest["tables"]
        assert "documents" in repr(run)


@pytest.mark.parametrize("job", JOBS)
def test_required_options_suffice(job, required_options):
    """Otherwise the job would reject every example below, and its cases could not fail."""
    assert getattr(fs_spark, job)(make_table(ROWS), **required_options[job]).manifest["documents"] == len(ROWS)


@pytest.mark.parametrize("name", FILES)
@settings(max_examples=MAX_EXAMPLES)
@given(data=st.data())
def test_corrupt_files_are_read_or_rejected(name, data, required_options, tmp_path_factory):
    content = bytearray(FILES[name])
    directory = tmp_path_factory.mktemp("corrupt")
    for _ in range(data.draw(st.integers(1, 3))):
        start = data.draw(st.integers(0, len(content)))
        content[start : start + data.draw(st.sampled_from([0, 1, 9, 10**6]))] = data.draw(
            st.sampled_from([b"", b'"', b"\n", b",", b"\0", b"\xff", b"\r", b"\\", b"[", b"\xe4"])
        )
    (directory / name).write_bytes(content)
    job = data.draw(st.sampled_from(list(JOBS)))
    assert_succeeds_or_rejects(job, directory / name, directory, required_options[job])


@pytest.mark.parametrize("job", JOBS)
@settings(max_examples=MAX_EXAMPLES)
@given(data=st.data())
def test_unusual_options_are_applied_or_rejected(job, data, required_options, tmp_path_factory):
    def iter_valid_values(field):
        for value in [True, False] if field.metadata["parse"] is parse_bool else OPTION_VALUES:
            try:
                field.metadata["parse"](value)
            except ValueError:
                continue
            if field.name != "format" or value in ("lines", "documents", "json", "xlsx", "parquet"):
                yield value

    directory = tmp_path_factory.mktemp("options")
    groups = getattr(fs_spark, job).groups
    options = required_options[job] | (
        {"evaluations": 35} if any("evaluations" in group.list_names() for group in groups) else {}
    )
    for _ in range(data.draw(st.integers(1, 3))):
        fields = [
            field
            for field in dataclasses.fields(data.draw(st.sampled_from(groups)))
            if field.name not in SPARK_OR_SLOW_OPTIONS
        ]
        field = data.draw(st.sampled_from(fields))
        options = options | {field.name: data.draw(st.sampled_from([*iter_valid_values(field), "x"]))}
    (directory / "a.csv").write_text(
        format_delimited([("label", "text"), *ROWS[: data.draw(st.sampled_from([20, 20, 4, 3, 1]))]]), "utf-8"
    )
    assert_succeeds_or_rejects(job, directory / "a.csv", directory, options)
