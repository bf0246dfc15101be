"""Lazily compiled regular expressions, and checksums."""

import re
from typing import Any, AnyStr, cast

import xxhash


class _LazyPattern:
    def __init__(self, pattern: Any, flags: int) -> None:
        self._arguments = pattern, flags

    def __getattr__(self, name: str) -> Any:
        vars(self)[name] = member = getattr(re.compile(*self._arguments), name)
        return member


def compile_lazily(pattern: AnyStr, flags: int = 0) -> re.Pattern[AnyStr]:
    return cast("re.Pattern[AnyStr]", _LazyPattern(pattern, flags))


def compute_checksum(content: Any) -> str:
    """Return the XXH3 digest, which is fast enough for every read. It detects corruption, not tampering."""
    return xxhash.xxh3_64_hexdigest(content)
