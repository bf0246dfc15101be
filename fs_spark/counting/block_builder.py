"""Tokenize an input split into document-term counts, in blocks of bounded size."""

from collections.abc import Callable, Iterator

import numpy as np
import pyarrow as pa

from fs_spark.counting.document_block import DocTermCounts, DocumentBlock
from fs_spark.documents.batch import DocumentBatch
from fs_spark.documents.labels import Labels
from fs_spark.documents.stats import CorpusStats
from fs_spark.native import kernel, to_signed
from fs_spark.readers.input_splits import InputSplit
from fs_spark.text.analyzer import Analyzer, slice_texts
from fs_spark.text.settings import TermSettings
from fs_spark.text.text_hashes import TextHashes, hash_texts
from fs_spark.utils import thresholds
from fs_spark.utils.arrays import I64, U8, U32, U64, RaggedArray, concat_ragged, grow_array, to_offsets, to_strings


def build_blocks(
    split: InputSplit,
    settings: TermSettings,
    with_hashes: bool = False,
    with_sequences: bool = False,
    analyzer: Callable[[TermSettings], Analyzer] = Analyzer,
    max_entries: int | None = None,
    with_counts: bool = True,
) -> Iterator[DocumentBlock]:
    """Tokenize `split`. `with_hashes` also stores the text hashes, and `with_sequences` the terms in order.

    Without `with_counts`, `doc_terms` lists a term once per occurrence and has no counts. Such a block is only valid
    as the input of a `CountBlock` of document frequencies.
    """
    current_analyzer = analyzer(settings)
    builder = _BlockBuilder(current_analyzer, with_hashes, with_sequences, with_counts)
    for documents in split.read():
        builder.input_stats += documents.input_stats
        row_flags = documents.compute_row_flags()
        for rows in slice_texts(documents.texts):
            builder.add(documents, rows, row_flags[rows])
            if builder.is_full(max_entries or thresholds.MAX_BLOCK_ENTRIES):
                yield builder.finish()
                # The next block has mostly the same terms, so a small term table is reused.
                if len(current_analyzer.table) > thresholds.MAX_BLOCK_TERMS // 4:
                    current_analyzer = analyzer(settings)
                builder = _BlockBuilder(current_analyzer, with_hashes, with_sequences, with_counts)
    if builder.input_stats != CorpusStats() or builder.row_count:
        yield builder.finish()


def hash_documents(texts: pa.Array, settings: TermSettings) -> U64:
    """Return the normalized hashes that `build_blocks` would, without tokenizing."""
    analyzer = Analyzer(settings)
    return np.concatenate([hash_texts(analyzer.decode_texts(texts[rows])).normalized for rows in slice_texts(texts)])


def count_document_terms(sequences: RaggedArray, analyzer: Analyzer) -> DocTermCounts:
    """Count the terms of a few documents that `analyzer` tokenized."""
    capacity = len(sequences.values) + 1
    terms, counts = np.empty(capacity, np.uint32), np.empty(capacity, np.uint32)
    offsets = np.zeros(len(sequences.offsets), np.int64)
    entry_count = _fill_counts(sequences, analyzer.get_term_scratch(), DocTermCounts(offsets, terms, counts))
    return DocTermCounts(offsets, terms[:entry_count], counts[:entry_count])


