"""Term weighting: local weight x global weight x norm. Like a score, a global weight is a function of the counts."""

import dataclasses
import itertools
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from fs_spark.counting.contingency import Contingency, iter_tiles
from fs_spark.counting.count_block import CountBlock
from fs_spark.counting.document_block import DocumentBlock
from fs_spark.counting.passes import collect_counts
from fs_spark.engine import Dataset
from fs_spark.native import kernel
from fs_spark.scores.association import compute_bns
from fs_spark.scores.frequency import compute_entropy_weight, compute_idf
from fs_spark.text.term_keys import is_char_ngram
from fs_spark.utils import thresholds
from fs_spark.utils.arrays import F64, U32, FloatArray, to_numpy
from fs_spark.utils.errors import UserError
from fs_spark.vectorization.matrices import Vectors, make_block_matrix

_BM25_K1, _BM25_B = 1.2, 0.75  # term frequency saturation, and length normalization
_NB_SMOOTHING = 0.25
_MAX_CLASS_WEIGHTS = 200_000_000
_LENGTH, _MAX_COUNT = range(2)  # the columns of `DocumentBlock.get_original_sizes`


class EntryCounts(NamedTuple):
    """The input of a local weight: the count `x` of each (document, term) entry of `block`."""

    block: DocumentBlock
    x: FloatArray
    mean_length: float

    def get_sizes(self, column: int) -> FloatArray:
        """Return the _LENGTH or _MAX_COUNT of each entry's document."""
        return np.repeat(self.block.get_original_sizes()[:, column], np.diff(self.block.doc_terms.offsets))


def _compute_bm25(entry: EntryCounts) -> FloatArray:
    length_norm = 1 - _BM25_B + _BM25_B * entry.get_sizes(_LENGTH) / entry.mean_length
    return entry.x * (_BM25_K1 + 1) / (entry.x + _BM25_K1 * length_norm)


LOCAL_WEIGHTS: dict[str, tuple[str, Callable[[EntryCounts], FloatArray]]] = {
    "binary": ("1", lambda entry: np.ones_like(entry.x)),
    "count": ("x", lambda entry: entry.x),
    "share": ("x / L", lambda entry: entry.x / entry.get_sizes(_LENGTH)),
    "log": ("1 + ln x", lambda entry: 1 + np.log(entry.x)),
    "log1p": ("ln(1 + x)", lambda entry: np.log1p(entry.x)),
    "augmented": (
        "0.5 + 0.5 x / the document's max x",
        lambda entry: 0.5 + 0.5 * entry.x / entry.get_sizes(_MAX_COUNT),
    ),
    "bm25": ("2.2 x / (x + 1.2 (0.25 + 0.75 L / mean L))", _compute_bm25),
}


class GlobalWeight(NamedTuple):
    formula: str
    compute: Callable[[Any], FloatArray]  # of a `Contingency`; `from_frequencies` passes only `n` and `df`
    sums: tuple[str, ...] = ()
    supervised: bool = False
    character_weight: float = 1.0  # Character n-grams outnumber words, and would otherwise dominate them.


def _compute_log_count_ratio(table: Contingency) -> FloatArray:
    class_counts, rest_counts = table.a + _NB_SMOOTHING, table.b + _NB_SMOOTHING
    p: FloatArray = class_counts / class_counts.sum(axis=1, keepdims=True)
    q: FloatArray = rest_counts / rest_counts.sum(axis=1, keepdims=True)
    return np.abs(np.log(p / q))


GLOBAL_WEIGHTS = {
    "none": GlobalWeight("1", lambda table: np.ones_like(table.df)),
    "idf": GlobalWeight("ln(N / df)", compute_idf),
    "idf2": GlobalWeight("lg(N / df)", lambda table: np.log2(table.n / table.df)),
    "idf10": GlobalWeight("log10(N / df)", lambda table: np.log10(table.n / table.df)),
    "prob-idf": GlobalWeight(
        "max(0, ln((N - df) / df))", lambda table: np.log(np.maximum((table.n - table.df) / table.df, 1))
    ),
    "bm25-idf": GlobalWeight(
        "ln(1 + (N - df + 0.5) / (df + 0.5))", lambda table: np.log1p((table.n - table.df + 0.5) / (table.df + 0.5))
    ),
    "gf-idf": GlobalWeight("cf / df", lambda table: table.get_total("tf") / table.df, ("tf",)),
    "entropy": GlobalWeight("Gent", compute_entropy_weight, ("tf", "tf_log")),
    "nb": GlobalWeight(
        "abs(ln(p / sum p) - ln(q / sum q)), p = A + 0.25, q = B + 0.25; halved for character n-grams",
        _compute_log_count_ratio,
        supervised=True,
        character_weight=0.5,
    ),
    "nb-idf": GlobalWeight(
        "sqrt(that ratio x ln(1 + N / df)); times 0.7 for character n-grams",
        lambda table: np.sqrt(_compute_log_count_ratio(table) * np.log1p(table.n / table.df)),
        supervised=True,
        character_weight=0.7,
    ),
    "bns": GlobalWeight("the BNS score", compute_bns, supervised=True),
    "rf": GlobalWeight(
        "lg(2 + A / max(1, B))", lambda table: np.log2(2 + table.a / np.maximum(table.b, 1)), supervised=True
    ),
}


