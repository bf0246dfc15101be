"""User-supplied term lists: --terms restricts the candidates, and --keep-terms is kept regardless of score."""

import dataclasses
import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fs_spark.counting.count_block import CountBlock
from fs_spark.engine import Dataset
from fs_spark.feature_selection.features_table import renumber_ranks
from fs_spark.feature_selection.options import ALL_TERMS, ERROR_RATES
from fs_spark.text import cleaning
from fs_spark.text.settings import TermSettings
from fs_spark.text.term_keys import get_terms, make_keys
from fs_spark.text.word_lists import MAX_PHRASE_WORDS, ListLine, normalize_entry, read_lines, split_entries
from fs_spark.text.word_rules import canonicalize_words
from fs_spark.utils.arrays import BoolArray, filter_rows, to_numpy, to_strings
from fs_spark.utils.errors import UserError, format_list, truncate_text
from fs_spark.utils.options import Options, option, parse_name

_ADVICE = "A term must be whole words as the text is tokenized: see --ngrams and --user-dict."
_SPACE_NEXT_TO_CHINESE = r" (?=[\u3400-\u9fff])|(?<=[\u3400-\u9fff]) "


@dataclasses.dataclass(frozen=True)
class TermListOptions(Options):
    title = "term lists"

    terms: str | None = option(
        None, "use only these terms, one per line; all, unless a cut-off is given", parse_name, "FILE", is_path=True
    )
    keep_terms: str | None = option(None, "always keep these terms, one per line", parse_name, "FILE", is_path=True)


def get_term_list_defaults(options: Mapping[str, Any]) -> dict[str, Any]:
    """Return the defaults that --terms implies for the explicit `options`: keep its rare words and its phrases."""
    if options.get("terms") is None:
        return {}
    ngrams = {} if options.get("char_ngrams") or options.get("phrases") else {"ngrams": "1-3"}
    return {"min_df": 1, **ngrams} | ({"k": ALL_TERMS} if keeps_all_listed_terms(options) else {})


def keeps_all_listed_terms(options: Mapping[str, Any]) -> bool:
    cutoffs = ("k", "share", "threshold", "search", *ERROR_RATES)
    return options.get("terms") is not None and all(options.get(name) is None for name in cutoffs)


@dataclasses.dataclass(frozen=True)
class TermList:
    name: str
    forms: Mapping[str, str]  # the normalized form of each entry
    source_lines: Mapping[str, ListLine]  # by entry
    oversized_terms: frozenset[str] = frozenset()  # those with more words than the longest n-gram

    @classmethod
    def from_text(cls, content: str, name: str) -> Self:
        rows = {line: entries for line in read_lines(content, name) if (entries := split_entries(line.text))}
        if not rows:
            raise UserError(f"{name} lists no terms.")
        for line, entries in rows.items():
            if len(rows) > 1 and len(entries) > 1:
                raise UserError(
                    f"{name} could be a table, as line {line.number} has {format_list(map(truncate_text, entries), 3)}."
                    " Give one term a line and no other column, or all the terms on one line."
                )
        source_lines = {entry: line for line, entries in rows.items() for entry in entries}
        return cls(name, {entry: _normalize_spaces(normalize_entry(entry)) for entry in source_lines}, source_lines)

    def normalize(self, settings: TermSettings) -> Self:
        """Normalize the entries to the forms in which `settings` counts them."""
        max_words = settings.word_ngrams[1] if settings.word_ngrams else 1
        forms = {}
        oversized_terms = set()
        for entry in self.forms:
            text = cleaning.simplify_text(entry, settings.has_legacy_cleaning) if settings.options.simplify else entry
            tokens = _split_tokens(normalize_entry(text), settings)
            forms[entry] = _normalize_spaces(" ".join(canonicalize_words(tokens, settings)))
            # Without its spaces, a Chinese phrase may be one token or a character n-gram.
            if len(_normalize_spaces(" ".join(token.replace(" ", "_") for token in tokens)).split()) > max_words:
                oversized_terms.add(entry)
        return dataclasses.replace(self, forms=forms, oversized_terms=frozenset(oversized_terms))

    def validate_lengths(self, absent_terms: Iterable[str]) -> None:
        """Reject an absent phrase that is longer than any n-gram. A long phrase that is present is a list item."""
        for term in absent_terms:
            if term in self.oversized_terms:
                word_count = len(term.split())
                raise self.source_lines[term].make_error(f"--ngrams 1-{word_count} for a term of {word_count} words")

    def match_terms(self, terms: pa.Array) -> BoolArray:
        """Return a mask of the listed `terms`. Spaces are compared only for the few that match without them."""
        forms = set(self.forms.values())
        unspaced_terms = pc.replace_substring(pc.replace_substring(terms, " ", ""), "\xa0", "")
        mask: BoolArray = to_numpy(pc.is_in(unspaced_terms, to_strings(form.replace(" ", "") for form in forms))).copy()
        mask[mask] = [_normalize_spaces(term) in forms for term in filter_rows(terms, mask).to_pylist()]
        return mask

    def filter_block(self, block: CountBlock) -> CountBlock:
        return block.filter_terms(self.match_terms(get_terms(block.keys)))

    def find_absent_terms(self, shards: Dataset[CountBlock]) -> list[str]:
        terms = shards.map(lambda block: get_terms(self.filter_block(block).keys).to_pylist()).sum()
        present = set(map(_normalize_spaces, terms))
        return [entry for entry, form in self.forms.items() if form not in present]


