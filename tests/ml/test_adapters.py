import pickle

import numpy as np
import pytest
from scipy.stats import chi2_contingency
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.feature_selection import SelectKBest, f_classif
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC
from sklearn.utils.estimator_checks import check_estimator

import fs_spark
from fs_spark.ml.sklearn import TermSelector, TextClassifier
from tests.support import get_default_jieba


def test_the_transformer_works_in_a_grid_search(topics):
    frame = topics.to_pandas()
    search = GridSearchCV(
        make_pipeline(TermSelector(), LinearSVC()),
        {"termselector__k": [2, 40], "termselector__weighting": ["ltc", "nb"]},
        cv=2,
    )
    selector = search.fit(frame["text"], frame["label"]).best_estimator_[0]
    assert (selector.k, search.best_score_ > 0.95) == (40, True)
    assert selector.get_feature_names_out().tolist() == fs_spark.select(topics, k=40).terms()
    assert (
        pickle.loads(pickle.dumps(selector)).transform(frame["text"]) != selector.transform(frame["text"].tolist())
    ).nnz == 0


def test_the_transformer_needs_no_labels_for_df():
    assert TermSelector("df", weighting="tf").fit_transform(["a b a", None, "a"]).toarray().tolist() == [[2], [0], [1]]


def test_the_estimator_works_in_a_cross_validator_and_round_trips(topics, spark, tmp_path):
    from pyspark.ml import Pipeline, PipelineModel
    from pyspark.ml.classification import NaiveBayes
    from pyspark.ml.evaluation import MulticlassClassificationEvaluator
    from pyspark.ml.tuning import CrossValidator, ParamGridBuilder

    from fs_spark.ml.spark import TermSelector

    frame = spark.createDataFrame(
        [(float("abc".index(row["label"])), row["text"]) for row in topics.to_pylist()], "label double, text string"
    )
    selector = TermSelector(options={"ngrams": "1-2"})
    pipeline = Pipeline(stages=[selector, NaiveBayes()])
    grid = ParamGridBuilder().addGrid(selector.k, [2, 40]).build()
    best_model = (
        CrossValidator(
            estimator=pipeline, estimatorParamMaps=grid, evaluator=MulticlassClassificationEvaluator(), numFolds=2
        )
        .fit(frame)
        .bestModel
    )
    best_model.save(str(tmp_path / "model"))
    selector.save(str(tmp_path / "estimator"))

    loaded = PipelineModel.load(str(tmp_path / "model"))
    expected = fs_spark.vectorize(topics, k=40, ngrams="1-2")
    assert loaded.stages[0].vocabulary == expected.terms()
    assert np.array([row.features.toArray() for row in loaded.transform(frame).collect()]) == pytest.approx(
        expected.to_scipy().toarray()
    )
    assert TermSelector.load(str(tmp_path / "estimator")).getOrDefault("options") == {"ngrams": "1-2"}


def test_cut_works_as_a_column_function(reviews, spark):
    from fs_spark.ml.spark import cut

    texts = [text for _, text in reviews[:50]]
    frame = spark.createDataFrame([(text,) for text in [*texts, None]], "text string")
    assert [row[0] for row in frame.select(cut("text", raw=True)).collect()] == [
        *map(get_default_jieba().lcut, texts),
        [],
    ]


def test_fitting_writes_nothing(review_table, monkeypatch):
    monkeypatch.setattr("fs_spark.storage.local.LocalPath.write", None)
    monkeypatch.setattr("tempfile.mkdtemp", None)
    assert len(TermSelector(k=5).fit(review_table["text"], review_table["label"]).get_feature_names_out()) == 5


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.parametrize("estimator", [TermSelector(), TextClassifier()])
def test_scikit_learn_estimator_checks_pass(estimator):
    from sklearn.utils import estimator_checks as checks

    check_estimator(estimator)  # Skips the checks that need numeric input. The checks below need no data.
    for name in (
        "parameters_default_constructible",
        "no_attributes_set_in_init",
        "get_params_invariance",
        "set_params",
    ):
        getattr(checks, f"check_{name}")(type(estimator).__name__, estimator)
    for name in ("estimator_repr", "mixin_order", "valid_tag_types", "do_not_raise_errors_in_init_or_set_params"):
        getattr(checks, f"check_{name}")(type(estimator).__name__, estimator)


def test_the_classifier_equals_the_default_pipeline_and_pickles_only_serialized_state(review_table):
    texts = review_table["text"].to_pylist()
    y = np.array(review_table["label"]) == "pos"
    pickled = pickle.dumps(TextClassifier().fit(iter(texts[:400]), y[:400]))
    model = fs_spark.train(review_table[:400])
    fitted = pickle.loads(pickled)
    assert (pickled.count(b"fs_spark"), fitted.predict(texts).dtype) == (1, bool)
    assert fitted.predict_proba(texts) == pytest.approx(model.predict_proba(texts))
    assert ((fitted.decision_function(texts) > 0) == fitted.predict(texts)).all()


