"""Parses dictionaries, stop lists, synonym files and term lists, which share one syntax for comments and entries."""

import logging
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from fs_spark.text.lexicon import ASCII_IN_BLOCKS, FIRST_HAN, LAST_HAN
from fs_spark.text.normalization import Normalization, normalize_text
from fs_spark.utils.errors import UserError, truncate_text
from fs_spark.utils.strings import compile_lazily

MAX_PHRASE_WORDS = 8
_CJK = "\u3400-\u9fff"
SEPARATOR = r"(?<!\\)[\t,，、;；]"
_LINE_WITH_MARKER = compile_lazily(r"(?m)^.*[#|].*")
# These start with "#" and are entries: "#nlp", "#nlp, #ai", "#nlp 100" and "#iPhone 15发布#".
_HASHTAG_LINE = compile_lazily(r"#\w+(?:$|#|[\s,，]+(?:#\w|\d))|#\w[^#]*\w#")
# A marker that ends a word, as in "C#", or that is inside one starts no comment.
_COMMENT = compile_lazily(r"(?:^|\s)[#|]|\|\s")
_COMMENT_AFTER_HASHTAG = compile_lazily(r"\s(?:#\s|\|)")
# Snowball's lists have lines that are only a comment, or align their comments in a column.
_SNOWBALL_LINE = compile_lazily(r"(?m)^(?:[ \t]*\|.*\w|(?=[^#|\n]*[^\s#|](?:  |\t))[^#|\n]*\|)")
_BAR_ADVICE = 'commas between entries and "#" before a comment, as "|" could mean either'
_SPACE_BETWEEN_HAN = compile_lazily(rf"[{_CJK}]\s+[{_CJK}]")
log = logging.getLogger("fs_spark")
_HAN = f"{chr(FIRST_HAN)}-{chr(LAST_HAN)}"  # the ideographs that jieba segments
_FIELD_SEPARATOR = r"[\s,，]+"
_TAG = r"(?!(?<=\x20)[A-Z][a-z]{2})[A-Za-z][A-Za-z0-9_]*"  # The "Pro" of "iPhone 15 Pro" is not a tag.
_SHORT_TAG = "[a-z]{1,2}|eng|nrt|nrfg"
# The forms of an entry, in the order in which they are tried. After a Latin word, only a short one can be a tag.
_ENTRY_PATTERNS = [
    compile_lazily(form.replace(" ", _FIELD_SEPARATOR) + r"[\s,，]*")
    for form in (
        rf"(?P<word>.+?) (?P<frequency>\d+) (?P<tag>{_TAG})",
        rf"(?P<word>.*?[{_HAN}].*?) (?P<tag>[a-z]+|[NV][A-Z]?|PER|LOC|ORG|TIME)(?: (?P<frequency>\d+))?",
        rf"(?P<word>.+?) (?P<tag>{_SHORT_TAG})(?: (?P<frequency>\d+))?",
        r"(?P<word>.+?)(?: (?P<frequency>\d+))?",
    )
]
_MAX_LINE_LENGTH = 1_000
_MAX_FREQUENCY_DIGITS = 18
# A whole number may end a Latin phrase, as in "Windows 10 500".
_EXTRA_FIELD = compile_lazily(rf"[\t,]|[;|:=]\s*\d+$|\s(?!\d+$)-?[\d.]+$|[{_HAN}\d]\s+\d+$")
_MATCHABLE = f"[{re.escape(ASCII_IN_BLOCKS)}{_HAN}]+"
_FOREIGN_WORD = rf"(?:[^\W{_HAN}]|['’])+"  # It is one token even without an entry.
_NOT_PLAIN_LINE = compile_lazily(rf"(?m)^(?!{_MATCHABLE} [0-9]{{1,{_MAX_FREQUENCY_DIGITS}}}(?: [a-z]+)?$).*")
# "vitamin c" and "iphone 15 pro" are valid as a word with its tag, and also as a phrase.
_AMBIGUOUS_LINE = compile_lazily(rf"(?m)^(?!.* \d+ (?:{_SHORT_TAG}) *$) *([A-Za-z][^,\s]*(?: [^,\s]+)* [A-Za-z]\w*) *$")
_CILIN_CODE = compile_lazily(r"[A-La-l][a-z]\d\d[A-Za-z]\d\d([=#@])")
NEGATORS = (
    r"[不没无非未别勿莫]|没有|不(?:是|得|如|比|怕|成|至于|尽然?)"
    r"|no|not|nor|non|none|never|neither|nothing|nobody|noone|nowhere|without|cannot|hardly"
    r"|(?:ai|are|ca|could|dare|did|does|do|had|has|have|is|may|might|must|need|ought|sha|should|was|were|wo|would)n'?t"
    r"|(?:are|could|did|does|do|has|have|is|should|was|were|would)n"
)


