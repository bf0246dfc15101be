"""Refinements of IG, CHI and TF-IDF from the Chinese literature, as Xu, Zhao, Yang and Liu (2018) survey them."""

import math

import numpy as np

from fs_spark.counting.contingency import Contingency, max_over_classes, sum_over_classes
from fs_spark.scores.arithmetic import safe_divide
from fs_spark.scores.association import compute_chi_square
from fs_spark.scores.information import compute_expected_cross_entropy, compute_information_gain
from fs_spark.scores.registry import register_score
from fs_spark.utils.arrays import FloatArray

_TF_SUMS = ("tf", "tf_squared")


def _compute_distribution_factor(table: Contingency) -> FloatArray:
    """Return K: mean count x concentration in the class x uniformity within the class."""
    concentration = table.mean_count / sum_over_classes(table.mean_count)
    uniformity = safe_divide(table.get_per_class("tf") ** 2, table.class_size * table.get_per_class("tf_squared"))
    return table.mean_count * concentration * uniformity


@register_score(
    "class-tfidf",
    "class TF-IDF",
    "It is high for a term that is frequent in a class and rare outside it.",
    per_class=True,
    sums=("share",),
    reconstructed=True,
    source="Qu 2008",
)
def compute_class_tfidf(table: Contingency) -> FloatArray:
    """(Y / n_c) ln(1 + r/q), with Y = sum x / L, r = (A + 0.5) / (n_c + 1), q = (B + 0.5) / (N - n_c + 1)."""
    class_rate = (table.a + 0.5) / (table.class_size + 1)
    rest_rate = (table.b + 0.5) / (table.n - table.class_size + 1)
    return table.get_per_class("share") / table.class_size * np.log1p(class_rate / rest_rate)


@register_score(
    "ig-dist",
    "distribution-weighted information gain",
    "It favours terms that are frequent and evenly spread within a class.",
    sums=_TF_SUMS,
    options=("absence_weight",),
    reconstructed=True,
    source="Wang 2012, Guo 2013, Shi 2014",
)
def compute_distribution_gain(table: Contingency, absence_weight: float = 1.0) -> FloatArray:
    """(ECE + w (IG - ECE)) max_c K_c. w is --absence-weight: 1 by default, and less for Wang's damping."""
    gain = absence_weight * compute_information_gain(table) + (1 - absence_weight) * compute_expected_cross_entropy(
        table
    )
    return gain * max_over_classes(_compute_distribution_factor(table))


@register_score(
    "ig-disp",
    "dispersion-weighted information gain",
    "It favours terms whose rates differ widely between classes.",
    reconstructed=True,
    source="Ren 2013",
)
def compute_dispersion_gain(table: Contingency) -> FloatArray:
    """IG (p / (1 - p)) sum_c P_c (r_c - r)^2 / r, with r_c = A / n_c, r their unweighted mean and p = max P_c."""
    rate = table.a / table.class_size
    max_prior = float(table.prior.max())
    mean = sum_over_classes(rate) / table.m
    variance = sum_over_classes(table.prior * (rate - mean) ** 2)
    return compute_information_gain(table) * max_prior / (1 - max_prior) * variance / mean


@register_score(
    "chi-freq",
    "frequency-weighted chi-square",
    "It favours terms that are frequent and concentrated in a class.",
    per_class=True,
    sums=("tf",),
    reconstructed=True,
    source="Xiao and Tang 2009",
)
def compute_frequency_chi_square(table: Contingency) -> FloatArray:
    """CHI S1 m^(2 A/df - 1)."""
    return (
        compute_chi_square(table) * table.get_per_class("tf") * np.exp(math.log(table.m) * (2 * table.a / table.df - 1))
    )


@register_score(
    "chi-idf",
    "IDF-weighted chi-square",
    "It discounts terms that are in many documents.",
    per_class=True,
    reconstructed=True,
    source="Li 2015",
)
def compute_idf_chi_square(table: Contingency) -> FloatArray:
    """CHI lg(N / df)."""
    return compute_chi_square(table) * np.log2(table.n / table.df)


@register_score(
    "chi-dist",
    "distribution-weighted chi-square",
    "It favours terms that are frequent and evenly spread within a class.",
    per_class=True,
    sums=_TF_SUMS,
    reconstructed=True,
    source="Liu 2013, Qiu 2012",
)
def compute_distribution_chi_square(table: Contingency) -> FloatArray:
    """CHI K_c where AD > BC, else 0."""
    return compute_chi_square(table) * _compute_distribution_factor(table) * (table.association > 0)


@register_score(
    "newchi",
    "variance-weighted chi-square",
    "It favours terms whose density varies little within a class.",
    per_class=True,
    sums=("tf", "density", "density_squared"),
    reconstructed=True,
    source="Zhang and Gan 2015",
)
def compute_new_chi_square(table: Contingency) -> FloatArray:
    """ln(1 + mu_c) CHI / (V + 0.01), with V the variance of x / (L + U) within the class."""
    mean = table.get_per_class("density") / table.class_size
    variance = table.get_per_class("density_squared") / table.class_size - mean**2
    return np.log1p(table.mean_count) * compute_chi_square(table) / (variance + 0.01)
