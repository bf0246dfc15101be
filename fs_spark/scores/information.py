"""Scores from information theory, in bits."""

import math

import numpy as np

from fs_spark.counting.contingency import Contingency, sum_over_classes
from fs_spark.scores import arithmetic
from fs_spark.scores.arithmetic import compute_divergence, safe_divide, safe_log2
from fs_spark.scores.registry import NOT_APPLICABLE, register_score
from fs_spark.utils.arrays import FloatArray

LN2 = math.log(2)


def _compute_class_divergence(table: Contingency) -> FloatArray:
    excess = table.association / table.n
    present_part = compute_divergence(table.a, excess, table.df * table.prior)
    return present_part + compute_divergence(table.c, -excess, (table.n - table.df) * table.prior)


def _test_gain(gain: FloatArray, n: float, m: int) -> FloatArray:
    """Return the G-test's p-value for an information gain over `n` documents and `m` classes."""
    return arithmetic.compute_chi2_tail(2 * n * LN2 * gain, m - 1)


@register_score(
    "ig-class",
    "per-class information gain",
    "It measures how much a term tells about one class against the rest.",
    per_class=True,
    source="Manning, Raghavan and Schütze 2008",
    p_value=lambda x, n, m: _test_gain(x, n, 2),
)
def compute_class_gain(table: Contingency) -> FloatArray:
    """IG with two classes: this one and the rest."""
    excess = table.association / table.n
    rest_prior = (table.n - table.class_size) / table.n
    present_part = compute_divergence(table.b, -excess, table.df * rest_prior)
    absent_part = compute_divergence(table.d, excess, (table.n - table.df) * rest_prior)
    return (_compute_class_divergence(table) + (present_part + absent_part)) / (table.n * LN2)


@register_score(
    "ig",
    "information gain",
    "It measures how much a term's presence or absence tells about the class.",
    one_vs_rest=compute_class_gain,
    source="Yang and Pedersen 1997",
    p_value=_test_gain,
)
def compute_information_gain(table: Contingency) -> FloatArray:
    """H(class) - (df/N) H(class | term present) - (1 - df/N) H(class | term absent)."""
    return sum_over_classes(_compute_class_divergence(table)) / (table.n * LN2)


def _compute_uniform_class_gain(table: Contingency) -> FloatArray:
    class_rate = table.a / table.class_size
    rest_rate = safe_divide(table.b, table.n - table.class_size)
    mean = (class_rate + rest_rate) / 2
    return (_compute_bernoulli_kl(class_rate, mean) + _compute_bernoulli_kl(rest_rate, mean)) / 2


def _compute_bernoulli_kl(rate: FloatArray, mean: FloatArray) -> FloatArray:
    return (compute_divergence(rate, rate - mean, mean) + compute_divergence(1 - rate, mean - rate, 1 - mean)) / LN2


@register_score(
    "ig-uniform",
    "balanced information gain",
    "It is information gain with all classes weighted equally.",
    one_vs_rest=_compute_uniform_class_gain,
    source="Yang and Pedersen 1997, with P_c = 1/m",
)
def compute_uniform_gain(table: Contingency) -> FloatArray:
    """IG as if the classes were of equal size, each with its own rate A / n_c."""
    rate = table.a / table.class_size
    return sum_over_classes(_compute_bernoulli_kl(rate, sum_over_classes(rate) / table.m)) / table.m


@register_score(
    "mi",
    "pointwise mutual information",
    "It compares a term's rate in a class with its overall rate, and favours rare terms.",
    per_class=True,
    favors_rare=True,
    source="Yang and Pedersen 1997",
)
def compute_mutual_information(table: Contingency) -> FloatArray:
    """lg R, the pointwise form. A class without the term is skipped by max, and counts 0 in a mean."""
    return np.where(table.a > 0, safe_log2(table.lift), NOT_APPLICABLE)


@register_score(
    "llr",
    "log-likelihood ratio",
    "It measures the evidence that a term's rate differs between two sets of documents.",
    per_class=True,
    signed=True,
    source="Dunning 1993",
    p_value=lambda x, n, m: arithmetic.compute_normal_tail(np.sign(x) * np.sqrt(abs(x))),
)
def compute_log_likelihood_ratio(table: Contingency) -> FloatArray:
    """G^2 = 2 N ln(2) IG_c, with the sign of AD - BC."""
    return np.copysign(2 * table.n * LN2 * compute_class_gain(table), table.association)


@register_score(
    "ece",
    "expected cross-entropy",
    "It measures how much a term's presence tells about the class.",
    source="Koller and Sahami 1997",
)
def compute_expected_cross_entropy(table: Contingency) -> FloatArray:
    """sum_c (A/N) lg R: the part of IG where the term is present."""
    return sum_over_classes(compute_divergence(table.a, table.association / table.n, table.df * table.prior)) / (
        table.n * LN2
    )


@register_score(
    "wet",
    "weight of evidence",
    "It measures how much a term's presence changes the odds of each class.",
    source="Mladenić and Grobelnik 1999",
)
def compute_weight_of_evidence(table: Contingency) -> FloatArray:
    """(df/N) sum_c P_c abs(lg(p (1 - P_c) / (P_c (1 - p)))), with p = (A + P_c) / (df + 1)."""
    # The odds ratio is 1 + (AD - BC) / (n_c (B + 1 - P_c)), which is exactly 1 for an independent term.
    log_odds = np.log1p(table.association / (table.class_size * (table.b + 1 - table.prior))) / LN2
    return table.df / table.n * sum_over_classes(table.prior * np.abs(log_odds))


@register_score(
    "qemi",
    "Gini gain",
    "It measures how much splitting the documents by a term lowers their Gini impurity.",
    reconstructed=True,
    source="quadratic-entropy mutual information, in Xu, Zhao, Yang and Liu 2018",
)
def compute_gini_gain(table: Contingency) -> FloatArray:
    """IG with 1 - sum p^2 for entropy, which equals sum_c (AD - BC)^2 / (N^2 df (N - df))."""
    return safe_divide(sum_over_classes(table.association**2), table.n**2 * table.df * (table.n - table.df))


@register_score(
    "entropy",
    "term entropy",
    "It is high for a term whose documents are in few classes.",
    favors_rare=True,
    source="Xu, Zhao, Yang and Liu 2018",
)
def compute_term_entropy(table: Contingency) -> FloatArray:
    """lg m - H(class | term present)."""
    return sum_over_classes(compute_divergence(table.a, table.a - table.df / table.m, table.df / table.m)) / (
        table.df * LN2
    )


@register_score(
    "gain-ratio",
    "gain ratio",
    "It is information gain relative to the entropy of the term's presence.",
    source="Quinlan 1993",
)
def compute_gain_ratio(table: Contingency) -> FloatArray:
    """IG / H(term), with H(term) the entropy of its presence."""
    return safe_divide(compute_information_gain(table), arithmetic.compute_presence_entropy(table.df, table.n))


@register_score(
    "su", "symmetrical uncertainty", "It is information gain scaled to the range from 0 to 1.", source="Yu and Liu 2003"
)
def compute_symmetrical_uncertainty(table: Contingency) -> FloatArray:
    """2 IG / (H(term) + H(class))."""
    return safe_divide(
        2 * compute_information_gain(table),
        arithmetic.compute_presence_entropy(table.df, table.n) + arithmetic.compute_entropy_term(table.prior).sum(),
    )