@dataclasses.dataclass(frozen=True)
class TermLists:
    terms: TermList | None = None
    keep_terms: TermList | None = None

    def __bool__(self) -> bool:
        return bool(self.terms or self.keep_terms)

    def normalize(self, settings: TermSettings) -> "TermLists":
        return TermLists(*(terms and terms.normalize(settings) for terms in (self.terms, self.keep_terms)))

    def validate_terms(self, shards: Dataset[CountBlock], add_note: Callable[[str], None]) -> Dataset[CountBlock]:
        """Report the listed terms that are in no document. Return `shards`, persisted if there is a list."""
        shards = shards.persist() if self else shards
        for term_list in filter(None, [self.terms, self.keep_terms]):
            absent_terms = term_list.find_absent_terms(shards)
            term_list.validate_lengths(absent_terms)
            if term_list is self.terms and len(absent_terms) == len(term_list.forms):
                raise UserError(f"The documents have none of the terms of {term_list.name}. {_ADVICE}")
            if absent_terms:
                add_note(
                    f"{len(absent_terms):,} of the {len(term_list.forms):,} terms of {term_list.name} were not found: "
                    f"{format_list(map(truncate_text, absent_terms), 5)}. {_ADVICE}"
                )
        return shards

    def filter_shards(self, shards: Dataset[CountBlock]) -> Dataset[CountBlock]:
        return shards.map(self.terms.filter_block) if self.terms else shards


def _split_tokens(entry: str, settings: TermSettings) -> list[str]:
    """Split `entry` at the spaces that are not inside a token: a list's item, a #topic# or another list's phrase."""
    if settings.tokenizer == "none" or (settings.options.social and entry.startswith("#") and entry.endswith("#")):
        return [entry]
    words = entry.split()
    tokens = []
    while words:
        lengths = range(min(len(words), MAX_PHRASE_WORDS), 1, -1)
        length = next((length for length in lengths if " ".join(words[:length]) in settings.phrase_entries), 1)
        tokens.append(" ".join(words[:length]))
        words = words[length:]
    return tokens


def _normalize_spaces(term: str) -> str:
    """Normalize whitespace, and remove it next to Chinese, where an n-gram has spaces and a listed phrase does not."""
    return re.sub(_SPACE_NEXT_TO_CHINESE, "", " ".join(term.split()))


def append_forced_terms(features: pa.Table, forced: pa.Table) -> pa.Table:
    """Append to each ranking of `features` the terms of the same ranking of `forced` that it lacks."""
    selected_rankings, forced_rankings = dict(_iter_rankings(features)), dict(_iter_rankings(forced))
    full_names = {name.partition("+")[0]: name for name in pc.unique(features["method"]).to_pylist()}
    parts = [features[:0]]
    for method, label in selected_rankings | forced_rankings:
        head = selected_rankings.get((method, label), features[:0])
        tail = forced_rankings.get((method, label), forced[:0])
        ranking = pa.concat_tables([head, tail.filter(pc.invert(pc.is_in(make_keys(tail), make_keys(head))))])
        parts.append(renumber_ranks(ranking, method=to_strings([full_names.get(method, method)] * len(ranking))))
    return pa.concat_tables(parts)


def _iter_rankings(features: pa.Table) -> Iterator[tuple[tuple[str, str | None], pa.Table]]:
    """Yield each ranking by (filter method, label). A ranking's rows are contiguous, and start at rank 1."""
    starts = np.flatnonzero(to_numpy(features["rank"]) == 1).tolist()
    for start, end in itertools.pairwise([*starts, len(features)]):
        method = features["method"][start].as_py().partition("+")[0]
        yield (method, features["label"][start].as_py()), features[start:end]
