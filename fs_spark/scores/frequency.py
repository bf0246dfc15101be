"""Scores that need no labels, and scores that need a second pass over the documents."""

import math
from functools import partial

import numpy as np

from fs_spark.counting.contingency import Contingency
from fs_spark.scores.information import compute_information_gain
from fs_spark.scores.registry import NOT_APPLICABLE, register_score
from fs_spark.utils.arrays import FloatArray


def compute_idf(table: Contingency) -> FloatArray:
    return np.log(table.n / table.df)


def compute_entropy_weight(table: Contingency) -> FloatArray:
    """Return Gent: 1 for a term in one document, 0 for a term distributed uniformly over all documents."""
    cf = table.get_total("tf")
    if table.n <= 1:
        return np.ones_like(cf)
    weight = 1 - (np.log(cf) - table.get_total("tf_log") / cf) / np.log(table.n)
    return np.where(weight < 1e-7, 0, np.minimum(weight, 1))  # The sum of logarithms is accurate to about 1e-7.


def _mask_absent(table: Contingency, name: str) -> FloatArray:
    return np.where(table.a > 0, table.get_per_class(name), NOT_APPLICABLE)


@register_score(
    "df",
    "document frequency",
    "It counts the documents that contain a term.",
    supervised=False,
    one_vs_rest=partial(_mask_absent, name="docs"),
    source="Yang and Pedersen 1997",
)
def compute_document_frequency(table: Contingency) -> FloatArray:
    """df; for one class, A."""
    return table.df


@register_score(
    "tf",
    "term frequency",
    "It counts the occurrences of a term.",
    supervised=False,
    sums=("tf",),
    one_vs_rest=partial(_mask_absent, name="tf"),
    source="Luhn 1957",
)
def compute_term_frequency(table: Contingency) -> FloatArray:
    """cf; for one class, S1."""
    return table.get_total("tf")


@register_score(
    "tfidf",
    "pooled TF-IDF",
    "It is high for a term that is a large part of some documents and absent from most.",
    supervised=False,
    sums=("share",),
    reconstructed=True,
    source="Salton and Buckley 1988",
)
def compute_pooled_tfidf(table: Contingency) -> FloatArray:
    """idf times the sum of x / L over all documents."""
    return compute_idf(table) * table.get_total("share")


@register_score(
    "tc",
    "term contribution",
    "It measures how much a term adds to the similarities between documents.",
    supervised=False,
    sums=("tf", "tf_squared"),
    source="Liu, Liu, Chen and Ma 2003",
)
def compute_term_contribution(table: Contingency) -> FloatArray:
    """The sum of w_i w_j over ordered pairs of different documents, with w = x idf: idf^2 (cf^2 - sum x^2)."""
    return compute_idf(table) ** 2 * (table.get_total("tf") ** 2 - table.get_total("tf_squared"))


@register_score(
    "entropy-df",
    "entropy-weighted document frequency",
    "It discounts terms that are spread evenly over the documents.",
    supervised=False,
    sums=("tf", "tf_log"),
    reconstructed=True,
    source="Fan 2012",
)
def compute_entropy_df(table: Contingency) -> FloatArray:
    """df Gent, with Gent = 1 - (ln cf - sum(x ln x) / cf) / ln N."""
    return table.df * compute_entropy_weight(table)


@register_score(
    "ts",
    "term strength",
    "It is the chance that a term of one document is also in a similar document.",
    supervised=False,
    document_statistic="strength",
    source="Wilbur and Sirotkin 1992",
)
def compute_term_strength(table: Contingency) -> FloatArray:
    """P(the second document has the term | the first has it), over ordered pairs of related documents.

    Related means a TF-IDF cosine above the threshold that gives 15 neighbours per document, in a sample of 3,000.
    """
    return table.get_statistic("strength")


@register_score(
    "cwfs",
    "competitive winners",
    "It counts the documents in which a term is the most informative one.",
    document_statistic="wins",
    reconstructed=True,
    source="competitive winners, in Xu, Zhao, Yang and Liu 2018",
)
def compute_competitive_wins(table: Contingency) -> FloatArray:
    """The number of documents in which the term has the highest IG, plus IG / (1 + lg m) to break ties."""
    return table.get_statistic("wins") + compute_information_gain(table) / (1 + math.log2(table.m))
