"""Clusters a corpus, and builds the assignments, each cluster's terms, a 2-D map and a model."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from fs_spark.clustering.algorithms import ALGORITHMS, AUTO, ClusterOptions, find_knee
from fs_spark.clustering.short_texts import TermSpace, has_short_texts
from fs_spark.clustering.space import Clustering, ClusterSpace, assign_clusters, select_terms
from fs_spark.counting.corpus import TextCorpus
from fs_spark.counting.count_block import CountBlock
from fs_spark.counting.document_block import DocumentBlock
from fs_spark.documents.batch import DocumentBatch
from fs_spark.documents.labels import Labels
from fs_spark.documents.stats import CorpusStats
from fs_spark.engine import Dataset
from fs_spark.feature_selection.features_table import take_top_per_class, to_feature_set
from fs_spark.feature_selection.options import SelectionOptions
from fs_spark.feature_selection.selector import FeatureSelector
from fs_spark.models import kmeans, metrics
from fs_spark.models.model import Model
from fs_spark.readers.passthrough_columns import make_output_table
from fs_spark.scores.arithmetic import safe_divide
from fs_spark.text import social
from fs_spark.text.analyzer import slice_texts
from fs_spark.text.term_keys import make_keys
from fs_spark.text_mining.examples import Passages, make_examples_table, make_passages_table, select_passages
from fs_spark.utils.arrays import TEXT, U32, FloatArray, filter_rows, find_indices, take_rows, to_arrow, to_strings
from fs_spark.utils.errors import UserError
from fs_spark.vectorization.matrices import normalize_rows
from fs_spark.vectorization.training_set import FitContext, TrainingSet
from fs_spark.vectorization.vectorizer import Encoder, Vectorizer
from fs_spark.vectorization.weighting import WEIGHTINGS, TermWeightTransformer

_MAX_TERMS = 100_000
_PRESELECTED_TERMS = 5_000
_TERMS_PER_CLUSTER = 50
_TERMS_PER_NAME = 3
_MAX_EXAMPLE_LENGTH = 200
_MAX_MAP_POINTS = 2_000


class ClusterSums(NamedTuple):
    sizes: FloatArray
    sums: FloatArray

    @property
    def means(self) -> FloatArray:
        return self.sums / self.sizes[:, np.newaxis]


class AssignmentTotals(NamedTuple):
    stats: CorpusStats
    distances: FloatArray  # for each cluster, the sum of its documents' distances from its mean
    label_pairs: metrics.LabelPairs  # the counts of (label, cluster) pairs


class ClusterResult(NamedTuple):
    model: Model
    sums: ClusterSums
    names: list[str]
    tables: dict[str, pa.Table]
    assignments: Dataset[tuple[pa.Table, AssignmentTotals]]
    persisted: Sequence[Dataset[Any]]

    def unpersist(self) -> None:
        for dataset in self.persisted:
            dataset.unpersist()

    def compute_metrics(self, totals: AssignmentTotals) -> dict[str, float]:
        return {
            "cohesiveness": metrics.compute_cohesiveness(*self.sums),
            "davies_bouldin": metrics.compute_davies_bouldin(totals.distances / self.sums.sizes, self.sums.means),
            **(metrics.compute_clustering_metrics(totals.label_pairs) if totals.label_pairs else {}),
        }


def fit_clusters(
    texts: TextCorpus, options: ClusterOptions, example_count: int | None, context: FitContext, lsa_only: bool = False
) -> ClusterResult:
    """Cluster `texts`. `lsa_only` disables `TermSpace`, which only plain k-means has, to compare algorithms fairly."""
    texts = texts.persist_texts() if example_count and not texts.can_reread else texts
    corpus = texts.tokenize_corpus(persist=True, with_hashes=True)
    method, k = (options.method, options.k or _PRESELECTED_TERMS) if options.preselects_terms else ("df", _MAX_TERMS)
    with context.stage("Counting"):
        preselection = SelectionOptions((str(method),), k, min_df=options.min_df, max_df=options.max_df)
        vocabulary = to_feature_set(FeatureSelector(preselection).select(corpus, context).features)
    document_count = vocabulary["documents"][0].as_py()
    if document_count < (2 if options.clusters == AUTO else options.clusters):
        raise UserError(f"--clusters is {options.clusters}, and there are only {document_count} documents.")

    with context.stage("Clustering"):
        training_set = TrainingSet.from_corpus(corpus, make_keys(vocabulary), context)
        transformer = TermWeightTransformer.from_features(vocabulary, WEIGHTINGS["ltc"])
        space = ClusterSpace(training_set.prepare_for_iteration(), transformer)
        options, clustering = _run_algorithm(space, options, lsa_only)
        clustering, sums = _sort_by_size(space, clustering)
        counts = space.count_terms(clustering, options.supervised_method)
    if len(clustering.centers) < options.clusters:
        context.add_note(f"The documents form only {len(clustering.centers)} different clusters.")

    features = (
        vocabulary if options.preselects_terms else _select_features(counts, clustering, options, len(vocabulary))
    )
    terms = select_terms(counts, SelectionOptions(("cc",), _TERMS_PER_CLUSTER, per_class=True, min_df=1))
    top_terms = take_top_per_class(terms, _TERMS_PER_NAME).to_pylist()
    names = [" ".join(row["term"] for row in top_terms if row["label"] == label) for label in clustering.names]
    scaled = dataclasses.replace(transformer, scales=transformer.scales * clustering.term_scales)
    assigner = _Assigner(transformer, scaled, clustering, sums.means, to_strings(names), texts.has_label_lists)
    tables = {"features": features, "terms": terms, "vocabulary": vocabulary, "map": _build_map(space, assigner, sums)}
    biases = np.zeros(len(clustering.centers)) if clustering.biases is None else clustering.biases
    parameters = {"coefficients": clustering.centers, "intercepts": biases}
    model = Model(Encoder(space.training_set.keys, scaled), "centroid", parameters, clustering.names)
    if example_count:
        with context.stage("Finding examples"):
            vectorizer = Vectorizer(texts.settings, model.encoder)
            tables["examples"] = _find_examples(texts, vectorizer, assigner, example_count)
    persisted: list[Dataset[Any]] = [corpus.blocks, training_set.blocks, space.training_set.blocks, space.rows]
    return ClusterResult(model, sums, names, tables, training_set.blocks.map(assigner.assign_block), persisted)


def _run_algorithm(space: ClusterSpace, options: ClusterOptions, lsa_only: bool) -> tuple[ClusterOptions, Clustering]:
    """Choose the vector space and the number of clusters, without using labels, and find the clusters."""
    allows_term_space = options.algorithm == "kmeans" and options.start == "lsa" and not lsa_only
    term_space = TermSpace.fit(space) if allows_term_space and has_short_texts(space) else None
    if options.clusters == AUTO:
        vectors = space.vectorize_sample(np.ones(space.term_count))
        dense_vectors = term_space.transform(vectors) if term_space else space.project_to_lsa(vectors)
        cluster_count = find_knee(dense_vectors, space.training_set.context.seed, bool(term_space))
        options = dataclasses.replace(options, clusters=cluster_count)
    if term_space:
        return options, term_space.run_kmeans(options.clusters, options.restarts)
    return options, ALGORITHMS[options.algorithm].run(space, options)


def _sort_by_size(space: ClusterSpace, clustering: Clustering) -> tuple[Clustering, ClusterSums]:
    """Drop the empty clusters, and number the others in descending order of size."""
    step = kmeans.run_step(space.rows, *clustering)
    for _ in range(2):  # A document with no terms goes to cluster 0, so reordering can change the sizes.
        order = np.argsort(-step.sizes, kind="stable")[: np.count_nonzero(step.sizes)]
        if order.tolist() == list(range(len(step.sizes))):
            break
        centers, term_scales, biases = clustering
        clustering = Clustering(centers[order], term_scales, None if biases is None else biases[order])
        step = kmeans.run_step(space.rows, *clustering)
    return clustering, ClusterSums(np.maximum(step.sizes, 1e-300), step.sums)


class _Assigner(NamedTuple):
    transformer: TermWeightTransformer
    scaled_transformer: TermWeightTransformer  # also applies `clustering.term_scales`
    clustering: Clustering
    means: FloatArray
    names: pa.Array
    has_label_lists: bool | None  # None if the input has no labels

    def assign_block(self, block: DocumentBlock) -> tuple[pa.Table, AssignmentTotals]:
        clusters, cosine_distances, euclidean_distances = self.compute_distances(block)
        columns = {"id": block.ids or to_strings([]), "cluster": to_arrow(clusters.astype(np.int64))}
        if self.has_label_lists is not None:
            columns["label"] = block.labels.to_arrow(self.has_label_lists)
        columns |= {"distance": to_arrow(cosine_distances), "name": take_rows(self.names, clusters)}
        label_pairs = metrics.count_predictions(block.labels, Labels.from_indices(self.clustering.names, clusters))
        distance_sums = np.bincount(clusters, euclidean_distances, len(self.means)).astype(float)
        totals = AssignmentTotals(block.compute_feature_stats(), distance_sums, label_pairs)
        return make_output_table(columns, block.passthrough), totals

    def compute_distances(self, block: DocumentBlock) -> tuple[U32, FloatArray, FloatArray]:
        """Return each document's cluster, and its cosine and Euclidean distances from that cluster's mean."""
        clusters = assign_clusters(block, self.transformer, self.clustering)
        vectors = self.scaled_transformer.transform(block).to_matrix()
        entry_rows = np.repeat(np.arange(len(block)), np.diff(vectors.indptr))
        mean_norms = np.linalg.norm(self.means, axis=1)[clusters]
        products = np.bincount(entry_rows, vectors.data * self.means[clusters[entry_rows], vectors.indices], len(block))
        squared_distances = (vectors.sum(axis=1) > 0) - 2 * products + mean_norms**2  # Each vector has norm 1 or 0.
        cosine_distances = (1 - safe_divide(products.astype(float), mean_norms)).clip(min=0).round(6)
        return clusters, cosine_distances, np.sqrt(np.maximum(squared_distances, 0))


def _find_examples(texts: TextCorpus, vectorizer: Vectorizer, assigner: _Assigner, example_count: int) -> pa.Table:
    """Find the `example_count` documents that are nearest to each cluster's mean."""
    broadcast = texts.splits.engine.broadcast((vectorizer, assigner))

    def find_nearest(batch: DocumentBatch) -> Iterator[pa.Table]:
        vectorizer, assigner = broadcast.value
        ids = batch.ids or to_strings([])
        for rows in slice_texts(batch.texts):
            excerpts = batch.texts[rows]
            clusters, distances, _ = assigner.compute_distances(vectorizer.make_block(excerpts, None))
            excerpts = (
                social.remove_markers(social.mark_entities(excerpts))
                if vectorizer.settings.options.social
                else excerpts
            )
            passages = Passages.from_prefixes(excerpts, _MAX_EXAMPLE_LENGTH)
            table = make_passages_table(
                clusters.astype(np.int64), (distances * 1e6).astype(np.int64), ids[rows], passages
            )
            yield select_passages([table], example_count)

    candidates = texts.splits.flat_map(lambda split: split.read()).flat_map(find_nearest)
    passages = candidates.reduce(lambda *tables: select_passages(tables, example_count))
    targets = passages["target"]
    columns = {"term": assigner.names.take(targets), "label": targets.cast(TEXT), "group": pa.nulls(len(targets), TEXT)}
    return make_examples_table(pa.table(columns), passages)