class ListLine(NamedTuple):
    file_name: str
    number: int
    text: str

    def make_error(self, expected: str) -> UserError:
        excerpt = truncate_text(self.text)
        return UserError(f"{self.file_name} needs {expected}, but has at line {self.number}: {excerpt}")


def read_lines(content: str, file_name: str, allows_snowball: bool = True) -> list[ListLine]:
    """Return the non-blank lines, without their comments."""
    lines = enumerate(remove_comments(content, file_name, allows_snowball).split("\n"), start=1)
    return [ListLine(file_name, number, text.strip()) for number, text in lines if text.strip()]


def remove_comments(content: str, file_name: str, allows_snowball: bool = True) -> str:
    """Remove `#` and `|` comments, and keep every line end so that line numbers still apply."""
    is_snowball = allows_snowball and "|" in content and _SNOWBALL_LINE.search(content) is not None
    return _LINE_WITH_MARKER.sub(lambda match: _remove_comment(match, file_name, is_snowball), content)


def _remove_comment(match: re.Match[str], file_name: str, is_snowball: bool) -> str:
    line = match[0]
    text = line.strip()
    if not has_word(text):
        # A punctuation list has the markers as entries. An indented marker or a rule such as "#----" is a comment.
        is_comment = re.match(r"\s+[#|]|[#|]\s*[-=#*_]{3}", line)
        return "" if is_comment else text
    # The comma keeps the hashtag of "nlp, #ai" from starting a comment.
    text = re.sub(r"(?<=[,，])\s+(?=#\w)", "", text)
    comment = (_COMMENT_AFTER_HASHTAG if _HASHTAG_LINE.match(text) else _COMMENT).search(text)
    if not comment:
        return text
    entries = text[: comment.start()].strip()
    is_ambiguous = (not is_snowball or text.count("|") > 1) if entries else text.endswith("|")
    if "|" in comment[0] and is_ambiguous:
        raise ListLine(file_name, match.string.count("\n", 0, match.start()) + 1, text).make_error(_BAR_ADVICE)
    # Snowball's lists put the inflections of a word in aligned columns.
    has_columns = "|" in comment[0] and "  " in entries and not re.search(SEPARATOR, entries)
    return "\t".join(entries.split()) if has_columns else entries


def has_word(text: str) -> bool:
    return any(map(str.isalnum, text))


def split_entries(text: str) -> list[str]:
    """Split at tabs, commas and semicolons, but not at spaces. A backslash escapes a comma or "=", as in Solr."""
    fields = (field.strip().strip('"').strip() for field in re.split(SEPARATOR, text))
    return [re.sub(r"\\(?=[,=])", "", field) for field in fields if field]


def normalize_entry(entry: str) -> str:
    """Normalize `entry` as a document is normalized, with single spaces between its words."""
    normalized = re.sub(r"(?<=\w)[’‘](?=\w)", "'", normalize_text(entry))
    # A NUL in a phrase would match the one that ends each decoded document.
    return " ".join(normalized.replace("\0", " ").split())


def validate_phrase(entry: str, line: ListLine) -> None:
    """Reject an entry that is probably a list of words, because as one phrase it would never match."""
    layout = "each entry on its own line or after a comma"
    if re.search(r"\w\|\w", entry):
        raise line.make_error(_BAR_ADVICE)
    if _SPACE_BETWEEN_HAN.search(entry):
        raise line.make_error(f"{layout}, and no spaces in a Chinese phrase")
    if len(entry.split()) > MAX_PHRASE_WORDS:
        raise line.make_error(f"{layout}, and at most {MAX_PHRASE_WORDS} words in a phrase")


