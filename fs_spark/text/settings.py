"""The settings that determine a text's terms. A run stores all of them, so that later jobs tokenize identically."""

import dataclasses
import functools
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

from fs_spark.storage import redact_uri, redact_uris
from fs_spark.text import cleaning, phrases, word_lists
from fs_spark.text.dictionary import Dictionary
from fs_spark.text.normalization import Normalization
from fs_spark.utils.errors import UserError
from fs_spark.utils.options import Options, choice_parser, format_flag, list_parser, option, parse_bool, parse_name

MAX_NGRAM_LENGTH = 8
# A stored run keeps its revision, so that its features still match.
# Revision 1 normalizes only width and case, and splits foreign words as jieba does.
# Revision 2 has no phrases in lists, and keeps 著, full-width phone numbers and tags whose attributes have no values.
REVISION = 3
FILE_OPTIONS = ("dictionary", "user_dict", "stopwords", "synonyms")
_RAW_OPTIONS = ("tokenizer", "dictionary", "user_dict", "hmm", "tag_terms")
_PHRASE_CONFLICTS = ("char_ngrams", "stem", "synonyms", "pos", "tag_terms", "keep_punctuation")
_JIEBA_OPTIONS = ("dictionary", "user_dict", "pos", "tag_terms", "hmm")


def _parse_range(value: int | str | Sequence[int]) -> tuple[int, int]:
    text = "-".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
    match = re.fullmatch(r"(\d)(?:[-,](\d))?", text)
    if not (match and 1 <= int(match[1]) <= int(match[2] or match[1]) <= MAX_NGRAM_LENGTH):
        raise ValueError(f"a length or a range such as 1-2, from 1 to {MAX_NGRAM_LENGTH}")
    return int(match[1]), int(match[2] or match[1])


def _parse_tag_weights(value: str | Sequence[str] | Mapping[str, int]) -> tuple[str, ...]:
    pairs = [f"{tag}={weight}" for tag, weight in value.items()] if isinstance(value, Mapping) else value
    weights = sorted(list_parser(cleaning.parse_tag_weight)(pairs))
    if len({weight.partition("=")[0] for weight in weights}) < len(weights):
        raise ValueError("one weight for each tag")
    return tuple(weights)


@dataclasses.dataclass(frozen=True)
class TermOptions(Options):
    title = "terms"

    tokenizer: str | None = option(
        None,
        "jieba, the default for text; words, for languages written with spaces; whitespace, for text that is already "
        "tokenized; or none, the default for lists, where each item is a term",
        choice_parser(["jieba", "words", "whitespace", "none"]),
        "NAME",
    )
    ngrams: tuple[int, int] | None = option(
        None, "word n-grams, such as 1-2 (default: single words, or none with --char-ngrams)", _parse_range, "RANGE"
    )
    char_ngrams: tuple[int, int] | None = option(None, "character n-grams, such as 1-3", _parse_range, "RANGE")
    phrases: bool = option(False, "use phrases of up to four words as written, with their negation", parse_bool)
    user_dict: tuple[str, ...] = option(
        (), "extra words, in jieba's format", list_parser(parse_name), "FILE", repeats=True, is_path=True
    )
    dictionary: str | None = option(None, "a dictionary to replace jieba's", parse_name, "FILE", is_path=True)
    hmm: bool = option(True, "use jieba's HMM to find words that are not in its dictionary", parse_bool)
    stopwords: tuple[str, ...] = option(
        (),
        "words to drop, though not from character n-grams: language codes and files, such as zh,en,mine.txt; or none",
        list_parser(parse_name),
        "LIST",
        repeats=True,
        is_path=True,
    )
    synonyms: str | None = option(
        None, "synonym groups, one per line, each counted as its first word", parse_name, "FILE", is_path=True
    )
    stem: bool = option(False, "reduce English words to their stems", parse_bool)
    simplify: bool = option(False, "convert Traditional characters to Simplified", parse_bool)
    strip_markup: bool = option(False, "remove HTML tags and decode entities", parse_bool)
    tag_weights: tuple[str, ...] = option(
        (),
        "remove HTML, and count these elements' terms several times, as in title=3,heading=2,bold=2",
        _parse_tag_weights,
        "LIST",
        repeats=True,
    )
    keep_punctuation: bool = option(False, "count punctuation, symbols and emoji as terms", parse_bool)
    pos: tuple[str, ...] = option((), "keep only these parts of speech, such as n,v", list_parser(parse_name), "TAGS")
    tag_terms: bool = option(False, "make each term word/tag, with its part of speech", parse_bool)
    social: bool = option(
        False, "placeholders for URLs, @mentions and phone numbers; #topics#, [emoticons] and emoji whole", parse_bool
    )

    def list_files(self) -> list[str]:
        return list(filter(None, [self.dictionary, *self.user_dict, *self.stopwords, self.synonyms]))


