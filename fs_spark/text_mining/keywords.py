"""Each document's top terms by TF-IDF."""

import dataclasses
import itertools
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fs_spark.counting.contingency import sum_term_totals
from fs_spark.counting.corpus import TextCorpus
from fs_spark.counting.count_block import CountBlock
from fs_spark.counting.document_block import DocTermCounts, DocumentBlock
from fs_spark.counting.passes import count_terms_by_class, shuffle_counts
from fs_spark.documents.stats import CorpusStats
from fs_spark.engine import Dataset
from fs_spark.feature_selection.ranking import TIE_BREAKS, round_scores
from fs_spark.feature_selection.top_k import look_up_values
from fs_spark.native import kernel
from fs_spark.readers.passthrough_columns import make_output_table
from fs_spark.text.term_keys import get_kinds, get_terms
from fs_spark.utils import arrays, thresholds
from fs_spark.utils.arrays import F64, I64, filter_rows, take_rows, to_arrow, to_numpy
from fs_spark.utils.errors import UserError
from fs_spark.utils.options import Options, float_parser, int_parser, option
from fs_spark.utils.row_sizes import find_slice_bounds, measure_rows
from fs_spark.vectorization.training_set import FitContext
from fs_spark.vectorization.weighting import TermWeightTransformer, Weighting, parse_weighting

MAX_BROADCAST_TERMS = 20_000_000
_DEFAULT_K = 10
_MAX_K = 1_000
_Frequencies = tuple[CorpusStats, pa.Table]


@dataclasses.dataclass(frozen=True)
class KeywordOptions(Options):
    title = "keywords"

    k: int | None = option(
        None, f"max terms per document (default: {_DEFAULT_K}; {_MAX_K:,} with --threshold)", int_parser(1, _MAX_K), "N"
    )
    threshold: float | None = option(None, "keep only the terms that score above this", float_parser(), "X")
    weighting: str = option("tfidf", "the score, such as ltc or share:idf10:none", parse_weighting, "NAME")

    def __post_init__(self) -> None:
        if not Weighting.from_name(self.weighting).needs_only_df:
            raise UserError(f"keywords counts only df, and --weighting {self.weighting} needs more. Try tfidf or ltc.")


def extract_keywords(
    texts: TextCorpus, options: KeywordOptions, context: FitContext
) -> tuple[int, Dataset[tuple[pa.Table, CorpusStats]]]:
    """Return the document count of the corpus, and slices of the keywords table with their statistics."""
    corpus = texts.tokenize_corpus(persist=True, with_sizes=True)
    with context.stage("Counting"):
        shards = shuffle_counts(count_terms_by_class(corpus.blocks), corpus.shard_count)
        stats, frequencies = shards.map(_compute_frequencies).reduce(_merge_frequencies)
    stats.validate_documents()
    broadcast = corpus.blocks.engine.broadcast(frequencies)

    def process_block(block: DocumentBlock) -> Iterator[tuple[pa.Table, CorpusStats]]:
        keywords = _rank_block(block, broadcast.value, stats.documents, options)
        block_stats = block.stats
        if options.threshold is not None:
            block_stats += _flag_documents(keywords, len(block))
        for table in _join_documents(keywords, block):
            yield table, block_stats
            block_stats = CorpusStats()

    return stats.documents, corpus.blocks.flat_map(process_block)


def _join_documents(keywords: pa.Table, block: DocumentBlock) -> Iterator[pa.Table]:
    """Replace the column `row` with the document's id and passthrough columns, which repeat for each keyword."""
    ids = pa.table({"id": block.ids or arrays.to_strings([])})
    passthrough = None if block.passthrough is None else block.passthrough.combine_chunks()
    document_sizes = measure_rows(ids)
    if passthrough is not None:
        document_sizes += measure_rows(passthrough)
    bounds = find_slice_bounds(document_sizes[to_numpy(keywords["row"])], thresholds.OUTPUT_SLICE_BYTES)
    for start, end in itertools.pairwise(bounds.tolist()):
        part = keywords[start:end]
        rows = to_numpy(part["row"])
        columns = {"id": take_rows(ids["id"], rows)} | {name: part[name] for name in ("rank", "term", "score")}
        yield make_output_table(columns, None if passthrough is None else take_rows(passthrough, rows))


