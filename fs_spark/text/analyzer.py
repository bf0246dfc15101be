"""Converts texts to term ids: clean, decode, segment, intern, apply the word rules, and add n-grams."""

import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any, Generic, TypeVar

import numpy as np
import pyarrow as pa

from fs_spark.text import characters, cleaning, phrases, social
from fs_spark.text.characters import Characters
from fs_spark.text.jieba_tokenizer import JiebaSegmenter
from fs_spark.text.lexicon import Lexicon
from fs_spark.text.normalization import ALPHANUMERIC, BLANK, MARK, SPACE, SYMBOL, Normalization, load_character_table
from fs_spark.text.phrase_matcher import PhraseTrie, build_phrase_trie, join_phrases
from fs_spark.text.pos_tokenizer import Tagger
from fs_spark.text.rule_tokenizers import segment_alphabetic, segment_items, segment_whitespace, segment_words
from fs_spark.text.settings import TermSettings
from fs_spark.text.spans import (
    NgramSource,
    Segmentation,
    Spans,
    filter_values,
    find_tokens,
    find_windows,
    interleave_streams,
)
from fs_spark.text.term_table import CHAR_NGRAM, WORD, WORD_NGRAM, TermTable
from fs_spark.text.word_ids import WordIds
from fs_spark.text.word_rules import TaggedTerms, WordRules
from fs_spark.utils import thresholds
from fs_spark.utils.arrays import U8, U32, RaggedArray, Utf8Buffers, grow_array, to_lists, to_strings
from fs_spark.utils.errors import UserError

A = TypeVar("A", bound="Analyzer")
R = TypeVar("R")
_ANY_KIND = 0xFF


