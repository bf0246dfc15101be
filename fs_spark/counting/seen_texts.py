"""The record, in bounded size, of the texts whose labels an artifact was fitted with."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from fs_spark.utils.arrays import I64, U8, U64, BoolArray

MAX_EXACT_HASHES = 1_000_000
_BLOOM_FILTER_BITS = 1 << 27  # 16 MiB
_BLOOM_PROBE_COUNT = 3


@dataclasses.dataclass(frozen=True)
class SeenTexts:
    """A set of text hashes: exact up to `MAX_EXACT_HASHES`, and a Bloom filter above that. `+` is the union.

    A seen text is never missed. A false positive depends on the hash alone, so it does not bias a metric.
    """

    hashes: U64 = dataclasses.field(default_factory=lambda: np.zeros(0, np.uint64))  # sorted and distinct
    bloom_filter: U8 | None = None  # It replaces `hashes`.
    is_complete: bool = True  # False if labels came from a run that has no record.

    @classmethod
    def from_hashes(cls, hashes: U64) -> "SeenTexts":
        hashes = np.sort(hashes)
        is_distinct = np.ones(len(hashes), bool)
        is_distinct[1:] = hashes[1:] != hashes[:-1]
        seen_texts = cls(hashes[is_distinct])
        if len(seen_texts.hashes) <= MAX_EXACT_HASHES:
            return seen_texts
        return cls(bloom_filter=seen_texts._to_bloom_filter())

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Any]) -> "SeenTexts":
        return cls(arrays["hashes"], arrays.get("bloom_filter"), bool(arrays["is_complete"]))

    def to_arrays(self) -> dict[str, Any]:
        arrays = {"hashes": self.hashes, "is_complete": np.array(self.is_complete)}
        return arrays if self.bloom_filter is None else arrays | {"bloom_filter": self.bloom_filter}

    def __add__(self, other: "SeenTexts") -> "SeenTexts":
        if self.is_empty or other.is_empty:
            union = other if self.is_empty else self
        elif self.bloom_filter is None and other.bloom_filter is None:
            union = SeenTexts.from_hashes(np.concatenate([self.hashes, other.hashes]))
        else:
            union = SeenTexts(bloom_filter=self._to_bloom_filter() | other._to_bloom_filter())
        return SeenTexts(union.hashes, union.bloom_filter, self.is_complete and other.is_complete)

    @property
    def is_empty(self) -> bool:
        return self.bloom_filter is None and not len(self.hashes)

    @property
    def false_positive_rate(self) -> float:
        if self.bloom_filter is None:
            return 0.0
        fill_ratio = int(np.bitwise_count(self.bloom_filter).sum()) / (8 * len(self.bloom_filter))
        return fill_ratio**_BLOOM_PROBE_COUNT

    def contains(self, hashes: U64) -> BoolArray:
        if self.bloom_filter is None:
            return np.greater(self.hashes.searchsorted(hashes, "right"), self.hashes.searchsorted(hashes))
        is_present = np.ones(len(hashes), bool)
        for byte_indices, bit_masks in _iter_probes(hashes):
            is_present &= self.bloom_filter[byte_indices] & bit_masks != 0
        return is_present

    def split(self, part_count: int) -> list["SeenTexts"]:
        """Return parts whose union is this set, so that no shard of a shuffle receives every hash."""
        bounds = np.arange(1, part_count, dtype=np.uint64) * np.uint64((2**64 - 1) // part_count)
        first, *others = np.split(self.hashes, self.hashes.searchsorted(bounds))
        return [dataclasses.replace(self, hashes=first), *map(SeenTexts, others)]

    def _to_bloom_filter(self) -> U8:
        if self.bloom_filter is not None:
            return self.bloom_filter
        bloom_filter = np.zeros(_BLOOM_FILTER_BITS // 8, np.uint8)
        for byte_indices, bit_masks in _iter_probes(self.hashes):
            np.bitwise_or.at(bloom_filter, byte_indices, bit_masks)
        return bloom_filter


def _iter_probes(hashes: U64) -> Iterator[tuple[I64, U8]]:
    """Yield each probe's byte indices and bit masks, by double hashing on the two halves of each hash."""
    low_halves = (hashes & 0xFFFFFFFF).astype(np.int64)
    high_halves = (hashes >> 32).astype(np.int64)
    for probe in range(_BLOOM_PROBE_COUNT):
        bit_indices = (low_halves + probe * high_halves) % _BLOOM_FILTER_BITS
        yield bit_indices >> 3, (1 << (bit_indices & 7)).astype(np.uint8)
