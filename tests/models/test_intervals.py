"""The intervals and paired tests, against SciPy on worked cases, and in seeded simulations."""

import itertools
from collections import Counter

import numpy as np
import pytest
from scipy import optimize, stats
from sklearn.metrics import f1_score
from sklearn.preprocessing import MultiLabelBinarizer

import fs_spark
from fs_spark.models import intervals
from fs_spark.models.metrics import compute_classification_metrics

A, B, C = ("a",), ("b",), ("c",)


def compute_scipy_wilson(success_count, trial_count):
    return tuple(stats.binomtest(success_count, trial_count).proportion_ci(method="wilson"))


@pytest.mark.parametrize(("correct_count", "document_count"), [(81, 263), (0, 20), (29, 29), (1, 1), (9_990, 10_000)])
def test_the_accuracy_interval_is_wilsons(correct_count, document_count):
    values = intervals.estimate_metrics(+Counter({(A, A): correct_count, (A, B): document_count - correct_count}))
    expected = compute_scipy_wilson(correct_count, document_count)
    assert (values["accuracy_low"], values["accuracy_high"]) == pytest.approx(expected)
    assert (values["micro_f1_low"], values["micro_f1_high"]) == pytest.approx(expected)
    assert 0 <= values["macro_f1_low"] <= values["macro_f1"] <= values["macro_f1_high"] <= 1


def test_a_class_f1_interval_is_the_transformed_wilson_interval_of_its_jaccard_index():
    row = intervals.estimate_class_metrics(Counter({(A, A): 40, (A, B): 7, (B, A): 3, (B, B): 50}))["a"]
    assert (row["f1_low"], row["f1_high"]) == pytest.approx([2 * j / (1 + j) for j in compute_scipy_wilson(40, 50)])


@pytest.mark.parametrize("average", ["macro", "micro"])
def test_f1_intervals_match_scipys_bootstrap(average):
    pairs = Counter({(A, A): 300, (A, B): 40, (B, B): 120, (A + B, B): 30, (B + C, B + C): 40, (C, A): 25, (C, C): 45})
    y_true, y_pred = (MultiLabelBinarizer().fit_transform(column) for column in zip(*pairs.elements(), strict=True))

    def compute_f1(rows):
        numerators, denominators = 2 * (y_true & y_pred)[rows].sum(axis=0), (y_true + y_pred)[rows].sum(axis=0)
        return (numerators / denominators).mean() if average == "macro" else numerators.sum() / denominators.sum()

    rows = np.arange(len(y_true))
    assert compute_f1(rows) == pytest.approx(f1_score(y_true, y_pred, average=average))
    expected = stats.bootstrap(
        [rows], compute_f1, n_resamples=3_000, vectorized=False, random_state=0
    ).confidence_interval
    values = intervals.estimate_metrics(pairs)
    assert (values[f"{average}_f1_low"], values[f"{average}_f1_high"]) == pytest.approx(tuple(expected), abs=0.003)


@pytest.mark.parametrize(("win_count", "loss_count", "tie_count"), [(150, 86, 1_364), (2, 12, 36), (5, 0, 20)])
def test_the_accuracy_difference_has_mcnemars_test_and_the_score_interval(win_count, loss_count, tie_count):
    values = intervals.estimate_comparison(
        +Counter({(A, B, A): win_count, (A, A, B): loss_count, (B, B, B): tie_count})
    )
    assert values["accuracy_p_value"] == pytest.approx(stats.chisquare([win_count, loss_count]).pvalue)
    counts = np.array([win_count, loss_count, tie_count])
    for bound in (values["accuracy_difference_low"], values["accuracy_difference_high"]):
        # At a bound, Pearson's test of the best multinomial with that difference has a p-value of 0.05.
        def get_rates(loss_rate, bound=bound):
            return np.array([loss_rate + bound, loss_rate, 1 - 2 * loss_rate - bound])

        fit = optimize.minimize_scalar(
            lambda loss_rate, get_rates=get_rates: -counts @ np.log(get_rates(loss_rate)),
            bounds=(max(0, -bound), (1 - bound) / 2),
            options={"xatol": 1e-10},
        )
        assert stats.chisquare(counts, counts.sum() * get_rates(fit.x), ddof=1).pvalue == pytest.approx(0.05, abs=1e-5)


def make_single_label_population(class_count, skew):
    """Return the label sets, their probabilities, and the probabilities of a model's predictions for each."""
    priors = 1 / np.arange(1, class_count + 1) ** skew
    recalls = np.linspace(0.9, 0.65, class_count)
    errors = priors * (1 - np.eye(class_count))
    confusion = errors / errors.sum(axis=1, keepdims=True) * (1 - recalls[:, np.newaxis]) + np.diag(recalls)
    return [(f"c{index}",) for index in range(class_count)], priors / priors.sum(), confusion


