"""The table `summary` of evaluate: intervals, paired tests, stability and the recommendation."""

import itertools
import math
from collections import Counter

import numpy as np
import pytest
from scipy import stats
from sklearn.metrics import f1_score

import fs_spark
from fs_spark.documents.stats import CorpusStats
from fs_spark.report.model_sections import build_model_context
from fs_spark.training.grid_results import Candidate, Evaluation, FoldResult, compute_stability

SMALL, LARGE = (Candidate("chi", k, "ltc", "svm") for k in (10, 100))


@pytest.fixture(scope="module")
def study(review_table):
    return fs_spark.evaluate(review_table, method="chi,df", k="3,300,1000", recipe=False)


def test_the_best_setting_has_no_difference(study):
    summary = study.to_pandas("summary")
    best = summary["macro_f1"].idxmax()
    assert (len(summary), summary["p_value"][best], summary["difference"][best]) == (7, 1, 0)


def test_p_values_are_those_of_a_corrected_t_test_on_jackknife_pseudo_values():
    evaluation = simulate_evaluation(np.random.default_rng(0), 400, 5, (0.4, 0.6))

    def compute_pseudo_values(candidate):
        keys = [key for row in evaluation.results if row.candidate == candidate for key in row.bucket_counts.elements()]
        y_true, y_pred, buckets = np.array(keys).astype(int)[:, :, 0].T
        scores = [f1_score(y_true[buckets != index], y_pred[buckets != index], average="macro") for index in range(21)]
        return 20 * scores[20] - 19 * np.array(scores[:20])

    t = stats.ttest_rel(*map(compute_pseudo_values, (SMALL, LARGE))).statistic * math.sqrt((1 / 5) / (1 / 5 + 1 / 4))
    assert evaluation.p_values[SMALL] == pytest.approx(2 * stats.t.sf(abs(t), 19))


def test_the_smallest_setting_that_is_not_significantly_worse_is_recommended(study):
    rows = study.summary.to_pylist()
    (recommended,) = (row for row in rows if row["recommended"])
    assert recommended == study.manifest["findings"]["recommended"]
    assert (recommended["k"], recommended["difference"] < -0.002, recommended["p_value"] >= 0.05) == (300, True, True)
    assert all(row["p_value"] < 0.05 for row in rows if row["k"] == 3)
    for name in ("macro_f1_low", "accuracy_high"):
        assert recommended[name] == study.metrics[name]
    for row in [*rows, *study.results.to_pylist()]:
        assert row["macro_f1_low"] < row["macro_f1"] < row["macro_f1_high"]


def test_stability_is_the_mean_jaccard_index_of_the_folds_terms(study):
    term_sets = [np.array(terms, np.uint64) for terms in ([1, 2, 3], [2, 3, 4], [1, 2, 3])]
    assert compute_stability(term_sets) == pytest.approx((2 / 4 + 1 + 2 / 4) / 3)
    stability = {(row["method"], row["k"]): row["stability"] for row in study.summary.to_pylist()}
    assert stability["all", None] is None
    assert 0.2 < stability["chi", 300] < stability["df", 300] < 1


@pytest.mark.parametrize("options", [{"split_col": "split"}, {"folds": 2}])
def test_one_split_or_two_folds_can_detect_a_worse_setting(options, topics):
    run = fs_spark.evaluate(topics, method="chi", k="3,40", cost="0.5,2", recipe=False, **options)
    rows = run.summary.to_pylist()
    assert {(row["k"], row["cost"]) for row in rows} == set(itertools.product([None, 3, 40], [0.5, 2]))
    assert all((row["p_value"] < 0.05) == (row["k"] == 3) for row in rows)
    assert all(row["stability"] is None for row in rows) == ("split_col" in options)
    assert "--cost" in run.manifest["findings"]["facts"]["to train it"]


def test_if_all_terms_are_significantly_better_the_best_selection_is_recommended(topics):
    findings = fs_spark.evaluate(topics, method="chi", k="2,5", recipe=False).manifest["findings"]
    assert (findings["recommended"]["k"], "try a larger -k" in findings["facts"]["recommended"]) == (5, True)


def simulate_evaluation(rng, document_count, fold_count, shifts=(0.5, 0.5)):
    """Test two nearest-centroid classifiers, each on its own features. With equal `shifts` they are equally good."""
    labels = (rng.random(document_count) < 0.3).astype(int)
    folds = np.arange(document_count) % max(fold_count, 2)
    buckets = rng.integers(20, size=document_count)
    results = []
    for candidate, shift in zip((SMALL, LARGE), shifts, strict=True):
        features = rng.normal(size=(document_count, 10)) + shift * labels[:, np.newaxis]
        for fold in range(fold_count):
            centroids = np.array([features[(folds != fold) & (labels == label)].mean(axis=0) for label in (0, 1)])
            predictions = ((features[:, np.newaxis] - centroids) ** 2).sum(axis=2).argmin(axis=1)
            rows = np.column_stack([labels, predictions, buckets])[folds == fold].tolist()
            counts = Counter(tuple((str(value),) for value in row) for row in rows)
            results.append(FoldResult(candidate, fold, 10, counts, None))
    return Evaluation(CorpusStats(document_count), results)


@pytest.mark.parametrize("fold_count", [1, 2, 5])
def test_equally_good_settings_rarely_differ_and_a_worse_one_usually_does(fold_count):
    rng = np.random.default_rng(0)
    p_values = [min(simulate_evaluation(rng, 400, fold_count).p_values.values()) for _ in range(250)]
    assert np.mean(np.array(p_values) < 0.05) <= 0.08
    recommended = [simulate_evaluation(rng, 400, fold_count, (0.2, 0.7)).recommended for _ in range(20)]
    assert recommended.count(LARGE) >= 17


def test_a_method_has_the_same_color_in_both_charts(study):
    context = build_model_context(study.manifest, lambda name: getattr(study, name))
    colors = {name.partition(",")[0]: color for name, color in context["comparison_figure"].legend.items()}
    assert context["stability_figure"].legend == {method: colors[method] for method in ("chi", "df")}
