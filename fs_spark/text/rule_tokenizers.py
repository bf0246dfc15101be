"""Tokenizers that need no dictionary. Each returns a mask that is 1 at every character that ends a token."""

import numpy as np

from fs_spark.native import count_trailing_zeros, inlined, kernel
from fs_spark.text.characters import Characters
from fs_spark.text.normalization import (
    ALPHANUMERIC,
    BLANK,
    BREAK,
    DETACHED,
    DIGIT,
    IDEOGRAPH,
    ITEM_SEPARATOR,
    LETTER,
    MARK,
    SPACE,
    SYMBOL,
)
from fs_spark.utils.arrays import I64, U8
from fs_spark.utils.bits import pack_bits

APOSTROPHE, DOT, COMMA, PERCENT, NO_BREAK_SPACE = map(ord, "'.,%\xa0")
RIGHT_QUOTE, LEFT_QUOTE = map(ord, "’‘")


def segment_whitespace(text: Characters) -> U8:
    is_blank = text.match_kinds(BLANK)
    return is_blank[:-1] | is_blank[1:]


def segment_items(text: Characters, for_ngrams: bool) -> U8:
    """Make each list item one token, without its surrounding spaces.

    `for_ngrams` makes its inner spaces non-breaking, so that it differs from an n-gram of the same words.
    """
    ends = np.empty(text.offsets[-1], np.uint8)
    _segment_items(text, for_ngrams, ends)
    return ends


def segment_words(text: Characters, unify_quotes: bool) -> U8:
    """Find runs of letters, digits and marks. "don't", "3.14", "1,000" and each ideograph are one word.

    `unify_quotes` accepts both curly quotes as apostrophes, and replaces them with the ASCII apostrophe.
    """
    ends, recheck = np.empty(text.offsets[-1], np.uint8), np.empty(text.offsets[-1], np.uint8)
    _split_words(text.kinds, ends, recheck)
    _join_words(text, np.flatnonzero(recheck.view(bool)), unify_quotes, ends)
    return ends


def segment_alphabetic(text: Characters, decimals: bool) -> U8:
    r"""Find the words that a dictionary must not split. Each ideograph and symbol is a separate token.

    A word is a run of letters and digits, a run of kana and Hangul, or a contraction. With `decimals` it extends to
    match [a-z0-9]+(\.[0-9]+)?%?, as in jieba. Otherwise a number also ends before a letter, as in `jieba.posseg`.
    """
    size = text.offsets[-1]
    ends = np.empty(size, np.uint8)
    _segment_alphabetic(text, decimals, ends, np.empty(size, np.uint8))
    return ends


@kernel
def _segment_items(text: Characters, for_ngrams: int, ends: U8) -> int:
    last = -1  # the index of the current item's last non-space character
    for index in range(len(ends)):
        ends[index] = 1
        if text.points[index] == ITEM_SEPARATOR or text.kinds[index] == BREAK:
            last = -1
        elif text.kinds[index] != SPACE:
            for inner in range(last if last >= 0 else index, index):
                ends[inner] = 0
                if for_ngrams and text.kinds[inner] == SPACE:
                    text.points[inner] = NO_BREAK_SPACE
            last = index
    return 0


@kernel
def _split_words(kinds: U8, ends: U8, recheck: U8) -> int:
    """Mark word ends, and flag those before a symbol in `recheck`. The loop has no branch, so that it vectorizes."""
    next_kinds, third_kinds = kinds[1:], kinds[2:]
    for index in range(len(ends)):
        a, b = kinds[index], next_kinds[index]  # the kinds of two adjacent characters
        ends[index] = ~_is_any(a, ALPHANUMERIC | MARK) | ~_is_any(b, ALPHANUMERIC | MARK) | _is_any(a | b, IDEOGRAPH)
        recheck[index] = (b == SYMBOL) & (a == third_kinds[index]) & ~_is_any(a, IDEOGRAPH) & _is_any(a, ALPHANUMERIC)
    return 0


