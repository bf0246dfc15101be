"""Counts n-grams in hash buckets, to exclude the rare ones without storing them.

N-grams that share a bucket are summed, so a bucket's count is an upper bound for each of its n-grams.
"""

import numpy as np

from fs_spark.native import inlined, kernel, prefetch, to_signed
from fs_spark.text.analyzer import Analyzer
from fs_spark.text.settings import TermSettings
from fs_spark.text.spans import NgramSource, Spans, find_windows
from fs_spark.text.term_table import WORD_NGRAM, compute_codes
from fs_spark.utils.arrays import I64, U8, U16, U32, U64, RaggedArray

_BUCKET_BITS = 23
_MAX_COUNT = 0xFFFF
_PREFETCH_DISTANCE = 32
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


class NgramCounter(Analyzer):
    """Adds every n-gram to `counts`, and returns no terms."""

    def __init__(self, settings: TermSettings) -> None:
        super().__init__(settings)
        self.counts = np.zeros(1 << _BUCKET_BITS, np.uint16)

    def _encode_ngrams(self, form: int, source: NgramSource) -> RaggedArray:
        _count_codes(_compute_portable_codes(self, form, source.symbols, find_windows(source)), self.counts)
        return RaggedArray(np.zeros(0, np.uint32), np.zeros_like(source.offsets))

    def _encode_words(self, words: RaggedArray, keep_mask: U8 | None = None) -> RaggedArray:
        return RaggedArray(np.zeros(0, np.uint32), np.zeros_like(words.offsets))


class FrequentNgramAnalyzer(Analyzer):
    """Returns every word, and the n-grams whose bucket is set in the bitmap `frequent_buckets`."""

    def __init__(self, settings: TermSettings, frequent_buckets: U8) -> None:
        super().__init__(settings)
        self._frequent_buckets = frequent_buckets

    def _encode_ngrams(self, form: int, source: NgramSource) -> RaggedArray:
        symbols, spans = source.symbols, find_windows(source)
        offsets = np.zeros_like(spans.offsets)
        codes = _compute_portable_codes(self, form, symbols, spans)
        count = _filter_frequent(codes, self._frequent_buckets, spans, offsets)
        return self.intern_spans(form, symbols, Spans(spans.starts[:count], spans.ends[:count], offsets))


def add_counts(left: U16, right: U16) -> U16:
    return left + np.minimum(right, _MAX_COUNT - left)


def find_frequent_buckets(counts: U16, min_count: int) -> U8:
    return np.packbits(counts >= min_count, bitorder="little")


def _compute_portable_codes(analyzer: Analyzer, form: int, symbols: U32, spans: Spans) -> U64:
    """Return codes that are equal in all tasks. Word ids differ by task, so the words' codes replace them."""
    if form == WORD_NGRAM:
        symbols = (analyzer.table.get_codes(symbols) * _MULTIPLIER >> np.uint64(36)).astype(np.uint32)
    return compute_codes(form, symbols, spans)


@inlined
def _get_bucket(code: np.uint64) -> np.uint64:
    return (code ^ code >> np.uint64(31)) * _MULTIPLIER >> np.uint64(64 - _BUCKET_BITS)


@kernel
def _count_codes(codes: U64, counts: U16) -> int:
    for index in range(len(codes)):
        prefetch(counts, _get_bucket(codes[min(index + _PREFETCH_DISTANCE, len(codes) - 1)]))
        counts[_get_bucket(codes[index])] += counts[_get_bucket(codes[index])] < _MAX_COUNT
    return 0


@kernel
def _filter_frequent(codes: U64, frequent: U8, spans: Spans, offsets: I64) -> int:
    """Move the spans of frequent buckets to the front, and return their count."""
    count = 0
    for row in range(len(offsets) - 1):
        for index in range(spans.offsets[row], spans.offsets[row + 1]):
            bucket = to_signed(_get_bucket(codes[index]))
            spans.starts[count], spans.ends[count] = spans.starts[index], spans.ends[index]
            count += to_signed(frequent[bucket >> 3]) >> (bucket & 7) & 1
        offsets[row + 1] = count
    return count