def test_rows_with_no_label_in_an_indicator_matrix_count_as_negatives():
    texts = ["x", "y", "x y", "z"] * 9
    y = np.array([[1, 0], [0, 1], [1, 1], [0, 0]] * 9)
    assert TextClassifier().fit(texts, y).predict(texts).tolist() == y.tolist()
    # Label pairs such as (0, 2) could be misread as ranges.
    two_label_indicators = np.array([[1, 0, 1, 0], [0, 1, 1, 0], [1, 0, 0, 1], [0, 1, 0, 1]] * 9)
    assert TextClassifier().fit(texts, two_label_indicators).predict(texts).tolist() == two_label_indicators.tolist()
    assert set(
        TermSelector("ig").fit(texts, np.array([[1, 0], [0, 1], [1, 0], [0, 0]] * 9)).features_["top_label"].to_pylist()
    ) == {"0", "1"}
    selector = TermSelector().fit(texts, y)
    assert (selector.features_["documents"][0].as_py(), selector.scores_.tolist()) == (36, [36, 36, 12])


def test_the_transformer_accepts_a_generator_and_rejects_a_duplicate_option(topics, monkeypatch):
    monkeypatch.setenv("PYSPARK_GATEWAY_PORT", "1")  # Python workers inherit this under spark-submit.
    texts = topics["text"].to_pylist()
    labels = topics["label"].to_pylist()
    assert TermSelector(options={"k": 5}).fit_transform(iter(texts), labels).shape == (360, 5)
    with pytest.raises(fs_spark.UserError, match="Give it once"):
        TermSelector(k=3, options={"k": 5}).fit(texts, labels)


def test_score_accepts_a_matrix_and_works_with_select_k_best(topics):
    counts = CountVectorizer().fit_transform(topics["text"].to_pylist())
    y = np.array(topics["label"])
    assert fs_spark.score(counts, y, "anova") == pytest.approx(f_classif(counts, y)[0])
    is_present = counts[:, 0].toarray().ravel() > 0
    contingency_tables = (
        [
            [np.sum((is_present == term_value) & ((y == label) == class_value)) for term_value in (0, 1)]
            for class_value in (0, 1)
        ]
        for label in "abc"
    )
    expected = max(chi2_contingency(table, correction=False).statistic for table in contingency_tables)
    assert SelectKBest(fs_spark.score, k=5).fit(counts / 3, y).scores_[0] == pytest.approx(expected)
    with pytest.raises(fs_spark.UserError, match="whole counts"):
        fs_spark.score(counts / 3, y, "anova")


def test_the_spark_classifier_has_setters_accepts_dotted_names_and_round_trips(topics, spark, tmp_path):
    from pyspark.ml import Pipeline, PipelineModel
    from pyspark.ml.evaluation import BinaryClassificationEvaluator

    from fs_spark.ml import spark as stages

    rows = [(float(row["label"] == "a"), row["text"], row["split"]) for row in topics.to_pylist()]
    spark.createDataFrame(rows, ["label", "a.b", "split"]).write.partitionBy("split").parquet(str(tmp_path / "rows"))
    frame = spark.read.parquet(str(tmp_path / "rows"))
    classifier = stages.TextClassifier().setInputCol("a.b").setK(90)
    Pipeline(stages=[stages.TermSelector(inputCol="a.b", k=9), classifier]).fit(frame).save(str(tmp_path / "model"))
    test_predictions = PipelineModel.load(str(tmp_path / "model")).transform(frame).where("split = 'test'")
    assert "PartitionFilters: [isnotnull(split" in test_predictions._jdf.queryExecution().executedPlan().toString()
    assert (classifier.getK(), BinaryClassificationEvaluator().evaluate(test_predictions) > 0.95) == (90, True)
    first_row = test_predictions.first()
    model = fs_spark.train({"label": [row[0] for row in rows], "text": topics["text"]}, k=90)
    assert (first_row.prediction, first_row.features.size) == (model.predict([first_row["a.b"]])[0], 9)
    assert first_row.probability.toArray() == pytest.approx(model.predict_proba([first_row["a.b"]])[0])


def test_the_spark_classifier_indexes_its_vectors_by_label(topics, spark):
    from pyspark.ml.evaluation import BinaryClassificationEvaluator, MulticlassClassificationEvaluator
    from sklearn.metrics import log_loss

    from fs_spark.ml.spark import TextClassifier

    texts = topics["text"].to_pylist()
    labels = [1 + (label == "a") for label in topics["label"].to_pylist()]
    frame = spark.createDataFrame(list(zip(labels, texts, strict=True)), "label int, text string").coalesce(1)
    model = TextClassifier(k=20).fit(frame)
    predictions = model.transform(frame)
    expected = log_loss(labels, fs_spark.train({"label": labels, "text": texts}, k=20).predict_proba(texts))
    assert model.classes == [0, 1, 2]
    assert MulticlassClassificationEvaluator(metricName="logLoss").evaluate(predictions) == pytest.approx(expected)
    with pytest.raises(Exception, match="length=2"):  # It would count both labels as positive.
        BinaryClassificationEvaluator().evaluate(predictions)
    assert model.setIndexByLabel(False).classes == [1, 2]