@kernel
def _join_words(text: Characters, recheck: I64, unify_quotes: int, ends: U8) -> int:
    for index in recheck:
        point = text.points[index + 1]
        if text.kinds[index] & DIGIT:
            is_inside = point in (DOT, COMMA)
        elif unify_quotes:
            is_inside = _unify_apostrophe(text, index + 1)
        else:
            is_inside = point in (APOSTROPHE, RIGHT_QUOTE)
        if is_inside:
            ends[index] = ends[index + 1] = 0
    return 0


@kernel
def _segment_alphabetic(text: Characters, decimals: int, ends: U8, recheck: U8) -> int:
    _split_scripts(text, not decimals, ends, recheck)
    decimals_end = -1
    for base in range(0, len(recheck), 64):
        bits = pack_bits(recheck[base:], 1)
        while bits:
            decimals_end = _join_alphabetic(text, base + count_trailing_zeros(bits), decimals, decimals_end, ends)
            bits &= bits - np.uint64(1)
    return 0


@inlined
def _split_scripts(text: Characters, split_units: int, ends: U8, recheck: U8) -> None:
    """Flag in `recheck` each word end that a symbol may continue, and with `split_units` a digit before a letter."""
    kinds, next_kinds, third_kinds, next_points = text.kinds, text.kinds[1:], text.kinds[2:], text.points[1:]
    for index in range(len(ends)):
        left, right = kinds[index], next_kinds[index]
        are_syllables = left & right & (LETTER | DETACHED) == LETTER | DETACHED
        ends[index] = ((_is_alphabetic(left) & _is_alphabetic(right)) | are_syllables) ^ True
    for index in range(len(ends)):
        left, right = kinds[index], next_kinds[index]
        may_continue = ((right == SYMBOL) & _is_alphabetic(third_kinds[index])) | (next_points[index] == PERCENT)
        is_unit = (split_units != 0) & (left == DIGIT) & (right == LETTER)
        recheck[index] = (_is_alphabetic(left) & may_continue) | is_unit


@inlined
def _join_alphabetic(text: Characters, index: int, decimals: int, decimals_end: int, ends: U8) -> int:
    """Decide whether the word continues after `index`. Return the index of the last decimal digit so far."""
    points, kinds = text.points, text.kinds
    if kinds[index + 1] == LETTER:
        ends[index] = is_number_end(kinds, ends, index)
    elif decimals and points[index + 1] == PERCENT:
        ends[index] = 0
    elif decimals and points[index + 1] == DOT and kinds[index + 2] == DIGIT and index != decimals_end:
        ends[index] = ends[index + 1] = 0
        decimals_end = index + 2
        while kinds[decimals_end + 1] == DIGIT:
            decimals_end += 1
        ends[decimals_end] = 1
    elif kinds[index] == LETTER and kinds[index + 2] == LETTER and _unify_apostrophe(text, index + 1):
        ends[index] = ends[index + 1] = 0
    return decimals_end


@inlined
def is_number_end(kinds: U8, ends: U8, index: int) -> bool:
    """Return whether the word that ends at `index` consists of digits."""
    while index > 0 and kinds[index] == DIGIT and not ends[index - 1]:
        index -= 1
    return bool(kinds[index] == DIGIT)


@inlined
def _is_alphabetic(kind: int) -> np.bool_:
    return _is_any(kind, ALPHANUMERIC | MARK) & ~_is_any(kind, IDEOGRAPH | DETACHED)


@inlined
def _is_any(kind: int, kinds: int) -> np.bool_:
    """Test in uint8. numba would widen to 64 bits, and a SIMD vector would then hold an eighth as many values."""
    return np.bool_(np.uint8(kind & kinds) != np.uint8(0))


@inlined
def _unify_apostrophe(text: Characters, index: int) -> bool:
    """Replace a curly quote at `index` with "'". Return whether that character is now an apostrophe."""
    if text.points[index] == RIGHT_QUOTE or text.points[index] == LEFT_QUOTE:
        text.points[index] = APOSTROPHE
    return bool(text.points[index] == APOSTROPHE)
