"""Social media entities: links, mentions, phone numbers, topics, emoticons and emoji.

One regular expression encloses each in two control characters. After segmentation, the enclosed text is one token.
"""

import unicodedata

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fs_spark.native import kernel
from fs_spark.text.characters import Characters
from fs_spark.text.normalization import BREAK, SPACE, SYMBOL
from fs_spark.utils.arrays import I64, U8, BoolArray, map_masked, to_numpy
from fs_spark.utils.strings import compile_lazily

_OPENER, _CLOSER, _JOINER, _ZERO_WIDTH_JOINER = 0x0E, 0x0F, 0x10, 0x200D
_PLACEHOLDER_START = ord("<")

_PICTOGRAPH = r"[\x{1F000}-\x{1FAFF}\x{2600}-\x{27BF}\x{2B00}-\x{2B55}\x{231A}-\x{23FF}\x{2194}-\x{21AA}‼⁉]"
_MODIFIERS = r"[\x{FE0F}\x{1F3FB}-\x{1F3FF}]*"
_EMOJI = (
    r"[\x{1F1E6}-\x{1F1FF}]{2}|[0-9#*]\x{FE0F}?\x{20E3}"
    rf"|{_PICTOGRAPH}{_MODIFIERS}(?:\x{{200D}}{_PICTOGRAPH}{_MODIFIERS})*|\pS\x{{FE0F}}"
)
_LETTER = r"\p{Latin}\p{Greek}\p{Cyrillic}"
_PLACEHOLDERS = {
    "<url>": r"(?i:https?://|\bwww\.)[\w./?=&%#~+:!*,;-]*[\w/=]",
    "<email>": r"[\w.+-]+@[\w-]+(?:\.[\w-]+)*\.[A-Za-z]{2,}",
    "<mention>": rf"[@＠]_*[\p{{Han}}{_LETTER}\d][\p{{Han}}{_LETTER}\w-]{{0,29}}",
    "<phone>": (
        r"(?:\+\d(?:[ -]?\d){9,13}|\b(?:86[ -]?)?1[3-9]\d[ -]?\d{4}[ -]?\d{4}|\b0\d{2,3}-\d{7,8}"
        r"|\b[48]00-\d{3}-?\d{4}|(?:\(\d{3}\) ?|\b\d{3}-)\d{3}-\d{4})\b"
    ),
}
# C# is matched so that it starts no topic. A topic ends in a letter or digit, unlike the text between two hashtags.
_TOPIC = (
    r"\b[CcFf]#|[#＃][^#＃\x00-\x20](?:[^#＃\x00-\x1f]{0,38}\p{Han}|[^#＃\x00-\x20]{0,38}[^#＃\x00-/:-@])?[#＃]"
    rf"|\B#[{_LETTER}][{_LETTER}\w]*"
)
_EMOTICON = r"\[(?:\p{Han}|[A-Za-z]){1,8}\]"
_ENTITY = "|".join([*_PLACEHOLDERS.values(), _EMOJI, _TOPIC, _EMOTICON])

# Full-width and styled letters and digits, and the full-width punctuation inside an address or a number.
_WIDE_ALPHANUMERIC = "０-９Ａ-Ｚａ-ｚ\U0001d400-\U0001d7ff"
_ALPHANUMERIC = f"[0-9A-Za-z{_WIDE_ALPHANUMERIC}]"
_WIDE_PUNCTUATION = "[＠．－＿＋：／？＝＆％＃～（）\u3000]"
_HAS_WIDE_FORM = f"[{_WIDE_ALPHANUMERIC}]|{_WIDE_PUNCTUATION}{_ALPHANUMERIC}"
_WIDE_FORM = compile_lazily(
    rf"[{_WIDE_ALPHANUMERIC}]+|(?<={_ALPHANUMERIC}){_WIDE_PUNCTUATION}{{1,3}}(?={_ALPHANUMERIC})"
    r"|＋(?=\d)|（(?=\d{3}）\s?\d)"
)


def _normalize_width(text: str) -> str:
    return _WIDE_FORM.sub(lambda match: unicodedata.normalize("NFKC", match[0]), text)


def mark_entities(texts: pa.Array, legacy: bool = False) -> pa.Array:
    """Enclose each entity in markers. With `legacy`, full-width links, addresses and numbers are not recognized."""
    if not legacy:  # The patterns are ASCII, and the text is not yet normalized.
        texts = map_masked(_normalize_width, texts, pc.match_substring_regex(texts, _HAS_WIDE_FORM))
    opener, closer, joiner = map(chr, (_OPENER, _CLOSER, _JOINER))
    texts = pc.replace_substring_regex(texts, f"[{opener}{closer}{joiner}]", "\n")
    texts = pc.replace_substring_regex(texts, _ENTITY, rf"{opener}\0{closer}")
    for placeholder, pattern in _PLACEHOLDERS.items():
        texts = pc.replace_substring_regex(texts, f"{opener}(?:{pattern}){closer}", opener + placeholder + closer)
    # Normalization would delete the joiners inside an emoji.
    return pc.replace_substring_regex(texts, rf"\x{{200D}}({_PICTOGRAPH})", rf"{joiner}\1")


def remove_markers(texts: pa.Array) -> pa.Array:
    """Remove the markers of `mark_entities`, for display. Placeholders remain."""
    texts = pc.replace_substring_regex(texts, f"[{chr(_OPENER)}{chr(_CLOSER)}]", "")
    return pc.replace_substring(texts, chr(_JOINER), chr(_ZERO_WIDTH_JOINER))


def join_entities(text: Characters, ends: U8) -> I64:
    """Update `ends` so that each marked entity is one token. Return the offsets of their last characters."""
    openers = np.flatnonzero(text.points[: len(ends)] == _OPENER)
    _join_entities(text, openers, ends)
    return openers


def is_emoji(words: pa.Array) -> BoolArray:
    return to_numpy(pc.match_substring_regex(words, rf"^(?:{_EMOJI}|\p{{So}})$"))


@kernel
def _join_entities(text: Characters, positions: I64, ends: U8) -> int:
    """Also move each of `positions` from an opener to the last character before its closer."""
    for entity in range(len(positions)):
        index = positions[entity] + 1
        ends[index - 1], text.kinds[index - 1] = 1, SPACE
        is_placeholder = text.points[index] == _PLACEHOLDER_START
        while text.points[index + 1] != _CLOSER:
            if text.points[index] == _JOINER:
                text.points[index], text.kinds[index] = _ZERO_WIDTH_JOINER, SYMBOL
            ends[index], text.kinds[index] = 0, BREAK if is_placeholder else text.kinds[index]
            index += 1
        ends[index], positions[entity], text.kinds[index + 1] = 1, index, SPACE
        text.kinds[index] = BREAK if is_placeholder else text.kinds[index]
    return 0
