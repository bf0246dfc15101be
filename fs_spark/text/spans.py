"""Term positions: the tokens between marked ends, and n-gram windows over tokens or characters."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fs_spark.native import bit_length, count_trailing_zeros, kernel
from fs_spark.text.characters import Characters
from fs_spark.utils.arrays import I64, U8, U16, U32, RaggedArray
from fs_spark.utils.bits import pack_bits


class Spans(NamedTuple):
    """Span j covers symbols starts[j]:ends[j]. Text i has spans offsets[i]:offsets[i + 1]."""

    starts: U32
    ends: U32
    offsets: I64


class Segmentation(NamedTuple):
    """Each array has one element per character."""

    ends: U8  # 1 at the last character of a token
    words: U32 | None = None  # at the first character of a dictionary word, its packed node and length; otherwise 0
    tags: U16 | None = None  # at the last character of a token, its part-of-speech tag


class NgramSource(NamedTuple):
    """An n-gram is a window of `min_length` to `max_length` usable symbols within one text."""

    symbols: U32
    is_usable: U8
    offsets: I64
    min_length: int
    max_length: int

    @property
    def max_count(self) -> int:
        return len(self.is_usable) * (self.max_length - self.min_length + 1)


def find_tokens(text: Characters, ends: U8, required_kinds: int) -> Spans:
    """Return the tokens that `ends` marks and that contain a character of `required_kinds`."""
    spans = allocate_spans(len(ends), text.offsets)
    return truncate_spans(spans, _find_tokens(text, ends, required_kinds, spans))


def find_windows(source: NgramSource) -> Spans:
    """Return each text's n-grams, by length and then by position."""
    spans = allocate_spans(source.max_count, source.offsets)
    return truncate_spans(spans, _find_windows(*source[1:], spans))


def filter_values(lists: RaggedArray, keep_mask: U8) -> RaggedArray:
    result = RaggedArray(np.empty(len(lists.values) + 1, np.uint32), np.zeros(len(lists.offsets), np.int64))
    return RaggedArray(result.values[: _filter_values(lists, keep_mask, result)], result.offsets)


def interleave_streams(streams: Sequence[RaggedArray]) -> RaggedArray:
    """Concatenate the values of all `streams`, text by text."""
    if len(streams) == 1:
        return streams[0]
    offsets = functools.reduce(np.add, [stream.offsets for stream in streams])
    if len(offsets) == 2:  # One text needs no kernel calls, which would add to its latency.
        return RaggedArray(np.concatenate([stream.values for stream in streams]), offsets)
    values = np.empty(offsets[-1], np.uint32)
    starts = offsets[:-1].copy()
    for stream in streams:
        _append_rows(stream, starts, values)
    return RaggedArray(values, offsets)


def allocate_spans(size: int, offsets: I64) -> Spans:
    return Spans(np.empty(size + 1, np.uint32), np.empty(size + 1, np.uint32), np.zeros(len(offsets), np.int64))


def truncate_spans(spans: Spans, count: int) -> Spans:
    return Spans(spans.starts[:count], spans.ends[:count], spans.offsets)


@kernel
def _find_tokens(text: Characters, end_mask: U8, required_kinds: int, spans: Spans) -> int:
    """Process 64 characters per step. The addition carries a `required` bit up to the end of its token."""
    low_bit, carry = np.uint64(1), np.uint64(0)
    offsets = text.offsets
    count = row = next_start = terminated_count = 0
    for base in range(0, len(end_mask), 64):
        ends, required = pack_bits(end_mask[base:], 1), pack_bits(text.kinds[base : len(end_mask)], required_kinds)
        while terminated_count < len(offsets) - 1 and offsets[terminated_count + 1] <= base + 64:
            terminated_count += 1
            required &= ~(low_bit << np.uint64(offsets[terminated_count] - 1 - base))  # A text's NUL is no token.
        inner = ~ends
        carried = (required & inner) + inner + carry
        token_ends = (carried | required) & ends
        carry = (required | ~carried) >> np.uint64(63) & inner >> np.uint64(63)
        while token_ends:
            lower_bits = (token_ends - low_bit) & ~token_ends
            start_bit, end = bit_length(ends & lower_bits), base + count_trailing_zeros(token_ends) + 1
            while end > offsets[row + 1]:
                row += 1
                spans.offsets[row] = count
            spans.starts[count], spans.ends[count] = base + start_bit if start_bit else next_start, end
            count += 1
            token_ends &= token_ends - low_bit
        next_start = base + bit_length(ends) if ends else next_start
    spans.offsets[row + 1 :] = count
    return count


@kernel
def _find_windows(is_usable: U8, offsets: I64, min_length: int, max_length: int, spans: Spans) -> int:
    count = 0
    for row in range(len(offsets) - 1):
        for length in range(min_length, max_length + 1):
            run_length = 0
            for index in range(offsets[row], offsets[row + 1]):
                run_length = (run_length + 1) * is_usable[index]
                spans.starts[count], spans.ends[count] = max(index + 1 - length, 0), index + 1
                count += run_length >= length
        spans.offsets[row + 1] = count
    return count


@kernel
def _filter_values(lists: RaggedArray, keep_mask: U8, result: RaggedArray) -> int:
    count = 0
    for row in range(len(lists.offsets) - 1):
        for index in range(lists.offsets[row], lists.offsets[row + 1]):
            result.values[count] = lists.values[index]
            count += keep_mask[index]
        result.offsets[row + 1] = count
    return count


@kernel
def _append_rows(stream: RaggedArray, starts: I64, values: U32) -> int:
    for row in range(len(starts)):
        shift = starts[row] - stream.offsets[row]
        for index in range(stream.offsets[row], stream.offsets[row + 1]):
            values[index + shift] = stream.values[index]
        starts[row] = stream.offsets[row + 1] + shift
    return 0