def _flag_documents(keywords: pa.Table, document_count: int) -> CorpusStats:
    ranks = to_numpy(keywords["rank"])
    empty_count = int(document_count - np.count_nonzero(ranks == 1))
    capped_count = int(np.count_nonzero(ranks == _MAX_K))
    counts = {"no term above the threshold": empty_count, f"keywords stopped at {_MAX_K:,}": capped_count}
    return CorpusStats(flagged=+Counter(counts))


def _compute_frequencies(block: CountBlock) -> _Frequencies:
    """Return the df of the terms with df > 1. Only these are broadcast, so a missing term has df = 1."""
    df = sum_term_totals(block)
    return block.stats, filter_rows(pa.table({"key": block.keys, "value": to_arrow(df)}), df > 1)


def _merge_frequencies(left: _Frequencies, right: _Frequencies) -> _Frequencies:
    table = pa.concat_tables([left[1], right[1]])
    if len(table) > MAX_BROADCAST_TERMS:
        raise UserError(f"keywords allows at most {MAX_BROADCAST_TERMS:,} terms with df > 1. Use shorter n-grams.")
    return left[0], table


class _TopTerms(NamedTuple):
    offsets: I64
    terms: I64
    scores: F64


def _rank_block(block: DocumentBlock, df_table: pa.Table, document_count: int, options: KeywordOptions) -> pa.Table:
    df = np.maximum(look_up_values(block.keys, df_table), 1)
    terms = pa.table({"df": to_arrow(df), "term": get_terms(block.keys), "kind": get_kinds(block.keys)})
    tie_ranks = np.argsort(to_numpy(pc.sort_indices(terms, TIE_BREAKS)))
    max_terms = options.k or (_DEFAULT_K if options.threshold is None else _MAX_K)
    sizes = np.minimum(np.diff(block.doc_terms.offsets), max_terms)
    top = _TopTerms(arrays.to_offsets(sizes), np.zeros(sizes.sum(), np.int64), np.full(sizes.sum(), -1.0))
    transformer = TermWeightTransformer.from_frequencies(document_count, df, Weighting.from_name(options.weighting))
    if transformer.weighting.norm == "cosine":
        _rank_terms(block.doc_terms, transformer.transform(block).to_matrix().data, np.ones(len(df)), tie_ranks, top)
    else:
        _rank_terms(block.doc_terms, transformer.compute_local_weights(block), transformer.scales[0], tie_ranks, top)
    scores = round_scores(top.scores)
    columns = {
        "row": to_arrow(np.repeat(np.arange(len(block)), sizes)),
        "rank": to_arrow(arrays.enumerate_groups(sizes) + 1),
        "term": take_rows(terms["term"], top.terms),
        "score": to_arrow(scores),
    }
    table = pa.table(columns)
    return table if options.threshold is None else filter_rows(table, scores > options.threshold)


@kernel
def _rank_terms(doc_terms: DocTermCounts, local_weights: F64, scales: F64, tie_ranks: I64, top: _TopTerms) -> int:
    """Insertion-sort each document's terms into `top`. Scores within rounding error are ordered by `tie_ranks`."""
    for row in range(len(doc_terms.offsets) - 1):
        start, end = top.offsets[row], top.offsets[row + 1]
        for entry in range(doc_terms.offsets[row], doc_terms.offsets[row + 1]):
            term = doc_terms.terms[entry]
            score, slot = local_weights[entry] * scales[term], end
            while slot > start and score >= top.scores[slot - 1] * (1 - 1e-11):
                if score <= top.scores[slot - 1] * (1 + 1e-11) and tie_ranks[term] > tie_ranks[top.terms[slot - 1]]:
                    break
                if slot < end:
                    top.terms[slot], top.scores[slot] = top.terms[slot - 1], top.scores[slot - 1]
                slot -= 1
            if slot < end:
                top.terms[slot], top.scores[slot] = term, score
    return 0
