"""Cleans whole texts before tokenization: removes HTML, and converts Traditional to Simplified characters."""

import functools
import html
import re
from collections.abc import Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from fs_spark.text.dictionary import find_bundled_dictionary
from fs_spark.utils.arrays import map_masked, to_scalar
from fs_spark.utils.strings import compile_lazily

_HIDDEN_CONTENT = r"(?is)<script\b.*?</script\s*>|<style\b.*?</style\s*>|<!--.*?-->"
# These can occur inside a word, as in "<em>酒</em>店".
_INLINE_ELEMENTS = "a|b|i|u|em|strong|span|font|mark|sub|sup"
_ATTRIBUTES_WITH_VALUE = r"\s[^<>]*=[^<>]*"
# "a<b and c>d" has the syntax of a tag, so attributes with no value need a name from HTML, or such an element.
_BOOLEAN_ATTRIBUTES = (
    r"(?:\s+(?:allowfullscreen|async|autofocus|autoplay|checked|class|contenteditable|controls|default|defer|disabled"
    r"|download|draggable|hidden|href|inert|itemscope|loop|multiple|muted|novalidate|nowrap|open|readonly|required"
    r"|reversed|selected|style|(?:data|aria|ng|v|x)-[\w:.-]+|_ng[\w-]+))+\s*"
)
_ELEMENTS = (
    "article|aside|audio|blockquote|body|br|button|col|dd|details|dialog|div|dl|dt|embed|fieldset|figure|footer|form"
    "|frame|h[1-6]|header|hr|html|iframe|img|input|label|li|link|meta|nav|object|ol|optgroup|option|pre|script"
    "|section|select|source|svg|table|tbody|td|textarea|tfoot|th|thead|tr|track|ul|video"
)
_INLINE_TAG = rf"(?i)</?(?:{_INLINE_ELEMENTS})(?:{_ATTRIBUTES_WITH_VALUE})?>"
_TAG = rf"</?[A-Za-z][\w:-]*(?:{_ATTRIBUTES_WITH_VALUE})?\s*/?>|<[!?][A-Za-z][^<>]*>"
_NAMES = r"(?:\s+[A-Za-z_:@][\w:.-]*)+\s*"
_VALUELESS_INLINE_TAG = rf"(?i)<(?:(?:{_INLINE_ELEMENTS}){_BOOLEAN_ATTRIBUTES}|(?:em|strong|span|font){_NAMES})>"
_VALUELESS_TAG = rf"(?i)<(?:[a-z][\w:-]*{_BOOLEAN_ATTRIBUTES}|(?:{_ELEMENTS}){_NAMES})/?>"
# Eight digits are beyond Unicode already, and int() rejects thousands of digits.
_DECIMAL_REFERENCE = compile_lazily(r"&#0*([0-9]{1,8})[0-9]*")
_TAG_GROUPS = {"heading": "h[1-6]", "bold": "b|strong"}
_MAX_TAG_WEIGHT = 20
_MAX_WORD_LENGTH = 4
# jieba's dictionary gives about this frequency to unreviewed strings such as 斜著, as well as to rare idioms.
_UNREVIEWED_FREQUENCY = 3


def parse_tag_weight(value: Any) -> str:
    match = re.fullmatch(r"([a-z][a-z0-9]*)[=:]([0-9]+)", str(value).strip().lower())
    if not (match and 1 <= int(match[2]) <= _MAX_TAG_WEIGHT):
        raise ValueError(f"tags with whole weights from 1 to {_MAX_TAG_WEIGHT}, such as title=3,heading=2,bold=2")
    return f"{match[1]}={int(match[2])}"


