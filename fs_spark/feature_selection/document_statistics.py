"""Term statistics that need a pass over the documents: term strength, and each term's wins."""

import numpy as np
import pyarrow as pa

from fs_spark.counting.corpus import TokenizedCorpus
from fs_spark.counting.count_block import CountBlock
from fs_spark.counting.document_block import DocumentBlock
from fs_spark.counting.passes import CorpusSize
from fs_spark.counting.sampling import sample_documents
from fs_spark.engine import Dataset, make_local_dataset
from fs_spark.feature_selection.filtering import select_features
from fs_spark.feature_selection.options import SelectionOptions
from fs_spark.scores import SCORES
from fs_spark.scores.arithmetic import safe_divide
from fs_spark.text.term_keys import make_keys
from fs_spark.utils.arrays import I64, find_indices, to_arrow
from fs_spark.vectorization.matrices import to_presence_matrix
from fs_spark.vectorization.training_set import FitContext
from fs_spark.vectorization.weighting import WEIGHTINGS, TermWeightTransformer

_MAX_STRENGTH_DOCUMENTS = 3_000
_MEAN_NEIGHBORS = 15
_MAX_WIN_CANDIDATES = 1_000_000


def compute_statistics(
    corpus: TokenizedCorpus, shards: Dataset[CountBlock], options: SelectionOptions, context: FitContext
) -> dict[str, pa.Table]:
    statistics = {}
    required = {SCORES[method].document_statistic for method in options.method}
    if "strength" in required:
        statistics["strength"] = _compute_term_strength(corpus.blocks, context)
    if "wins" in required:
        ig_options = SelectionOptions(("ig",), _MAX_WIN_CANDIDATES, min_df=options.min_df, max_df=options.max_df)
        candidates = select_features(shards, ig_options, corpus.validate_classes).features
        statistics["wins"] = _count_wins(corpus.blocks, make_keys(candidates))
    return statistics


def _compute_term_strength(blocks: Dataset[DocumentBlock], context: FitContext) -> pa.Table:
    stats = CorpusSize.from_blocks(blocks).stats
    stats.validate_documents()
    block = sample_documents(blocks, stats.documents, _MAX_STRENGTH_DOCUMENTS, context.seed)
    if len(block) < stats.documents:
        context.add_note(f"ts was measured on a sample of {len(block):,} documents.")
    vectors = TermWeightTransformer.fit(make_local_dataset(block), WEIGHTINGS["tfc"]).transform(block).to_matrix()
    cosines = (vectors @ vectors.T).toarray()
    np.fill_diagonal(cosines, 0)
    pair_count = _MEAN_NEIGHBORS * len(block)
    threshold = np.partition(cosines, -pair_count - 1, axis=None)[-pair_count - 1] if pair_count < cosines.size else 0.0
    related = type(vectors)(cosines > threshold * (1 + 1e-9), dtype=float)
    presence = to_presence_matrix(block)
    in_both = (related @ presence).multiply(presence).sum(axis=0)
    in_first = related.sum(axis=1) @ presence
    return pa.table({"key": block.keys, "value": to_arrow(safe_divide(in_both, in_first))})


def _count_wins(blocks: Dataset[DocumentBlock], ranked_keys: pa.Array) -> pa.Table:
    """Count for each of `ranked_keys` the documents in which it is the best-ranked term."""

    def count_block(block: DocumentBlock) -> I64:
        ranks = find_indices(block.keys, ranked_keys) % (len(ranked_keys) + 1)  # Unranked terms come last.
        best_ranks = block.doc_terms.reduce_rows(np.minimum, ranks[block.doc_terms.terms])
        return np.bincount(best_ranks[np.diff(block.doc_terms.offsets) > 0], minlength=len(ranked_keys) + 1)[:-1]

    return pa.table({"key": ranked_keys, "value": to_arrow(blocks.map(count_block).sum().astype(float))})
