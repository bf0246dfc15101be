"""Peer jobs implemented with Spark SQL and rjieba in `mapInArrow`. The third argument is the job name."""

import sys
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
from common import get_path_arguments
from linking import is_word_candidate, iter_linked_runs
from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as f
from spark_common import get_session, tokenize_corpus

corpus, output_path = get_path_arguments()
IS_TERM_SQL = r"term rlike r'[\p{L}\p{N}]'"


def run_count() -> DataFrame:
    terms = tokenize_corpus(corpus, distinct=True).select("label", f.explode("words").alias("term"))
    return terms.groupBy("term", "label").count()


def run_select() -> DataFrame:
    class_sizes = {
        row[0]: float(row[1]) for row in get_session().read.parquet(str(corpus)).groupBy("label").count().collect()
    }
    n = sum(class_sizes.values())
    df = f.col("df")
    count_columns = [f"a{index}" for index in range(len(class_sizes))]
    table = (
        run_count()
        .groupBy("term")
        .pivot("label", list(class_sizes))
        .sum("count")
        .fillna(0)
        .toDF("term", *count_columns)
    )
    table = table.withColumn("df", f.aggregate(f.array(*count_columns), f.lit(0.0), lambda total, a: total + a))
    chi_squares = [
        n * (f.col(name) * n - df * size) ** 2 / (df * (n - df) * size * (n - size))
        for name, size in zip(count_columns, class_sizes.values(), strict=True)
    ]
    terms = table.where((df >= 2) & (df < n)).where(IS_TERM_SQL)
    return terms.select("term", f.greatest(*chi_squares).alias("score")).orderBy(f.desc("score")).limit(1000)


def run_tokenize() -> DataFrame:
    """Keep punctuation tokens, which saves the peer a filter step."""
    return tokenize_corpus(corpus)


def run_keywords() -> DataFrame:
    terms = (
        tokenize_corpus(corpus).withColumn("id", f.monotonically_increasing_id()).withColumn("term", f.explode("words"))
    )
    counts = terms.groupBy("id", "term").count().cache()
    document_count = get_session().read.parquet(str(corpus)).count()
    idf_table = counts.groupBy("term").agg(f.log(document_count / f.count("*")).alias("idf")).where(IS_TERM_SQL)
    scores = counts.join(f.broadcast(idf_table), "term").withColumn("score", f.col("count") * f.col("idf"))
    rank = f.row_number().over(Window.partitionBy("id").orderBy(f.desc("score")))
    return scores.select("id", rank.alias("rank"), "term", "score").where("rank <= 10")


def run_discover() -> DataFrame:
    """The second pass is an Arrow UDF, as SQL would need a window over every trigram."""
    texts = get_session().read.parquet(str(corpus)).select("text")
    trigrams = f.regexp_extract_all("text", f.lit("(?=([\u4e00-\u9fd5]{3}))"))
    counts = texts.select(f.explode(trigrams).alias("term")).groupBy("term").count().where("count >= 5").cache()
    min_count = max(5, counts.agg(f.sum("count")).collect()[0][0] // 200_000)
    is_frequent = f.col("count") >= min_count
    frequent_trigrams = {row.term for row in counts.where(is_frequent).collect()}

    def extract_runs(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            runs = iter_linked_runs("\n".join(batch["text"].to_pylist()), frequent_trigrams)
            yield pa.record_batch([pa.array(runs, pa.string())], ["term"])

    get_session().sparkContext.addPyFile(str(Path(__file__).with_name("linking.py")))
    words = texts.mapInArrow(extract_runs, "term string").groupBy("term").count().where(is_frequent)
    candidates = [row.term for row in words.orderBy(f.desc("count")).collect() if is_word_candidate(row.term)]
    return get_session().createDataFrame(pa.table({"term": candidates[:1000]}))


JOBS = {
    "count": run_count,
    "select": run_select,
    "tokenize": run_tokenize,
    "keywords": run_keywords,
    "discover": run_discover,
}

get_session()
JOBS[sys.argv[3]]().write.parquet(str(output_path))
