"""Finds words that the dictionary lacks, in two passes: frequent trigrams, then the runs that they link."""

import dataclasses
import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from fs_spark.counting.block_builder import build_blocks
from fs_spark.counting.corpus import TextCorpus
from fs_spark.counting.passes import count_terms_by_class, shuffle_counts, validate_document_count
from fs_spark.documents.stats import CorpusStats
from fs_spark.feature_selection.filtering import Selection, select_features
from fs_spark.feature_selection.options import SelectionOptions
from fs_spark.text.analyzer import Analyzer
from fs_spark.text.characters import Characters
from fs_spark.text.normalization import IDEOGRAPH
from fs_spark.text.settings import TermOptions, TermSettings
from fs_spark.text.spans import NgramSource, Spans, find_windows
from fs_spark.text.term_table import CHAR_NGRAM, WORD, TermTable
from fs_spark.utils.arrays import BoolArray, RaggedArray, combine_chunks, filter_rows, to_numpy
from fs_spark.vectorization.training_set import FitContext

MAX_WORD_LENGTH = 10
_TRIGRAM_SETTINGS = TermSettings(TermOptions(char_ngrams=(3, 3)))
_MAX_TRIGRAMS = 2_000_000
_TRIGRAMS_PER_COUNT = 200_000  # With a fixed threshold, a large corpus would link whole sentences.


class TrigramAnalyzer(Analyzer):
    """The first pass: every three consecutive ideographs are a term."""

    def tokenize_characters(self, text: Characters) -> RaggedArray:
        return self.intern_spans(CHAR_NGRAM, text.points, _find_trigrams(text))


class LinkedRunAnalyzer(Analyzer):
    """The second pass: each maximal run of ideographs whose trigrams are all in `links` is a term."""

    def __init__(self, settings: TermSettings, links: pa.Array) -> None:
        super().__init__(settings)
        self._trigrams = TermTable()
        self._trigrams.intern_texts(links, CHAR_NGRAM)  # The links are interned first, so they have the lowest ids.
        self._link_count = len(self._trigrams)

    def tokenize_characters(self, text: Characters) -> RaggedArray:
        trigrams = _find_trigrams(text)
        is_link = np.zeros(text.offsets[-1] + 1, np.int8)
        is_link[trigrams.starts + 1] = self._trigrams.intern_spans(CHAR_NGRAM, text.points, trigrams) < self._link_count
        starts, ends = np.flatnonzero(np.diff(is_link) > 0), np.flatnonzero(np.diff(is_link) < 0) + 2
        is_short = ends - starts <= MAX_WORD_LENGTH
        offsets = np.searchsorted(starts[is_short], text.offsets)
        runs = Spans(starts[is_short].astype(np.uint32), ends[is_short].astype(np.uint32), offsets)
        return self.intern_spans(WORD, text.points, runs)


def _find_trigrams(text: Characters) -> Spans:
    return find_windows(NgramSource(text.points, text.match_kinds(IDEOGRAPH), text.offsets, 3, 3))


class DiscoveryResult(NamedTuple):
    words: pa.Table
    min_count: int
    stats: CorpusStats


def discover_words(texts: TextCorpus, k: int, min_count: int | None, context: FitContext) -> DiscoveryResult:
    with context.stage("Counting trigrams"):
        first_pass = _select_frequent(texts, TrigramAnalyzer, min_count or 5)
    trigrams = first_pass.features
    counts = to_numpy(trigrams["score"])
    threshold = min_count or max(5, int(counts.sum() / _TRIGRAMS_PER_COUNT))
    with context.stage("Linking"):
        links = combine_chunks(filter_rows(trigrams["term"], counts >= threshold))
        runs = _select_frequent(texts, functools.partial(LinkedRunAnalyzer, links=links), threshold)
    validate_document_count(first_pass.top_k.stats.documents, runs.top_k.stats.documents)
    words = filter_rows(runs.features, _is_new_word(combine_chunks(runs.features["term"]), texts.settings))[:k]
    table = pa.table({"term": words["term"], "count": words["score"].cast(pa.int64()), "df": words["df"]})
    return DiscoveryResult(table, threshold, runs.top_k.stats)


def _select_frequent(texts: TextCorpus, analyzer: Callable[[TermSettings], Analyzer], min_count: int) -> Selection:
    blocks = texts.splits.flat_map(functools.partial(build_blocks, settings=texts.settings, analyzer=analyzer))
    options = SelectionOptions(("tf",), _MAX_TRIGRAMS, min_df=1, threshold=min_count - 0.5)
    counts = shuffle_counts(count_terms_by_class(blocks, options.sums), texts.choose_shard_count(_TRIGRAM_SETTINGS))
    return select_features(counts, options, CorpusStats.validate_documents, may_be_empty=True)


def _is_new_word(terms: pa.Array, settings: TermSettings) -> BoolArray:
    """Return a mask of the `terms` that are not in the dictionary and have no function word, such as 的, at an end."""
    import stopwordsiso

    function_words = stopwordsiso.stopwords("zh")
    dictionary_only = dataclasses.replace(settings, options=dataclasses.replace(settings.options, hmm=False))
    tokenized = Analyzer(dictionary_only).tokenize(terms).to_pylist()
    return np.array([len(words) > 1 and function_words.isdisjoint([words[0], words[-1]]) for words in tokenized], bool)
