import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics as oracle
from sklearn.preprocessing import MultiLabelBinarizer

from fs_spark.documents.labels import Labels
from fs_spark.models import metrics


def count_label_pairs(y_true, y_pred):
    return metrics.count_predictions(
        *(
            Labels(np.arange(len(label_sets), dtype=np.uint32), [tuple(sorted(labels)) for labels in label_sets])
            for label_sets in (y_true, y_pred)
        )
    )


@pytest.mark.filterwarnings("ignore::UserWarning")
@given(st.lists(st.tuples(st.sampled_from("012"), st.sampled_from("0123")), min_size=1))
def test_metrics_equal_scikit_learn(pairs):
    y_true, y_pred = zip(*pairs, strict=True)
    expected_f1 = {f"{average}_f1": oracle.f1_score(y_true, y_pred, average=average) for average in ("macro", "micro")}
    assert metrics.compute_classification_metrics(count_label_pairs(y_true, y_pred)) == pytest.approx(
        {"accuracy": oracle.accuracy_score(y_true, y_pred), **expected_f1}
    )
    assert metrics.compute_macro_f1(np.array(y_true, int), np.array(y_pred, int)) == pytest.approx(
        expected_f1["macro_f1"]
    )
    assert metrics.compute_clustering_metrics(count_label_pairs(y_true, y_pred))["nmi"] == pytest.approx(
        oracle.normalized_mutual_info_score(y_true, y_pred), abs=1e-9
    )
    assert (
        metrics.compute_confusion_matrix(count_label_pairs(y_true, y_pred))["counts"]
        == oracle.confusion_matrix(y_true, y_pred).tolist()
    )


def test_multi_label_metrics_equal_scikit_learn():
    y_true = ["ab", "a", "c", "bc"]
    y_pred = ["a", "a", "bc", "bc"]
    indicators = [MultiLabelBinarizer(classes=list("abc")).fit_transform(label_sets) for label_sets in (y_true, y_pred)]
    expected = {"accuracy": 0.5} | {
        f"{average}_f1": oracle.f1_score(*indicators, average=average) for average in ("macro", "micro")
    }
    assert metrics.compute_classification_metrics(count_label_pairs(y_true, y_pred)) == pytest.approx(expected)


def test_purity_matches_the_example_in_manning_raghavan_and_schuetze():
    actual = metrics.compute_clustering_metrics(
        count_label_pairs("xxxxxo" + "xooood" + "xxddd", "1" * 6 + "2" * 6 + "3" * 5)
    )
    assert (actual["purity"], actual["f_measure"]) == pytest.approx((12 / 17, 0.706901), abs=1e-6)
