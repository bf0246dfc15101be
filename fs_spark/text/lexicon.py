"""jieba's dictionary and HMM as flat arrays: a double-array trie and the emission table."""

import math
import sys
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from fs_spark.native import inlined, to_signed
from fs_spark.text.double_array import NO_NODE, assign_slots
from fs_spark.utils.arrays import F64, I64, U8, U32, U64, F64Matrix
from fs_spark.utils.errors import UserError

FIRST_HAN, LAST_HAN = 0x4E00, 0x9FD5
ASCII_IN_BLOCKS = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789+#&._%-"
STATES = "BMES"

# A node's entry is [weight id: 17 bits][base: 24][child filter: 8][code: 15]. The code is that of the edge from the
# parent. Bit c % 8 of the filter is set for each child's code c, which saves most loads of absent children.
NODE_BITS = 24
_CODE_BITS, _FILTER_BITS = 15, 8
_BASE_SHIFT = _CODE_BITS + _FILTER_BITS
_WEIGHT_SHIFT = _BASE_SHIFT + NODE_BITS
_NO_EDGE = (1 << _CODE_BITS) - 1  # the code field of an empty slot, and of a single character
_MAX_WEIGHT_COUNT = 1 << (64 - _WEIGHT_SHIFT)
# Half of all adjacent characters start no word. A bitmap that fits the CPU cache rejects most of them.
_PAIR_ROWS, _PAIR_COLUMNS = 2_048, 1_024
NOT_A_WORD = 0  # the weight id of a prefix that is not a word


class Lexicon(NamedTuple):
    """A character's code is also its node. Node n's child for code c is n's base + c, if that entry has code c."""

    codes: U32  # by code point, and NO_NODE outside jieba's blocks; the last entry stands for all higher points
    entries: U64  # by node
    pair_filter: U8  # a bit is set for each prefix of two characters
    weights: F64  # by weight id: ln(frequency) - ln(total), and -inf for NOT_A_WORD
    character_weights: F64  # by code; the largest float for NO_NODE
    unknown_weight: F64
    forced_splits: U8  # by node, for the words that a user dictionary gives frequency 0; empty if there are none
    latin_symbols: U32  # the symbols in words that have no ideograph, such as the + of "c++"
    initial: F64  # the HMM's log probabilities, as are the next two
    transitions: F64Matrix
    emissions: F64Matrix  # by code, then state


@inlined
def get_child_slot(entries: U64, node: Any, code: Any) -> np.uint64:
    base: np.uint64 = entries[node] >> np.uint64(_BASE_SHIFT) & np.uint64((1 << NODE_BITS) - 1)
    return base + np.uint64(code)


@inlined
def load_child_entry(entries: U64, slot: Any, code: Any) -> np.uint64:
    """Return the entry in the slot for a child with `code`, or 0 if there is no such child."""
    entry: np.uint64 = entries[slot]
    return entry if entry & np.uint64(_NO_EDGE) == np.uint64(code) else np.uint64(0)


@inlined
def get_child(entries: U64, node: int, code: int) -> int:
    slot = get_child_slot(entries, np.uint64(node), code)
    return to_signed(slot) if load_child_entry(entries, slot, code) else NO_NODE


@inlined
def find_node(codes: U32, start: int, end: int, lexicon: Lexicon) -> int:
    node = to_signed(codes[start])
    for index in range(start + 1, end):
        node = get_child(lexicon.entries, node, codes[index])
    return node


@inlined
def get_weight_id(entry: Any) -> Any:
    return entry >> np.uint64(_WEIGHT_SHIFT)


@inlined
def may_have_child(entry: np.uint64, code: Any) -> np.uint64:
    """Return 0 if the node with `entry` has no child for `code`, and otherwise 1. There are false positives."""
    return entry >> np.uint64(_CODE_BITS) >> np.uint64(code & _FILTER_BITS - 1) & np.uint64(1)


@inlined
def may_be_prefix(pair_filter: U8, first_code: Any, second_code: Any) -> np.uint64:
    """Return 0 if no word starts with the two codes, and otherwise 1. There are false positives."""
    bit = _get_pair_bit(first_code, second_code)
    return np.uint64(pair_filter[bit >> np.uint64(3)]) >> (bit & np.uint64(7)) & np.uint64(1)


@inlined
def _get_pair_bit(first_code: Any, second_code: Any) -> np.uint64:
    return np.uint64((first_code & _PAIR_ROWS - 1) * _PAIR_COLUMNS + (second_code & _PAIR_COLUMNS - 1))