@dataclasses.dataclass(frozen=True)
class TermSettings:
    options: TermOptions
    raw: bool = False  # the tokenizer's own output, with no normalization or filtering
    main_words: str | None = None
    user_words: str = ""
    stopwords: tuple[str, ...] = ()
    synonyms: Mapping[str, str] = dataclasses.field(default_factory=dict)
    revision: int = REVISION
    # The lists' entries that match across tokens, each with its tag from a dictionary or "".
    phrase_entries: Mapping[str, str] = dataclasses.field(default_factory=dict)

    @classmethod
    def from_options(cls, options: TermOptions, read: Callable[[str], str], raw: bool = False) -> Self:
        """Validate `options`, and parse the files that they name."""
        _validate_options(options, raw)

        def simplify(content: str) -> str:
            return cleaning.simplify_text(content) if options.simplify else content

        phrase_entries: dict[str, str] = {}

        def read_dictionary(name: str, is_main: bool) -> str:
            mode = Normalization.NONE if raw else Normalization.COMPATIBLE
            parsed = word_lists.parse_dictionary(simplify(read(name)), redact_uri(name), mode, is_main)
            phrase_entries.update(parsed.phrase_tags)
            return parsed.jieba_lines

        stopwords: set[str] = set()
        for source in options.stopwords:
            if source == "none":
                continue
            if builtin_words := word_lists.load_builtin_stop_words(source):
                entries = word_lists.normalize_stop_words(map(simplify, builtin_words))
                phrase_entries |= {entry: "" for entry in entries if " " in entry}
            else:
                file_entries = word_lists.parse_stop_list(simplify(read(source)), redact_uri(source))
                entries = word_lists.normalize_stop_words(file_entries)
                phrase_entries |= dict.fromkeys(entries, "")
            stopwords |= entries

        synonyms = {}
        if options.synonyms:
            synonyms = word_lists.parse_synonyms(simplify(read(options.synonyms)), redact_uri(options.synonyms))
            phrase_entries |= dict.fromkeys([*synonyms, *synonyms.values()], "")
        main_words = options.dictionary and read_dictionary(options.dictionary, is_main=True)
        user_words = "\n".join(read_dictionary(name, is_main=False) for name in options.user_dict)

        # No tokenizer splits a single character or a run of ASCII letters.
        phrase_entries = {key: tag for key, tag in sorted(phrase_entries.items()) if not re.fullmatch("[a-z]*|.", key)}
        # Terms that revision 3 does not change stay at revision 2, so that their counts still merge exactly.
        cleans_text = options.simplify or options.social or options.strip_markup or options.tag_weights
        redacted_uris = {name: redact_uris(getattr(options, name)) for name in FILE_OPTIONS}  # may have passwords
        return cls(
            options=dataclasses.replace(options, **redacted_uris),
            raw=raw,
            main_words=main_words,
            user_words=user_words,
            stopwords=tuple(sorted(stopwords)),
            synonyms=synonyms,
            revision=REVISION if cleans_text or phrase_entries else 2,
            phrase_entries=phrase_entries,
        )

    def adapt_to_input(self, are_lists: bool | None) -> Self:
        """Adapt to the input type. List items are tokens already, and are tokenized again only if an option says so."""
        if are_lists and not self.has_tokenizer_options:
            return dataclasses.replace(self, options=dataclasses.replace(self.options, tokenizer="none"))
        if are_lists is False and self.options.tokenizer == "none":
            raise UserError(
                "These terms are the items of lists (--tokenizer none), but the texts are not lists. Give each as a "
                "list of tokens, or use --tokenizer whitespace if spaces separate the tokens."
            )
        return self

    @property
    def has_tokenizer_options(self) -> bool:
        return not self.options.get_non_defaults().keys().isdisjoint(["tokenizer", *_JIEBA_OPTIONS])

    @property
    def tokenizer(self) -> str:
        return self.options.tokenizer or "jieba"

    @property
    def normalization(self) -> Normalization:
        if self.raw:
            return Normalization.NONE
        return Normalization.WIDTH_AND_CASE if self.revision == 1 else Normalization.COMPATIBLE

    @property
    def has_legacy_cleaning(self) -> bool:
        return self.revision < 3

    @property
    def needs_tags(self) -> bool:
        return bool(self.options.pos or self.options.tag_terms)

    @property
    def word_ngrams(self) -> tuple[int, int] | None:
        if self.options.phrases:
            return self.options.ngrams or phrases.DEFAULT_LENGTH_RANGE
        return self.options.ngrams or (None if self.options.char_ngrams else (1, 1))

    @property
    def terms_per_position(self) -> int:
        return sum(lengths[1] - lengths[0] + 1 for lengths in (self.word_ngrams, self.options.char_ngrams) if lengths)

    @functools.cached_property
    def dictionary(self) -> Dictionary:
        return Dictionary(self.main_words, self.user_words, self.normalization)

    def to_json(self) -> dict[str, Any]:
        """Return the content of terms.json. The keys under "options" are the public option names."""
        stored = {
            "options": self.options.to_json(),
            "raw": self.raw,
            "main_words": self.main_words,
            "user_words": self.user_words,
            "stopwords": self.stopwords,
            "synonyms": self.synonyms,
            "revision": self.revision,
        }
        if self.phrase_entries:
            stored["phrase_entries"] = self.phrase_entries
        return stored

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        revision = stored.get("revision", 1)
        if revision > REVISION:
            raise UserError(f"Stored terms have revision {revision}; expected at most {REVISION}. Upgrade fs-spark.")
        return cls(
            options=TermOptions.parse(stored["options"]),
            raw=stored["raw"],
            main_words=stored["main_words"],
            user_words=stored["user_words"],
            stopwords=tuple(stored["stopwords"]),
            synonyms=stored["synonyms"],
            revision=revision,
            phrase_entries=stored.get("phrase_entries", {}),
        )

    def find_difference(self, other: "TermSettings") -> str | None:
        """Describe the first option that produces different terms in `other`. Files are compared by content."""
        other_values = other._get_effective_values()
        for name, value in self._get_effective_values().items():
            if value != other_values[name]:
                detail = "has other words" if name in FILE_OPTIONS else f"is {value} and {other_values[name]}"
                return f"{format_flag(name)} {detail}"
        if self.revision == other.revision and self.phrase_entries != other.phrase_entries:
            return "the word lists have other phrases"
        return None

    def _get_effective_values(self) -> dict[str, Any]:
        contents = (self.main_words, self.user_words, self.stopwords, self.synonyms)
        effective = {"ngrams": self.word_ngrams, "tokenizer": self.tokenizer}
        return self.options.to_json() | dict(zip(FILE_OPTIONS, contents, strict=True)) | effective


def _validate_options(options: TermOptions, raw: bool) -> None:
    flags = {name: format_flag(name, value) for name, value in options.get_non_defaults().items()}
    for name in _JIEBA_OPTIONS:
        if name in flags and options.tokenizer not in (None, "jieba"):
            raise UserError(f"{flags[name]} applies to jieba only, and --tokenizer is {options.tokenizer}.")
    for name in _PHRASE_CONFLICTS:
        if name in flags and options.phrases:
            raise UserError(f"--phrases keeps the text as written, so it cannot be used with {flags[name]}.")
    for name in flags:
        if raw and name not in _RAW_OPTIONS:
            raise UserError(f"--raw gives the tokenizer's own output, so it cannot be used with {flags[name]}.")
