"""Validates UTF-8 in a loop that compiles to SIMD instructions, which is faster on Chinese than Arrow's validator."""

from typing import Any

import numpy as np
import pyarrow as pa

from fs_spark.native import inlined, kernel
from fs_spark.utils.arrays import U8, Utf8Buffers

_MAX_TAIL_BYTES = 3


def is_valid_utf8(texts: pa.Array) -> bool:
    """Return whether every string is valid. The bytes under a null are checked too."""
    data, offsets = Utf8Buffers.from_arrow(texts)
    content = data[offsets[0] : offsets[-1]]
    # The kernel checks each byte against the three before it, so both ends are checked again between NUL bytes.
    padding = np.zeros(_MAX_TAIL_BYTES, np.uint8)
    head = np.concatenate([padding, content[:_MAX_TAIL_BYTES]])
    tail = np.concatenate([padding, content[-_MAX_TAIL_BYTES:], padding[:1]])[-_MAX_TAIL_BYTES - 1 :]
    first_bytes = data[offsets[offsets < offsets[-1]]]
    return not (any(map(_has_invalid_byte, (head, content, tail))) or _is_tail(first_bytes).any())


@inlined
def _is_tail(byte: Any) -> Any:
    return np.uint8(byte & np.uint8(0xC0)) == np.uint8(0x80)


@kernel
def _has_invalid_byte(data: U8) -> int:
    """Check all but the first three bytes against table 3-7 of the Unicode standard. Arithmetic stays in uint8."""
    bytes_before2, bytes_before1, current_bytes = data[1:], data[2:], data[3:]
    has_error = False
    for index in range(len(current_bytes)):
        byte, before1 = current_bytes[index], bytes_before1[index]
        needs_tail = (
            (before1 >= np.uint8(0xC0)) | (bytes_before2[index] >= np.uint8(0xE0)) | (data[index] >= np.uint8(0xF0))
        )
        is_unused = (byte > np.uint8(0xF4)) | (np.uint8(byte & np.uint8(0xFE)) == np.uint8(0xC0))
        # The second byte rules out overlong forms, surrogates, and code points above U+10FFFF.
        is_below_a0, is_below_90 = byte < np.uint8(0xA0), byte < np.uint8(0x90)
        has_error |= (needs_tail != _is_tail(byte)) | is_unused
        has_error |= before1 == (np.uint8(0xE0) if is_below_a0 else np.uint8(0xED))
        has_error |= before1 == (np.uint8(0xF0) if is_below_90 else np.uint8(0xF4))
    return has_error
