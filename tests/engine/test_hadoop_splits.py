"""The number of splits of input that Spark reads follows --partitions, or else the engine's core estimate."""

import gzip
import itertools

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from fs_spark.documents.stats import CorpusStats
from fs_spark.engine.catalog import override_settings
from fs_spark.engine.spark import SparkEngine
from fs_spark.readers.loader import InputSource, open_input
from fs_spark.readers.options import ColumnRequirements, InputOptions
from fs_spark.utils import thresholds

pytestmark = pytest.mark.spark
TEXTS = [f"document {index:04}" for index in range(600)]


def make_csv(texts):
    return ("label,text\n" + "".join(f"a,{text}\n" for text in texts)).encode()


def read_splits(spark, source, partitions=None, core_count=2, **options):
    """Return each split's texts, and the counts of dropped rows."""
    with SparkEngine(spark.sparkContext, spark) as engine:
        engine.core_count = core_count
        opened = open_input(source, InputOptions(**options), ColumnRequirements(True), engine, partitions)
        splits = opened.splits.map(lambda split: list(split.read())).collect()
    stats = sum((batch.input_stats for batches in splits for batch in batches), CorpusStats())
    return [[text for batch in batches for text in batch.texts.to_pylist()] for batches in splits], stats.dropped


@pytest.fixture
def write_files(mounted_directory, tmp_path):
    def write_contents(contents):
        (mounted_directory / tmp_path.name).mkdir()
        for name, content in contents.items():
            (mounted_directory / tmp_path.name / name).write_bytes(content)
        return InputSource((f"viewfs://test/data/{tmp_path.name}",))

    return write_contents


def test_small_files_are_packed_by_partitions_or_by_the_core_estimate(spark, write_files, monkeypatch):
    source = write_files({f"{index}.csv": make_csv(TEXTS[index::12]) for index in range(12)})
    splits, _ = read_splits(spark, source, partitions=3)
    assert (list(map(len, splits)), sorted(itertools.chain(*splits))) == ([200] * 3, TEXTS)
    monkeypatch.setattr(thresholds, "MIN_SPLIT_BYTES", 1_000)
    assert len(read_splits(spark, source, core_count=4)[0]) == 4
    assert spark.conf.get("spark.sql.files.minPartitionNum", None) is None


def test_a_large_file_is_split_by_partitions(spark, write_files, monkeypatch):
    monkeypatch.setattr(thresholds, "MAX_WHOLE_HADOOP_FILE_BYTES", 1_000)
    splits, _ = read_splits(spark, write_files({"rows.csv": make_csv(TEXTS)}), partitions=3)
    assert (len(splits), sorted(itertools.chain(*splits))) == (3, TEXTS)


def test_the_documents_of_an_unsplittable_file_are_divided_in_order(spark, write_files):
    source = write_files({"rows.csv.gz": gzip.compress(make_csv(TEXTS) + b",no label\n")})
    splits, dropped = read_splits(spark, source, partitions=3)
    assert (splits, sum(dropped.values())) == ([TEXTS[:200], TEXTS[200:400], TEXTS[400:]], 1)


def test_a_scan_is_split_by_the_core_estimate(spark, tmp_path, monkeypatch):
    monkeypatch.setattr(thresholds, "MIN_SPLIT_BYTES", 1)
    for index in range(4):
        pq.write_table(pa.table({"label": ["a"], "text": [TEXTS[index]]}), tmp_path / f"{index}.parquet")
    with override_settings(spark, {"spark.sql.files.openCostInBytes": "1"}):
        splits, _ = read_splits(spark, InputSource(), core_count=4, sql=f"SELECT * FROM parquet.`{tmp_path}`")
    assert (len(splits), spark.conf.get("spark.sql.files.minPartitionNum", None)) == (4, None)
