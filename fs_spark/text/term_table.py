"""Interns terms: maps each distinct sequence of symbols (code points, or word ids for a word n-gram) to an id."""

from typing import Annotated, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fs_spark.native import inlined, kernel, prefetch
from fs_spark.text import characters
from fs_spark.text.spans import Spans
from fs_spark.utils.arrays import I64, U8, U32, U64, RaggedArray, Utf8Buffers, grow_array

WORD, WORD_NGRAM, CHAR_NGRAM = range(3)
# Outside this table a term is identified by its key: a one-letter prefix for its kind, then its text.
WORD_PREFIX, CHARACTERS_PREFIX, WORD_SEPARATOR = b"wc "

SLOT = np.dtype([("code", np.uint64), ("id", np.uint32)], align=True)
Slots = Annotated[NDArray[np.void], SLOT, 1]

# A code is [payload: 58 bits][length: 4][form: 2]. The payload is the packed symbols if they fit. Otherwise it
# is their hash, the length is _HASHED, and a match is confirmed symbol by symbol.
_PAYLOAD_BITS = 58
_FORM_MASK = 3
_MAX_PACKED_LENGTH = 8
_HASHED = 15
# Most English words fit too, at five bits per letter. The payload's top bit, which is otherwise 0, marks them.
_LOWER_CASE = ord("a") >> 5
_MAX_LETTER_COUNT = 11
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_PREFETCH_DISTANCE = 32
# A full table grows 4x from these capacities. One that exceeds the last holds n-grams, and will keep growing.
_FAST_GROWTH_CAPACITIES = (1 << 10, 1 << 12, 1 << 14, 1 << 19)


class TermArrays(NamedTuple):
    slots: Slots  # open addressing; code 0 marks an empty slot
    codes: U64
    symbols: U32
    offsets: I64
    size: I64  # one element: the term count


class TermTable:
    def __init__(self) -> None:
        self._terms = _allocate_arrays(1 << 10, np.zeros(0, np.uint64), np.zeros(0, np.uint32), np.zeros(1, np.int64))

    def __len__(self) -> int:
        return int(self._terms.size[0])

    def intern_spans(self, form: int, symbols: U32, spans: Spans) -> U32:
        codes = compute_codes(form, symbols, spans)
        ids = np.empty(len(codes), np.uint32)
        done_count = 0
        while (done_count := _intern_spans(self._terms, symbols, spans, codes, done_count, ids)) < len(ids):
            self._grow_arrays(int(spans.ends[done_count] - spans.starts[done_count]))
        return ids

    def intern_texts(self, texts: pa.Array, form: int = WORD) -> U32:
        """Intern each of `texts` as one term."""
        text = characters.decode_utf8(texts)
        bounds = text.offsets.astype(np.uint32)
        return self.intern_spans(form, text.points, Spans(bounds[:-1], bounds[1:] - 1, text.offsets))

    def get_texts(self, ids: U32, as_keys: bool = False) -> pa.Array:
        """Return the text of each term, or with `as_keys` its key."""
        utf8 = Utf8Buffers(np.empty(_compute_max_bytes(self._terms, ids), np.uint8), np.zeros(len(ids) + 1, np.int64))
        size_bytes = _decode_terms(self._terms, ids, as_keys, utf8)
        return Utf8Buffers(utf8.data[:size_bytes].copy(), utf8.offsets).to_arrow()

    def find_word_ids(self, min_id: int) -> U32:
        return (min_id + np.flatnonzero(self._terms.codes[min_id : len(self)] & _FORM_MASK == WORD)).astype(np.uint32)

    def get_codes(self, ids: U32) -> U64:
        return self._terms.codes.take(ids)

    def get_symbols(self) -> RaggedArray:
        return RaggedArray(self._terms.symbols, self._terms.offsets[: len(self) + 1])

    def count_symbols(self) -> int:
        return int(self._terms.offsets[self._terms.size[0]])

    def _grow_arrays(self, new_symbol_count: int) -> None:
        old = self._terms
        symbols = grow_array(old.symbols, self.count_symbols() + new_symbol_count)
        if len(self) < len(old.codes):
            self._terms = old._replace(symbols=symbols)
        else:
            growth_factor = 4 if len(old.codes) in _FAST_GROWTH_CAPACITIES else 2
            self._terms = _allocate_arrays(growth_factor * len(old.codes), old.codes, symbols, old.offsets)
            _fill_slots(self._terms)


