"""Nonlinear classifiers. They are fitted on a sample, mostly by scikit-learn, and stored as plain arrays."""

import contextlib
import dataclasses
import threading
import warnings
from collections.abc import Iterator

import numpy as np

from fs_spark.counting.document_block import DocumentBlock
from fs_spark.models.linear import compute_pooled_scores
from fs_spark.models.training_data import TrainingData
from fs_spark.scores.arithmetic import safe_divide
from fs_spark.utils import thresholds
from fs_spark.utils.arrays import I64, FloatArray
from fs_spark.vectorization.matrices import SparseMatrix, Vectors, compute_sq_distances, make_csr
from fs_spark.vectorization.training_set import Parameters

_K_CANDIDATES = (1, 3, 5, 9, 15, 25, 45)
_VALIDATION_SIZE = 2_000
_RBF_CENTER_COUNT = 200
_WARNING_FILTER_LOCK = threading.Lock()  # The filters are global, and `train` fits models in two threads.


def fit_knn(data: TrainingData) -> Parameters:
    """Store the documents, and choose k by leave-one-out validation on the first _VALIDATION_SIZE."""
    rows = _to_unit_rows(data.vectors)
    classes = data.classes
    parameters = {"values": rows.data, "columns": rows.indices, "offsets": rows.indptr}
    parameters |= {"classes": classes, "weights": data.class_weights}
    if len(classes) == 1:
        return parameters | {"neighbours": np.array(1)}
    candidates = [k for k in _K_CANDIDATES if k < len(classes)]
    batches = _iter_neighbors(rows[:_VALIDATION_SIZE], rows, candidates[-1], exclude_self=True)
    neighbors, cosines = map(np.concatenate, zip(*batches, strict=True))

    def count_correct(k: int) -> int:
        predicted = _compute_votes(parameters, neighbors[:, :k], cosines[:, :k]).argmax(axis=1)
        return int(np.count_nonzero(predicted == classes[: len(neighbors)]))

    return parameters | {"neighbours": np.array(max(candidates, key=count_correct))}


def compute_knn_scores(parameters: Parameters, vectors: Vectors, _: DocumentBlock | None) -> FloatArray:
    rows = make_csr(parameters["offsets"], parameters["columns"], parameters["values"], vectors.local.shape[1])
    batches = _iter_neighbors(_to_unit_rows(vectors), rows, int(parameters["neighbours"]))
    votes = [_compute_votes(parameters, neighbors, cosines) for neighbors, cosines in batches]
    return np.concatenate([np.zeros((0, len(parameters["weights"]))), *votes])


def _to_unit_rows(vectors: Vectors) -> SparseMatrix:
    return dataclasses.replace(vectors, cosine=True).to_matrix()