class _BlockBuilder:
    def __init__(self, analyzer: Analyzer, with_hashes: bool, with_sequences: bool, with_counts: bool) -> None:
        self.input_stats = CorpusStats()
        self.row_count = 0
        self._analyzer = analyzer
        self._with_hashes, self._with_sequences = with_hashes, with_sequences
        self._with_counts = with_counts
        self._sequences: list[RaggedArray] = []
        # Preallocate: untouched pages use no memory, and growing an array copies it.
        self._terms, self._counts = (np.empty(thresholds.MAX_BLOCK_ENTRIES * 5 // 4, np.uint32) for _ in range(2))
        self._size = 0
        self._lengths: list[I64] = []
        self._hashes: list[TextHashes] = []
        self._row_flags: list[U8] = []
        self._batches: list[DocumentBatch] = []

    def add(self, documents: DocumentBatch, rows: slice, row_flags: U8) -> None:
        texts = documents.texts[rows]
        characters = self._analyzer.decode_texts(texts)
        if self._with_hashes:  # This comes first, since tokenizing may change the characters' kinds.
            self._hashes.append(hash_texts(characters))
        sequences = self._analyzer.tokenize_characters(characters)
        self._lengths.append(np.diff(self._append_terms(sequences)))
        self._row_flags.append(row_flags)
        if self._with_sequences:
            self._sequences.append(sequences)
        self._batches.append(documents.slice_metadata(rows))
        self.row_count += len(texts)

    def _append_terms(self, sequences: RaggedArray) -> I64:
        """Return the documents' entry offsets."""
        start, end = self._size, self._size + len(sequences.values)
        self._terms = grow_array(self._terms, end + 1)
        if not self._with_counts:
            self._terms[start:end] = sequences.values
            self._size = end
            return sequences.offsets
        self._counts = grow_array(self._counts, end + 1)
        counts_by_term = self._analyzer.get_term_scratch()
        offsets = np.full(len(sequences.offsets), start)
        self._size = _fill_counts(sequences, counts_by_term, DocTermCounts(offsets, self._terms, self._counts))
        return offsets

    def is_full(self, max_entries: int) -> bool:
        has_max_terms = len(self._analyzer.table) > thresholds.MAX_BLOCK_TERMS
        return has_max_terms or self._size > max_entries or self.row_count > thresholds.MAX_BLOCK_DOCUMENTS

    def finish(self) -> DocumentBlock:
        if not self._batches:
            self.add(DocumentBatch(to_strings([]), Labels.make_unlabelled(0)), slice(0), np.zeros(0, np.uint8))
        metadata = DocumentBatch.concatenate(self._batches)
        hashes = exact_hashes = None
        if self._with_hashes:
            hashes, exact_hashes = map(np.concatenate, zip(*self._hashes, strict=True))
        offsets = to_offsets(np.concatenate(self._lengths))
        return DocumentBlock(
            self._analyzer.get_term_keys(),
            DocTermCounts(offsets, self._terms[: self._size], self._counts[: self._size if self._with_counts else 0]),
            metadata.labels,
            self.input_stats,
            metadata.ids,
            metadata.folds,
            metadata.weights,
            hashes,
            concat_ragged(self._sequences) if self._with_sequences else None,
            passthrough=metadata.passthrough,
            exact_hashes=exact_hashes,
            slices=metadata.slices,
            row_flags=np.concatenate(self._row_flags),
        )


@kernel
def _fill_counts(sequences: RaggedArray, counts_by_term: U32, doc_terms: DocTermCounts) -> int:
    """Count each document's terms, in order of first occurrence. `counts_by_term` is all zeros before and after.

    Loads and compaction have separate loops, since a store whose address waits for a load stalls the CPU.
    """
    entry_count = np.uint64(doc_terms.offsets[0])
    for row in range(len(sequences.offsets) - 1):
        terms = sequences.values[sequences.offsets[row] : sequences.offsets[row + 1]]
        row_start = entry_count
        earlier_counts = doc_terms.counts[row_start:]
        for index in range(np.uint64(len(terms))):
            earlier_count = counts_by_term[terms[index]]
            earlier_counts[index], counts_by_term[terms[index]] = earlier_count, earlier_count + 1
        for index in range(np.uint64(len(terms))):
            doc_terms.terms[entry_count] = terms[index]
            entry_count += np.uint64(earlier_counts[index] == 0)
        for entry in range(row_start, entry_count):
            term = doc_terms.terms[entry]
            doc_terms.counts[entry], counts_by_term[term] = counts_by_term[term], 0
        doc_terms.offsets[row + 1] = entry_count
    return to_signed(entry_count)
