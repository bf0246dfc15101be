"""The first step of jieba's algorithm: the most probable path through the dictionary's words.

The order of float additions and the tie-breaking rules match jieba's, so the tokens are identical.
"""

import math
from typing import NamedTuple

import numpy as np

from fs_spark.native import inlined, prefetch, to_signed
from fs_spark.text.characters import LOOKAHEAD
from fs_spark.text.double_array import NO_NODE
from fs_spark.text.lexicon import (
    NODE_BITS,
    NOT_A_WORD,
    Lexicon,
    find_node,
    get_child,
    get_child_slot,
    get_weight_id,
    load_child_entry,
    may_be_prefix,
    may_have_child,
)
from fs_spark.text.normalization import IDEOGRAPH, LETTER
from fs_spark.text.rule_tokenizers import is_number_end
from fs_spark.utils.arrays import F64, U8, U32, F64Matrix, U32Matrix

CR, LF = b"\r\n"
# A packed word is its trie node, then its length. A length that does not fit is stored as 0.
LENGTH_BITS = 32 - NODE_BITS
_LEVEL_COUNT = 4  # Words of up to this many characters are found and scored without branches.
_ONE = np.uint64(1)


class PathSearch(NamedTuple):
    """Work arrays, with one column per character. Row r of a matrix is for the r + 1 characters that start there."""

    nodes: U32Matrix  # Row 0 has the characters' codes.
    weights: F64Matrix  # -inf where the characters are not a word
    route: F64
    lengths: U32
    positions: U32

    @classmethod
    def allocate(cls, character_count: int) -> "PathSearch":
        size = character_count + LOOKAHEAD
        integers, floats = np.empty((_LEVEL_COUNT + 2, size), np.uint32), np.empty((_LEVEL_COUNT + 1, size))
        return cls(integers[:-2], floats[:-1], floats[-1], integers[-2], integers[-1])


@inlined
def get_code(lexicon: Lexicon, point: int) -> int:
    return lexicon.codes[min(np.uint32(point), np.uint32(len(lexicon.codes) - 1))]  # type: ignore[no-any-return]


@inlined
def find_words(points: U32, kinds: U8, lexicon: Lexicon, word_ends: U8, path: PathSearch, ends: U8, words: U32) -> int:
    """Mark the best path's words in `ends`, and store each in `words` at its first character, packed.

    Store in `path.positions` the start and end of each run of 2+ one-character words, and return the bounds' count.
    """
    size = len(ends)
    codes, weights = path.nodes[0], path.weights[0]
    for index in range(np.uint64(size)):
        codes[index] = code = get_code(lexicon, points[index])
        weights[index] = lexicon.character_weights[code]
    for padding in range(size, size + LOOKAHEAD):
        codes[padding], path.route[padding] = NO_NODE, 0.0
    long_starts = path.positions[: _search_levels(lexicon, path, size)]
    _find_best_path(kinds, lexicon, word_ends, path, long_starts, size)
    return _follow_path(points, path, ends, words)


@inlined
def is_word(lexicon: Lexicon, path: PathSearch, start: int, end: int) -> bool:
    """Return whether two or more characters of the last search are a dictionary word."""
    if end - start <= _LEVEL_COUNT:
        return bool(path.weights[np.uint64(end - start - 1), np.uint64(start)] > -math.inf)
    return bool(get_weight_id(lexicon.entries[find_node(path.nodes[0], start, end, lexicon)]) != NOT_A_WORD)


@inlined
def _search_levels(lexicon: Lexicon, path: PathSearch, size: int) -> int:
    """Fill `path.nodes` and `path.weights`. Return the number of `path.positions` where a longer word may start.

    Each level's loads are independent of each other, so their cache misses overlap.
    """
    entries, starts, may_continue = lexicon.entries, path.positions, path.lengths
    codes, next_codes = path.nodes[0], path.nodes[0, 1:]
    for index in range(np.uint64(size)):
        starts[index], may_continue[index] = index, may_be_prefix(lexicon.pair_filter, codes[index], next_codes[index])
    count = _compact_values(starts, may_continue, np.uint64(size))
    for level in range(1, _LEVEL_COUNT):
        codes, next_codes = path.nodes[0, level:], path.nodes[0, level + 1 :]
        parents, nodes, weights = path.nodes[level - 1], path.nodes[level], path.weights[level]
        for index in range(np.uint64(size)):
            weights[index] = -math.inf
        for index in range(count):
            start = starts[index]
            nodes[start] = slot = get_child_slot(entries, parents[start], codes[start])
            prefetch(entries, to_signed(slot))
        for index in range(count):
            start = starts[index]
            entry = load_child_entry(entries, nodes[start], codes[start])
            weights[start] = lexicon.weights[get_weight_id(entry)]
            may_continue[index] = may_have_child(entry, next_codes[start])
        count = _compact_values(starts, may_continue, count)
    return to_signed(count)