class Analyzer:
    """Term ids are local to one analyzer, and stable across its calls. Not thread-safe."""

    def __init__(self, settings: TermSettings) -> None:
        self.table = TermTable()
        self._settings = settings
        self._options = options = settings.options
        self._rules = WordRules(settings, self.table)
        self._joins_words = settings.normalization == Normalization.COMPATIBLE
        if settings.needs_tags and settings.word_ngrams:
            self._tagger = Tagger(self._lexicon, settings.dictionary.load_pos_model(), options.hmm)
            self._tagged_terms = TaggedTerms(self.table, self._tagger.tag_names)
            self._tag_mask = np.array([name.startswith(options.pos or "") for name in self._tagger.tag_names], np.uint8)
        self._term_scratch = np.zeros(0, np.uint32)
        self._phrase_trie: PhraseTrie | None = None
        if settings.phrase_entries and settings.word_ngrams:
            self._compile_phrases()

    def _compile_phrases(self) -> None:
        """Compile the list entries that have several tokens. If there are none, matching is skipped."""
        entries = list(self._settings.phrase_entries)
        text = characters.decode_utf8(to_strings(entries))
        token_counts = np.diff(find_tokens(text, self._segment_text(text, 1).ends, _ANY_KIND).offsets)
        entries = [entry for entry, count in zip(entries, token_counts, strict=True) if count > 1 or " " in entry]
        if not entries:
            return
        self._phrase_trie = build_phrase_trie(entries)
        if self._settings.needs_tags:
            tag_ids = {name: index for index, name in enumerate(self._tagger.tag_names)}
            self._phrase_tags = np.array([tag_ids.get(self._settings.phrase_entries[entry], -1) for entry in entries])

    def encode_terms(self, texts: pa.Array) -> RaggedArray:
        return self.tokenize_characters(self.decode_texts(texts))

    def tokenize_characters(self, text: Characters) -> RaggedArray:
        """Return the ids of each text's words in order, then its longer word n-grams, then its character n-grams."""
        word_range = self._settings.word_ngrams
        streams = list(self._iter_word_streams(text, *word_range)) if word_range else []
        if self._options.char_ngrams:
            if self._options.social and not streams:  # This excludes placeholders from the n-grams.
                social.join_entities(text, np.empty(text.offsets[-1], np.uint8))
            ngram_kinds = ALPHANUMERIC | MARK | (SYMBOL if self._options.keep_punctuation else 0)
            source = NgramSource(text.points, text.match_kinds(ngram_kinds), text.offsets, *self._options.char_ngrams)
            streams.append(self._encode_ngrams(CHAR_NGRAM, source))
        return interleave_streams(streams)

    def tokenize(self, texts: pa.Array) -> pa.Array:
        """Return each text's terms, as a list of strings."""
        id_chunks = [self.encode_terms(texts[rows]) for rows in slice_texts(texts)]
        chunks = [to_lists(ids.offsets, self.table.get_texts(ids.values)) for ids in id_chunks]
        return chunks[0] if len(chunks) == 1 else pa.concat_arrays(chunks)

    def decode_texts(self, texts: pa.Array) -> Characters:
        legacy = self._settings.has_legacy_cleaning
        if self._options.strip_markup or self._options.tag_weights:
            texts = cleaning.strip_markup(texts, self._options.tag_weights, legacy)
        if self._options.simplify:
            texts = cleaning.simplify_texts(texts, legacy)
        if self._options.social:
            texts = social.mark_entities(texts, legacy)
        return characters.decode_utf8(texts, self._settings.normalization)

    def intern_spans(self, form: int, symbols: U32, spans: Spans) -> RaggedArray:
        return RaggedArray(self.table.intern_spans(form, symbols, spans), spans.offsets)

    def count_terms(self) -> int:
        return len(self.table)

    def get_term_scratch(self) -> U32:
        """Return a zero for each term id. The caller must leave them zero, so that a call need not clear them all."""
        self._term_scratch = grow_array(self._term_scratch, self.count_terms())
        return self._term_scratch

    def get_term_keys(self) -> pa.Array:
        """Return the term keys in id order."""
        return self.table.get_texts(np.arange(len(self.table), dtype=np.uint32), as_keys=True)

    def _encode_ngrams(self, form: int, source: NgramSource) -> RaggedArray:
        """Return the n-grams' term ids. A subclass overrides this and `_encode_words` to filter the terms."""
        return self.intern_spans(form, source.symbols, find_windows(source))

    def _encode_words(self, words: RaggedArray, keep_mask: U8 | None = None) -> RaggedArray:
        return words if keep_mask is None else filter_values(words, keep_mask)

    def _encode_phrases(self, text: Characters, spans: Spans) -> RaggedArray:
        return self._encode_words(self.intern_spans(WORD, text.points, spans))

    def _find_tokens(self, text: Characters, ends: U8, skips_rules: bool) -> Spans:
        if self._settings.raw:
            return find_tokens(text, ends, _ANY_KIND ^ BLANK if self._settings.tokenizer == "none" else _ANY_KIND)
        # The word rules need the punctuation and line ends, because an n-gram must not cross them.
        return find_tokens(text, ends, ALPHANUMERIC if skips_rules else _ANY_KIND ^ SPACE)

    def _iter_word_streams(self, text: Characters, min_length: int, max_length: int) -> Iterator[RaggedArray]:
        ends, dictionary_words, tags = self._segment_text(text, max_length)
        skips_rules = self._settings.raw or not (max_length > 1 or self._rules.are_needed)
        tokens = self._find_tokens(text, ends, skips_rules)
        if dictionary_words is None:
            words = self.intern_spans(WORD, text.points, tokens)
        else:
            words = RaggedArray(self._word_ids.intern_tokens(text.points, tokens, dictionary_words), tokens.offsets)
        if skips_rules and tags is None:
            yield self._encode_words(words)
            return
        if skips_rules:
            term_ids = words.values
            keep_mask, ngram_mask = np.ones((2, len(term_ids)), np.uint8)
        else:
            term_ids, keep_mask, ngram_mask = self._rules.filter_words(words.values)
        if tags is not None:
            token_tags = tags.take(tokens.ends - 1)
            tag_mask = self._tag_mask.take(token_tags)
            keep_mask, ngram_mask = keep_mask & tag_mask, ngram_mask & tag_mask
            if self._options.tag_terms:
                term_ids = self._tagged_terms.intern_pairs(term_ids, token_tags)
        if self._options.phrases:
            yield self._encode_phrases(text, phrases.find_phrases(tokens, ngram_mask, min_length, max_length))
            return
        if min_length == 1:
            yield self._encode_words(RaggedArray(term_ids, words.offsets), keep_mask)
        if max_length > 1:
            source = NgramSource(term_ids, ngram_mask, words.offsets, max(min_length, 2), max_length)
            yield self._encode_ngrams(WORD_NGRAM, source)

    @functools.cached_property
    def _lexicon(self) -> Lexicon:
        return self._settings.dictionary.load_lexicon()

    @functools.cached_property
    def _segmenter(self) -> JiebaSegmenter:
        return JiebaSegmenter(self._lexicon, self._options.hmm, self._options.keep_punctuation)

    @functools.cached_property
    def _word_ids(self) -> WordIds:
        return WordIds(self.table, len(self._lexicon.entries))

    def _segment_text(self, text: Characters, max_ngram_length: int) -> Segmentation:
        if self._settings.needs_tags:
            word_ends = segment_alphabetic(text, decimals=False) if self._joins_words else None
            segmentation = self._tagger.tag_text(text, word_ends)
        else:
            segmentation = self._run_tokenizer(text, max_ngram_length)
        ends, _, tags = segmentation
        if self._options.social:
            last_characters = social.join_entities(text, ends)
            if tags is not None:
                tags[last_characters] = self._tagger.tag_names.index("x")
        if self._phrase_trie is not None:
            last_characters, phrase_indices = join_phrases(text, self._phrase_trie, ends)
            if tags is not None:  # A phrase with no tag of its own keeps that of its last word.
                phrase_tags = self._phrase_tags[phrase_indices]
                tags[last_characters] = np.where(phrase_tags < 0, tags[last_characters], phrase_tags)
        return segmentation

    def _run_tokenizer(self, text: Characters, max_ngram_length: int) -> Segmentation:
        match self._settings.tokenizer:
            case "words":
                return Segmentation(segment_words(text, unify_quotes=self._joins_words))
            case "whitespace":
                return Segmentation(segment_whitespace(text))
            case "none":
                return Segmentation(segment_items(text, for_ngrams=max_ngram_length > 1))
        word_ends = segment_alphabetic(text, decimals=True) if self._joins_words else None
        return self._segmenter.segment_text(text, word_ends)


