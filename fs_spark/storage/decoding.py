"""Decompression and encoding detection."""

import codecs
import contextlib
import sys
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from fs_spark.utils.errors import UserError
from fs_spark.utils.strings import compile_lazily

_SAMPLE_BYTES = 32_000
_CONTEXT_BYTES = 200
_ASCII = bytes(range(0x80))
_BYTE_PAIRS = compile_lazily(rb"(?:[\x81-\xfe][\x30-\x7e\x80-\xfe])+")
# One common Big5 character whose second byte is ASCII. As a Western word it is rare, except for units: °C and µm.
_ISOLATED_BIG5 = compile_lazily(rb"(?<![\w\x80-\xff])(?!\xb0[CF]|\xb5[gLlms])[\xa4-\xbe][@-~](?![A-Za-z\x80-\xff])")
_TIE_RATIO = 1.2  # Confidences within this factor of the highest are tied with it.


@contextlib.contextmanager
def open_decompressed(file: pa.NativeFile, codec: str | None) -> Iterator[Any]:
    """Open a stream of the decompressed bytes of `file`. Arrow's zstd codec rejects the windows of `zstd --long`."""
    if codec != "zstd":
        with pa.input_stream(file, codec) as stream:
            yield stream
        return
    if sys.version_info >= (3, 14):
        from compression import zstd
    else:
        from backports import zstd
    window_log = zstd.DecompressionParameter.window_log_max
    try:
        with file, zstd.ZstdFile(file, options={window_log: window_log.bounds()[1]}) as stream:
            yield stream
    except zstd.ZstdError as error:
        raise OSError(error) from None


def detect_encoding(heads: Sequence[bytes], name: str, hint: str = "") -> str:
    """Detect the one encoding of `heads`, which are prefixes of files. A head may end inside a character."""
    longest_head = max(heads, key=len)[:_SAMPLE_BYTES]
    has_many_nuls = longest_head.count(b"\0") >= max(longest_head.count(b"\n"), 1)
    if has_many_nuls or longest_head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        for encoding in _list_best_encodings(longest_head):
            if encoding.startswith(("utf-16", "utf-32")):
                return encoding
    windows = [_slice_at_non_ascii(head) for head in heads if not head.isascii()]
    if _is_mostly_utf8(windows):
        return "utf-8"
    sample = b"\n".join(windows).replace(b"\0", b"")
    supported = ["gb18030", "big5hkscs", "cp1252"]
    runs = [run for run in _BYTE_PAIRS.findall(sample) if len(run) > 2 or run[1] >= 0x80] + _ISOLATED_BIG5.findall(
        sample
    )
    if 2 * sum(map(len, runs)) > len(sample.translate(None, _ASCII)):
        # Western accents seldom occur in runs, and the ASCII around them would make any script rank as Western.
        # Duplicates are removed too, since chardet rules out CJK for repetitive samples.
        sample = b"\n".join(dict.fromkeys(runs))
        supported.remove("cp1252")
    candidates = _list_best_encodings(sample)
    is_unambiguous = len({sample.decode(encoding, "replace") for encoding in candidates}) == 1
    if is_unambiguous and (matches := [encoding for encoding in supported if encoding in candidates]):
        return matches[0]
    examples = [encoding for encoding in candidates if encoding != "cp1252" or encoding in supported] or supported
    hint = hint or f"Name it with --encoding, such as {' or '.join(examples)}."
    raise UserError(f"Cannot tell which encoding {name} is in. {hint}")


def _slice_at_non_ascii(head: bytes) -> bytes:
    offset = int(np.argmax(np.frombuffer(head, np.uint8) >= 0x80))
    return head[max(offset - _CONTEXT_BYTES, 0) : offset + _SAMPLE_BYTES]


def _is_mostly_utf8(windows: Sequence[bytes]) -> bool:
    """Allow a few invalid bytes, which chardet does not. GBK and Big5 often decode to U+0100 to U+07FF by chance."""
    decoded = [codecs.utf_8_decode(window, "ignore", False) for window in windows]
    invalid_bytes = sum(consumed - len(text.encode()) for text, consumed in decoded)
    characters = (character for text, _ in decoded for character in text if not character.isascii())
    return not invalid_bytes or 2 * invalid_bytes <= sum(not "\u0100" <= char <= "\u07ff" for char in characters)


def _list_best_encodings(sample: bytes) -> list[str]:
    import chardet

    era = chardet.EncodingEra.MODERN_WEB
    results = chardet.detect_all(sample, True, encoding_era=era, prefer_superset=True, compat_names=False)
    min_confidence = results[0]["confidence"] / _TIE_RATIO
    return [name for result in results if (name := result["encoding"]) and result["confidence"] >= min_confidence]


def decode_word_list(content: bytes, name: str) -> str:
    """Decode a dictionary or word list, normalize its line endings, and remove the BOM."""
    encoding = detect_encoding([content], name, "Save it as UTF-8.")
    try:
        return "\n".join(content.decode(encoding).removeprefix("\ufeff").splitlines())
    except UnicodeDecodeError as error:
        raise UserError(f"{name} is not valid {encoding} at byte {error.start:,}. Save it as UTF-8.") from None
