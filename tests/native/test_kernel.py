import sys

import numpy as np
import pytest

import fs_spark
from fs_spark.native import cache
from fs_spark.text import spans
from fs_spark.utils.arrays import RaggedArray
from tests.support import make_table, run_command

kernel_module = sys.modules["fs_spark.native.kernel"]


@pytest.fixture
def interpreter_patch(monkeypatch):
    """Replace every kernel with its Python function, in which an out-of-bounds index raises IndexError."""
    import fs_spark.api.cluster
    import fs_spark.api.keywords
    import fs_spark.api.train

    fs_spark.cut(["好"])  # Load the dictionary first: it is too large for interpreted kernels to build.
    for module_name, functions in kernel_module._kernels.items():
        for function in functions:
            monkeypatch.setattr(sys.modules[module_name], function.__name__, function)
    return monkeypatch


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_kernels_never_index_out_of_bounds(interpreter_patch, tmp_path):
    rows = [("a", "酒店很好，a1.5% 😀"), ("b", ""), ("a", "龘龘酒店"), ("b", "很差很差的中华人民共和国")] * 2
    (tmp_path / "rows.csv").write_text("label,text\n" + "".join(f'{label},"{text}"\n' for label, text in rows), "utf-8")

    def run_jobs():
        model = fs_spark.train(make_table(rows))
        counts = fs_spark.count(tmp_path / "rows.csv", tokenizer="words", partitions=2).counts
        clusters = fs_spark.cluster(make_table(rows), clusters=2, restarts=1, stopwords="none").assignments
        return (
            model.features,
            model.predict(["酒店"]),
            counts,
            fs_spark.keywords(make_table(rows), k=2).keywords,
            clusters,
        )

    interpreted_results = run_jobs()
    interpreter_patch.undo()
    assert interpreted_results == run_jobs()


@pytest.mark.parametrize(
    "values",
    [
        np.zeros(3, np.uint64),
        np.zeros(3, np.float32),
        np.zeros(6, np.uint32)[::2],
        np.zeros((3, 1), np.uint32),
        [0, 0, 0],
        None,
    ],
)
def test_an_argument_that_is_not_the_annotated_array_is_rejected(values):
    with pytest.raises(TypeError, match="contiguous array"):
        spans._append_rows(RaggedArray(values, np.array([0, 3])), np.zeros(1, np.int64), np.zeros(3, np.uint32))


def test_a_tuple_of_the_wrong_length_is_rejected():
    with pytest.raises(TypeError, match="contiguous array"):
        spans._append_rows((np.zeros(3, np.uint32),), np.zeros(1, np.int64), np.zeros(3, np.uint32))


def test_a_warm_run_imports_no_compiler_pandas_or_spark(review_file):
    fs_spark.select(review_file)
    script = f"import sys, fs_spark; fs_spark.select({str(review_file)!r}); "
    script += "print({'numba', 'pandas', 'pyspark', 'jieba', 'scipy'} & set(sys.modules))"
    assert run_command("-c", script, program="python").stdout == "set()\n"


def test_a_first_run_with_an_unwritable_cache_compiles_and_logs_once(tmp_path):
    (tmp_path / "file").touch()
    (tmp_path / "rows.csv").write_text("label,text\n" + "a,good\nb,bad\n" * 2)
    result = run_command(
        "select",
        tmp_path / "rows.csv",
        "--tokenizer",
        "words",
        "--out",
        tmp_path / "run",
        env={"FS_SPARK_CACHE": str(tmp_path / "file/cache")},
    )
    assert (result.returncode, result.stderr.count("First run: compiling")) == (0, 1)


def test_a_truncated_cache_entry_is_rebuilt(tmp_path, monkeypatch):
    monkeypatch.setenv("FS_SPARK_CACHE", str(tmp_path))

    def load_entry(value):
        monkeypatch.setattr(cache, "_entries", {})
        return [
            array.tolist()
            for array in cache.get_or_build("entry", lambda: [np.full(100, value), np.zeros(0), np.array([value])])
        ]

    assert load_entry(1) == load_entry(2) == [[1] * 100, [], [1]]
    cache._entries.clear()  # Windows lets nothing shorten a file that is mapped.
    (tmp_path / "entry").write_bytes((tmp_path / "entry").read_bytes()[:500])
    assert load_entry(3)[2] == [3]
