"""Contingency tables for a tile of terms, as dense arrays with a row per class and a column per term."""

import functools
from collections.abc import Iterator, Mapping

import numpy as np

from fs_spark.counting.count_block import FIRST_CLASS, SURPLUS, UNITS, CountBlock, TermClassSums
from fs_spark.native import kernel
from fs_spark.utils import thresholds
from fs_spark.utils.arrays import F64, I64, F64Matrix, FloatArray

_Statistics = Mapping[str, FloatArray]  # by name: a value for each term


class Contingency:
    """The 2 x 2 table of document counts for each term and class:

                  in the class   in others
        present        a             b         df
        absent         c             d
                   class_size                  n

    Per-class arrays have shape (m, 1), for m classes, and per-term arrays (terms,), so that formulas broadcast.
    """

    def __init__(self, block: CountBlock, terms: I64, class_size: FloatArray, statistics: _Statistics) -> None:
        self.terms = terms
        self.class_size = class_size
        self.n = float(block.stats.documents)
        self.m = len(block.classes)
        self._block = block
        self._statistics = statistics
        self._dense_sums: dict[str, FloatArray] = {}

    def get_per_class(self, name: str) -> FloatArray:
        return self._get_dense_sums(name)[FIRST_CLASS:]

    def get_total(self, name: str) -> FloatArray:
        columns = self._get_dense_sums(name)
        surplus: FloatArray = columns[SURPLUS]
        return sum_over_classes(columns) - 2 * surplus

    def get_statistic(self, name: str) -> FloatArray:
        """Return each term's value of a statistic that a separate pass over the documents computed."""
        return self._statistics[name][self.terms]

    @functools.cached_property
    def df(self) -> FloatArray:
        return self.get_total("docs")

    @property
    def a(self) -> FloatArray:
        return self.get_per_class("docs")

    @functools.cached_property
    def b(self) -> FloatArray:
        return self.df - self.a

    @functools.cached_property
    def c(self) -> FloatArray:
        return self.class_size - self.a

    @functools.cached_property
    def d(self) -> FloatArray:
        return (self.n - self.class_size) - self.b

    @property
    def prior(self) -> FloatArray:
        return self.class_size / self.n

    @functools.cached_property
    def association(self) -> FloatArray:
        """ad - bc, which is positive if the term is overrepresented in the class."""
        return self.a * self.n - self.df * self.class_size

    @functools.cached_property
    def margin_product(self) -> FloatArray:
        return (self.df * (self.n - self.df)) * (self.class_size * (self.n - self.class_size))

    @functools.cached_property
    def lift(self) -> FloatArray:
        """The observed a divided by the expected a."""
        return self.a * self.n / (self.df * self.class_size)

    @functools.cached_property
    def mean_count(self) -> FloatArray:
        return self.get_per_class("tf") / self.class_size

    def _get_dense_sums(self, name: str) -> FloatArray:
        if name not in self._dense_sums:
            dense = np.zeros((FIRST_CLASS + self.m, len(self.terms)))
            _scatter_sums(self._block.pairs, self._block.term_offsets, self.terms, self._block.sums.index(name), dense)
            self._dense_sums[name] = dense if UNITS[name] == 1 else dense * UNITS[name]
        return self._dense_sums[name]


def iter_tiles(
    block: CountBlock, terms: I64, statistics: _Statistics | None = None, width: int = 0
) -> Iterator[Contingency]:
    class_size = np.array([block.stats.classes[label] for label in block.classes], float).reshape(-1, 1)
    width = width or max(2, thresholds.SCORE_TILE_CELLS // (FIRST_CLASS + len(block.classes)))
    for start in range(0, len(terms), width):
        yield Contingency(block, terms[start : start + width], class_size, statistics or {})


def sum_term_totals(block: CountBlock, name: str = "docs") -> F64:
    """Return the sum `name` over all documents, for each term of `block`."""
    values = block.pairs.sums[:, block.sums.index(name)]
    if block.stats.multi_labelled:
        values = np.where(block.pairs.columns == SURPLUS, -values, values)
    return np.bincount(block.pairs.terms, values * UNITS[name], len(block.keys)).astype(float)


def sum_over_classes(values: FloatArray) -> FloatArray:
    """Sum each column. The order of the additions does not depend on the number of columns."""
    total: FloatArray = values.cumsum(axis=0)[-1] if values.shape[1] == 1 else values.sum(axis=0)
    return total


def max_over_classes(values: FloatArray) -> FloatArray:
    largest: FloatArray = values.max(axis=0)
    return largest


@kernel
def _scatter_sums(pairs: TermClassSums, term_offsets: I64, terms: I64, sum_index: int, dense: F64Matrix) -> int:
    for index in range(len(terms)):
        for pair in range(term_offsets[terms[index]], term_offsets[terms[index] + 1]):
            dense[pairs.columns[pair], index] = pairs.sums[pair, sum_index]
    return 0
