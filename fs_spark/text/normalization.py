"""The normalized form and the kind of every code point."""

import enum
import functools
import re
import sys
import unicodedata
from typing import Literal

import numpy as np

from fs_spark.native import cache
from fs_spark.utils.arrays import U32

# A character's kind is a set of these bits.
LETTER = 1
DIGIT = 2
MARK = 4  # continues a word but is not a word by itself, such as an accent
IDEOGRAPH = 8  # belongs to a script that is written without spaces
SPACE = 16  # may separate the words of a phrase
BREAK = 32  # line ends, tabs and control characters
DETACHED = 64  # never part of an adjacent Latin word: kana, Hangul, "①" and "_"
SYMBOL = 128  # punctuation, emoji and all other characters
ALPHANUMERIC = LETTER | DIGIT
BLANK = SPACE | BREAK

# An entry of the table is a code point, these two flags, and the kind in the top byte.
POINT_MASK = (1 << 21) - 1
INVISIBLE = 1 << 21  # Normalization deletes the character.
IRREGULAR = 1 << 22  # It normalizes to several characters, or composes with its neighbor.
KIND_SHIFT = 24

ITEM_SEPARATOR = 0x1F  # separates the items of a list that is read as one text

_ACCENTS = range(0x300, 0x370)
_VOICING_MARKS_AND_JAMO = [0x3099, 0x309A, 0xFF9E, 0xFF9F, *range(0x1160, 0x1200)]
# Superscripts, circled numbers, fractions and "™" are not normalized: "10²" is not 102.
_VARIANT_FORMS = ("<font>", "<small>", "<initial>", "<medial>", "<final>", "<isolated>")
_KANGXI_RADICALS = range(0x2F00, 0x2FD6)
_SQUARED_UNITS = range(0x3300, 0x3400)
_COMPATIBILITY_JAMO = range(0x3131, 0x318F)
# Text from PDFs uses these radicals in place of identical-looking ideographs. Unicode defines no decomposition.
_RADICALS = "⺎⺏⺠⻁⻄⻅⻆⻉⻋⻑⻓⻔⻗⻘⻙⻚⻛⻜⻝⻢⻣⻤⻥⻦⻧⻨⻩⻪⻬⻮⻰⻳⺟"
_RADICAL_IDEOGRAPHS = "兀尣民虎西见角贝车長长门雨青韦页风飞食马骨鬼鱼鸟卤麦黄黾齐齿龙龟母"
_SUPPLEMENTARY_RADICALS = dict(zip(_RADICALS, _RADICAL_IDEOGRAPHS, strict=True))


class Normalization(enum.IntEnum):
    NONE = 0
    WIDTH_AND_CASE = 1  # used by runs that were stored with term revision 1
    COMPATIBLE = 2


@functools.cache
def load_character_table(mode: Normalization) -> U32:
    name = f"characters-{cache.compute_digest(cache.read_source(__name__), unicodedata.unidata_version)}"
    return cache.get_or_build(name, _build_tables)[mode]


def compose_characters(text: str, mode: Normalization) -> str:
    """Compose accents and expand ligatures, which the per-character table cannot do."""
    form: Literal["NFKC", "NFC"] = "NFKC" if mode == Normalization.COMPATIBLE else "NFC"
    return _compile_irregular_pattern(mode).sub(lambda match: unicodedata.normalize(form, match[0]), text)


def normalize_text(text: str, mode: Normalization = Normalization.COMPATIBLE) -> str:
    """Normalize a dictionary or a word list in the same way that `decode_utf8` normalizes a document."""
    if mode == Normalization.NONE:
        return text
    entries = load_character_table(mode)[np.frombuffer(text.encode("utf-32-le"), np.uint32)]
    normalized = str((entries[entries & INVISIBLE == 0] & POINT_MASK).tobytes(), "utf-32-le")
    is_regular = not (entries & IRREGULAR).any()
    return normalized if is_regular else compose_characters(normalized, mode).lower()


@functools.cache
def _compile_irregular_pattern(mode: Normalization) -> re.Pattern[str]:
    """Match at most 30 irregular characters, because normalizing a run of accents takes quadratic time."""
    irregular = "".join(map(chr, np.flatnonzero(load_character_table(mode) & IRREGULAR)))
    return re.compile(f"(?s).?[{irregular}]{{1,30}}")


def _build_tables() -> cache.Arrays:
    raw = np.arange(sys.maxunicode + 1, dtype=np.uint32) | SYMBOL << KIND_SHIFT
    assigned = [character for character in map(chr, range(len(raw))) if _is_assigned(character)]
    raw[list(map(ord, assigned))] = [
        ord(character) | _classify_character(character) << KIND_SHIFT for character in assigned
    ]

    basic = raw.copy()
    basic[list(map(ord, assigned))] = raw[[ord(_normalize_width(character).lower()[0]) for character in assigned]]
    basic[[ord(character) for character in assigned if _is_invisible(character)]] = INVISIBLE
    basic[_ACCENTS] |= IRREGULAR
    basic[ITEM_SEPARATOR] = ITEM_SEPARATOR | SPACE << KIND_SHIFT

    compatible = basic.copy()
    for character in filter(_is_variant, assigned):
        target = _SUPPLEMENTARY_RADICALS.get(character) or unicodedata.normalize("NFKC", character)
        compatible[ord(character)] = basic[ord(target)] if len(target) == 1 else raw[ord(character)] | IRREGULAR
    compatible[_VOICING_MARKS_AND_JAMO] |= IRREGULAR
    compatible[ord("ʼ")] = basic[ord("'")]
    return [raw, basic, compatible]


def _is_assigned(character: str) -> bool:
    return unicodedata.category(character) not in ("Cn", "Co", "Cs")


def _is_invisible(character: str) -> bool:
    category = unicodedata.category(character)
    return category == "Cf" or (category == "Mn" and "VARIATION SELECTOR" in unicodedata.name(character))


def _normalize_width(character: str) -> str:
    form, _, target = unicodedata.decomposition(character).partition(" ")
    return chr(int(target, 16)) if form in ("<wide>", "<narrow>") else character


def _is_variant(character: str) -> bool:
    """Return whether `character` is an alternative form of a letter, a digit, an ideograph or a unit."""
    if character in _SUPPLEMENTARY_RADICALS or ord(character) in _KANGXI_RADICALS or ord(character) in _SQUARED_UNITS:
        return True
    form = unicodedata.decomposition(character).partition(" ")[0]
    if form == "<compat>":
        return character.isalpha() and ord(character) not in _COMPATIBILITY_JAMO
    return form in _VARIANT_FORMS or (character.isalpha() and not unicodedata.is_normalized("NFC", character))


def _classify_character(character: str) -> int:
    category = unicodedata.category(character)
    if category[0] == "L":
        name = unicodedata.name(character, "")
        if name.startswith("CJK"):
            return LETTER | IDEOGRAPH
        if name.startswith("HIRAGANA"):
            return LETTER | IDEOGRAPH | DETACHED
        return LETTER | DETACHED if unicodedata.east_asian_width(character) in ("W", "H") else LETTER
    if category[0] == "N":
        return DIGIT if category == "Nd" else DIGIT | DETACHED
    if category in ("Mn", "Mc"):
        return MARK
    if category in ("Me", "Pc"):
        return MARK | DETACHED
    if category == "Zs":
        return SPACE
    return BREAK if category in ("Cc", "Zl", "Zp") else SYMBOL
