"""Peer jobs implemented with Spark MLlib and rjieba. The third argument is the job name."""

import sys
from typing import Any

import numpy as np
from common import get_path_arguments
from pyspark.ml import Pipeline, PipelineModel
from pyspark.ml.classification import LinearSVC, OneVsRest
from pyspark.ml.clustering import KMeans
from pyspark.ml.evaluation import MulticlassClassificationEvaluator
from pyspark.ml.feature import IDF, CountVectorizer, Normalizer, StringIndexer, UnivariateFeatureSelector
from pyspark.ml.stat import ChiSquareTest
from pyspark.ml.tuning import CrossValidator, ParamGridBuilder
from pyspark.sql import functions as f
from spark_common import get_session, tokenize_corpus

corpus, output_path = get_path_arguments()


def build_selection_stages(k: int) -> list[Any]:
    selector = UnivariateFeatureSelector(featuresCol="counts", labelCol="class", outputCol="selected")
    return [
        StringIndexer(inputCol="label", outputCol="class"),
        CountVectorizer(inputCol="words", outputCol="counts", minDF=2, binary=True),
        selector.setFeatureType("categorical").setLabelType("categorical").setSelectionThreshold(k),
    ]


def build_weighting_stages(input_column: str) -> list[Any]:
    return [IDF(inputCol=input_column, outputCol="weighted"), Normalizer(inputCol="weighted", outputCol="features")]


def compute_unit_vectors(vocabulary_size: int) -> Any:
    documents = tokenize_corpus(corpus).cache()
    count_vectorizer = CountVectorizer(inputCol="words", outputCol="counts", minDF=2, vocabSize=vocabulary_size)
    model = Pipeline(stages=[count_vectorizer, *build_weighting_stages("counts")]).fit(documents)
    return model.transform(documents).select("features").cache()


def run_select() -> None:
    documents = tokenize_corpus(corpus, distinct=True).cache()
    Pipeline(stages=build_selection_stages(1_000)).fit(documents)


def run_ranking() -> None:
    """Print how many of the 100 terms with the highest chi-square statistic the selector returns."""
    documents = tokenize_corpus(corpus, distinct=True).cache()
    model: Any = Pipeline(stages=build_selection_stages(100)).fit(documents)
    test_results: Any = ChiSquareTest.test(model.transform(documents), "counts", "class").first()
    common_indices = set(np.argsort(-test_results.statistics.toArray())[:100]) & set(model.stages[2].selectedFeatures)
    print(
        f"result: p = 0 for {np.sum(test_results.pValues.toArray() == 0):,} terms; "
        f"it returns {len(common_indices)} of its statistic's top 100"
    )


def run_vectorize() -> None:
    documents = tokenize_corpus(corpus).cache()
    model = Pipeline(stages=[*build_selection_stages(1_000), *build_weighting_stages("selected")]).fit(documents)
    model.transform(documents).select("label", "features").write.parquet(str(output_path))


def build_classifier_pipeline(k: int, class_count: int) -> Pipeline:
    svm = LinearSVC(regParam=1e-5, standardization=False, labelCol="class")
    final_stage = svm if class_count == 2 else OneVsRest(classifier=svm, labelCol="class")
    return Pipeline(stages=[*build_selection_stages(k), *build_weighting_stages("selected"), final_stage])


def count_classes() -> int:
    return get_session().read.parquet(str(corpus)).select("label").distinct().count()


def run_train() -> None:
    build_classifier_pipeline(10_000, count_classes()).fit(tokenize_corpus(corpus).cache()).save(str(output_path))


def run_predict() -> None:
    documents = tokenize_corpus(corpus)
    model: Any = PipelineModel.load(sys.argv[4])
    class_names = f.array(*map(f.lit, model.stages[0].labels))
    prediction = class_names[f.col("prediction").cast("int")].alias("prediction")
    model.transform(documents).select(prediction, "label").write.parquet(str(output_path))


def run_evaluate() -> None:
    """Cross-validate one selection method; fs-spark compares four."""
    pipeline = build_classifier_pipeline(100, count_classes())
    selector: Any = pipeline.getStages()[2]
    grid = ParamGridBuilder().addGrid(selector.selectionThreshold, [100, 300, 1_000, 3_000, 10_000]).build()
    evaluator = MulticlassClassificationEvaluator(labelCol="class")
    CrossValidator(estimator=pipeline, estimatorParamMaps=grid, evaluator=evaluator, numFolds=5).fit(
        tokenize_corpus(corpus)
    )


def run_cluster() -> None:
    vectors = compute_unit_vectors(100_000)
    KMeans(k=9, maxIter=50, seed=0).fit(vectors).transform(vectors).select("prediction").write.parquet(str(output_path))


def run_lsa() -> None:
    from pyspark.mllib.linalg.distributed import RowMatrix
    from pyspark.mllib.util import MLUtils

    left_singular_vectors: Any = (
        RowMatrix(MLUtils.convertVectorColumnsFromML(compute_unit_vectors(20_000))).computeSVD(100, computeU=True).U
    )
    left_singular_vectors.rows.map(lambda row: (row,)).toDF().write.parquet(str(output_path))


JOBS = {
    "select": run_select,
    "ranking": run_ranking,
    "vectorize": run_vectorize,
    "train": run_train,
    "predict": run_predict,
    "evaluate": run_evaluate,
    "cluster": run_cluster,
    "lsa": run_lsa,
}

get_session()
JOBS[sys.argv[3]]()