def _iter_neighbors(
    queries: SparseMatrix, rows: SparseMatrix, k: int, exclude_self: bool = False
) -> Iterator[tuple[I64, FloatArray]]:
    batch_size = max(1, thresholds.MAX_KNN_CELLS_PER_BATCH // rows.shape[0])
    transposed = rows.T.tocsr()
    for start in range(0, queries.shape[0], batch_size):
        cosines = (queries[start : start + batch_size] @ transposed).toarray()
        if exclude_self:
            cosines[np.arange(len(cosines)), start + np.arange(len(cosines))] = -np.inf
        neighbors = np.argpartition(-cosines, k - 1, axis=1)[:, :k]
        order = np.argsort(-np.take_along_axis(cosines, neighbors, 1), axis=1, kind="stable")
        neighbors = np.take_along_axis(neighbors, order, 1)
        yield neighbors, np.take_along_axis(cosines, neighbors, 1)


def _compute_votes(parameters: Parameters, neighbors: I64, cosines: FloatArray) -> FloatArray:
    votes = np.zeros((len(neighbors), len(parameters["weights"])))
    np.add.at(votes, (np.arange(len(votes))[:, np.newaxis], parameters["classes"][neighbors]), np.maximum(cosines, 0))
    votes *= parameters["weights"]
    return safe_divide(votes, votes.sum(axis=1, keepdims=True))


def fit_tree(data: TrainingData) -> Parameters:
    from sklearn.tree import DecisionTreeClassifier

    estimator = DecisionTreeClassifier(criterion="entropy", min_samples_leaf=2, random_state=data.seed)
    tree = estimator.fit(data.vectors.to_matrix().sorted_indices(), data.classes, data.weights).tree_
    probabilities = np.zeros((tree.node_count, data.class_count))
    probabilities[:, estimator.classes_] = tree.value[:, 0]
    children = {"left": tree.children_left, "right": tree.children_right}
    return children | {"feature": tree.feature, "threshold": tree.threshold, "shares": probabilities}


def compute_tree_scores(parameters: Parameters, vectors: Vectors, _: DocumentBlock | None) -> FloatArray:
    matrix = vectors.to_matrix().sorted_indices()
    nodes = np.zeros(len(vectors), np.int64)
    while (active_rows := np.flatnonzero(parameters["left"][nodes] >= 0)).size:
        parents = nodes[active_rows]
        values = matrix[active_rows, parameters["feature"][parents]].astype(np.float32)  # the dtype used in fitting
        goes_left = values <= parameters["threshold"][parents]
        nodes[active_rows] = np.where(goes_left, parameters["left"][parents], parameters["right"][parents])
    return parameters["shares"][nodes]


@contextlib.contextmanager
def _ignore_convergence_warnings() -> Iterator[None]:
    from sklearn.exceptions import ConvergenceWarning

    with _WARNING_FILTER_LOCK, warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        yield


def fit_mlp(data: TrainingData) -> Parameters:
    from sklearn.neural_network import MLPClassifier

    epoch_count = 300 if len(data.vectors) < 1_000 else 10  # Early stopping prevents overfitting.
    estimator = MLPClassifier(random_state=data.seed, max_iter=epoch_count, learning_rate_init=0.003, alpha=0.01)
    with _ignore_convergence_warnings():
        estimator.fit(data.vectors.to_matrix().sorted_indices(), data.classes, sample_weight=data.weights)
    weights, biases = estimator.coefs_, estimator.intercepts_
    output = np.zeros((len(weights[1]), data.class_count))
    output_bias = np.full(data.class_count, -1e30)  # A class that is absent from the sample is never predicted.
    output_bias[estimator.classes_] = 0
    output_classes = estimator.classes_[-len(biases[1]) :]  # Two classes have one output, for the second class.
    output[:, output_classes], output_bias[output_classes] = weights[1], biases[1]
    return {"hidden": weights[0], "hidden_bias": biases[0], "output": output, "output_bias": output_bias}


def compute_mlp_scores(parameters: Parameters, vectors: Vectors, _: DocumentBlock | None) -> FloatArray:
    from scipy.special import softmax

    hidden = np.maximum(vectors.to_matrix() @ parameters["hidden"] + parameters["hidden_bias"], 0)
    return np.asarray(softmax(hidden @ parameters["output"] + parameters["output_bias"], axis=1))


def fit_rbf(data: TrainingData) -> Parameters:
    from sklearn.cluster import KMeans
    from sklearn.linear_model import Ridge

    rows = data.vectors.to_matrix().sorted_indices()
    kmeans = KMeans(min(_RBF_CENTER_COUNT, rows.shape[0]), init="random", n_init=1, max_iter=10, random_state=data.seed)
    with _ignore_convergence_warnings():  # fewer distinct documents than centers
        centers = kmeans.fit(rows).cluster_centers_
    basis = {"centres": centers, "width": np.array(compute_sq_distances(rows, centers).mean() or 1.0)}
    targets = 2.0 * data.indicators.toarray() - 1
    ridge = Ridge(alpha=0.01 / data.cost).fit(_compute_activations(basis, rows), targets, data.weights)
    return basis | {"coefficients": ridge.coef_, "intercepts": ridge.intercept_}


def compute_rbf_scores(parameters: Parameters, vectors: Vectors, _: DocumentBlock | None) -> FloatArray:
    return compute_pooled_scores(parameters, Vectors.from_dense(_compute_activations(parameters, vectors.to_matrix())))


def _compute_activations(parameters: Parameters, rows: SparseMatrix) -> FloatArray:
    return np.exp(-compute_sq_distances(rows, parameters["centres"]) / (2 * float(parameters["width"])))
