"""Discovers new words by linking frequent trigrams, in two passes with a process pool."""

import multiprocessing
from collections import Counter
from collections.abc import Callable

import pyarrow as pa
import pyarrow.parquet as pq
from common import get_path_arguments, iter_batches
from linking import extract_trigrams, is_word_candidate, iter_linked_runs

frequent_trigrams: set[str] = set()  # filled before the second pool forks


def count_trigrams(text: str) -> Counter[str]:
    return Counter(extract_trigrams(text))


def count_runs(text: str) -> Counter[str]:
    return Counter(iter_linked_runs(text, frequent_trigrams))


def count_corpus(count_text: Callable[[str], Counter[str]]) -> Counter[str]:
    total_counts: Counter[str] = Counter()
    joined_texts = ("\n".join(texts) for _, texts in iter_batches(get_path_arguments()[0], 5_000))
    with multiprocessing.get_context("fork").Pool() as pool:
        for counts in pool.imap_unordered(count_text, joined_texts):
            total_counts.update(counts)
    return total_counts


if __name__ == "__main__":
    trigram_counts = count_corpus(count_trigrams)
    min_count = max(5, trigram_counts.total() // 200_000)
    frequent_trigrams.update(trigram for trigram, count in trigram_counts.items() if count >= min_count)
    words = [
        word for word, count in count_corpus(count_runs).most_common() if count >= min_count and is_word_candidate(word)
    ]
    pq.write_table(pa.table({"term": words[:1000]}), get_path_arguments()[1])