class Weighting(NamedTuple):
    local: str
    global_weight: str
    norm: str

    @classmethod
    def from_name(cls, name: str) -> "Weighting":
        return WEIGHTINGS.get(name) or cls(*name.split(":"))

    @property
    def supervised(self) -> bool:
        return GLOBAL_WEIGHTS[self.global_weight].supervised

    def validate_size(self, class_count: int, term_count: int) -> None:
        name = self.global_weight
        if GLOBAL_WEIGHTS[name].supervised and class_count * term_count > _MAX_CLASS_WEIGHTS:
            raise UserError(f"The {name} weighting would need too many weights, one per class and term. Lower -k.")

    @property
    def sums(self) -> tuple[str, ...]:
        return GLOBAL_WEIGHTS[self.global_weight].sums

    @property
    def needs_sizes(self) -> bool:
        """Whether a weight depends on all of the document's terms, including unselected ones."""
        return self.local in ("share", "augmented", "bm25")

    @property
    def needs_only_df(self) -> bool:
        return not (self.sums or self.supervised or self.local == "bm25")


_NAMED_WEIGHTINGS = {  # name -> (weighting, plain name, description)
    "boolean": (Weighting("binary", "none", "none"), "presence", "A term is 1 if the document has it."),
    "tf": (Weighting("count", "none", "none"), "term frequency", "A term's weight is its count."),
    "tfidf": (Weighting("count", "idf", "none"), "TF-IDF", "A count is weighted by the term's rarity."),
    "tfc": (Weighting("count", "idf", "cosine"), "normalized TF-IDF", "TF-IDF vectors are scaled to length 1."),
    "ltc": (
        Weighting("log", "idf", "cosine"),
        "logarithmic TF-IDF",
        "A count's logarithm is weighted by the term's rarity, and vectors have length 1.",
    ),
    "entropy": (
        Weighting("log1p", "entropy", "none"),
        "log-entropy",
        "Terms that are spread evenly over the documents weigh less.",
    ),
    "bm25": (
        Weighting("bm25", "bm25-idf", "none"),
        "Okapi BM25",
        "It is TF-IDF with saturating counts, adjusted for the document's length.",
    ),
    "nb": (
        Weighting("log", "nb", "cosine"),
        "naive Bayes ratio",
        "A term weighs more if its rates inside and outside a class differ.",
    ),
    "nb-idf": (
        Weighting("log", "nb-idf", "cosine"),
        "naive Bayes ratio with IDF",
        "A term weighs more if it separates the classes and is rare.",
    ),
    "bns": (
        Weighting("log", "bns", "cosine"),
        "bi-normal separation",
        "A term weighs the gap between its rates inside and outside a class.",
    ),
    "rf": (
        Weighting("log", "rf", "cosine"),
        "relevance frequency",
        "A term weighs more if most of its documents are in the class.",
    ),
}
WEIGHTINGS = {name: weighting for name, (weighting, _, _) in _NAMED_WEIGHTINGS.items()}
_COMBINATIONS: set[tuple[str, ...]] = set(itertools.product(LOCAL_WEIGHTS, GLOBAL_WEIGHTS, ("none", "cosine")))


def describe_weighting(name: str) -> tuple[str, str]:
    """Return the plain name and the description of a named weighting, or of LOCAL:GLOBAL:NORM."""
    if name in _NAMED_WEIGHTINGS:
        return _NAMED_WEIGHTINGS[name][1:]
    local, global_weight, norm = Weighting.from_name(name)
    formula = f"{LOCAL_WEIGHTS[local][0]} times {GLOBAL_WEIGHTS[global_weight].formula}"
    return "custom", f"A term with the count x weighs {formula}, and the norm is {norm}."


