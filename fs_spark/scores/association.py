"""Scores of the dependence between a term and a class, from the 2x2 table or by analysis of variance."""

import numpy as np

from fs_spark.counting.contingency import Contingency, sum_over_classes
from fs_spark.scores.arithmetic import compute_chi2_tail, compute_normal_tail, safe_divide
from fs_spark.scores.registry import register_score
from fs_spark.utils.arrays import FloatArray

_PRIOR_DOCUMENT_COUNT = 500
_TF_SUMS = ("tf", "tf_squared")


def _get_cc_bound(df: int, class_sizes: FloatArray, n: int) -> FloatArray:
    """Return the upper bound, which a term reaches when all its documents are in the class."""
    return np.sqrt(safe_divide(n * df * (n - class_sizes), (n - df) * class_sizes))


def _get_chi_bound(df: int, class_sizes: FloatArray, n: int) -> FloatArray:
    return np.maximum(_get_cc_bound(df, class_sizes, n), _get_cc_bound(df, n - class_sizes, n)) ** 2


def _test_z_score(z: FloatArray, n: float, m: int) -> FloatArray:
    return compute_normal_tail(z)


@register_score(
    "chi",
    "chi-square",
    "It measures how far a term's documents in a class differ from what chance would give.",
    upper_bound=_get_chi_bound,
    per_class=True,
    source="Yang and Pedersen 1997",
    p_value=lambda x, n, m: compute_chi2_tail(x, 1),
)
def compute_chi_square(table: Contingency) -> FloatArray:
    """N (AD - BC)^2 / ((A+B)(C+D)(A+C)(B+D)); 0 where a margin is empty."""
    return safe_divide(table.n * table.association**2, table.margin_product)


@register_score(
    "chi-multi",
    "multiclass chi-square",
    "It tests a term's dependence on all classes at once.",
    source="Pearson 1900",
    p_value=lambda x, n, m: compute_chi2_tail(x, m - 1),
)
def compute_multiclass_chi_square(table: Contingency) -> FloatArray:
    """Pearson's statistic on the 2 x m table, as MLlib computes it: sum_c (1 - P_c) CHI_c."""
    return sum_over_classes((1 - table.prior) * compute_chi_square(table))


@register_score(
    "cc",
    "correlation coefficient",
    "It is high for a term that is more frequent in a class than outside it.",
    upper_bound=_get_cc_bound,
    per_class=True,
    signed=True,
    source="Ng, Goh and Low 1997",
    p_value=_test_z_score,
)
def compute_correlation(table: Contingency) -> FloatArray:
    """The square root of CHI, with the sign of AD - BC."""
    return safe_divide(np.sqrt(table.n) * table.association, np.sqrt(table.margin_product))


@register_score(
    "gss",
    "GSS coefficient",
    "It is the covariance of a term and a class, and favours frequent terms.",
    per_class=True,
    signed=True,
    source="Galavotti, Sebastiani and Simi 2000",
)
def compute_gss_coefficient(table: Contingency) -> FloatArray:
    """(AD - BC) / N^2."""
    return table.association / table.n**2


@register_score(
    "odds",
    "odds ratio",
    "It compares the odds of a term inside and outside a class.",
    per_class=True,
    signed=True,
    favors_rare=True,
    source="Mladenić and Grobelnik 1999",
)
def compute_odds_ratio(table: Contingency) -> FloatArray:
    """lg((A + 0.5)(D + 0.5) / ((B + 0.5)(C + 0.5)))."""
    return np.log2((table.a + 0.5) * (table.d + 0.5) / ((table.b + 0.5) * (table.c + 0.5)))


@register_score(
    "log-odds",
    "log-odds with a prior",
    "It is the z-score of the odds ratio, which discounts rare terms.",
    per_class=True,
    signed=True,
    source="Monroe, Colaresi and Quinn 2008, on documents",
    p_value=_test_z_score,
)
def compute_log_odds_with_prior(table: Contingency) -> FloatArray:
    """ln(AD / BC) / sqrt(1/A + 1/B + 1/C + 1/D), after each side gains 500 documents with the corpus's own df / N."""
    prior_present = _PRIOR_DOCUMENT_COUNT * table.df / table.n
    prior_absent = np.maximum(_PRIOR_DOCUMENT_COUNT - prior_present, 1e-300)
    a, b, c, d = table.a + prior_present, table.b + prior_present, table.c + prior_absent, table.d + prior_absent
    return np.where(table.df < table.n, np.log(a * d / (b * c)) / np.sqrt(1 / a + 1 / b + 1 / c + 1 / d), 0)


@register_score(
    "bns",
    "bi-normal separation",
    "It is the gap between a term's rates inside and outside a class, on a normal scale.",
    per_class=True,
    source="Forman 2003",
)
def compute_bns(table: Contingency) -> FloatArray:
    """abs(z(A / n_c) - z(B / (N - n_c))), with z the normal quantile and rates clipped to [0.0005, 0.9995]."""
    from scipy.special import ndtri

    class_rate = np.clip(table.a / table.class_size, 0.0005, 0.9995)
    rest_rate = np.clip(safe_divide(table.b, table.n - table.class_size), 0.0005, 0.9995)
    return np.asarray(np.abs(ndtri(class_rate) - ndtri(rest_rate)))


@register_score(
    "chir",
    "positive chi-square",
    "It averages chi-square over the classes in which a term is overrepresented.",
    source="Li, Luo and Chung 2008",
)
def compute_chir(table: Contingency) -> FloatArray:
    """The mean of CHI_c, weighted by R_c, over the classes where R_c > 1; 0 if there are none."""
    weight = table.lift * (table.association > 0)
    return safe_divide(sum_over_classes(weight * compute_chi_square(table)), sum_over_classes(weight))


@register_score(
    "fisher",
    "Fisher score",
    "It compares the variance of a term's counts between classes with that within them.",
    sums=_TF_SUMS,
    source="Duda, Hart and Stork 2001",
)
def compute_fisher_score(table: Contingency) -> FloatArray:
    """sum_c P_c (mu_c - cf/N)^2 / (sum_c P_c var_c + 1e-12)."""
    between_variance = sum_over_classes(table.prior * (table.mean_count - table.get_total("tf") / table.n) ** 2)
    variances = np.maximum(table.get_per_class("tf_squared") / table.class_size - table.mean_count**2, 0)
    return between_variance / (sum_over_classes(table.prior * variances) + 1e-12)


def _test_f_statistic(statistic: FloatArray, n: float, m: int) -> FloatArray:
    from scipy.special import fdtrc

    return np.asarray(fdtrc(m - 1, max(n - m, 1), statistic))


@register_score(
    "anova",
    "analysis of variance",
    "It tests whether a term's mean count differs between classes.",
    sums=_TF_SUMS,
    source="Fisher 1925",
    p_value=_test_f_statistic,
)
def compute_anova_f(table: Contingency) -> FloatArray:
    """The one-way F statistic of the term's counts: Fisher (N - m) / (m - 1)."""
    return compute_fisher_score(table) * (table.n - table.m) / (table.m - 1)