class AnalyzerPool(Generic[A]):
    """Reuses analyzers, so that a call on one short text has no setup cost. Thread-safe."""

    def __init__(self, settings: TermSettings, factory: Callable[[TermSettings], A]) -> None:
        self._settings = settings
        self._factory = factory
        self._idle: dict[bool | None, list[tuple[A, int]]] = {False: [], True: [], None: []}

    def call_with_analyzer(self, function: Callable[[A, pa.Array], R], texts: pa.Array, are_lists: bool | None) -> R:
        """Return `function(analyzer, texts)`. Discard the analyzer if the call raises or its table grows too large."""
        try:
            analyzer, max_symbols = self._idle[are_lists].pop()
        except IndexError:
            analyzer = self._factory(self._settings.adapt_to_input(are_lists))
            max_symbols = analyzer.table.count_symbols() + thresholds.MAX_POOLED_ANALYZER_SYMBOLS
        result = function(analyzer, texts)
        if analyzer.table.count_symbols() <= max_symbols:
            self._idle[are_lists].append((analyzer, max_symbols))
        return result

    def __reduce__(self) -> tuple[Any, ...]:
        return AnalyzerPool, (self._settings, self._factory)


def preload_tables(settings: TermSettings) -> None:
    """Build the tables that tasks need once, on the driver, and validate --pos."""
    load_character_table(settings.normalization)
    if settings.tokenizer == "jieba" and settings.word_ngrams:
        settings.dictionary.load_lexicon()
    if settings.needs_tags and settings.word_ngrams:
        tags = settings.dictionary.load_pos_model().get_tag_names()
        for prefix in settings.options.pos:
            if not any(tag.startswith(prefix) for tag in tags):
                raise UserError(f"--pos {prefix} matches no tag. The tags are {' '.join(sorted(tags))}.")


def slice_texts(texts: pa.Array) -> list[slice]:
    """Return one or more row ranges, each of about `TEXT_SLICE_BYTES`."""
    if len(texts) == 1:
        return [slice(0, 1)]
    slice_bytes = thresholds.TEXT_SLICE_BYTES
    offsets = Utf8Buffers.from_arrow(texts).offsets
    if offsets[-1] - offsets[0] + len(texts) < slice_bytes:
        return [slice(0, len(texts))]
    offsets = offsets + np.arange(len(texts) + 1)  # Decoding appends a NUL to each text.
    split_offsets = np.arange(offsets[0] + slice_bytes, offsets[-1] - slice_bytes // 2, slice_bytes)
    end_rows = sorted({*np.searchsorted(offsets, split_offsets).tolist(), len(texts)})
    return [slice(start, end) for start, end in itertools.pairwise([0, *end_rows])]