def _select_features(counts: CountBlock, clustering: Clustering, options: ClusterOptions, term_count: int) -> pa.Table:
    """Return the terms that the algorithm selected or, if it used all terms, the best ones for the final clusters."""
    uses_all_terms = (clustering.term_scales == 1).all()
    k = options.choose_k(term_count) if uses_all_terms else len(counts.keys)
    features = select_terms(counts, SelectionOptions((options.supervised_method,), k, min_df=1))
    if uses_all_terms:
        return features
    is_selected = clustering.term_scales[find_indices(make_keys(features), counts.keys)] == 1
    return to_feature_set(filter_rows(features, is_selected))


def _build_map(space: ClusterSpace, assigner: _Assigner, sums: ClusterSums) -> pa.Table:
    """Place the centers on a circle, similar ones adjacent, and each sampled document at their weighted mean."""
    block = space.sample.take(np.arange(min(len(space.sample), _MAX_MAP_POINTS)))
    similarities = assigner.scaled_transformer.transform(block).to_matrix() @ normalize_rows(sums.sums).T
    correlations = np.corrcoef(similarities.T + 1e-12 * np.arange(len(block)))  # A constant row would give NaN.
    plane = np.linalg.svd(correlations - 1 / len(correlations)).U[:, :2]
    angles = 2 * np.pi * np.argsort(np.argsort(np.arctan2(plane[:, -1], plane[:, 0]))) / len(plane)
    weights = similarities**2 / np.maximum((similarities**2).sum(axis=1, keepdims=True), 1e-300)
    x = weights @ np.cos(angles)
    y = weights @ np.sin(angles) if len(plane) > 2 else similarities.max(axis=1)
    clusters = assign_clusters(block, assigner.transformer, assigner.clustering).astype(np.int64)
    return pa.table({"x": to_arrow(x), "y": to_arrow(y), "cluster": to_arrow(clusters)})
