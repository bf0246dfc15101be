"""One round of dedupe: compares each document with the leaders of its LSH buckets, and removes its near-duplicates.

A bucket's *leader* is its first document in the round's order. A *match* is a pair of a document and one of its leaders
whose exact similarity reaches the threshold. A document with no match is a *root*. A document that matches a root is
removed, and that root is *pinned*: no later round removes it, so similarity is never transitive.

Pairs are verified in the document's partition, which receives each leader's text once. The work for a bucket of any
size is therefore spread over all the partitions.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fs_spark.curation.messages import Inbox, Outbox, deliver_messages, group_by_destination, select_messages
from fs_spark.curation.minhash import choose_band_width, compute_band_keys
from fs_spark.curation.ranking import RANK_BITS, estimate_sizes, get_range_indices, sort_by_rank
from fs_spark.curation.shingles import TextPairs, compute_similarities
from fs_spark.engine import Dataset
from fs_spark.native import kernel, prefetch
from fs_spark.utils.arrays import (
    F64,
    I64,
    U32,
    U64,
    BoolArray,
    U64Matrix,
    combine_chunks,
    take_rows,
    to_arrow,
    to_numpy,
)

ROUND_COUNT = 7  # Through Connect, the time to plan a query doubles with each round that runs on the executors.
# After these first rounds, every document that had a leader is tried again, since the leader may have hidden a match.
_EXHAUSTIVE_ROUND_COUNT = 2
# A priority is a bit that is 0 for a pinned document, then the round's sort key, and then the rank.
_SORT_KEY_BITS = 63 - RANK_BITS
_RANK_MASK = np.uint64((1 << RANK_BITS) - 1)
_EXCERPT_PATTERN = r"(?s)^(.{60}).+"
_PREFETCH_DISTANCE = 16


class RoundResult(NamedTuple):
    remaining: pa.Table  # the documents of the next round
    duplicates: pa.Table  # id, kept_id, similarity, rank, kept_rank, row_number
    pinned: pa.Table  # rank, id, text: the newly pinned documents, with only the start of each text

    def estimate_remaining_bytes(self) -> int:
        return int(estimate_sizes(self.remaining).sum())


class _Bands(NamedTuple):
    """A partition's state before it knows its leaders."""

    partition: int
    documents: pa.Table  # sorted by rank
    keys: U64Matrix
    priorities: U64


class _Pairs(NamedTuple):
    """A partition's state before verification."""

    partition: int
    documents: pa.Table
    rows: I64  # sorted
    leader_ranks: U64
    can_be_root: BoolArray  # for each document
    requests: Sequence["_Request"]


class _Matches(NamedTuple):
    """A partition's state before it knows which leaders are roots."""

    pairs: _Pairs
    similarities: F64  # 0 for a pair that is not a match
    is_root: BoolArray  # for each document
    leader_ids: pa.Array
    leader_indices: I64  # each pair's index in `leader_ids`


class _LocalLeaders(NamedTuple):
    sender: int
    keys: U64
    priorities: U64


class _GlobalLeaders(NamedTuple):
    keys: U64
    priorities: U64


class _Request(NamedTuple):
    """The partition `requester` needs the documents with these ranks."""

    requester: int
    ranks: U64


class _NonRoots(NamedTuple):
    ranks: U64


class _MatchedLeaders(NamedTuple):
    ranks: U64


