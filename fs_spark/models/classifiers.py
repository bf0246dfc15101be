"""The classifier registry, and the options for training."""

import contextlib
import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

from fs_spark.documents.cells import format_cell, normalize_cell
from fs_spark.models import linear, nonlinear, textcnn
from fs_spark.models.objective import LOGISTIC, SQUARED_HINGE
from fs_spark.models.training_data import Classifier
from fs_spark.utils.options import (
    Options,
    choice_parser,
    describe_methods,
    float_parser,
    int_parser,
    option,
    parse_bool,
    parse_name,
)

_COST_OPTIONS = ("cost", "class_weight", "weight_col")
_make_linear = functools.partial(
    Classifier,
    decision_function=linear.compute_class_scores,
    weighting="nb-idf",
    options=_COST_OPTIONS,
    handles_many_features=True,
)
_make_svm = functools.partial(_make_linear, default_cost=linear.compute_default_cost)

CLASSIFIERS = {
    "svm": _make_svm(
        "a one-vs-rest linear support vector machine", fit=linear.fit_linear_svm, loss=SQUARED_HINGE, multi_label=True
    ),
    "fuzzy-svm": _make_svm(
        "a linear SVM, down-weighting documents far from their class centroid",
        fit=linear.fit_fuzzy_svm,
        is_specialized=True,
    ),
    "logistic": _make_linear(
        "one-vs-rest logistic regression",
        fit=linear.fit_logistic,
        loss=LOGISTIC,
        multi_label=True,
        default_cost=lambda document_count: 20 * linear.compute_default_cost(document_count),
    ),
    "nb": Classifier(
        "multinomial naive Bayes with add-one smoothing",
        linear.compute_pooled_scores,
        fit_from_sums=linear.fit_naive_bayes,
        weighting="tf",
        scores_are_log_likelihoods=True,
        accepts_negatives=False,
        handles_many_features=True,
    ),
    "centroid": Classifier(
        "the class whose mean vector has the highest cosine",
        linear.compute_pooled_scores,
        fit_from_sums=linear.fit_centroids,
        options=("weight_col",),
        handles_many_features=True,
    ),
    "knn": Classifier(
        "a cosine-weighted vote of the k nearest neighbours; k is chosen by validation",
        nonlinear.compute_knn_scores,
        nonlinear.fit_knn,
        options=("class_weight",),
        max_documents=20_000,
    ),
    "tree": Classifier(
        "a decision tree, by information gain",
        nonlinear.compute_tree_scores,
        nonlinear.fit_tree,
        max_documents=50_000,
        is_specialized=True,
    ),
    "mlp": Classifier(
        "a multilayer perceptron with one 100-unit hidden layer",
        nonlinear.compute_mlp_scores,
        nonlinear.fit_mlp,
        max_documents=50_000,
        is_specialized=True,
    ),
    "rbf": Classifier(
        "ridge regression on the RBF similarities to 200 k-means centres",
        nonlinear.compute_rbf_scores,
        nonlinear.fit_rbf,
        options=_COST_OPTIONS,
        max_documents=20_000,
        is_specialized=True,
    ),
    "textcnn": Classifier(
        f"a convolutional network over each document's first {textcnn.MAX_TERMS} selected terms",
        textcnn.compute_textcnn_scores,
        textcnn.fit_textcnn,
        options=("class_weight", "channels", "word_vectors"),
        max_documents=50_000,
        needs_sequences=True,
        prediction_packages=("torch",),
    ),
}
CLASSIFIER_HELP = describe_methods(CLASSIFIERS)
COST_HELP = "C: higher fits more closely (default: from 1 down to 0.2 as the corpus grows; 20 times that for logistic)"
parse_cost = float_parser(0, 1e9)  # A larger C overflows the solver's float32 products.


def _parse_precision(value: str | tuple[Any, float] | Mapping[Any, float]) -> tuple[str, float]:
    if isinstance(value, Mapping) and len(value) == 1:
        value = next(iter(value.items()))
    parts = value if isinstance(value, list | tuple) else str(value).rsplit("=", 1)
    with contextlib.suppress(ValueError):
        label, min_precision = parts
        return normalize_cell(format_cell(label)), float_parser(0, 1)(min_precision)
    raise ValueError("one class and a number above 0 and at most 1, such as neg=0.9")


@dataclasses.dataclass(frozen=True)
class CommonTrainingOptions(Options):
    """The training options that take one value in evaluate too."""

    title = "training"

    class_weight: str = option(
        "none", "none, or balanced to give every class equal weight", choice_parser(["none", "balanced"]), "HOW"
    )
    weight_col: str | None = option(None, "a column of sample weights for the classifier", parse_name, "COL")
    channels: int = option(1, "for textcnn: 2 adds a frozen Word2Vec embedding", int_parser(1, 2), "N")

    def with_cost(self, cost: float | None) -> "TrainingOptions":
        return TrainingOptions(self.class_weight, self.weight_col, self.channels, cost)


@dataclasses.dataclass(frozen=True)
class TrainingOptions(CommonTrainingOptions):
    cost: float | None = option(None, COST_HELP, parse_cost, "X")


@dataclasses.dataclass(frozen=True)
class ClassifierOptions(Options):
    title = "classifier"

    classifier: str = option("svm", CLASSIFIER_HELP, choice_parser(CLASSIFIERS), "NAME")
    distributed: bool = option(
        False, "fit svm or logistic with the distributed solver even if the data fits on the driver", parse_bool
    )
    precision: tuple[str, float] | None = option(
        None, "set this class's threshold to reach this precision, such as neg=0.9", _parse_precision, "CLASS=X"
    )