def compute_codes(form: int, symbols: U32, spans: Spans) -> U64:
    codes = np.empty(len(spans.starts), np.uint64)
    _compute_codes(form, symbols, spans, codes)
    return codes


def _allocate_arrays(capacity: int, codes: U64, symbols: U32, offsets: I64) -> TermArrays:
    """Copy the arrays of a full table into arrays for `capacity` terms, with empty slots."""
    size = np.array([len(codes)])
    codes = grow_array(codes, capacity)
    symbols = grow_array(symbols, 2 * capacity)
    return TermArrays(np.zeros(2 * capacity, SLOT), codes, symbols, grow_array(offsets, capacity + 1), size)


@kernel
def _compute_codes(form: int, symbols: U32, spans: Spans, codes: U64) -> int:
    for span in range(len(codes)):
        start, end = spans.starts[span], spans.ends[span]
        length = np.int64(end - start)
        # Most terms have one or two symbols, and this covers both without a branch.
        payload = np.uint64(symbols[start]) << np.uint64(_PAYLOAD_BITS // 2) | np.uint64(symbols[end - 1])
        is_letters = False
        if symbols[start] >> 5 == _LOWER_CASE and length <= _MAX_LETTER_COUNT:
            letters, is_letters = _pack_letters(symbols, start, end)
            payload = letters if is_letters else payload
        if length > 2 and not is_letters:
            payload, length = _pack_symbols(symbols, start, end)
        codes[span] = payload << np.uint64(6) | np.uint64(length << 2 | form)
    return 0


@inlined
def _pack_letters(symbols: U32, start: int, end: int) -> tuple[np.uint64, bool]:
    """Pack five bits per letter, and return whether all are letters. Repeating the last avoids a branch on length."""
    packed, letter_bits = np.uint64(0), np.uint64(0)
    for position in range(_MAX_LETTER_COUNT):
        letter = np.uint64(symbols[np.uint64(min(start + position, end - 1))]) ^ np.uint64(_LOWER_CASE << 5)
        packed |= letter << np.uint64(5 * position)
        letter_bits |= letter
    return packed | np.uint64(1 << _PAYLOAD_BITS - 1), bool(letter_bits < 32)


@inlined
def _pack_symbols(symbols: U32, start: int, end: int) -> tuple[np.uint64, np.int64]:
    length = np.int64(end - start)
    width = np.uint64(np.uint32(_PAYLOAD_BITS) // np.uint32(length))
    packed = hashed = symbol_bits = np.uint64(0)
    for index in range(start, end):
        symbol = np.uint64(symbols[index])
        packed = packed << width | symbol
        hashed = (hashed ^ hashed >> np.uint64(29) ^ symbol) * _MULTIPLIER + np.uint64(1)
        symbol_bits |= symbol
    if length <= _MAX_PACKED_LENGTH and symbol_bits >> width == 0:
        return packed, length
    return hashed >> np.uint64(6), np.int64(_HASHED)


@inlined
def _hash_slot(slots: Slots, code: np.uint64) -> np.int64:
    mixed = (code ^ code >> np.uint64(31)) * _MULTIPLIER
    return np.int64(mixed >> np.uint64(33)) & (len(slots) - 1)


@kernel
def _intern_spans(terms: TermArrays, symbols: U32, spans: Spans, codes: U64, first: int, ids: U32) -> int:
    """Return the number of spans that have ids. It is below `len(codes)` if the table must grow."""
    slots = terms.slots
    for span in range(first, len(codes)):
        prefetch(slots, _hash_slot(slots, codes[min(span + _PREFETCH_DISTANCE, len(codes) - 1)]))
        code, start, end = codes[span], spans.starts[span], spans.ends[span]
        slot = _probe_slots(terms, code, symbols, start, end)
        if slots[slot]["code"] == 0:
            if not _add_term(terms, code, symbols, start, end):
                return span
            slots[slot]["code"], slots[slot]["id"] = code, terms.size[0] - 1
        ids[span] = slots[slot]["id"]
    return len(codes)


@inlined
def _probe_slots(terms: TermArrays, code: np.uint64, symbols: U32, start: int, end: int) -> np.int64:
    """Return the term's slot, or the empty slot for it. One rarely taken branch tests both conditions."""
    slots, slot = terms.slots, _hash_slot(terms.slots, code)
    if code >> np.uint64(2) & np.uint64(15) != _HASHED:
        while min(slots[slot]["code"], slots[slot]["code"] ^ code) != 0:
            slot = (slot + 1) & (len(slots) - 1)
        return slot
    while slots[slot]["code"] and not (
        slots[slot]["code"] == code and _is_equal(terms, slots[slot]["id"], symbols, start, end)
    ):
        slot = (slot + 1) & (len(slots) - 1)
    return slot


@inlined
def _is_equal(terms: TermArrays, term: int, symbols: U32, start: int, end: int) -> bool:
    shift = terms.offsets[term] - start
    if terms.offsets[term + 1] != end + shift:
        return False
    while start < end and terms.symbols[start + shift] == symbols[start]:
        start += 1
    return start == end


@inlined
def _add_term(terms: TermArrays, code: np.uint64, symbols: U32, start: int, end: int) -> bool:
    term = terms.size[0]
    shift = terms.offsets[term] - start
    if term == len(terms.codes) or end + shift > len(terms.symbols):
        return False
    for index in range(start, end):
        terms.symbols[index + shift] = symbols[index]
    terms.codes[term] = code
    terms.offsets[term + 1] = end + shift
    terms.size[0] = term + 1
    return True


@kernel
def _fill_slots(terms: TermArrays) -> int:
    """Insert the terms in id order, so that frequent terms, which appear first, need no probing."""
    slots = terms.slots
    for term in range(terms.size[0]):
        prefetch(slots, _hash_slot(slots, terms.codes[min(term + _PREFETCH_DISTANCE, terms.size[0] - 1)]))
        slot = _hash_slot(slots, terms.codes[term])
        while slots[slot]["code"] != 0:
            slot = (slot + 1) & (len(slots) - 1)
        slots[slot]["code"], slots[slot]["id"] = terms.codes[term], term
    return 0


@inlined
def _get_form(terms: TermArrays, term: int) -> np.int64:
    return np.int64(terms.codes[term] & np.uint64(_FORM_MASK))


@kernel
def _compute_max_bytes(terms: TermArrays, ids: U32) -> int:
    size = 0
    for term in ids:
        size += 1 + 4 * (terms.offsets[term + 1] - terms.offsets[term])
        if _get_form(terms, term) == WORD_NGRAM:
            for index in range(terms.offsets[term], terms.offsets[term + 1]):
                size += 4 * (terms.offsets[terms.symbols[index] + 1] - terms.offsets[terms.symbols[index]])
    return size


@kernel
def _decode_terms(terms: TermArrays, ids: U32, as_keys: int, utf8: Utf8Buffers) -> int:
    size = 0
    for row in range(len(ids)):
        term = ids[row]
        utf8.data[size] = CHARACTERS_PREFIX if _get_form(terms, term) == CHAR_NGRAM else WORD_PREFIX
        size += as_keys
        if _get_form(terms, term) == WORD_NGRAM:
            for index in range(terms.offsets[term], terms.offsets[term + 1]):
                size = _write_utf8(terms, terms.symbols[index], utf8.data, size)
                utf8.data[size] = WORD_SEPARATOR
                size += 1
            size -= 1
        else:
            size = _write_utf8(terms, term, utf8.data, size)
        utf8.offsets[row + 1] = size
    return size


@inlined
def _write_utf8(terms: TermArrays, term: int, data: U8, size: int) -> int:
    for index in range(terms.offsets[term], terms.offsets[term + 1]):
        point = int(terms.symbols[index])
        tail_bytes = int(point >= 0x80) + int(point >= 0x800) + int(point >= 0x10000)
        data[size] = (0xFF80 >> tail_bytes & 0xFF if tail_bytes else 0) | point >> 6 * tail_bytes
        for position in range(1, tail_bytes + 1):
            data[size + position] = 0x80 | point >> 6 * (tail_bytes - position) & 0x3F
        size += 1 + tail_bytes
    return size