def parse_weighting(value: Any) -> str:
    name = str(value).strip().lower()
    if name not in WEIGHTINGS and tuple(name.split(":")) not in _COMBINATIONS:
        raise ValueError(f"one of {', '.join(WEIGHTINGS)}, or LOCAL:GLOBAL:NORM as `fs-spark methods` lists them")
    return name


@dataclasses.dataclass(frozen=True)
class TermWeightTransformer:
    weighting: Weighting
    scales: FloatArray  # the global weights: (1, terms) or (classes, terms)
    mean_length: float = 1.0

    @classmethod
    def fit(
        cls, blocks: Dataset[DocumentBlock], weighting: Weighting, counts: CountBlock | None = None
    ) -> "TermWeightTransformer":
        """`counts`, if they are known, are those of `blocks`, with the sums `weighting.sums`."""
        global_weight = GLOBAL_WEIGHTS[weighting.global_weight]
        counts = counts or collect_counts(blocks, weighting.sums)
        term_count = len(counts.keys)
        weighting.validate_size(len(counts.classes), term_count)
        # A supervised weight depends on all terms of its class, so it needs a single tile. Others are computed by tile.
        tiles = iter_tiles(counts, np.arange(term_count), width=term_count if global_weight.supervised else 0)
        with np.errstate(divide="ignore", invalid="ignore"):  # A term with df = 0 gets weight 0.
            scales = np.nan_to_num(np.hstack([np.atleast_2d(global_weight.compute(tile)) for tile in tiles]), posinf=0)
        scales = scales * np.where(is_char_ngram(counts.keys), global_weight.character_weight, 1)
        if len(scales) == 2:  # Two classes need one binary model, and so one set of weights.
            scales = scales.max(axis=0, keepdims=True)
        if weighting.local != "bm25":
            return cls(weighting, scales)
        token_count = blocks.map(lambda block: int(block.get_original_sizes()[:, 0].sum())).sum()
        return cls(weighting, scales, token_count / counts.stats.documents or 1.0)

    @classmethod
    def from_features(cls, features: pa.Table, weighting: Weighting) -> "TermWeightTransformer":
        """Build a transformer from the `df` column of a features table, with no pass over the documents."""
        return cls.from_frequencies(features["documents"][0].as_py(), to_numpy(features["df"]).astype(float), weighting)

    @classmethod
    def from_frequencies(cls, n: int, df: FloatArray, weighting: Weighting) -> "TermWeightTransformer":
        return cls(weighting, GLOBAL_WEIGHTS[weighting.global_weight].compute(SimpleNamespace(n=n, df=df))[np.newaxis])

    def transform(self, block: DocumentBlock, dtype: type = np.float64) -> Vectors:
        local = make_block_matrix(block, self.compute_local_weights(block, dtype))
        return Vectors(local, self.scales, self.weighting.norm == "cosine")

    def compute_local_weights(self, block: DocumentBlock, dtype: type = np.float64) -> FloatArray:
        counts = block.doc_terms.counts
        by_count = self.tabulate_local_weights(block) if len(counts) > thresholds.MIN_WEIGHT_TABLE_ENTRIES else None
        if by_count is not None:  # A table lookup is faster than a logarithm per entry.
            weights = np.empty(len(counts))
            _gather_weights(by_count, counts, weights)
            return weights.astype(dtype, copy=False)
        _, formula = LOCAL_WEIGHTS[self.weighting.local]
        return formula(EntryCounts(block, counts.astype(float), self.mean_length)).astype(dtype, copy=False)

    def tabulate_local_weights(self, block: DocumentBlock) -> FloatArray | None:
        """Return the local weight of each count, or None if it depends on more or the table would exceed the block."""
        counts = block.doc_terms.counts
        if self.weighting.needs_sizes or (max_count := int(counts.max(initial=0))) >= len(counts):
            return None
        _, formula = LOCAL_WEIGHTS[self.weighting.local]
        return formula(EntryCounts(block, np.arange(max_count + 1.0).clip(1), self.mean_length))


@kernel
def _gather_weights(by_count: F64, counts: U32, weights: F64) -> int:
    """`np.take` would first copy `counts` to 64 bits, and check their bounds."""
    for entry in range(np.uint64(len(counts))):
        weights[entry] = by_count[counts[entry]]
    return 0
