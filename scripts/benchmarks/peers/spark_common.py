"""Helpers for the Spark peers: the session, rjieba as an Arrow UDF, and the shuffle size."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession


def get_session() -> SparkSession:
    settings: dict[str, Any] = {"spark.sql.shuffle.partitions": 8, "spark.sql.execution.arrow.maxRecordsPerBatch": 2000}
    if "SPARK_REMOTE" not in os.environ:  # A running server's static settings cannot be changed.
        settings["spark.ui.enabled"] = False
    return SparkSession.builder.config(map=settings).getOrCreate()


def tokenize_corpus(corpus: Path, distinct: bool = False) -> DataFrame:
    def tokenize_batches(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        import rjieba

        for batch in batches:
            token_lists = (rjieba.cut(text.lower()) for text in batch["text"].to_pylist())
            column = pa.array(
                [list(set(tokens)) if distinct else tokens for tokens in token_lists], pa.list_(pa.string())
            )
            yield pa.record_batch([batch["label"], column], ["label", "words"])

    documents = get_session().read.parquet(str(corpus)).select("label", "text")
    return documents.mapInArrow(tokenize_batches, "label string, words array<string>")


def report_shuffle(context: Any) -> None:
    context._jsc.sc().listenerBus().waitUntilEmpty()
    shuffle_bytes = context._jsc.sc().statusStore().executorList(True).head().totalShuffleWrite()
    print(f"result: {shuffle_bytes / 1e6:.1f} MB shuffled")
