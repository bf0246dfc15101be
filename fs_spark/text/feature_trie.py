"""A double-array trie of the selected terms, which finds them in texts without listing the other n-grams."""

from typing import Annotated, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fs_spark.native import inlined, kernel
from fs_spark.text.double_array import NO_NODE, NO_PARENT, assign_slots
from fs_spark.text.spans import NgramSource, Spans
from fs_spark.utils.arrays import I64, U32, RaggedArray, U32Matrix, enumerate_groups, to_offsets

_NODE = np.dtype([("base", np.uint32), ("parent", np.uint32), ("feature", np.uint32)])
_Nodes = Annotated[NDArray[np.void], _NODE, 1]
_NO_FEATURE = 0xFFFFFFFF


class FeatureTrie(NamedTuple):
    """A symbol's code is also its node."""

    codes: U32  # by symbol; the last entry stands for all higher ones
    nodes: _Nodes


class _Scratch(NamedTuple):
    """One element per symbol of a text."""

    codes: U32
    nodes: U32  # of the n-gram that starts at the symbol
    features: U32


def build_trie(symbols: U32, starts: I64, lengths: I64, features: I64) -> FeatureTrie:
    """Build the trie in which `features[i]` is the `lengths[i]` symbols from `starts[i]`."""
    symbols = symbols[np.repeat(starts, lengths) + enumerate_groups(lengths)]
    starts = to_offsets(lengths)[:-1]
    usage_counts = np.bincount(symbols, minlength=1)
    alphabet = np.flatnonzero(usage_counts)
    codes = np.zeros(len(usage_counts) + 1, np.uint32)
    # Frequent symbols get low codes, which keeps the most visited nodes close together in memory.
    codes[alphabet[np.argsort(-usage_counts[alphabet], kind="stable")]] = np.arange(1, len(alphabet) + 1)

    # Prefixes are numbered by length. The first ones are NO_NODE and the single symbols, in code order.
    parents, last_codes = [np.full(len(alphabet) + 1, -1)], [np.arange(len(alphabet) + 1)]
    prefixes = np.zeros(len(lengths), np.int64)
    rows = np.flatnonzero(lengths)
    prefixes[rows] = codes[symbols[starts[rows]]]
    for depth in range(1, int(lengths.max(initial=0))):
        rows = rows[lengths[rows] > depth]
        edges, edge_indices = np.unique(
            prefixes[rows] << 32 | codes[symbols[starts[rows] + depth]], return_inverse=True
        )
        prefixes[rows] = sum(map(len, parents)) + edge_indices
        parents.append(edges >> 32)
        last_codes.append(edges & 0xFFFFFFFF)

    parent_prefixes = np.concatenate(parents)
    slots, bases = assign_slots(parent_prefixes, np.concatenate(last_codes).astype(np.uint32), len(alphabet))
    nodes = np.zeros(max(slots.max(), bases.max() + len(alphabet)) + 1, _NODE)
    nodes["parent"], nodes["feature"] = NO_PARENT, _NO_FEATURE
    nodes["base"][slots] = bases
    has_parent = parent_prefixes >= 0
    nodes["parent"][slots[has_parent]] = slots[parent_prefixes[has_parent]]
    nodes["feature"][slots[prefixes[lengths > 0]]] = features[lengths > 0]
    return FeatureTrie(codes, nodes)


def match_ngrams(trie: FeatureTrie, source: NgramSource, spans: Spans) -> RaggedArray:
    """Return the features in each text, by length and then by position. Fill `spans` too, unless it is empty."""
    features = RaggedArray(np.empty(source.max_count + 1, np.uint32), np.empty(len(source.offsets), np.int64))
    count = _match_ngrams(trie, source, np.empty((3, len(source.is_usable)), np.uint32), features, spans)
    return RaggedArray(features.values[:count], features.offsets)


@kernel
def _match_ngrams(
    trie: FeatureTrie, source: NgramSource, work_rows: U32Matrix, result: RaggedArray, spans: Spans
) -> int:
    """Search level by level. Loads have their own loop, since a store whose address waits for a load stalls the CPU."""
    scratch = _Scratch(work_rows[0], work_rows[1], work_rows[2])
    count = np.uint64(0)
    result.offsets[0] = 0
    for row in range(len(source.offsets) - 1):
        start, size = source.offsets[row], source.offsets[row + 1] - source.offsets[row]
        for length in range(1, min(source.max_length, size) + 1):
            window_count = np.uint64(size - length + 1)
            if length == 1:
                _start_search(trie, source, np.uint64(start), window_count, scratch)
            else:
                _extend_search(trie.nodes, scratch.codes[length - 1 :], window_count, scratch)
            if length >= source.min_length:
                for index in range(window_count):
                    result.values[count] = scratch.features[index]
                    if len(spans.starts):
                        spans.starts[count] = np.uint64(start) + index
                        spans.ends[count] = np.uint64(start + length) + index
                    count += np.uint64(scratch.features[index] != _NO_FEATURE)
        result.offsets[row + 1] = count
    return np.int64(count)  # type: ignore[return-value]


@inlined
def _start_search(trie: FeatureTrie, source: NgramSource, start: np.uint64, size: np.uint64, scratch: _Scratch) -> None:
    last_symbol = np.uint32(len(trie.codes) - 1)
    for index in range(size):
        code = np.uint32(trie.codes[min(source.symbols[start + index], last_symbol)] * source.is_usable[start + index])
        scratch.codes[index] = scratch.nodes[index] = code
        scratch.features[index] = trie.nodes[code]["feature"]


@inlined
def _extend_search(nodes: _Nodes, next_codes: U32, size: np.uint64, scratch: _Scratch) -> None:
    for index in range(size):
        parent = scratch.nodes[index]
        slot = np.uint32(nodes[parent]["base"] + next_codes[index])
        node = slot if nodes[slot]["parent"] == parent else np.uint32(NO_NODE)
        scratch.nodes[index], scratch.features[index] = node, nodes[node]["feature"]