@inlined
def _compact_values(values: U32, keep_mask: U32, count: np.uint64) -> np.uint64:
    """Compaction has its own loop, since a store whose address waits for a cache miss stalls the CPU."""
    kept_count = np.uint64(0)
    for index in range(count):
        values[kept_count] = values[index]
        kept_count += np.uint64(keep_mask[index])
    return kept_count


@inlined
def _find_best_path(kinds: U8, lexicon: Lexicon, word_ends: U8, path: PathSearch, long_starts: U32, size: int) -> None:
    """Set, right to left, route[i] to the best log probability up to the block's end, and lengths[i] to its first word.

    Inside a Latin word route is -inf, so that no dictionary word ends there. On a tie the longer word wins.
    """
    weights1, weights2, weights3, weights4 = path.weights[0], path.weights[1], path.weights[2], path.weights[3]
    route1 = route2 = route3 = route4 = suffix_score = 0.0  # route1 is route[start + 1], in a register
    long_count = len(long_starts)
    long_start = to_signed(long_starts[long_count - 1]) if long_count else -1
    for position in range(size - 1, -1, -1):
        start = np.uint64(position)
        best, length = _choose_word(weights3[start] + route3, 3, weights4[start] + route4, 4)
        if position == long_start:
            best, length = _score_long_words(lexicon, path, position, best, length)
            long_count -= 1
            long_start = to_signed(long_starts[long_count - 1]) if long_count else -1
        best, length = _choose_word(weights2[start] + route2, 2, best, length)
        best, length = _choose_word(weights1[start] + route1, 1, best, length)
        is_start = position == 0 or word_ends[start - _ONE] != 0
        if not is_start and best > -math.inf and _may_follow_number(kinds, word_ends, position, length):
            word_ends[start - _ONE] = is_start = True
        if is_start and best > -math.inf:
            best = suffix_score = min(best, 0.0)  # Outside a block, this resets the route without a branch.
        else:
            suffix_score = lexicon.unknown_weight[0] + suffix_score if path.nodes[0, start] != NO_NODE else 0.0
            best, length = suffix_score if is_start else -math.inf, 1
        path.route[start], path.lengths[start] = best, length
        route1, route2, route3, route4 = best, route1, route2, route3


@inlined
def _choose_word(short_score: float, short_length: int, long_score: float, long_length: int) -> tuple[float, int]:
    return max(long_score, short_score), short_length if short_score > long_score else long_length


@inlined
def _score_long_words(lexicon: Lexicon, path: PathSearch, start: int, best: float, length: int) -> tuple[float, int]:
    """Continue the search past the last level. A word that wins replaces that level's node."""
    end = start + _LEVEL_COUNT
    node = get_child(lexicon.entries, path.nodes[_LEVEL_COUNT - 1, start], path.nodes[0, end])
    while node != NO_NODE:
        end += 1
        score = lexicon.weights[get_weight_id(lexicon.entries[node])] + path.route[end]
        if score >= best:
            best, length, path.nodes[_LEVEL_COUNT - 1, start] = score, end - start, node
        node = get_child(lexicon.entries, node, path.nodes[0, end])
    return best, length


@inlined
def _may_follow_number(kinds: U8, word_ends: U8, start: int, length: int) -> bool:
    """Return whether a word such as "A股" starts directly after a number, where "a" alone would be its unit."""
    is_mixed = kinds[start] == LETTER and kinds[start + length - 1] & IDEOGRAPH != 0
    return is_mixed and is_number_end(kinds, word_ends, start - 1)


@inlined
def _follow_path(points: U32, path: PathSearch, ends: U8, words: U32) -> int:
    runs, size = path.positions, np.uint64(len(ends))
    for position in range(size):
        ends[position] = 0
    index = run_start = bound_count = np.uint64(0)
    while index < size:
        length = np.uint64(path.lengths[index])
        node = np.uint64(path.nodes[min(length, np.uint64(_LEVEL_COUNT)) - _ONE, index])
        words[index] = node << np.uint64(LENGTH_BITS) | (length if length < 1 << LENGTH_BITS else np.uint64(0))
        is_run_end = (length > _ONE) | (node == NO_NODE)
        runs[bound_count], runs[bound_count + _ONE] = run_start, index
        bound_count += np.uint64(2 * (is_run_end & (index > run_start + _ONE)))
        index += length
        ends[index - _ONE] = 1
        run_start = index if is_run_end else run_start
    next_points = points[1:]
    for position in range(size):
        ends[position] &= (points[position] != np.uint32(CR)) | (next_points[position] != np.uint32(LF))
    return to_signed(bound_count)