def make_multi_label_population():
    rates = np.array([0.5, 0.25, 0.1])
    masks = np.array(list(itertools.product([False, True], repeat=3)))[1:]
    priors = np.where(masks, rates, 1 - rates).prod(axis=1)
    prediction_rates = np.where(masks, 0.85, 0.15 * rates)[:, np.newaxis]
    confusion = np.where(masks, prediction_rates, 1 - prediction_rates).prod(axis=2)
    label_sets = [tuple(itertools.compress("abc", mask)) for mask in masks]
    return label_sets, priors / priors.sum(), confusion / confusion.sum(axis=1, keepdims=True)


POPULATIONS = {
    "small": (make_single_label_population(3, 0), 60),
    "skewed": (make_single_label_population(6, 1.5), 200),
    "large": (make_single_label_population(4, 2), 20_000),
    "multi-label": (make_multi_label_population(), 300),
}


def iter_samples(label_sets, probabilities, document_count, trial_count):
    keys = list(itertools.product(label_sets, repeat=probabilities.ndim))
    for counts in np.random.default_rng(0).multinomial(document_count, probabilities.ravel(), trial_count).tolist():
        yield +Counter(dict(zip(keys, counts, strict=True)))


# The smallest class has two test documents on average, so its F1 is often 0 or 1.
RARE_CLASS_POPULATION = (make_single_label_population(6, 2), 100)


@pytest.mark.parametrize("population", [*POPULATIONS.values(), RARE_CLASS_POPULATION], ids=[*POPULATIONS, "rare"])
def test_intervals_cover_the_true_value(population):
    (label_sets, priors, confusion), document_count = population
    joint = priors[:, np.newaxis] * confusion
    expected_pairs = Counter(dict(zip(itertools.product(label_sets, repeat=2), joint.ravel(), strict=True)))
    estimates = list(map(intervals.estimate_metrics, iter_samples(label_sets, joint, document_count, 1_500)))
    for metric, expected in compute_classification_metrics(expected_pairs).items():
        coverage = np.mean([values[f"{metric}_low"] <= expected <= values[f"{metric}_high"] for values in estimates])
        assert 0.93 <= coverage <= 0.97, metric


@pytest.mark.parametrize("name", POPULATIONS)
def test_equally_good_models_rarely_differ_and_intervals_agree_with_p_values(name):
    (label_sets, priors, confusion), document_count = POPULATIONS[name]
    # The candidate repeats half of the baseline's predictions, and draws the others from the same distribution.
    candidate = (np.eye(len(priors)) + confusion[:, np.newaxis]) / 2
    joint = (priors[:, np.newaxis] * confusion)[:, :, np.newaxis] * candidate
    results = list(map(intervals.estimate_comparison, iter_samples(label_sets, joint, document_count, 400)))
    for metric in intervals.METRICS:
        is_significant = [values[f"{metric}_p_value"] < 0.05 for values in results]
        assert 0.01 < np.mean(is_significant) <= 0.08, metric
        products = [values[f"{metric}_difference_low"] * values[f"{metric}_difference_high"] for values in results]
        assert [product > 0 for product in products] == is_significant


def test_a_few_multi_label_documents_can_show_a_difference():
    triples = Counter({(A + B, A + B, A + B): 42, (A + B, A, A + B): 8})
    assert intervals.estimate_comparison(triples)["micro_f1_p_value"] < 0.01


def test_every_reported_metric_has_its_interval(review_table):
    model = fs_spark.train(review_table[:300], k=500)
    for run in (model, fs_spark.predict(review_table, model=model)):
        findings = run.manifest["findings"]
        values = run.metrics
        correct_count = sum(row["right"] for row in findings["per_class"].values())
        low, high = compute_scipy_wilson(correct_count, 300)
        assert (values["accuracy_low"], values["accuracy_high"]) == pytest.approx((low, high))
        assert f"accuracy {values['accuracy']:.1%} [{100 * low:.1f}, {100 * high:.1f}]" in repr(run)
        row = findings["per_class"]["neg"]
        assert f"{row['f1']:.1%} [{100 * row['f1_low']:.1f}, {100 * row['f1_high']:.1f}]" in repr(run)


def test_one_stray_label_does_not_hide_a_difference():
    pos, neg = ("pos",), ("neg",)
    triples = Counter({(pos, pos, pos): 600, (neg, neg, neg): 600, (pos, pos, neg): 150, (pos, neg, pos): 50})
    triples[("neutral",), pos, pos] = 1
    values = intervals.estimate_comparison(triples)
    assert values["macro_f1_difference_high"] < 0
    assert values["macro_f1_low"] > values["macro_f1"] - 0.05