def strip_markup(texts: pa.Array, tag_weights: Sequence[str], legacy: bool) -> pa.Array:
    """Remove HTML. The text of an element in `tag_weights` is repeated at the end, which multiplies its term counts.

    With `legacy`, a tag whose attributes have no values is not removed.
    """
    texts = pc.replace_substring_regex(texts, _HIDDEN_CONTENT, "\n")
    repeats = []
    for tag, _, weight in (pair.partition("=") for pair in tag_weights):
        names = _TAG_GROUPS.get(tag, tag)
        element_pattern = rf"(?is).*?(?:<(?:{names})(?:\s[^<>]*)?>(.*?)</(?:{names})\s*>|$)"
        repeats += [pc.replace_substring_regex(texts, element_pattern, "\\1\n")] * (int(weight) - 1)
    if repeats:
        texts = pc.binary_join_element_wise(texts, *repeats, to_scalar("\n"))
    inline_tag = _INLINE_TAG if legacy else f"{_INLINE_TAG}|{_VALUELESS_INLINE_TAG}"
    other_tag = _TAG if legacy else f"{_TAG}|{_VALUELESS_TAG}"
    texts = pc.replace_substring_regex(texts, inline_tag, "")
    texts = pc.replace_substring_regex(texts, other_tag, "\n")
    has_reference = pc.match_substring(texts, "&")
    return map_masked(lambda text: html.unescape(_DECIMAL_REFERENCE.sub(r"&#\1", text)), texts, has_reference)


def simplify_texts(texts: pa.Array, legacy: bool) -> pa.Array:
    return map_masked(functools.partial(simplify_text, legacy=legacy), texts, pc.invert(pc.string_is_ascii(texts)))


def simplify_text(text: str, legacy: bool = False) -> str:
    """Convert Traditional to Simplified characters. With `legacy`, 著 is never converted."""
    simplified = str(_load_converter().convert(text))
    return simplified if legacy else re.sub("著", lambda match: _simplify_zhe(match, text), simplified)


def _simplify_zhe(match: re.Match[str], original: str) -> str:
    """Taiwan writes 着 (看著) and 著 (著名) alike. Return 着 only for a more frequent word, or after a verb.

    OpenCC's "t2s" keeps every 著, and its "tw2s" corrupts 原著 and 土著, and the Simplified 显著 and 什么.
    """
    preceding = slice(max(match.start() - _MAX_WORD_LENGTH + 1, 0), match.start())
    before = match.string[preceding]
    after = match.string[match.end() : match.start() + _MAX_WORD_LENGTH]
    zhu_frequency = _get_max_frequency(before, "著", after)
    zhe_frequency = _get_max_frequency(before, "着", after)
    if zhu_frequency or zhe_frequency:
        return "著" if zhu_frequency >= zhe_frequency else "着"
    # An author's name may end in a verb (王跃著). Big5 lacks Simplified characters, after which 著 is already right.
    is_simplified = any(char.isalpha() and not char.encode("cp950", "ignore") for char in original[preceding])
    return "着" if before[-1:] in _load_verbs() and not is_simplified else "著"


def _get_max_frequency(before: str, character: str, after: str) -> int:
    frequencies = _load_zhe_words()
    return max(
        frequencies.get(before[start:] + character + after[:end], 0)
        for start in range(len(before) + 1)
        for end in range(len(after) + 1)
    )


@functools.cache
def _load_zhe_words() -> dict[str, int]:
    """Return the frequencies of jieba's words of several characters that contain 著 or 着."""
    lines = find_bundled_dictionary().read_text("utf-8").split("\n")
    entries = (line.split() for line in lines if "著" in line or "着" in line)
    return {
        word: int(frequency)
        for word, frequency, _ in entries
        if len(word) == _MAX_WORD_LENGTH or (len(word) > 1 and int(frequency) > _UNREVIEWED_FREQUENCY)
    }


@functools.cache
def _load_verbs() -> frozenset[str]:
    """Return the characters that jieba tags as verbs, alone or with the particle 着."""
    return frozenset(re.findall(r"(?m)^(.)着? \d+ v$", find_bundled_dictionary().read_text("utf-8")))


@functools.cache
def _load_converter() -> Any:
    import opencc

    return opencc.OpenCC("t2s")
