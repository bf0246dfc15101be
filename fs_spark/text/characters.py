"""Decodes UTF-8 to code points, and normalizes and classifies each character in the same pass."""

import functools
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from fs_spark.native import inlined, kernel, to_signed
from fs_spark.text import normalization
from fs_spark.text.normalization import BREAK, INVISIBLE, IRREGULAR, KIND_SHIFT, POINT_MASK, Normalization
from fs_spark.utils.arrays import I64, U8, U32, Utf8Buffers, map_masked, to_arrow

LOOKAHEAD = 4  # Kernels may read this many elements past the last character.


class Characters(NamedTuple):
    """Text i is points[offsets[i]:offsets[i + 1] - 1]: a NUL follows each, so that no word spans two texts."""

    points: U32
    kinds: U8
    offsets: I64

    def match_kinds(self, kinds: int) -> U8:
        """Return 1 for each character, and for one past the last, that has any of the bits in `kinds`."""
        mask = np.empty(self.offsets[-1] + 1, np.uint8)
        _match_kinds(self.kinds, kinds, mask)
        return mask


def decode_utf8(texts: pa.Array, mode: Normalization = Normalization.NONE) -> Characters:
    """Decode and normalize `texts`, which must be valid UTF-8 with no nulls."""
    text, irregular = _decode_regular(texts, mode)
    if irregular is None:
        return text
    compose = functools.partial(normalization.compose_characters, mode=mode)
    return _decode_regular(map_masked(compose, texts, to_arrow(irregular.view(bool))), mode)[0]


def _decode_regular(texts: pa.Array, mode: Normalization) -> tuple[Characters, U8 | None]:
    """Return the characters, and a mask of the texts that need `compose_characters` first, or None if none does."""
    utf8 = Utf8Buffers.from_arrow(texts)
    irregular = np.empty(len(texts), np.uint8)
    capacity = int(utf8.offsets[-1] - utf8.offsets[0]) + len(texts) + LOOKAHEAD
    text = Characters(np.empty(capacity, np.uint32), np.empty(capacity, np.uint8), np.empty(len(texts) + 1, np.int64))
    irregular_count = _decode_texts(utf8, normalization.load_character_table(mode), text, irregular)
    return text, irregular if irregular_count else None


@kernel
def _decode_texts(utf8: Utf8Buffers, table: U32, text: Characters, irregular: U8) -> int:
    """Return the number of irregular texts."""
    size = irregular_count = 0
    for row in range(len(irregular)):
        text.offsets[row] = size
        offset, end, flags = utf8.offsets[row], utf8.offsets[row + 1], 0
        while offset < end:
            point, offset = _read_point(utf8.data, offset)
            entry = table[np.uint32(point)]
            if not entry & INVISIBLE:  # A predicted branch, so that the next store's address waits for no load.
                text.points[np.uint64(size)], text.kinds[np.uint64(size)] = entry & POINT_MASK, entry >> KIND_SHIFT
                size += 1
            flags |= entry
        text.points[size], text.kinds[size] = 0, BREAK
        size += 1
        irregular[row] = flags & IRREGULAR != 0
        irregular_count += irregular[row]
    text.offsets[len(irregular)] = size
    for padding in range(size, size + LOOKAHEAD):
        text.points[padding], text.kinds[padding] = 0, BREAK
    return irregular_count


@kernel
def _match_kinds(all_kinds: U8, kinds: int, mask: U8) -> int:
    for index in range(len(mask)):
        mask[index] = np.uint8(all_kinds[index] & kinds) != np.uint8(0)
    return 0


@inlined
def _read_point(data: U8, start: int) -> tuple[int, int]:
    """Return the code point at byte `start`, and the offset of the next one."""
    lead = to_signed(data[np.uint64(start)])
    if lead >> 4 == 0xE:
        return (lead & 0xF) << 12 | _read_tail(data, start + 1) << 6 | _read_tail(data, start + 2), start + 3
    if lead < 0x80:
        return lead, start + 1
    if lead < 0xE0:
        return (lead & 0x1F) << 6 | _read_tail(data, start + 1), start + 2
    high_bits = (lead & 0x7) << 18 | _read_tail(data, start + 1) << 12
    return high_bits | _read_tail(data, start + 2) << 6 | _read_tail(data, start + 3), start + 4


@inlined
def _read_tail(data: U8, offset: int) -> int:
    return to_signed(data[np.uint64(offset)]) & 0x3F