@dataclasses.dataclass(frozen=True)
class Round:
    index: int
    threshold: float
    partition_count: int

    def run(self, documents: Dataset[pa.Table]) -> Dataset[RoundResult]:
        """`documents` has the columns id, text, label_hash, row_number, rank and is_pinned."""
        messages = documents.flat_map(self._scatter_documents)
        for step in (self._send_local_leaders, self._elect_leaders, self._send_leader_texts, self._verify_pairs):
            messages = deliver_messages(messages, self.partition_count).flat_map(step)
        return deliver_messages(messages, self.partition_count).map(self._remove_duplicates)

    def _find_partitions(self, ranks: U64) -> U64:
        """Deal out consecutive ranks, because leaders tend to have the lowest."""
        return (ranks + get_range_indices(ranks)) % np.uint64(self.partition_count)

    def _scatter_documents(self, documents: pa.Table) -> Outbox:
        partitions = self._find_partitions(to_numpy(documents["rank"]))
        rows_by_partition = dict(group_by_destination(partitions, self.partition_count))
        for partition in range(self.partition_count):  # Every partition needs a state, even if it is empty.
            yield partition, (partition, take_rows(documents, rows_by_partition.get(partition, np.zeros(0, np.uint32))))

    def _send_local_leaders(self, inbox: Inbox) -> Outbox:
        partitions, tables = zip(*inbox, strict=True)
        partition = partitions[0]
        documents = sort_by_rank(tables)
        texts = combine_chunks(documents["text"])
        keys = compute_band_keys(texts, to_numpy(documents["label_hash"]), choose_band_width(self.threshold))
        documents = documents.append_column("text_hash", to_arrow(keys[:, 0]))
        if self.index == ROUND_COUNT - 1:  # Equal texts always resolve in one round, so none remain.
            keys = keys[:, :1].copy()
        priorities = self._compute_priorities(documents)
        yield partition, _Bands(partition, documents, keys, priorities)

        entry_priorities = np.repeat(priorities, keys.shape[1])
        is_leader = _find_minimums(keys.ravel(), entry_priorities) == entry_priorities
        leader_keys, leader_priorities = keys.ravel()[is_leader], entry_priorities[is_leader]
        key_partitions = (leader_keys >> np.uint64(32)) * np.uint64(self.partition_count) >> np.uint64(32)
        for destination, indices in group_by_destination(key_partitions, self.partition_count):
            yield destination, _LocalLeaders(partition, leader_keys[indices], leader_priorities[indices])

    def _compute_priorities(self, documents: pa.Table) -> U64:
        max_sort_key = (1 << _SORT_KEY_BITS) - 1
        if self.index == 0:  # The lowest id is kept.
            sort_keys = np.zeros(len(documents), np.uint64)
        elif self.index == 1:  # Of the texts that share a template, the shortest is the most similar to the others.
            sort_keys = np.minimum(estimate_sizes(documents), max_sort_key).astype(np.uint64)
        else:  # A chain of revisions takes a linear number of rounds in id order, and a logarithmic one in hash order.
            sort_keys = to_numpy(documents["text_hash"]) & np.uint64(max_sort_key)
        is_removable = ~to_numpy(documents["is_pinned"])
        prefixes = is_removable.astype(np.uint64) << np.uint64(_SORT_KEY_BITS) | sort_keys
        priorities: U64 = prefixes << np.uint64(RANK_BITS) | to_numpy(documents["rank"])
        return priorities

    def _elect_leaders(self, inbox: Inbox) -> Outbox:
        """For the keys of this partition, correct each sender whose local leader is not the global one."""
        [bands] = select_messages(inbox, _Bands)
        yield bands.partition, bands
        messages = select_messages(inbox, _LocalLeaders)
        all_keys = _concatenate([message.keys for message in messages])
        minimums = _find_minimums(all_keys, _concatenate([message.priorities for message in messages]))
        offset = 0
        for sender, keys, priorities in messages:
            leaders = minimums[offset : offset + len(keys)]
            offset += len(keys)
            is_superseded = leaders != priorities
            yield sender, _GlobalLeaders(keys[is_superseded], leaders[is_superseded])
            ranks = _sort_distinct(leaders[is_superseded] & _RANK_MASK)
            for owner, indices in group_by_destination(self._find_partitions(ranks), self.partition_count):
                yield owner, _Request(sender, ranks[indices])

    def _send_leader_texts(self, inbox: Inbox) -> Outbox:
        [bands] = select_messages(inbox, _Bands)
        partition, documents = bands.partition, bands.documents
        bucket_leaders = _find_leader_ranks(bands, select_messages(inbox, _GlobalLeaders))
        is_own = bucket_leaders == to_numpy(documents["rank"])[:, None]
        # Pinning is final, so it waits for the next round if other leaders may hide most of a document's matches.
        can_be_root = (2 * is_own.sum(axis=1) >= is_own.shape[1]) | (self.index > 0)
        is_pair = ~is_own
        is_pair[:, 1:] &= bucket_leaders[:, 1:] != bucket_leaders[:, :-1]
        rows, leader_ranks = np.flatnonzero(is_pair) // is_pair.shape[1], bucket_leaders[is_pair]
        ranks_by_requester = {partition: [leader_ranks[self._find_partitions(leader_ranks) == partition]]}
        for requester, ranks in select_messages(inbox, _Request):
            ranks_by_requester.setdefault(requester, []).append(ranks)
        requests = [_Request(key, _sort_distinct(_concatenate(ranks))) for key, ranks in ranks_by_requester.items()]
        yield partition, _Pairs(partition, documents, rows, leader_ranks, can_be_root, requests)
        leader_columns = documents.select(["rank", "id", "text", "text_hash"])
        for requester, ranks in requests:
            yield requester, take_rows(leader_columns, _find_rows(documents, ranks))

    def _verify_pairs(self, inbox: Inbox) -> Outbox:
        [pairs] = select_messages(inbox, _Pairs)
        documents = pairs.documents
        leaders = sort_by_rank(select_messages(inbox, pa.Table))
        leader_indices = _find_rows(leaders, pairs.leader_ranks)
        is_removable = ~to_numpy(documents["is_pinned"])[pairs.rows]
        is_equal = to_numpy(documents["text_hash"])[pairs.rows] == to_numpy(leaders["text_hash"])[leader_indices]
        similarities = (is_removable & is_equal).astype(float)
        is_compared = is_removable & ~is_equal
        similarities[is_compared] = compute_similarities(
            combine_chunks(documents["text"]),
            combine_chunks(leaders["text"]),
            TextPairs(pairs.rows[is_compared], leader_indices[is_compared]),
            self.threshold,
        )
        is_root = pairs.can_be_root & ~_to_mask(pairs.rows[similarities > 0], len(documents))
        yield pairs.partition, _Matches(pairs, similarities, is_root, combine_chunks(leaders["id"]), leader_indices)

        for requester, ranks in pairs.requests:
            yield requester, _NonRoots(ranks[~is_root[_find_rows(documents, ranks)]])
        matched_ranks = _sort_distinct(pairs.leader_ranks[similarities > 0])
        for owner, indices in group_by_destination(self._find_partitions(matched_ranks), self.partition_count):
            yield owner, _MatchedLeaders(matched_ranks[indices])

    def _remove_duplicates(self, inbox: Inbox) -> RoundResult:
        [matches] = select_messages(inbox, _Matches)
        pairs, similarities = matches.pairs, matches.similarities
        documents = pairs.documents.drop_columns("text_hash")
        non_root_ranks = _concatenate([message.ranks for message in select_messages(inbox, _NonRoots)])
        has_root_leader = ~np.isin(pairs.leader_ranks, non_root_ranks)
        # Each document is attributed to its most similar root. The sort is stable, so a tie goes to the lowest rank.
        root_matches = np.flatnonzero(has_root_leader & (similarities > 0))
        root_matches = root_matches[np.lexsort((-similarities[root_matches], pairs.rows[root_matches]))]
        best_matches = root_matches[np.diff(pairs.rows[root_matches], prepend=-1) != 0]
        removed_rows = pairs.rows[best_matches]
        duplicates = take_rows(documents.select(["id", "rank", "row_number"]), removed_rows)
        duplicates = duplicates.append_column(
            "kept_id", take_rows(matches.leader_ids, matches.leader_indices[best_matches])
        )
        duplicates = duplicates.append_column("kept_rank", to_arrow(pairs.leader_ranks[best_matches]))
        duplicates = duplicates.append_column("similarity", to_arrow(similarities[best_matches]))

        was_pinned = to_numpy(documents["is_pinned"])
        matched_ranks = _concatenate([message.ranks for message in select_messages(inbox, _MatchedLeaders)])
        is_pinned = was_pinned | (matches.is_root & _to_mask(_find_rows(documents, matched_ranks), len(documents)))
        pinned = take_rows(documents.select(["rank", "id", "text"]), np.flatnonzero(is_pinned & ~was_pinned))
        pinned = pinned.set_column(2, "text", pc.replace_substring_regex(pinned["text"], _EXCERPT_PATTERN, r"\1…"))

        retried_rows = pairs.rows if self.index < _EXHAUSTIVE_ROUND_COUNT else pairs.rows[~has_root_leader]
        is_remaining = _to_mask(retried_rows, len(documents))
        is_remaining[removed_rows] = False
        documents = documents.drop_columns("is_pinned").append_column("is_pinned", to_arrow(is_pinned))
        return RoundResult(take_rows(documents, np.flatnonzero(is_remaining)), duplicates, pinned)


