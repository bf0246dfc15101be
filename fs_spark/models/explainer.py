"""Explanations: the words of a text that contribute most to its prediction.

A model's n-grams overlap, and many are word fragments. So each n-gram's contribution is divided among the words that it
overlaps, and two adjacent words are merged if they contribute more together than apart, as 不 and 满意 do.
"""

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

from fs_spark.counting.document_block import DocumentBlock
from fs_spark.models.linear_scorer import LinearScorer
from fs_spark.models.model import Model
from fs_spark.scores.arithmetic import safe_divide
from fs_spark.text.feature_lookup import FeatureOccurrences
from fs_spark.text.normalization import ALPHANUMERIC
from fs_spark.text.spans import Spans
from fs_spark.text.term_table import CHAR_NGRAM, TermTable
from fs_spark.utils import arrays, thresholds
from fs_spark.utils.arrays import (
    I64,
    BoolArray,
    FloatArray,
    enumerate_groups,
    take_rows,
    to_arrow,
    to_numpy,
    to_offsets,
)
from fs_spark.vectorization.matrices import make_csr


class Explainer:
    def __init__(self, model: Model, scorer: LinearScorer) -> None:
        self._transformer = model.encoder.weight_transformer
        self._scorer = scorer
        terms, classes = scorer.get_coordinates()
        coefficients = scorer.coefficients * scorer.get_scales(terms, classes)
        self._coefficients = make_csr(scorer.offsets, classes.astype(np.int32), coefficients, len(model.classes))
        self._mean_coefficients = self._coefficients.sum(axis=1) / len(model.classes)

    def explain(
        self, block: DocumentBlock, occurrences: FeatureOccurrences, predicted: I64, max_terms: int
    ) -> dict[str, pa.Array]:
        """Return each document's top words, and their contributions to its predicted class's score, minus the mean."""
        tokens, weights = _attribute_to_tokens(occurrences, self._attribute_scores(block, occurrences, predicted))
        term_table = TermTable()
        term_ids = term_table.intern_spans(CHAR_NGRAM, occurrences.text.points, tokens).view(np.int32)
        matrix = make_csr(tokens.offsets, term_ids, weights, max(len(term_table), 1))
        matrix.sum_duplicates()
        term_counts = np.diff(matrix.indptr).astype(np.int64)
        documents = np.repeat(np.arange(len(block)), term_counts)
        terms = term_table.get_texts(matrix.indices.astype(np.uint32))
        rows = pa.table({"document": to_arrow(documents), "weight": to_arrow(matrix.data.round(9)), "term": terms})
        rows = rows.sort_by([("document", "ascending"), ("weight", "descending"), ("term", "ascending")])
        top_rows = np.flatnonzero((enumerate_groups(term_counts) < max_terms) & (to_numpy(rows["weight"]) > 0))
        offsets = to_offsets(np.bincount(documents[top_rows], minlength=len(block)))
        rows = take_rows(rows, top_rows)
        return {
            "terms": arrays.to_lists(offsets, arrays.combine_chunks(rows["term"])),
            "weights": arrays.to_lists(offsets, arrays.combine_chunks(rows["weight"])),
        }

    def _attribute_scores(
        self, block: DocumentBlock, occurrences: FeatureOccurrences, predicted: I64
    ) -> Iterator[tuple[slice, FloatArray]]:
        """Yield slices of `occurrences`, each with its term's contribution to the document divided by its count."""
        offsets, terms, counts = block.doc_terms
        documents = np.repeat(np.arange(len(block)), np.diff(offsets))
        if not len(documents):
            return
        classes = predicted[documents]
        local_weights = self._transformer.compute_local_weights(block)
        contributions = local_weights * (self._coefficients[terms, classes] - self._mean_coefficients[terms]) / counts
        if self._scorer.cosine:
            weights = local_weights * self._scorer.get_scales(terms, classes)
            contributions = safe_divide(contributions, np.sqrt(np.bincount(documents, weights**2))[documents])
        entry_keys = documents << 32 | terms
        order = np.argsort(entry_keys)
        entry_keys = entry_keys[order]
        contributions = np.asarray(contributions[order])
        for start in range(0, len(occurrences.features), thresholds.MAX_EXPLAINED_OCCURRENCES):
            rows = slice(start, start + thresholds.MAX_EXPLAINED_OCCURRENCES)
            occurrence_keys = occurrences.documents[rows] << 32 | occurrences.features[rows]
            yield rows, contributions[entry_keys.searchsorted(occurrence_keys)]


def _attribute_to_tokens(
    occurrences: FeatureOccurrences, contribution_slices: Iterable[tuple[slice, FloatArray]]
) -> tuple[Spans, FloatArray]:
    """Divide each occurrence's contribution among the tokens that it overlaps. Return merged tokens and weights."""
    tokens = occurrences.tokens
    is_word = _find_words(occurrences)
    word_offsets = to_offsets(is_word)
    weights, unigram_weights, bigram_weights = (np.zeros(len(is_word)) for _ in range(3))
    for rows, contributions in contribution_slices:
        first_tokens = tokens.ends.searchsorted(occurrences.starts[rows], "right")
        end_tokens = tokens.starts.searchsorted(occurrences.ends[rows])
        token_counts = end_tokens - first_tokens
        word_counts = word_offsets[end_tokens] - word_offsets[first_tokens]
        # These have an element per (occurrence, token) overlap. Punctuation gets weight only where there is no word.
        occurrence_ids = np.repeat(np.arange(len(contributions)), token_counts)
        token_indices = first_tokens[occurrence_ids] + enumerate_groups(token_counts)
        word_fractions = is_word[token_indices] / np.maximum(word_counts[occurrence_ids], 1)
        fractions = np.where(word_counts[occurrence_ids] > 0, word_fractions, 1 / token_counts[occurrence_ids])
        overlap_weights = contributions[occurrence_ids] * fractions
        np.add.at(weights, token_indices, overlap_weights)
        np.add.at(unigram_weights, token_indices, overlap_weights * (word_counts[occurrence_ids] <= 1))
        is_bigram = (token_counts == 2) & (word_counts == 2)
        np.add.at(bigram_weights, first_tokens[is_bigram], contributions[is_bigram])
    return _merge_bigrams(tokens, weights, unigram_weights, bigram_weights[:-1])


def _find_words(occurrences: FeatureOccurrences) -> BoolArray:
    """Return a mask of the tokens that have a letter or a digit."""
    alphanumeric_offsets = to_offsets(occurrences.text.match_kinds(ALPHANUMERIC))
    return alphanumeric_offsets[occurrences.tokens.ends] > alphanumeric_offsets[occurrences.tokens.starts]


def _merge_bigrams(
    tokens: Spans, weights: FloatArray, unigram_weights: FloatArray, bigram_weights: FloatArray
) -> tuple[Spans, FloatArray]:
    """Merge the tokens that weigh more as a pair. `bigram_weights[i]` is for token i together with token i + 1."""
    merge_threshold = np.maximum(np.minimum(unigram_weights[:-1], unigram_weights[1:]), 0)
    bigram_weights = np.where(bigram_weights > merge_threshold, bigram_weights.round(9), 0)
    left_weights, right_weights = np.append(0, bigram_weights[:-1]), np.append(bigram_weights[1:], 0)
    merge_indices = np.flatnonzero((bigram_weights > left_weights) & (bigram_weights >= right_weights))
    ends = tokens.ends.copy()
    ends[merge_indices] = ends[merge_indices + 1]
    weights[merge_indices] += weights[merge_indices + 1]
    weights[merge_indices + 1] = 0
    return tokens._replace(ends=ends), weights
