"""Projections: methods that build new features from the selected terms."""

import dataclasses
import functools
from collections.abc import Callable

import numpy as np

from fs_spark.counting.document_block import DocumentBlock
from fs_spark.utils.arrays import FloatArray
from fs_spark.utils.errors import UserError
from fs_spark.vectorization.decomposition import compute_svd, fit_hebbian_pca, flip_signs
from fs_spark.vectorization.matrices import to_count_matrix
from fs_spark.vectorization.training_set import Parameters, TrainingSet
from fs_spark.vectorization.weighting import TermWeightTransformer
from fs_spark.vectorization.word_vectors import cluster_words

_LINEAR_SAMPLE_SIZE, _TOPIC_SAMPLE_SIZE = 100_000, 10_000


def _project_linear(parameters: Parameters, block: DocumentBlock, transformer: TermWeightTransformer) -> FloatArray:
    return np.asarray(transformer.transform(block).to_matrix() @ parameters["components"] - parameters["offset"])


@dataclasses.dataclass(frozen=True)
class Projection:
    explanation: str
    fit: Callable[[TrainingSet, TermWeightTransformer, int], Parameters]
    # None if the projection merges terms before weighting. Its parameters are then {"merged": each term's new index}.
    transform: Callable[[Parameters, DocumentBlock, TermWeightTransformer], FloatArray] | None = _project_linear
    dimensions: int = 100
    supervised: bool = False
    is_searched: bool = False  # A search keeps half of the dimensions that `fit` returns.
    skips_selection: bool = False  # By default, no feature selection precedes it.
    is_specialized: bool = False  # It is rarely useful, so help lists it only on request.
    prediction_packages: tuple[str, ...] = ()  # the packages that `transform` imports, besides SciPy

    @property
    def is_signed(self) -> bool:
        return self.transform is _project_linear


def _fit_lsa(data: TrainingSet, transformer: TermWeightTransformer, rank: int, center: bool = False) -> Parameters:
    rows = data.prepare_for_iteration().blocks.map(lambda block: transformer.transform(block).to_matrix()).persist()
    components, singular_values, mean = compute_svd(rows, rank, center, data.context.seed)
    return {"components": components, "offset": mean @ components, "singular_values": singular_values}


def _fit_hebbian(data: TrainingSet, transformer: TermWeightTransformer, dimensions: int) -> Parameters:
    rows = transformer.transform(data.sample_documents(_LINEAR_SAMPLE_SIZE, "Hebbian PCA")).to_matrix()
    components, mean = fit_hebbian_pca(rows, dimensions, data.context.seed)
    return {"components": components, "offset": mean @ components}


def _fit_discriminant(data: TrainingSet, transformer: TermWeightTransformer, dimensions: int) -> Parameters:
    from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

    if data.size.stats.multi_labelled:
        raise UserError("--project discriminant needs one label a document.")
    lsa = _fit_lsa(data, transformer, dimensions)
    sample = data.sample_documents(_LINEAR_SAMPLE_SIZE, "The discriminant")
    if len(sample) <= len(data.classes):
        raise UserError("--project discriminant needs more documents than classes.")
    targets = sample.labels.to_class_indices(data.classes)
    try:
        estimator = LinearDiscriminantAnalysis().fit(_project_linear(lsa, sample, transformer), targets)
    except IndexError:  # scikit-learn raises this if the within-class covariance has rank 0.
        raise UserError("--project discriminant needs documents that differ within a class. Add documents.") from None
    components = flip_signs(lsa["components"] @ estimator.scalings_[:, : len(data.classes) - 1])
    return {"components": components, "offset": lsa["components"] @ estimator.xbar_ @ components}


def _fit_topics(data: TrainingSet, _: TermWeightTransformer, dimensions: int) -> Parameters:
    from sklearn.decomposition import LatentDirichletAllocation

    counts = to_count_matrix(data.sample_documents(_TOPIC_SAMPLE_SIZE, "The topic model")).sorted_indices()
    estimator = LatentDirichletAllocation(dimensions, random_state=data.context.seed).fit(counts)
    return {"topics": estimator.components_, "expected": estimator.exp_dirichlet_component_}


def _infer_topics(parameters: Parameters, block: DocumentBlock, _: TermWeightTransformer) -> FloatArray:
    from sklearn.decomposition import LatentDirichletAllocation

    topic_count, term_count = parameters["topics"].shape
    if not len(block):
        return np.zeros((0, topic_count))
    estimator = LatentDirichletAllocation(topic_count)
    estimator.components_ = parameters["topics"]
    estimator.exp_dirichlet_component_ = parameters["expected"]
    estimator.doc_topic_prior_ = 1 / topic_count
    estimator.n_features_in_ = term_count
    return np.asarray(estimator.transform(to_count_matrix(block).sorted_indices()))


PROJECTIONS = {
    "lsa": Projection("the leading singular vectors of the weighted matrix", _fit_lsa),
    "pca": Projection("the same, after subtracting each column's mean", functools.partial(_fit_lsa, center=True)),
    "hebbian": Projection(
        "PCA learned in mini-batches, by the rules of Oja 1982 and Sanger 1989", _fit_hebbian, is_specialized=True
    ),
    "lsa-ga": Projection(
        "LSA with twice the dimensions, of which a genetic search keeps half",
        lambda data, transformer, dimensions: _fit_lsa(data, transformer, 2 * dimensions),
        supervised=True,
        is_searched=True,
        is_specialized=True,
    ),
    "discriminant": Projection(
        "LSA, then Fisher's linear discriminant, with classes - 1 dimensions", _fit_discriminant, supervised=True
    ),
    "topics": Projection(
        "LDA topic proportions, fitted on raw counts",
        _fit_topics,
        _infer_topics,
        dimensions=50,
        prediction_packages=("scikit-learn",),
    ),
    "word2vec-clusters": Projection(
        "one feature for each cluster of word vectors",
        lambda data, _, cluster_count: {"merged": cluster_words(data, cluster_count)},
        transform=None,
        dimensions=500,
        skips_selection=True,
    ),
}
