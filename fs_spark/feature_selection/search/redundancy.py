"""Greedy searches that trade a term's relevance against its redundancy, from sums over every pair of terms."""

import itertools
import math
import operator
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from fs_spark.counting.contingency import Contingency
from fs_spark.counting.document_block import DocumentBlock
from fs_spark.engine.memory import get_free_bytes
from fs_spark.feature_selection.search.pool import Pool
from fs_spark.scores.arithmetic import compute_entropy_term, compute_presence_entropy
from fs_spark.scores.information import compute_information_gain
from fs_spark.utils import thresholds
from fs_spark.utils.arrays import FloatArray
from fs_spark.utils.errors import UserError
from fs_spark.vectorization.matrices import SparseMatrix, make_sparse, to_count_matrix, to_presence_matrix

_BYTES_PER_PAIR = 40  # at the peak, for the searches that hold several square matrices
_MAX_JACCARD = 0.8
# It maps the last selected term, the number selected, and a state array that it updates, to a value for every term.
Criterion = Callable[[int, int, FloatArray], FloatArray]


def validate_pool_size(pool_size: int, class_count: int = 1) -> None:
    max_size = math.isqrt(get_free_bytes() // 2 // max(_BYTES_PER_PAIR, 12 * class_count))
    if pool_size > max_size:
        raise UserError(
            f"The pairs of a pool of {pool_size:,} terms would not fit in memory. "
            f"A --pool of {max_size // 100 * 100 or max_size:,} would."
        )


def compute_pair_sums(pool: Pool, classes: Sequence[str] = (), use_counts: bool = False) -> SparseMatrix:
    """Count the documents that contain both terms of each pair, or with `use_counts` sum the products of their counts.

    The result has a row per term, and a column per term or, with `classes`, per class and term.
    """
    from scipy.sparse import vstack

    term_count = pool.size
    class_count = max(len(classes), 1)
    validate_pool_size(term_count, class_count)
    shard_count = min(term_count, math.ceil(term_count**2 * class_count / thresholds.TERM_PAIRS_PER_SHARD))
    bounds = [term_count * shard // shard_count for shard in range(shard_count + 1)]

    def multiply_block(block: DocumentBlock) -> Iterator[tuple[int, SparseMatrix]]:
        left = right = to_count_matrix(block) if use_counts else to_presence_matrix(block)
        if classes:
            shifts = np.repeat(block.labels.to_class_indices(classes) * term_count, np.diff(left.indptr))
            shape = (len(block), term_count * class_count)
            right = make_sparse((left.data, left.indices + shifts, left.indptr), shape=shape)
        transposed = left.T.tocsr()
        return enumerate(transposed[start:end] @ right for start, end in itertools.pairwise(bounds))

    merged = pool.training_set.blocks.flat_map(multiply_block).reduce_by_key(operator.add, shard_count)
    return vstack(merged.persist_on_driver().collect(), format="csr")


def _get_term_sums(pair_sums: SparseMatrix, term: int) -> FloatArray:
    """Return the sums of `term` with every term, with a row per class."""
    return np.reshape(pair_sums[[term]].toarray(), (-1, pair_sums.shape[0]))


def select_by_jaccard(pool: Pool) -> list[int]:
    """In rank order, skip a term whose Jaccard index with a selected term is over 0.8."""
    pair_sums = compute_pair_sums(pool)
    df = pool.table.df
    selected: list[int] = []
    is_redundant = np.zeros(pool.size, bool)
    for term in range(pool.size):
        if not is_redundant[term] and len(selected) < pool.k:
            selected.append(term)
            joint_df = _get_term_sums(pair_sums, term)[0]
            is_redundant |= joint_df > _MAX_JACCARD * (df + df[term] - joint_df)
    return selected


def select_by_mrmr(pool: Pool) -> list[int]:
    """Add the term of highest I(t; class) - mean I(t; s) (Peng, Long and Ding 2005)."""
    pair_sums = compute_pair_sums(pool)
    table = pool.table
    relevance = compute_information_gain(table)

    def compute_criterion(term: int, selected_count: int, redundancy: FloatArray) -> FloatArray:
        redundancy += compute_mutual_information(_get_term_sums(pair_sums, term)[0], table.df, table.df[term], table.n)
        return relevance - redundancy / selected_count

    return _select_greedily(pool, relevance, compute_criterion, np.zeros(pool.size))


def select_by_jmi(pool: Pool) -> list[int]:
    """Add the term of highest sum of I(t, s; class) (Yang and Moody 1999)."""
    pair_sums = compute_pair_sums(pool, pool.training_set.classes)

    def compute_criterion(term: int, selected_count: int, total: FloatArray) -> FloatArray:
        total += _compute_joint_relevance(pair_sums, pool.table, term)
        return total / selected_count

    return _select_greedily(pool, compute_information_gain(pool.table), compute_criterion, np.zeros(pool.size))


def select_by_cmim(pool: Pool) -> list[int]:
    """Add the term whose minimum I(t; class | s) is highest (Fleuret 2004)."""
    pair_sums = compute_pair_sums(pool, pool.training_set.classes)
    relevance = compute_information_gain(pool.table)

    def compute_criterion(term: int, selected_count: int, minima: FloatArray) -> FloatArray:
        minima[:] = np.minimum(minima, _compute_joint_relevance(pair_sums, pool.table, term) - relevance[term])
        return minima

    return _select_greedily(pool, relevance, compute_criterion, relevance)


def compute_mutual_information(joint_df: FloatArray, df: FloatArray, term_df: float, n: float) -> FloatArray:
    """Return I(s; t) between the presence of a term s, in `term_df` documents, and that of every term t."""
    joint_entropy = sum(compute_entropy_term(cell / n) for cell in _compute_cells(joint_df, df, term_df, n))
    return compute_presence_entropy(df, n) + compute_presence_entropy(np.asarray(term_df), n) - joint_entropy


def _compute_joint_relevance(pair_sums: SparseMatrix, table: Contingency, term: int) -> FloatArray:
    """Return I(t, `term`; class) for every term t."""
    cells = _compute_cells(_get_term_sums(pair_sums, term), table.a, table.a[:, [term]], table.class_size)
    p = np.array(cells) / table.n
    pair_entropy = compute_entropy_term(p.sum(axis=1)).sum(axis=0)
    return np.asarray(compute_entropy_term(table.prior).sum() + pair_entropy - compute_entropy_term(p).sum(axis=(0, 1)))


def _compute_cells(a: FloatArray, df: FloatArray, s_df: FloatArray | float, n: FloatArray | float) -> list[FloatArray]:
    return [a, df - a, s_df - a, n - df - s_df + a]  # the 2 x 2 table of t and s; `a` documents contain both


def _select_greedily(pool: Pool, relevance: FloatArray, criterion: Criterion, initial_state: FloatArray) -> list[int]:
    """The history is the criterion's running total, because each term adds less than the last even in a good search."""
    selected: list[int] = []
    state, total = initial_state.copy(), 0.0
    while len(selected) < pool.k:
        # Round, so that ties keep the filter's order.
        values = np.round(criterion(selected[-1], len(selected), state) if selected else relevance, 12)
        values[selected] = -np.inf
        selected.append(int(values.argmax()))
        total += float(values[selected[-1]])
        pool.history.append((len(selected), total))
    state, total = initial_state.copy(), 0.0
    for term in range(pool.k):
        total += float(np.round((criterion(term - 1, term, state) if term else relevance)[term], 12))
        pool.baseline_history.append((term + 1, total))
    return selected