class ParsedDictionary(NamedTuple):
    jieba_lines: str  # "word [frequency] [tag]"
    phrase_tags: dict[str, str]  # the entries that jieba cannot match, each with its tag or ""


def parse_dictionary(content: str, file_name: str, mode: Normalization, is_main: bool) -> ParsedDictionary:
    """With `Normalization.NONE` the tokens are exactly jieba's, so entries that it cannot match are only reported."""
    content = remove_comments(content, file_name)
    is_raw = mode == Normalization.NONE
    unmatchable: list[str] = []
    phrase_tags: dict[str, str] = {}
    line_number, line_offset = 1, 0

    def rewrite_line(match: re.Match[str]) -> str:
        nonlocal line_number, line_offset
        line_number += content.count("\n", line_offset, match.start())
        line_offset = match.start()
        line = ListLine(file_name, line_number, match[0].strip())
        if line.text in ("", "#", "|"):
            return ""
        word, frequency, tag = _parse_entry(line.text)
        is_too_long = len(word) > _MAX_LINE_LENGTH or len(frequency) > _MAX_FREQUENCY_DIGITS
        if _EXTRA_FIELD.search(word) or is_too_long or (is_main and not frequency):
            form = "frequency" if is_main else "[frequency]"
            raise line.make_error(f'lines of the form "word {form} [tag]", with a whole number for the frequency')
        normalized = normalize_text(word, mode)
        if re.fullmatch(_MATCHABLE, normalized):
            return " ".join(filter(None, [word, frequency, tag]))
        if is_raw:
            unmatchable.append(word)
        elif frequency != "0" and not re.fullmatch(_FOREIGN_WORD, normalized):
            validate_phrase(word, line)
            phrase_tags[normalize_entry(word)] = tag
        # Its frequency still counts in the total, as it does in jieba, where a space would end the word.
        unspaced = re.sub(r"\s", "\xa0", word)
        if " " in normalize_text(unspaced, mode):
            unspaced = re.sub(r"\s", "\xa0", normalized)
        return " ".join(filter(None, [unspaced, frequency, tag])) if normalized else ""

    lines = list(filter(None, _NOT_PLAIN_LINE.sub(rewrite_line, content).split("\n")))
    if unmatchable:
        message = (
            f"With --raw, {len(unmatchable):,} of the {len(lines):,} entries in {file_name} can never match, such as "
            f'"{truncate_text(unmatchable[0])}". A word may hold only ideographs, letters, digits and + # & . _ % -'
        )
        if len(unmatchable) == len(lines):
            raise UserError(f"{message}, and each needs a line of its own.")
        log.warning(message)
    if not (is_raw or is_main):
        phrase_tags = {normalize_entry(line): "" for line in _AMBIGUOUS_LINE.findall(content)} | phrase_tags
    return ParsedDictionary("\n".join(lines), phrase_tags)


def _parse_entry(line: str) -> tuple[str, str, str]:
    """Return the line's word, frequency and tag, with "" for a missing field."""
    if len(line) > _MAX_LINE_LENGTH:
        return line, "", ""
    matches = (pattern.fullmatch(line) for pattern in _ENTRY_PATTERNS)
    fields = next(filter(None, matches)).groupdict("")
    frequency = str(int(fields["frequency"])) if fields["frequency"] else ""
    return fields["word"], frequency, re.sub("[^a-z]", "", fields.get("tag", "").lower())


def load_builtin_stop_words(language: str) -> list[str] | None:
    """Return stopwords-iso's list, or None if it has none. Exclude the negators, which invert a text's meaning."""
    import stopwordsiso

    if language not in stopwordsiso.langs():
        return None
    words = stopwordsiso.stopwords(language)
    return [word for word in words if not (language in ("zh", "en") and re.fullmatch(NEGATORS, word))]


