"""Reference implementations of every score, computed literally from the definitions, one term at a time."""

import itertools
from collections import Counter
from math import log, log2, sqrt
from statistics import NormalDist, fmean, pvariance


def compute_entropy(counts):
    return -sum(count / sum(counts) * log2(count / sum(counts)) for count in counts if count)


def compute_gini(counts):
    return 1 - sum((count / sum(counts)) ** 2 for count in counts) if sum(counts) else 0


def compute_gain(present, absent, impurity=compute_entropy):
    n = sum(present) + sum(absent)
    return (
        impurity([a + c for a, c in zip(present, absent, strict=True)])
        - sum(present) / n * impurity(present)
        - sum(absent) / n * impurity(absent)
    )


def compute_z_score(rate):
    return NormalDist().inv_cdf(min(max(rate, 0.0005), 0.9995))


def compute_prior_log_odds(a, b, c, d):
    prior_df = 500 * (a + b) / (a + b + c + d)
    cells = (a + prior_df, b + prior_df, c + 500 - prior_df, d + 500 - prior_df)
    return c + d and log(cells[0] / cells[2] / (cells[1] / cells[3])) / sqrt(sum(1 / cell for cell in cells))


def compute_literal_scores(rows, term):
    """Map each method to its score or, for a per-class method, to a list of scores with None where undefined.

    Of the n documents, a (in the class) and b (outside it) contain `term`; c (in) and d (outside) do not.
    """
    classes = sorted({label for label, _ in rows})
    class_documents = [[Counter(text.split()) for label, text in rows if label == name] for name in classes]
    class_tfs = [[term_counts[term] for term_counts in documents] for documents in class_documents]
    all_tfs = [tf for tfs in class_tfs for tf in tfs]
    n = len(rows)
    class_count = len(classes)
    total_tf = sum(all_tfs)
    df = sum(map(bool, all_tfs))
    sizes = [len(tfs) for tfs in class_tfs]
    present = [sum(map(bool, tfs)) for tfs in class_tfs]
    absent = [size - a for size, a in zip(sizes, present, strict=True)]
    priors = [size / n for size in sizes]
    idf = log(n / df)
    ig = compute_gain(present, absent)

    class_scores = []
    intermediates = []
    for documents, tfs, size, a in zip(class_documents, class_tfs, sizes, present, strict=True):
        b, c, d = df - a, size - a, n - size - df + a
        association = a * d - b * c
        margin_product = (a + b) * (c + d) * (a + c) * (b + d)
        lift = a * n / (df * size)
        chi = n * association * association / margin_product if margin_product else 0
        class_ig = compute_gain([a, b], [c, d])
        distribution_factor = 0
        if a:
            concentration = fmean(tfs) ** 2 / sum(map(fmean, class_tfs))
            distribution_factor = concentration * sum(tfs) ** 2 / (size * sum(tf * tf for tf in tfs))
        share = sum(counts[term] / counts.total() for counts in documents if counts[term])
        density = [counts[term] / (counts.total() + len(counts)) if counts[term] else 0 for counts in documents]
        posterior = (a + size / n) / (df + 1)
        evidence = size / n * abs(log2(posterior * (1 - size / n) / (size / n * (1 - posterior))))
        intermediates.append((association, lift, distribution_factor, share, evidence))
        class_scores.append({
            "chi": chi,
            "cc": sqrt(n) * association / sqrt(margin_product) if margin_product else 0,
            "gss": association / n**2,
            "log-odds": compute_prior_log_odds(a, b, c, d),
            "odds": log2((a + 0.5) * (d + 0.5) / ((b + 0.5) * (c + 0.5))),
            "bns": abs(compute_z_score(a / size) - compute_z_score(b / (n - size))),
            "mi": log2(lift) if a else None,
            "ig-class": class_ig,
            "llr": ((association > 0) - (association < 0)) * 2 * n * log(2) * class_ig,
            "class-tfidf": share / size * log(1 + ((a + 0.5) / (size + 1)) / ((b + 0.5) / (n - size + 1))),
            "chi-freq": chi * sum(tfs) * class_count ** (2 * a / df - 1),
            "chi-idf": chi * log2(n / df),
            "chi-dist": chi * distribution_factor if association > 0 else 0,
            "newchi": log(1 + fmean(tfs)) * chi / (pvariance(density) + 0.01),
        })  # fmt: skip
    associations, lifts, distribution_factors, shares, evidence_weights = zip(*intermediates, strict=True)
    positive = [
        (lift, scores["chi"])
        for association, lift, scores in zip(associations, lifts, class_scores, strict=True)
        if association > 0
    ]
    rates = [a / size for a, size in zip(present, sizes, strict=True)]
    rate_variance = sum(prior * (rate - fmean(rates)) ** 2 for prior, rate in zip(priors, rates, strict=True))
    between_variance = sum(
        prior * (fmean(tfs) - total_tf / n) ** 2 for prior, tfs in zip(priors, class_tfs, strict=True)
    )
    within_variance = sum(prior * pvariance(tfs) for prior, tfs in zip(priors, class_tfs, strict=True))
    fisher = between_variance / (within_variance + 1e-12)
    cells = [
        (count, total * prior)
        for counts, total in ((present, df), (absent, n - df))
        for count, prior in zip(counts, priors, strict=True)
    ]
    return {method: [scores[method] for scores in class_scores] for method in class_scores[0]} | {
        "df": df,
        "tf": total_tf,
        "tfidf": idf * sum(shares),
        "tc": sum(left * right * idf**2 for left, right in itertools.permutations(all_tfs, 2)),
        "entropy-df": df * (1 + sum(tf / total_tf * log(tf / total_tf) for tf in all_tfs if tf) / log(n)),
        "ig": ig,
        "ig-uniform": compute_gain(rates, [1 - rate for rate in rates]),
        "ece": sum(a / n * log2(lift) for a, lift in zip(present, lifts, strict=True) if a),
        "wet": df / n * sum(evidence_weights),
        "qemi": compute_gain(present, absent, compute_gini),
        "entropy": log2(class_count) - compute_entropy(present),
        "gain-ratio": ig / compute_entropy([df, n - df]) if df < n else 0,
        "su": 2 * ig / (compute_entropy([df, n - df]) + compute_entropy(sizes)),
        "chi-multi": sum((observed - expected) ** 2 / expected for observed, expected in cells if expected),
        "chir": sum(lift * chi for lift, chi in positive) / sum(lift for lift, _ in positive) if positive else 0,
        "fisher": fisher,
        "anova": fisher * (n - class_count) / (class_count - 1),
        "ig-dist": ig * max(distribution_factors),
        "ig-disp": ig * max(priors) / (1 - max(priors)) * rate_variance / fmean(rates),
    }
