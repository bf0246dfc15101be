"""One-pass scores of the columns of a document-term matrix."""

from typing import Any

import numpy as np

from fs_spark.counting.contingency import iter_tiles, sum_term_totals
from fs_spark.counting.count_block import CountBlock, add_blocks, order_sum_names
from fs_spark.counting.document_block import DocTermCounts, DocumentBlock
from fs_spark.documents.labels import Labels
from fs_spark.feature_selection.options import SelectionOptions
from fs_spark.feature_selection.ranking import Ranking
from fs_spark.readers.in_memory import to_labels
from fs_spark.scores import SCORES
from fs_spark.utils.arrays import TEXT, FloatArray, to_arrow
from fs_spark.utils.errors import UserError
from fs_spark.vectorization.matrices import get_csr_structure, make_sparse


def score_columns(matrix: Any, y: Any, options: SelectionOptions) -> FloatArray:
    if len(options.method) > 1 or options.ranks_by_class or SCORES[options.method[0]].document_statistic:
        raise UserError("score takes one method that needs only counts, which ts and cwfs do not, and no round-robin.")
    doc_terms, width = _to_term_counts(matrix, needs_counts=bool(options.sums))
    row_count = len(doc_terms.offsets) - 1
    labels = Labels.make_unlabelled(row_count) if y is None else to_labels(y)
    if len(labels.codes) != row_count:
        raise UserError(f"The matrix has {row_count:,} rows, and y has {len(labels.codes):,}.")
    stats = labels.compute_stats()
    if options.needs_labels:
        stats.validate_discrete()
        stats.validate_classes()
    block = DocumentBlock(to_arrow(np.arange(width)).cast(TEXT), doc_terms, labels)
    counts = add_blocks([CountBlock.from_block(block, order_sum_names(options.sums))])
    scores = np.zeros(width)
    ranking = Ranking.from_method(options.method[0], options, stats)
    for tile in iter_tiles(counts, np.flatnonzero(sum_term_totals(counts))):
        scores[tile.terms] = ranking.compute_scores(tile)[0]
    return scores


def _to_term_counts(matrix: Any, needs_counts: bool) -> tuple[DocTermCounts, int]:
    rows = make_sparse(matrix, copy=True)
    rows.sum_duplicates()
    rows.eliminate_zeros()
    if rows.ndim != 2 or not (np.isfinite(rows.data) & (rows.data > 0)).all():
        raise UserError("The matrix needs a row for each document, and no value that is negative or missing.")
    if needs_counts and ((rows.data % 1).any() or rows.data.max(initial=0) >= 2**31):
        raise UserError("This method needs whole counts, as CountVectorizer gives. chi and ig take any weights.")
    counts = rows.data.astype(np.uint32) if needs_counts else np.ones(rows.nnz, np.uint32)
    return DocTermCounts(*get_csr_structure(rows), counts), rows.shape[1]