def parse_stop_list(content: str, file_name: str) -> list[str]:
    entries = []
    lines = read_lines(content, file_name)
    for line in lines:
        if not has_word(line.text):
            entries += [*line.text.split(), *split_entries(line.text)]
            continue
        for entry in split_entries(line.text):
            validate_phrase(entry, line)
            entries.append(entry)
        if len(line.text.split()) == 1 and len(split_entries(line.text)) <= 2:
            entries.append(line.text)  # A token may hold a comma, as "1,000" does.
    word_lines = [line for line in lines if has_word(line.text)]
    has_single_word = any(has_word(entry) and len(entry.split()) == 1 for entry in entries)
    if word_lines and not has_single_word and not all(line.text.startswith('"') for line in word_lines):
        layout = 'each word on its own line with no count, or each phrase in quotes ("as well as") if all are phrases'
        raise word_lines[0].make_error(layout)
    return entries


def normalize_stop_words(entries: Iterable[str]) -> set[str]:
    words = set(map(normalize_entry, entries)) - {""}
    return words | {word.replace("'", "’") for word in words if len(word) > 1}  # Some tokenizers keep curly quotes.


def parse_synonyms(content: str, file_name: str) -> dict[str, str]:
    """Read groups with spaces or commas between their entries, Solr's "a, b => c" rules and Cilin's coded lines."""
    lines = read_lines(content, file_name, allows_snowball=False)
    # A lone marker, a one-word comment and a spreadsheet's empty row list no synonyms.
    lines = [line for line in lines if not re.fullmatch(r"[#|]\w*|[\s,;]+", line.text)]
    cilin_lines = [line for line in lines if _CILIN_CODE.match(line.text)]
    other_lines = [line for line in lines if not _CILIN_CODE.match(line.text)]
    separated_groups = {line: _split_solr_rule(line) for line in other_lines if re.search(f"{SEPARATOR}|=>", line.text)}
    has_phrases = any(" " in entry for group in separated_groups.values() for entry in group)
    groups = []
    for line in other_lines:
        if has_phrases and line not in separated_groups and not re.search(f"[{_CJK}]", line.text):
            raise line.make_error("commas between the synonyms of every line, as it has phrases")
        group = list(filter(None, map(normalize_entry, separated_groups.get(line, re.split(r"[\s|]", line.text)))))
        if len(group) < 2:
            raise line.make_error("two or more synonyms a line, with spaces or commas between")
        groups.append(group)
    return _join_groups([*groups, *_parse_cilin(cilin_lines)])


def _split_solr_rule(line: ListLine) -> list[str]:
    """Return the line's entries, with those on the right of a "=>" first."""
    operands = [split_entries(operand) for operand in re.split(r"(?<!\\)=>", line.text)]
    if len(operands) > 2 or not all(operands):
        raise line.make_error('rules of the form "a, b" or "a, b => c"')
    entries = [entry for operand in reversed(operands) for entry in operand]
    for entry in entries:
        validate_phrase(entry, line)
    return entries


def _parse_cilin(lines: Sequence[ListLine]) -> list[list[str]]:
    """Return disjoint groups. A thesaurus lists a word once for each sense, so joining would chain unrelated words."""
    groups = []
    for line in lines:
        code = _CILIN_CODE.match(line.text)
        if code and code[1] == "=":  # "#" marks words that are only related, and "@" a word with no synonym.
            groups.append(normalize_entry(" ".join(split_entries(line.text[code.end() :]))).split())
    heads = {group[0]: group[0] for group in groups if group}
    for group in groups:
        for word in group:
            heads.setdefault(word, group[0])
    return [[head, word] for word, head in heads.items()]


def _join_groups(groups: Sequence[Sequence[str]]) -> dict[str, str]:
    """Map each entry to the first-listed entry of its connected component, by union-find."""
    ranks = {word: rank for rank, word in enumerate(dict.fromkeys(word for words in groups for word in words))}
    parents: dict[str, str] = {}

    def find_root(word: str) -> str:
        while word in parents:
            parents[word] = parents.get(parents[word], parents[word])
            word = parents[word]
        return word

    for words in groups:
        first, *others = sorted(set(map(find_root, words)), key=ranks.__getitem__)
        parents |= dict.fromkeys(others, first)
    return {word: find_root(word) for word in sorted(parents)}
