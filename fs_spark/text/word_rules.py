"""Drops, keeps or replaces each word, and appends its tag. Each distinct word is processed only once."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fs_spark.native import kernel, to_signed
from fs_spark.text import phrases, social
from fs_spark.text.normalization import ALPHANUMERIC, BLANK, KIND_SHIFT, Normalization, load_character_table
from fs_spark.text.settings import TermSettings
from fs_spark.text.spans import Spans
from fs_spark.text.term_table import WORD_NGRAM, TermTable
from fs_spark.utils.arrays import U8, U16, U32, RaggedArray, grow_array, take_rows, to_numpy, to_scalar, to_strings

_PHRASE_GAP = r"[\pZ\x1f\x0e\x0f]+"  # any space, the separator of list items, and the markers of --social


class FilteredWords(NamedTuple):
    term_ids: U32  # the term that each word is counted as
    keep_mask: U8
    ngram_mask: U8  # 1 if a word n-gram may contain the word; with --phrases, the word's role


class WordRules:
    def __init__(self, settings: TermSettings, table: TermTable) -> None:
        self._settings = settings
        self._table = table
        self._stopwords = to_strings(settings.stopwords)
        options = settings.options
        self._replaces_words = bool(settings.synonyms or settings.phrase_entries or options.stem)
        self._reads_texts = self._replaces_words or bool(settings.stopwords or options.social or options.phrases)
        self.are_needed = self._reads_texts or options.keep_punctuation
        self._cached_count = 0
        self._cache = FilteredWords(np.zeros(0, np.uint32), np.zeros(0, np.uint8), np.zeros(0, np.uint8))

    def filter_words(self, word_ids: U32) -> FilteredWords:
        if self._cached_count < len(self._table):
            self._update_cache()
        size = len(word_ids)
        result = FilteredWords(np.empty(size, np.uint32), np.empty(size, np.uint8), np.empty(size, np.uint8))
        _gather_rules(self._cache, word_ids, result)
        return result

    def _update_cache(self) -> None:
        ids = self._table.find_word_ids(self._cached_count)
        self._cached_count = len(self._table)
        if not len(ids):
            return
        settings = self._settings
        is_word, is_allowed = np.empty(len(ids), bool), np.empty(len(ids), bool)
        table = load_character_table(Normalization.NONE)
        _classify_words(self._table.get_symbols(), ids, table, is_word.view(np.uint8), is_allowed.view(np.uint8))
        words = self._table.get_texts(ids) if self._reads_texts else None
        if settings.options.social:
            is_word |= social.is_emoji(words)
        if settings.phrase_entries:
            words = pc.replace_substring_regex(words, _PHRASE_GAP, " ")
        if settings.stopwords:
            is_allowed &= ~to_numpy(pc.is_in(words, self._stopwords))
        cache = self._cache = FilteredWords(*(grow_array(column, self._cached_count) for column in self._cache))
        cache.term_ids[ids] = ids
        cache.keep_mask[ids] = is_allowed & (is_word | settings.options.keep_punctuation)
        cache.ngram_mask[ids] = is_allowed & is_word
        if settings.options.phrases:
            cache.ngram_mask[ids] *= phrases.classify_words(words)
        if self._replaces_words:
            cache.term_ids[ids[is_word]] = self._intern_replacements(take_rows(words, np.flatnonzero(is_word)))

    def _intern_replacements(self, words: pa.Array) -> U32:
        settings = self._settings
        if settings.synonyms or settings.options.stem:
            words = to_strings(canonicalize_words(words.to_pylist(), settings))
        if settings.phrase_entries and settings.word_ngrams and settings.word_ngrams[1] > 1:
            words = pc.replace_substring(words, " ", "\xa0")  # A plain space in a term separates an n-gram's words.
        return self._table.intern_texts(words)


@kernel
def _gather_rules(by_word: FilteredWords, word_ids: U32, result: FilteredWords) -> int:
    for index in range(np.uint64(len(word_ids))):
        word = word_ids[index]
        result.term_ids[index] = by_word.term_ids[word]
        result.keep_mask[index], result.ngram_mask[index] = by_word.keep_mask[word], by_word.ngram_mask[word]
    return 0


@kernel
def _classify_words(words: RaggedArray, ids: U32, character_table: U32, is_word: U8, is_allowed: U8) -> int:
    """Flag the tokens that have a letter or a digit, and those that do not start with a blank."""
    for index in range(len(ids)):
        points = words.values[words.offsets[ids[index]] : words.offsets[ids[index] + 1]]
        kinds = 0
        for point in points:
            kinds |= to_signed(character_table[point] >> KIND_SHIFT)
        is_word[index] = kinds & ALPHANUMERIC != 0
        is_allowed[index] = len(points) > 0 and character_table[points[0]] >> KIND_SHIFT & BLANK == 0
    return 0


def canonicalize_words(words: list[str], settings: TermSettings) -> list[str]:
    """Replace each word with the first synonym of its group, and then with --stem, with that synonym's stem."""
    replacements = [settings.synonyms.get(word, word) for word in words]
    if not settings.options.stem:
        return replacements
    import Stemmer

    stemmer = Stemmer.Stemmer("english", 0)
    # Only a listed phrase is split: a list item that has spaces is one word.
    split_words = (word.split(" ") if word in settings.phrase_entries else [word] for word in replacements)
    return [" ".join(stemmer.stemWords(parts)) for parts in split_words]


class TaggedTerms:
    """Interns terms of the form word/tag in `table`, and formats each distinct pair only once."""

    def __init__(self, table: TermTable, tag_names: list[str]) -> None:
        self._table = table
        self._tag_names = to_strings(tag_names)
        self._pairs = TermTable()
        self._term_ids = np.zeros(0, np.uint32)  # by pair id

    def intern_pairs(self, word_ids: U32, tags: U16) -> U32:
        old_count = len(self._pairs)
        starts = np.arange(0, 2 * len(word_ids), 2, dtype=np.uint32)
        symbols = np.stack([word_ids, tags], axis=1).ravel()
        pair_ids = self._pairs.intern_spans(WORD_NGRAM, symbols, Spans(starts, starts + 2, np.zeros(1, np.int64)))
        new_pairs = self._pairs.get_symbols().values[2 * old_count : 2 * len(self._pairs)]
        words = self._table.get_texts(new_pairs[::2].copy())
        terms = pc.binary_join_element_wise(words, take_rows(self._tag_names, new_pairs[1::2]), to_scalar("/"))
        self._term_ids = grow_array(self._term_ids, len(self._pairs))
        self._term_ids[old_count : len(self._pairs)] = self._table.intern_texts(terms)
        return self._term_ids.take(pair_ids)
