"""Measures single-text latency with models trained on the corpus: `one_text.py CORPUS`."""

import sys
import tempfile
import time
from collections.abc import Callable

import fasttext
import jieba
import pyarrow.parquet as pq
import rjieba
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC

import fs_spark

CALL_COUNT = 1_000
ROUND_COUNT = 5
MAX_TEXT_LENGTH = 40


def measure_latency(function: Callable[[str], object], texts: list[str]) -> float:
    """Return the mean time of `function` per text, in microseconds."""
    start_time = time.perf_counter()
    for text in texts:
        function(text)
    return (time.perf_counter() - start_time) / len(texts) * 1e6


def tokenize_for_fasttext(text: str) -> str:
    return " ".join(" ".join(rjieba.cut(text)).split())


if __name__ == "__main__":
    table = pq.read_table(sys.argv[1], columns=["label", "text"])
    labels, texts = table.to_pydict().values()
    fs_spark_model = fs_spark.train(table)
    sklearn_model = make_pipeline(TfidfVectorizer(analyzer=rjieba.cut, sublinear_tf=True), LinearSVC()).fit(
        texts, labels
    )
    with tempfile.NamedTemporaryFile("w") as file:
        file.writelines(
            f"__label__{label} {tokenize_for_fasttext(text)}\n" for label, text in zip(labels, texts, strict=True)
        )
        file.flush()
        fasttext_model = fasttext.train_supervised(file.name, wordNgrams=2, dim=32, verbose=0)
    functions: dict[str, Callable[[str], object]] = {
        "Run.predict": lambda text: fs_spark_model.predict([text]),
        "scikit-learn + rjieba": lambda text: sklearn_model.predict([text]),
        "fastText + rjieba": lambda text: fasttext_model.predict([tokenize_for_fasttext(text)]),
        "fs_spark.cut": lambda text: fs_spark.cut([text]),
        "jieba.lcut": jieba.lcut,
        "rjieba.cut": rjieba.cut,
    }
    short_texts = [text for text in texts if len(text) <= MAX_TEXT_LENGTH][:CALL_COUNT]
    rounds = [
        {name: measure_latency(function, short_texts) for name, function in functions.items()}
        for _ in range(ROUND_COUNT)
    ]
    for name in functions:
        print(f"| {name} | {min(latencies[name] for latencies in rounds):.0f} µs |")
