"""Finds short, distinct passages that contain given terms. The selection depends only on the texts."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fs_spark.counting.corpus import TextCorpus
from fs_spark.documents.batch import DocumentBatch
from fs_spark.documents.cells import LIST_SEPARATOR, get_byte_sizes
from fs_spark.documents.groups import split_group_label
from fs_spark.readers.input_splits import InputSplit
from fs_spark.text import characters, social
from fs_spark.text.analyzer import slice_texts
from fs_spark.text.feature_lookup import FeatureLocator, FeatureOccurrences
from fs_spark.text.settings import TermSettings
from fs_spark.text.spans import Spans
from fs_spark.text.term_keys import make_keys
from fs_spark.text.term_table import CHAR_NGRAM, TermTable
from fs_spark.utils.arrays import I64, TEXT, combine_chunks, enumerate_groups, take_rows, to_arrow, to_numpy, to_strings
from fs_spark.utils.grouping import dictionary_encode, hash_strings

_CONTEXT_TOKENS = 12
_MAX_CONTEXT_CHARACTERS = 80
_SENTENCE_ENDS = np.array([ord(mark) for mark in "\0\n\r。!?"], np.uint32)
_PREFERRED_BYTES = range(24, 600)  # A shorter text has no context for the term, and a longer one covers too much else.

Scope = tuple[str, str | None]  # a case-folded group, and a label or None for all labels


class Passages(NamedTuple):
    text: pa.Array
    truncated_start: pa.Array  # whether the passage starts in the middle of a sentence
    truncated_end: pa.Array

    @classmethod
    def from_prefixes(cls, texts: pa.Array, max_length: int) -> "Passages":
        is_long = to_numpy(pc.utf8_length(texts)) > max_length
        return cls(pc.utf8_slice_codeunits(texts, 0, max_length), to_arrow(np.zeros_like(is_long)), to_arrow(is_long))


def find_examples(features: pa.Table, texts: TextCorpus, max_count: int, label: str | None = None) -> pa.Table:
    """Find passages for each term in the documents of its group and class. `label` replaces the documents' labels."""
    has_groups = "group" in features.column_names
    labels = pc.coalesce(features["label"], features["top_label"])
    groups = features["group"] if has_groups else pa.nulls(len(features), TEXT)
    queries = pa.table({"key": make_keys(features), "term": features["term"], "label": labels, "group": groups})
    queries = queries.group_by(queries.column_names, use_threads=False).aggregate([])
    scopes = [((row["group"] or "").casefold(), row["label"]) for row in queries.select(["group", "label"]).to_pylist()]
    scope_ids = {scope: index for index, scope in enumerate(dict.fromkeys(scopes))}
    key_ids, keys = dictionary_encode(combine_chunks(queries["key"]))
    codes = np.array([scope_ids[scope] for scope in scopes], np.int64) * len(keys) + key_ids
    finder = _PassageFinder(texts.settings, keys, scope_ids, np.sort(codes), max_count, has_groups, label)
    broadcast = texts.splits.engine.broadcast(finder)
    split_passages = texts.splits.map(lambda split: broadcast.value.search_split(split))
    passages = split_passages.reduce(lambda *tables: select_passages(tables, max_count))
    rows = np.argsort(codes)[to_numpy(passages["target"])]
    order = np.argsort(rows, kind="stable")
    return make_examples_table(take_rows(queries, rows[order]), take_rows(passages, order))


def make_examples_table(terms: pa.Table, passages: pa.Table) -> pa.Table:
    term_columns = {name: terms[name] for name in ("term", "label", "group")}
    return pa.table(term_columns | {name: passages[name] for name in ("id", *Passages._fields)})


def make_passages_table(targets: I64, priorities: I64, ids: pa.Array, passages: Passages) -> pa.Table:
    return pa.table({"target": to_arrow(targets), "priority": to_arrow(priorities), "id": ids, **passages._asdict()})


def select_passages(tables: Sequence[pa.Table], max_count: int) -> pa.Table:
    """Keep each target's `max_count` distinct passages with the lowest priority values. This is associative."""
    table = pa.concat_tables(tables).sort_by([(name, "ascending") for name in ("target", "priority", "id", "text")])
    targets = to_numpy(table["target"])
    text_ids, _ = dictionary_encode(combine_chunks(table["text"]))
    distinct_rows = np.sort(np.unique(targets << 32 | text_ids, return_index=True)[1])
    return take_rows(table, distinct_rows[enumerate_groups(np.bincount(targets[distinct_rows])) < max_count])


