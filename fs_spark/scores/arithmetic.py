"""Zero-safe arithmetic, entropies and tail probabilities that several scores use."""

import numpy as np

from fs_spark.utils.arrays import FloatArray


def safe_divide(numerator: FloatArray | float, denominator: FloatArray | float) -> FloatArray:
    """Return `numerator / denominator`, or 0 where `denominator` is 0."""
    result: FloatArray = np.divide(numerator, np.where(denominator == 0, np.inf, denominator))
    return result


def safe_log2(values: FloatArray) -> FloatArray:
    """Return log2(x), or 0 where x is 0, for use in products such as x log2(x)."""
    return np.log2(np.where(values > 0, values, 1.0))


def compute_entropy_term(p: FloatArray) -> FloatArray:
    """Return -p log2(p): one outcome's term of an entropy, in bits."""
    return -p * safe_log2(p)


def compute_presence_entropy(df: FloatArray, n: float) -> FloatArray:
    return compute_entropy_term(df / n) + compute_entropy_term((n - df) / n)


def compute_divergence(observed: FloatArray, excess: FloatArray, expected: FloatArray) -> FloatArray:
    """Return o ln(o / e) - (o - e) in nats; `excess` is o - e. It is never negative, so sums have no cancellation."""
    relative_excess = np.maximum(safe_divide(excess, expected), -1 + 2**-53)
    return np.maximum(observed * np.log1p(relative_excess) - excess, 0)


def compute_chi2_tail(statistic: FloatArray, degrees_of_freedom: int) -> FloatArray:
    from scipy.special import chdtrc

    return np.asarray(chdtrc(degrees_of_freedom, statistic))


def compute_normal_tail(z: FloatArray) -> FloatArray:
    from scipy.special import ndtr

    return np.asarray(ndtr(-z))
