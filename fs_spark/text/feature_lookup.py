"""Finds only the selected terms in texts, and their positions. N-grams are looked up, and never interned."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fs_spark.text.analyzer import Analyzer
from fs_spark.text.characters import Characters, decode_utf8
from fs_spark.text.feature_trie import build_trie, match_ngrams
from fs_spark.text.settings import TermSettings
from fs_spark.text.spans import NgramSource, Spans, allocate_spans, truncate_spans
from fs_spark.text.term_keys import get_terms, is_char_ngram
from fs_spark.text.term_table import CHAR_NGRAM, WORD, WORD_NGRAM
from fs_spark.utils.arrays import I64, U8, U32, RaggedArray, take_rows, to_numpy, to_offsets

_NO_SPANS = truncate_spans(allocate_spans(0, np.zeros(0, np.int64)), 0)


class FeatureLookup(Analyzer):
    """A term's id is its index in `keys`."""

    def __init__(self, settings: TermSettings, keys: pa.Array) -> None:
        super().__init__(settings)
        self._keys = keys
        terms = get_terms(keys)
        is_char = is_char_ngram(keys)
        has_ngrams = settings.word_ngrams is not None and settings.word_ngrams[1] > 1 and not settings.options.phrases
        is_ngram = ~is_char & to_numpy(pc.match_substring(terms, " ")) & has_ngrams
        char_rows, ngram_rows, word_rows = map(np.flatnonzero, (is_char, is_ngram, ~is_char & ~is_ngram))

        word_ids = self.table.intern_texts(take_rows(terms, word_rows))
        characters = decode_utf8(take_rows(terms, char_rows))
        ngram_words = pc.split_pattern(take_rows(terms, ngram_rows), " ")
        word_counts = to_numpy(pc.list_value_length(ngram_words))
        ngram_word_ids = self.table.intern_texts(ngram_words.flatten())
        self._tries = {
            WORD: build_trie(word_ids, np.arange(len(word_ids)), np.ones(len(word_ids), np.int64), word_rows),
            WORD_NGRAM: build_trie(ngram_word_ids, to_offsets(word_counts)[:-1], word_counts, ngram_rows),
            CHAR_NGRAM: build_trie(
                characters.points, characters.offsets[:-1], np.diff(characters.offsets) - 1, char_rows
            ),
        }

    def count_terms(self) -> int:
        return len(self._keys)

    def get_term_keys(self) -> pa.Array:
        return self._keys

    def _encode_ngrams(self, form: int, source: NgramSource) -> RaggedArray:
        return match_ngrams(self._tries[form], source, _NO_SPANS)

    def _encode_words(self, words: RaggedArray, keep_mask: U8 | None = None) -> RaggedArray:
        is_usable = np.ones(len(words.values), np.uint8) if keep_mask is None else keep_mask
        return self._encode_ngrams(WORD, NgramSource(words.values, is_usable, words.offsets, 1, 1))


class FeatureOccurrences(NamedTuple):
    text: Characters
    tokens: Spans
    # These have one element per occurrence of a feature. `starts` and `ends` are character offsets.
    features: U32
    documents: I64
    starts: U32
    ends: U32


class FeatureLocator(FeatureLookup):
    def locate_features(self, texts: pa.Array) -> FeatureOccurrences:
        self._hits: list[tuple[U32, I64, U32, U32]] = []
        text = self.decode_texts(texts)
        self.tokenize_characters(text)
        if not self._settings.word_ngrams:
            self._find_tokens(text, self._segment_text(text, 1).ends, skips_rules=False)
        return FeatureOccurrences(text, self._tokens, *map(np.concatenate, zip(*self._hits, strict=True)))

    def _find_tokens(self, text: Characters, ends: U8, skips_rules: bool) -> Spans:
        self._tokens = self._word_spans = super()._find_tokens(text, ends, skips_rules)
        return self._tokens

    def _encode_ngrams(self, form: int, source: NgramSource) -> RaggedArray:
        spans = allocate_spans(source.max_count, source.offsets)
        features = match_ngrams(self._tries[form], source, spans)
        starts, ends, _ = truncate_spans(spans, len(features.values))
        if form != CHAR_NGRAM:  # Convert word indices to character offsets.
            starts, ends = self._word_spans.starts[starts], self._word_spans.ends[ends - 1]
        documents = np.repeat(np.arange(len(source.offsets) - 1), np.diff(features.offsets))
        self._hits.append((features.values, documents, starts, ends))
        return features

    def _encode_phrases(self, text: Characters, spans: Spans) -> RaggedArray:
        self._word_spans = spans
        return super()._encode_phrases(text, spans)