@dataclasses.dataclass(frozen=True)
class _PassageFinder:
    settings: TermSettings
    keys: pa.Array
    scope_ids: Mapping[Scope, int]
    targets: I64  # sorted; each is scope id * len(keys) + key id
    max_count: int
    has_groups: bool
    label: str | None

    def search_split(self, split: InputSplit) -> pa.Table:
        """Tokenize only documents with a priority value within a target's limit, which drops as passages are found."""
        no_passages = Passages.from_prefixes(to_strings([]), 0)
        best = make_passages_table(np.zeros(0, np.int64), np.zeros(0, np.int64), to_strings([]), no_passages)
        limits = np.full(len(self.targets), np.iinfo(np.int64).max)
        locator = FeatureLocator(self.settings, self.keys)
        for batch in split.read() if len(self.targets) else ():
            sizes = get_byte_sizes(batch.texts)
            is_penalized = (sizes < _PREFERRED_BYTES.start) | (sizes >= _PREFERRED_BYTES.stop)
            priorities = (hash_strings(batch.texts) >> 3).astype(np.int64) | is_penalized.astype(np.int64) << 61
            scopes = self._get_scope_ids(batch)
            scope_limits = np.full(len(self.scope_ids) + 1, -1)
            np.maximum.at(scope_limits, self.targets // len(self.keys), limits)
            rows = np.flatnonzero((priorities <= scope_limits[scopes]).any(axis=0))
            batch, scopes, priorities = batch.take(rows), scopes[:, rows], priorities[rows]
            tables = [best]
            for chunk in slice_texts(batch.texts) if len(rows) else ():
                texts, ids = batch.texts[chunk], batch.ids[chunk]  # type: ignore[index]
                tables.append(self._search_texts(texts, ids, scopes[:, chunk], priorities[chunk], limits, locator))
            best = select_passages(tables, self.max_count)
            targets = to_numpy(best["target"])
            is_last = enumerate_groups(np.bincount(targets)) == self.max_count - 1
            limits[targets[is_last]] = to_numpy(best["priority"])[is_last]
        return best

    def _get_scope_ids(self, batch: DocumentBatch) -> I64:
        """Return one column per document with the ids of its scopes, padded with `len(scope_ids)`."""
        ids_by_set = []
        for names in batch.labels.sets:
            pairs = [split_group_label(name) if self.has_groups else ("", name) for name in names] or [("", "")]
            scopes = {(group.casefold(), label) for group, name in pairs for label in (self.label or name, None)}
            ids_by_set.append([self.scope_ids[scope] for scope in scopes if scope in self.scope_ids])
        width = max(map(len, ids_by_set), default=0)
        padded = [ids + [len(self.scope_ids)] * (width - len(ids)) for ids in ids_by_set]
        return np.array(padded, np.int64).reshape(len(ids_by_set), width)[batch.labels.codes].T

    def _search_texts(
        self, texts: pa.Array, ids: pa.Array, scopes: I64, priorities: I64, limits: I64, locator: FeatureLocator
    ) -> pa.Table:
        occurrences = locator.locate_features(texts)
        codes = scopes[:, occurrences.documents] * len(self.keys) + occurrences.features
        targets = self.targets.searchsorted(codes).clip(max=len(self.targets) - 1)
        is_hit = (self.targets[targets] == codes) & (priorities[occurrences.documents] <= limits[targets])
        targets, hits = targets[is_hit], np.nonzero(is_hit)[1]
        first_hits = np.unique(targets << 32 | occurrences.documents[hits], return_index=True)[1]
        targets, hits = targets[first_hits], hits[first_hits]
        if self.settings.options.social:
            passages = _extract_passages(occurrences, hits, social.mark_entities(texts))
            passages = passages._replace(text=social.remove_markers(passages.text))
        else:
            passages = _extract_passages(occurrences, hits, texts)
        documents = occurrences.documents[hits]
        return make_passages_table(targets, priorities[documents], take_rows(ids, documents), passages)


def _extract_passages(occurrences: FeatureOccurrences, hits: I64, texts: pa.Array) -> Passages:
    """Extract the tokens around each hit, within its sentence. Use `texts` if normalization kept its length."""
    text, tokens = occurrences.text, occurrences.tokens
    starts, ends = occurrences.starts[hits].astype(np.int64), occurrences.ends[hits].astype(np.int64)
    points = text.points[: text.offsets[-1]]
    is_period = (points == ord(".")) & (text.points[1 : len(points) + 1] == ord(" "))
    breaks = np.append(-1, np.flatnonzero(np.isin(points, _SENTENCE_ENDS) | is_period))
    context_starts = tokens.starts.take(tokens.ends.searchsorted(starts, "right") - _CONTEXT_TOKENS, mode="clip")
    context_ends = tokens.ends.take(tokens.starts.searchsorted(ends) - 1 + _CONTEXT_TOKENS, mode="clip")
    sentence_starts = breaks[breaks.searchsorted(starts) - 1] + 1
    next_breaks = breaks[breaks.searchsorted(ends - 1)]
    sentence_ends = next_breaks + (text.points[next_breaks] > 0)
    starts = np.maximum(np.maximum(context_starts, starts - _MAX_CONTEXT_CHARACTERS), sentence_starts)
    ends = np.minimum(np.minimum(context_ends, ends + _MAX_CONTEXT_CHARACTERS), sentence_ends)
    truncated_start = tokens.starts.searchsorted(sentence_starts) < tokens.starts.searchsorted(starts)
    truncated_end = tokens.ends.searchsorted(ends, "right") < tokens.ends.searchsorted(sentence_ends, "right")

    original = characters.decode_utf8(texts)
    is_aligned = np.diff(original.offsets) == np.diff(text.offsets)
    text_shifts = np.where(is_aligned, len(points) + original.offsets[:-1] - text.offsets[:-1], 0)
    shifts = text_shifts[occurrences.documents[hits]]
    spans = Spans((starts + shifts).astype(np.uint32), (ends + shifts).astype(np.uint32), text.offsets)
    table = TermTable()
    ids = table.intern_spans(CHAR_NGRAM, np.concatenate([points, original.points[: original.offsets[-1]]]), spans)
    passages = pc.utf8_trim_whitespace(pc.replace_substring(table.get_texts(ids), LIST_SEPARATOR, " "))
    return Passages(passages, to_arrow(truncated_start), to_arrow(truncated_end))
