import random

import numpy as np
import pyarrow as pa
import pytest
from sklearn import metrics

import fs_spark
from fs_spark.clustering.algorithms import ALGORITHMS, find_knee
from fs_spark.clustering.space import ClusterSpace
from fs_spark.engine import make_local_dataset
from fs_spark.models import kmeans
from fs_spark.vectorization.matrices import CompactRows, make_sparse, normalize_rows


@pytest.mark.parametrize(
    "options",
    [
        *({"algorithm": name} for name in ALGORITHMS),
        {"method": "ts"},
        {"method": "tc"},
        {"start": "random"},
        {"algorithm": "tcfs", "method": "ig"},
    ],
)
def test_every_algorithm_recovers_the_topics_and_predicts_its_assignments(options, topics):
    run = fs_spark.cluster(topics, clusters=3, k=36, **options)
    assert run.manifest["findings"]["measures"]["purity"] > 0.9
    assert run.predict(topics["text"]) == [str(cluster_id) for cluster_id in run.assignments["cluster"].to_pylist()]
    assert sorted(terms[0][0] for terms in run.manifest["findings"]["top_terms"].values()) == ["a", "b", "c"]
    assert (len(run.features), sum(term[0] != "n" for term in run.terms()) >= 33) == (36, True)


def test_measures_equal_scikit_learn(topics):
    run = fs_spark.cluster(topics, clusters=4)
    vectors = run.transform(topics["text"]).toarray()
    clusters = run.assignments["cluster"].to_numpy()
    cohesion = np.average(
        [(vectors[clusters == cluster_id] @ vectors[clusters == cluster_id].T).mean() for cluster_id in range(4)],
        weights=np.bincount(clusters),
    )
    expected = {
        "davies_bouldin": metrics.davies_bouldin_score(vectors, clusters),
        "nmi": metrics.normalized_mutual_info_score(topics["label"].to_pylist(), clusters),
        "cohesiveness": cohesion,
    }
    assert {name: run.manifest["findings"]["measures"][name] for name in expected} == pytest.approx(expected, rel=1e-5)


def test_seed_gives_the_same_clusters_when_distributed(topics, spark, monkeypatch):
    options = {"clusters": 3, "algorithm": "tcfs", "seed": 5}
    expected = fs_spark.cluster(topics, **options)
    monkeypatch.setattr("fs_spark.engine.spark.SparkDataset.prepare_for_iteration", lambda dataset, _: dataset)
    run = fs_spark.cluster(topics, master="local[2]", partitions=2, **options)
    assert (run.assignments, run.features) == (expected.assignments, expected.features)


def test_an_empty_cluster_is_reseeded_with_the_worst_fitting_document():
    rows = CompactRows.from_matrix(make_sparse(np.array([[1, 0, 0], [1, 0.1, 0], [0.1, 1, 0], [0, 0, 0]])))
    centers, _ = kmeans.refine_centers(make_local_dataset(rows), np.array([[1.0, 0, 0], [0, 0, 1]]), np.ones(3))
    assert kmeans.assign_clusters(rows, centers, np.ones(3)).clusters.tolist() == [0, 0, 1, 0]


@pytest.mark.parametrize(("texts", "reason"), [(["xx yy"] * 9, "too alike"), (["xx", "xx"], "only 2 documents")])
def test_corpus_that_cannot_be_clustered_is_rejected(texts, reason):
    with pytest.raises(fs_spark.UserError, match=reason):
        fs_spark.cluster(pa.table({"text": texts}), clusters=3, stopwords="none")


def make_short_texts(topic_count, text_count):
    """Each text has 3 of its topic's 300 words, so two texts of one topic rarely share a topic word."""
    rng = random.Random(0)
    labels = [rng.randrange(topic_count) for _ in range(text_count)]

    def draw_words(label):
        return [f"s{label}w{rng.randrange(300)}" for _ in range(3)] + [f"n{rng.randrange(20)}"]

    return {"label": labels, "text": [" ".join(draw_words(label)) for label in labels]}


def test_lsa_start_beats_random_on_short_texts_and_predicts_its_assignments():
    corpus = make_short_texts(4, 4_000)
    lsa_run, random_run = (fs_spark.cluster(corpus, clusters=4, start=start, restarts=3) for start in ("lsa", "random"))
    assert lsa_run.manifest["findings"]["measures"]["nmi"] > random_run.manifest["findings"]["measures"]["nmi"] + 0.2
    assert lsa_run.predict(corpus["text"]) == list(map(str, lsa_run.assignments["cluster"].to_pylist()))


def test_auto_finds_the_cluster_count_with_names_distances_and_nearest_examples(topics):
    run = fs_spark.cluster(topics, clusters="auto", examples=2)
    rows = run.assignments.to_pandas()
    vectors = run.transform(topics["text"]).toarray()
    assert sorted(name[0] for name in run.manifest["findings"]["cluster_names"].values()) == ["a", "b", "c"]
    means = np.array([vectors[rows["cluster"] == cluster_id].mean(axis=0) for cluster_id in range(3)])
    expected = metrics.pairwise.paired_cosine_distances(vectors, means[rows["cluster"]])
    assert rows["distance"].to_numpy() == pytest.approx(expected, abs=1e-5)
    nearest = rows.sort_values(["cluster", "distance"]).groupby("cluster").head(2)
    assert run.examples["id"].to_pylist() == nearest["id"].tolist()


def test_knee_detection_accounts_for_centered_vectors():
    rng = np.random.default_rng(0)
    vectors = np.eye(40)[rng.integers(10, size=900)] + rng.normal(0, 0.3, (900, 40))
    assert 8 <= find_knee(normalize_rows(vectors - vectors.mean(axis=0)), 0, is_centered=True) <= 12


def test_tcfs_adds_a_note_when_it_stops_before_convergence(topics):
    notes = [
        fs_spark.cluster(topics, clusters=5, algorithm="tcfs", k=36, rounds=max_rounds).manifest["notes"]
        for max_rounds in (1, 50)
    ]
    assert notes == [["TCFS had not converged when it stopped at --rounds 1."], []]


def test_ensemble_runs_the_requested_number_of_rounds(topics, monkeypatch):
    score_terms = ClusterSpace.score_terms
    calls = []

    def record_call(*arguments):
        calls.append(1)
        return score_terms(*arguments)

    monkeypatch.setattr(ClusterSpace, "score_terms", record_call)
    fs_spark.cluster(topics, clusters=3, algorithm="ensemble", rounds=3)
    assert len(calls) == 3


def test_evaluate_reports_the_same_metrics_as_cluster(topics):
    rows = fs_spark.evaluate(topics, clusters=3, method="tc,chi", k="10,40").results.to_pylist()
    assert [(row["method"], row["k"]) for row in rows] == [
        ("all", 96),
        ("tc", 10),
        ("tc", 40),
        ("chi", 10),
        ("chi", 40),
    ]
    for row in (rows[1], rows[4]):
        cluster_run = fs_spark.cluster(topics, clusters=3, method=row["method"], k=row["k"], algorithm=row["algorithm"])
        assert {name: row[name] for name in cluster_run.manifest["findings"]["measures"]} == pytest.approx(
            cluster_run.manifest["findings"]["measures"]
        )
        assert row["share"] == row["k"] / 96
    assert (
        fs_spark.evaluate(topics.select(["text"]), clusters=3, method="df", k=20).results["f_measure"].null_count == 2
    )
