"""Joins consecutive tokens that match a word list's entry, so that the word rules receive the entry as one token."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fs_spark.native import inlined, kernel, to_signed
from fs_spark.text.characters import Characters
from fs_spark.text.normalization import SPACE
from fs_spark.utils.arrays import I64, U8, U32

_SPACE_POINT = ord(" ")
_POINT_BITS = 21
_FILTER_MASK = 0xFFFF
_FILTER_MULTIPLIER = 251


class PhraseTrie(NamedTuple):
    """Node 0 is the root, and edge i leads to node i + 1."""

    edges: I64  # sorted; each is the parent node << _POINT_BITS | the code point
    phrase_numbers: U32  # by node: 1 + the index of the phrase that ends there, or 0
    prefix_filter: U8  # by hash of two code points: 1 if a phrase may start with them


def build_phrase_trie(phrases: Sequence[str]) -> PhraseTrie:
    """Each phrase must have at least two characters, and single spaces between its words."""
    prefixes = {phrase[:length] for phrase in phrases for length in range(len(phrase) + 1)}
    # Breadth-first order sorts the edges.
    nodes = {prefix: node for node, prefix in enumerate(sorted(prefixes, key=lambda prefix: (len(prefix), prefix)))}
    edges = np.array([nodes[prefix[:-1]] << _POINT_BITS | ord(prefix[-1]) for prefix in nodes if prefix], np.int64)
    phrase_numbers = np.zeros(len(nodes), np.uint32)
    prefix_filter = np.zeros(_FILTER_MASK + 1, np.uint8)
    for number, phrase in enumerate(phrases, start=1):
        phrase_numbers[nodes[phrase]] = number
        prefix_filter[(ord(phrase[0]) * _FILTER_MULTIPLIER + ord(phrase[1])) & _FILTER_MASK] = 1
    return PhraseTrie(edges, phrase_numbers, prefix_filter)


def join_phrases(text: Characters, trie: PhraseTrie, ends: U8) -> tuple[I64, U32]:
    """Clear the token `ends` inside each leftmost-longest match. Return the matches' last offsets and phrase indices.

    A match starts and ends at token boundaries, and any run of spaces matches a phrase's space.
    """
    offsets = np.empty(len(ends) // 2, np.int64)
    phrase_indices = np.empty(len(ends) // 2, np.uint32)
    match_count = _join_phrases(text, trie, ends, offsets, phrase_indices)
    return offsets[:match_count], phrase_indices[:match_count]


@kernel
def _join_phrases(text: Characters, trie: PhraseTrie, ends: U8, offsets: I64, phrase_indices: U32) -> int:
    match_count = 0
    is_token_start = np.uint8(1)
    for start in range(len(ends)):
        prefix_hash = to_signed(text.points[start]) * _FILTER_MULTIPLIER + _get_point(text, start + 1)
        if is_token_start & trie.prefix_filter[prefix_hash & _FILTER_MASK]:
            last, phrase_number = _find_longest_match(text, trie, ends, start)
            if phrase_number:
                for offset in range(start, last):
                    ends[offset] = 0
                offsets[match_count] = last
                phrase_indices[match_count] = phrase_number - 1
                match_count += 1
        is_token_start = ends[start]
    return match_count


@inlined
def _find_longest_match(text: Characters, trie: PhraseTrie, ends: U8, start: int) -> tuple[int, int]:
    last = phrase_number = node = 0
    for offset in range(start, len(ends)):
        if offset > start and text.kinds[offset] == SPACE and text.kinds[offset - 1] == SPACE:
            continue
        node = _find_child(trie.edges, node << _POINT_BITS | _get_point(text, offset))
        if node == 0:
            break
        if ends[offset] and trie.phrase_numbers[node]:
            last = offset
            phrase_number = to_signed(trie.phrase_numbers[node])
    return last, phrase_number


@inlined
def _get_point(text: Characters, offset: int) -> int:
    return _SPACE_POINT if text.kinds[offset] == SPACE else to_signed(text.points[offset])


@inlined
def _find_child(edges: I64, edge: int) -> int:
    """Return the node that `edge` leads to, or 0 if the trie has no such edge."""
    low = 0
    high = len(edges) - 1
    while low < high:
        middle = (low + high) >> 1
        if edges[middle] < edge:
            low = middle + 1
        else:
            high = middle
    return low + 1 if edges[low] == edge else 0
