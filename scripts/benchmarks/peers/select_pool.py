"""Selects the top terms by chi-square with a process pool, rjieba and numpy. With `count`, writes the counts."""

import itertools
import multiprocessing
import os
import sys
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import rjieba
from common import get_path_arguments, is_term, list_parquet_files, tokenize_text

Counts = tuple[Counter[str], dict[str, Counter[str]]]  # class sizes, and document frequencies by class


def extract_nouns_and_verbs(text: str) -> list[str]:
    return [word for word, tag in rjieba.tag(text.lower()) if tag[0] in "nv"]


extract_words = extract_nouns_and_verbs if "pos" in sys.argv else tokenize_text


def count_partition(task: tuple[list[Path], int, int]) -> Counts:
    files, first_batch, batch_stride = task
    class_sizes: Counter[str] = Counter()
    document_frequencies: dict[str, Counter[str]] = defaultdict(Counter)
    batches = (batch for file in files for batch in iter_file_batches(file))
    for batch in itertools.islice(batches, first_batch, None, batch_stride):
        for label, text in zip(batch["label"].to_pylist(), batch["text"].to_pylist(), strict=True):
            class_sizes[label] += 1
            document_frequencies[label].update(set(extract_words(text)))
    return class_sizes, document_frequencies


def iter_file_batches(file: Path) -> Any:
    if file.suffix == ".parquet":
        return pq.ParquetFile(file).iter_batches(500, columns=["label", "text"])
    from pyarrow import csv

    return csv.open_csv(file, parse_options=csv.ParseOptions(newlines_in_values=True))


def count_corpus(corpus: Path) -> Counts:
    """Run one task per core, partitioned by file, or round-robin by batch if there are fewer files than cores."""
    files = list_parquet_files(corpus) or sorted(corpus.glob("*.csv"))
    core_count = os.cpu_count() or 1
    tasks = [
        (files[core_index::core_count], 0, 1) if len(files) >= core_count else (files, core_index, core_count)
        for core_index in range(core_count)
    ]
    with multiprocessing.get_context("fork").Pool() as pool:
        (class_sizes, document_frequencies), *remaining_results = pool.map(count_partition, tasks)
    for partition_sizes, partition_frequencies in remaining_results:
        class_sizes.update(partition_sizes)
        for label, counter in partition_frequencies.items():
            document_frequencies[label].update(counter)
    return class_sizes, document_frequencies


def build_count_table(document_frequencies: dict[str, Counter[str]]) -> pa.Table:
    return pa.concat_tables(
        pa.table({"term": list(counter), "label": [label] * len(counter), "docs": list(counter.values())})
        for label, counter in document_frequencies.items()
    )


def select_top_terms(class_sizes: Counter[str], document_frequencies: dict[str, Counter[str]]) -> pa.Table:
    terms = list({term for counter in document_frequencies.values() for term in counter})
    term_indices = {term: index for index, term in enumerate(terms)}
    a = np.zeros((len(class_sizes), len(terms)))
    for class_index, label in enumerate(class_sizes):
        counter = document_frequencies[label]
        a[class_index, [term_indices[term] for term in counter]] = list(counter.values())
    size = np.array(list(class_sizes.values()), float)[:, None]
    df = a.sum(axis=0)
    n = size.sum()
    chi_square = (n * (a * n - df * size) ** 2 / np.maximum(df * (n - df) * size * (n - size), 1)).max(axis=0)
    chi_square *= df >= 2
    top_terms = [terms[index] for index in np.argsort(-chi_square)[:2000] if is_term(terms[index])][:1000]
    return pa.table({"term": top_terms})


if __name__ == "__main__":
    corpus, output_path = get_path_arguments()
    class_sizes, document_frequencies = count_corpus(corpus)
    if "count" in sys.argv:
        table = build_count_table(document_frequencies)
    else:
        table = select_top_terms(class_sizes, document_frequencies)
    pq.write_table(table, output_path)