def _find_leader_ranks(bands: _Bands, corrections: Sequence[_GlobalLeaders]) -> U64Matrix:
    """Return the ranks of the leaders of each document's buckets, sorted within each row."""
    keys = _concatenate([bands.keys.ravel(), *(message.keys for message in corrections)])
    own_priorities = np.repeat(bands.priorities, bands.keys.shape[1])
    priorities = _concatenate([own_priorities, *(message.priorities for message in corrections)])
    leader_ranks = _find_minimums(keys, priorities)[: bands.keys.size].reshape(bands.keys.shape) & _RANK_MASK
    leader_ranks.sort(axis=1)
    return leader_ranks


def _concatenate(arrays: Sequence[U64]) -> U64:
    return np.concatenate([np.zeros(0, np.uint64), *arrays])


def _sort_distinct(ranks: U64) -> U64:
    """Sorting is several times faster than the hash table of `np.unique`."""
    ranks = np.sort(ranks)
    return np.delete(ranks, np.flatnonzero(ranks[1:] == ranks[:-1]))


def _find_rows(documents: pa.Table, ranks: U64) -> I64:
    return np.searchsorted(to_numpy(documents["rank"]), ranks)


def _to_mask(rows: Any, length: int) -> BoolArray:
    mask = np.zeros(length, bool)
    mask[rows] = True
    return mask


def _find_minimums(keys: U64, values: U64) -> U64:
    """Return, for each element, the minimum of the values that have its key. The keys must be hashes."""
    minimums = values.copy()
    slots = np.zeros(2 << len(keys).bit_length(), np.uint32)
    _reduce_by_key(keys, minimums, slots, np.empty(len(keys), np.uint32))
    return minimums


@kernel
def _reduce_by_key(keys: U64, values: U64, slots: U32, first_indices: U32) -> int:
    """A slot holds 1 + the index of a key's first occurrence, where its minimum accumulates."""
    mask = np.uint64(len(slots) - 1)
    for index in range(len(keys)):
        prefetch(slots, keys[min(index + _PREFETCH_DISTANCE, len(keys) - 1)] & mask)
        slot = keys[index] & mask
        while slots[slot] != 0 and keys[slots[slot] - 1] != keys[index]:
            slot = (slot + np.uint64(1)) & mask
        if slots[slot] == 0:
            slots[slot] = index + 1
        first_indices[index] = slots[slot] - 1
        values[first_indices[index]] = min(values[first_indices[index]], values[index])
    for index in range(len(keys)):
        values[index] = values[first_indices[index]]
    return 0
