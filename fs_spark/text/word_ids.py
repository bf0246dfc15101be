"""Maps tokens to term ids. A dictionary word is found by its trie node, so only the other tokens are hashed."""

from typing import NamedTuple

import numpy as np

from fs_spark.native import inlined, kernel, to_signed
from fs_spark.text.best_path import LENGTH_BITS
from fs_spark.text.double_array import NO_NODE
from fs_spark.text.spans import Spans
from fs_spark.text.term_table import WORD, TermTable
from fs_spark.utils.arrays import U32

_NO_ID = 0xFFFFFFFF
_SYMBOL_COUNT = 1 << 16  # A one-character token outside the dictionary, such as a comma, is found by its code point.


class _Tokens(NamedTuple):
    spans: Spans
    points: U32
    words: U32


class WordIds:
    def __init__(self, table: TermTable, node_count: int) -> None:
        self._table = table
        # By node, and then by code point. Ids are stored plus 1, so that unused pages stay unallocated.
        self._cache = np.zeros(node_count + _SYMBOL_COUNT, np.uint32)

    def intern_tokens(self, points: U32, spans: Spans, words: U32) -> U32:
        """Return the ids that `TermTable.intern_spans` would. `words` is from the text's `Segmentation`."""
        tokens = _Tokens(spans, points, words)
        capacity = len(spans.starts) + 1
        ids, miss_indices = np.empty(capacity, np.uint32), np.empty(capacity, np.uint32)
        if miss_count := _lookup_ids(tokens, self._cache, ids, miss_indices):
            miss_indices = miss_indices[:miss_count]
            misses = Spans(spans.starts.take(miss_indices), spans.ends.take(miss_indices), spans.offsets)
            _store_ids(tokens, miss_indices, self._table.intern_spans(WORD, points, misses), self._cache, ids)
        return ids[:-1]


@inlined
def _get_node(tokens: _Tokens, index: int) -> np.uint32:
    """Return the token's trie node, or NO_NODE if the HMM or a rule gave it other bounds than the best path did."""
    start, end = tokens.spans.starts[index], tokens.spans.ends[index]
    is_word = np.uint32(tokens.words[start] & (1 << LENGTH_BITS) - 1) == np.uint32(end - start)
    return np.uint32(tokens.words[start] >> LENGTH_BITS) if is_word else np.uint32(NO_NODE)


@inlined
def _get_symbol_slot(tokens: _Tokens, index: int, cache: U32) -> np.uint32:
    start, end = tokens.spans.starts[index], tokens.spans.ends[index]
    is_symbol = (end - start == 1) & (tokens.points[start] < _SYMBOL_COUNT)
    return np.uint32(len(cache) - _SYMBOL_COUNT + tokens.points[start]) if is_symbol else np.uint32(NO_NODE)


@kernel
def _lookup_ids(tokens: _Tokens, cache: U32, ids: U32, miss_indices: U32) -> int:
    """Return the number of tokens with no known id. Loads have their own loop, so that their cache misses overlap."""
    token_count = np.uint64(len(tokens.spans.starts))
    for index in range(token_count):
        ids[index] = to_signed(cache[_get_node(tokens, index)]) - 1 & _NO_ID
    unknown_count = miss_count = np.uint64(0)
    for index in range(token_count):
        miss_indices[unknown_count] = index
        unknown_count += np.uint64(ids[index] == _NO_ID)
    for index in miss_indices[: to_signed(unknown_count)]:
        stored_id = cache[_get_symbol_slot(tokens, index, cache)]
        ids[index], miss_indices[miss_count] = to_signed(stored_id) - 1 & _NO_ID, index
        miss_count += np.uint64(stored_id == 0)
    return to_signed(miss_count)


@kernel
def _store_ids(tokens: _Tokens, miss_indices: U32, miss_ids: U32, cache: U32, ids: U32) -> int:
    for miss in range(np.uint64(len(miss_ids))):
        index = miss_indices[miss]
        ids[index] = miss_ids[miss]
        cache[_get_node(tokens, index)] = cache[_get_symbol_slot(tokens, index, cache)] = miss_ids[miss] + 1
    cache[NO_NODE] = 0
    return 0