def build_lexicon(frequencies: Mapping[str, int], total: int, forced_splits: Collection[str]) -> Lexicon:
    """Compile jieba's prefix dictionary `frequencies`, which has every word, and every prefix with frequency 0."""
    block_characters = {*ASCII_IN_BLOCKS, *map(chr, range(FIRST_HAN, LAST_HAN + 1))}
    # A word with any other character can never match, because jieba splits at those before any lookup.
    words = {word: count for word, count in frequencies.items() if block_characters.issuperset(word) and word}
    words = dict.fromkeys(sorted(block_characters), 0) | words
    word_rows = {word: row for row, word in enumerate(words)}
    parents = np.array([word_rows.get(word[:-1], -1) for word in words])
    last_points = np.array([ord(word[-1]) for word in words])
    counts = np.array(list(words.values()), float)

    # Frequent characters get low codes, which keeps the most visited nodes close together in memory.
    alphabet = last_points[parents < 0]
    usage_counts = np.bincount(last_points, counts + 1)[alphabet]
    codes = np.zeros(LAST_HAN + 2, np.uint32)
    alphabet_by_code = alphabet[np.argsort(-usage_counts, kind="stable")]
    codes[alphabet_by_code] = np.arange(1, len(alphabet) + 1)

    distinct_counts, weight_ids = np.unique([0, *counts], return_inverse=True)
    log_total = math.log(total)
    weights = np.array([math.log(count) - log_total if count else -math.inf for count in distinct_counts.tolist()])
    slots, entries = _pack_entries(parents, codes[last_points], len(alphabet), weight_ids[1:])
    character_weights = weights[get_weight_id(entries[: len(alphabet) + 1])]
    character_weights[NO_NODE] = sys.float_info.max
    pair_rows = np.flatnonzero((parents >= 0) & (parents[parents] < 0))
    pair_bits = np.zeros(_PAIR_ROWS * _PAIR_COLUMNS, bool)
    pair_bits[_get_pair_bit(codes[last_points[parents[pair_rows]]], codes[last_points[pair_rows]])] = True
    pair_filter = np.packbits(pair_bits, bitorder="little")

    splits = np.zeros(len(entries) if forced_splits else 0, np.uint8)
    splits[[slots[word_rows[word]] for word in forced_splits if word in word_rows]] = 1
    symbols = {symbol for word, count in words.items() if count and word.isascii() for symbol in word}
    latin_symbols = np.array(sorted(ord(symbol) for symbol in symbols if not symbol.isalnum()), np.uint32)
    unknown_weight = np.array([-log_total])
    hmm = _load_hmm([0, *alphabet_by_code.tolist()])
    return Lexicon(codes, entries, pair_filter, weights, character_weights, unknown_weight, splits, latin_symbols, *hmm)


def _pack_entries(parents: I64, codes: U32, alphabet_size: int, weight_ids: I64) -> tuple[I64, U64]:
    """Return each prefix's slot, and each slot's entry."""
    slots, bases = assign_slots(parents, codes, alphabet_size)
    slot_count = max(slots.max(), bases.max() + alphabet_size) + 1
    if slot_count > 1 << NODE_BITS or weight_ids.max() >= _MAX_WEIGHT_COUNT:
        raise UserError(
            f"The dictionary needs {slot_count:,} trie nodes and has {weight_ids.max():,} distinct frequencies; "
            f"the limits are {1 << NODE_BITS:,} and {_MAX_WEIGHT_COUNT - 1:,}. Remove words or round the frequencies."
        )
    has_parent = parents >= 0
    child_filters = np.zeros(len(parents), np.int64)
    np.bitwise_or.at(child_filters, parents[has_parent], 1 << codes[has_parent] % _FILTER_BITS)
    entries = np.full(slot_count, _NO_EDGE, np.uint64)
    low_fields = bases << _BASE_SHIFT | child_filters << _CODE_BITS | np.where(has_parent, codes, _NO_EDGE)
    entries[slots] = weight_ids.astype(np.uint64) << _WEIGHT_SHIFT | low_fields.astype(np.uint64)
    return slots, entries


def _load_hmm(points: Sequence[int]) -> tuple[F64, F64Matrix, F64Matrix]:
    from jieba.finalseg import MIN_FLOAT, emit_P, start_P, trans_P

    transitions = [[trans_P[source].get(target, MIN_FLOAT) for target in STATES] for source in STATES]
    emissions = [[emit_P[state].get(chr(point), MIN_FLOAT) for state in STATES] for point in points]
    return np.array([start_P[state] for state in STATES]), np.array(transitions), np.array(emissions)
