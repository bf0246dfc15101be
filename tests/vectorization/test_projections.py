import gzip
import random
import struct
import sys

import numpy as np
import pyarrow as pa
import pytest
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.metrics.pairwise import cosine_similarity

import fs_spark
from fs_spark.vectorization.projections import PROJECTIONS


def test_lsa_reproduces_the_deerwester_example():
    titles = (
        "human interface computer/survey user computer system response time/"
        "eps user interface system/system human system eps/"
        "user response time/trees/graph trees/graph minors trees/graph minors survey"
    )
    run = fs_spark.vectorize(
        pa.table({"text": titles.split("/")}), method="df", weighting="tf", project="lsa", dimensions=2
    )
    query = run.transform(["human computer"]).toarray()
    assert abs(query[0]) == pytest.approx([0.461821, 0.070028], abs=1e-6)
    cosines = [0.998093, 0.937486, 0.998445, 0.986589, 0.907559, -0.124168, -0.106393, -0.098795, 0.050042]
    assert cosine_similarity(query, run.to_scipy())[0] == pytest.approx(cosines, abs=1e-6)


@pytest.mark.parametrize("project", ["lsa", "pca"])
def test_projections_equal_numpy_svd(project, topics):
    weighted = fs_spark.vectorize(topics).to_scipy().toarray()
    weighted -= weighted.mean(axis=0) * (project == "pca")
    components = np.linalg.svd(weighted)[2][:5].T
    components *= np.sign(components[abs(components).argmax(axis=0), range(5)])
    assert fs_spark.vectorize(topics, project=project, dimensions=5).to_scipy().toarray() == pytest.approx(
        weighted @ components, abs=1e-5
    )


def test_distributed_pca_equals_in_process_pca(topics, spark, monkeypatch):
    options = {"project": "pca", "dimensions": 4, "k": 12, "partitions": 2}
    expected = fs_spark.vectorize(topics, **options).to_scipy().toarray()
    monkeypatch.setattr("fs_spark.engine.spark.SparkDataset.prepare_for_iteration", lambda dataset, _: dataset)
    assert fs_spark.vectorize(topics, master="local[2]", **options).to_scipy().toarray() == pytest.approx(
        expected, abs=1e-7
    )


def test_pca_of_70000_columns_needs_no_dense_covariance_matrix():
    rng = random.Random(0)
    texts = [
        " ".join(f"t{(row * 35 + position) % 70_000} t{rng.randrange(70_000)}" for position in range(35))
        for row in range(4_000)
    ]
    run = fs_spark.vectorize(pa.table({"text": texts}), method="df", k=70_000, project="pca", dimensions=50)
    assert (len(run.features), run.to_scipy().shape) == (70_000, (4_000, 50))


def test_discriminant_equals_scikit_learn_on_the_lsa_vectors(topics):
    latent = fs_spark.vectorize(topics, project="lsa", dimensions=10).to_scipy().toarray()
    expected = LinearDiscriminantAnalysis().fit_transform(latent, topics["label"].to_pylist())
    assert abs(fs_spark.vectorize(topics, project="discriminant", dimensions=10).to_scipy().toarray()) == pytest.approx(
        abs(expected), abs=1e-6
    )


@pytest.mark.parametrize("project", PROJECTIONS)
def test_every_projection_classifies_the_same_after_saving(project, topics, tmp_path):
    run = fs_spark.train(topics, tmp_path / "model", project=project, dimensions=8, split_col="split", evaluations=40)
    assert run.manifest["findings"]["measures"]["accuracy"] > 0.85
    prediction_run = fs_spark.predict(topics, model=tmp_path / "model", where="split=test")
    assert prediction_run.manifest["findings"]["measures"] == run.manifest["findings"]["measures"]


def test_supplied_word_vectors_merge_similar_words(tmp_path):
    (tmp_path / "words.vec").write_text("4 2\nGood 1 0\nfine 1 0.1\nbad 0 1\npoor 0.1 1\n")
    corpus = pa.table({"text": ["good fine other", "bad poor good"]})
    options = {"method": "df", "min_df": 1, "weighting": "tf", "word_vectors": tmp_path / "words.vec"}
    rows = fs_spark.vectorize(corpus, project="word2vec-clusters", dimensions=2, **options).to_scipy().toarray()
    assert sorted(rows.T.tolist()) == [[0, 2], [1, 0], [2, 1]]


def test_a_missing_extra_names_its_install_command(topics, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(fs_spark.UserError, match=r'pip install ".\[textcnn\]"'):
        fs_spark.train(topics, classifier="textcnn")


@pytest.mark.parametrize("copy_count", [1, 5])
def test_hebbian_learning_finds_the_principal_components(copy_count, topics):
    texts = [
        f"{text} only{copy}x{row}" for copy in range(copy_count) for row, text in enumerate(topics["text"].to_pylist())
    ]
    exact, learned = (
        fs_spark.vectorize({"text": texts}, method="df", project=name, dimensions=2).to_scipy().toarray()
        for name in ("pca", "hebbian")
    )
    assert learned == pytest.approx(exact, abs=1e-3 if copy_count == 1 else 0.05)


WORD_VECTORS = {
    "好": (1, 0),
    "不错": (1, 0.1),
    "差": (0, 1),
    "糟糕": (0.1, 1),
    "这家酒店的服务": (0.1, 1),
    "非常满意": (1, 0.1),
}
TEXT_VECTORS = "".join(f"{word} {x} {y}\n" for word, (x, y) in WORD_VECTORS.items())
# The first two words are truncated within a UTF-8 sequence.
ENCODED_WORDS = ["一二".encode()[:-1], "一三".encode()[:-2], *(word.encode() for word in WORD_VECTORS)]
BINARY_VECTORS = b"8 2\n" + b"".join(
    word + b" " + struct.pack("<2f", *vector) + b"\n"
    for word, vector in zip(ENCODED_WORDS, [(1, 1), (1, 1), *WORD_VECTORS.values()], strict=True)
)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("glove.txt", TEXT_VECTORS.encode()),
        ("text.bin", f"6 2\n{TEXT_VECTORS}".encode()),
        ("windows.txt", f"6 2\n{TEXT_VECTORS}".replace("\n", "\r\n").encode("gbk")),
        ("spaced.vec", f"6 2\n\n{TEXT_VECTORS}\n".replace(" ", "  ").encode("utf-8-sig")),
        ("truncated.bin", BINARY_VECTORS),
        ("binary.vec.gz", gzip.compress(BINARY_VECTORS)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_word_vector_format_is_detected_by_content_and_rare_words_are_merged(name, content, tmp_path):
    (tmp_path / name).write_bytes(content)
    options = {"weighting": "tf", "word_vectors": tmp_path / name, "dimensions": 2}
    run = fs_spark.vectorize({"text": ["好 不错 其他", "差 糟糕 好"]}, project="word2vec-clusters", **options)
    assert run.manifest["notes"] == ["1 of the 5 words have no vector, and were not merged."]
    assert sorted(run.to_scipy().toarray().T.tolist()) == [[0, 2], [1, 0], [2, 1]]


@pytest.mark.parametrize(
    "content",
    [
        b"",
        b"not vectors at all\n",
        b"3 2\nword 1 2\n",
        b"\x00\x01\x02",
        b"a\nb\n",
        b"a nan 1\n",
        b"1 3\na 1 2\n",
        BINARY_VECTORS[:-5],
    ],
)
def test_malformed_word_vector_files_are_rejected(content, tmp_path):
    (tmp_path / "words").write_bytes(content)
    with pytest.raises(fs_spark.UserError, match="format"):
        fs_spark.vectorize({"text": ["a b"]}, project="word2vec-clusters", word_vectors=tmp_path / "words")


def test_word_vectors_are_learned_from_unlabeled_text():
    rng = random.Random(0)
    unlabeled_texts = [" ".join(f"{topic}{rng.randrange(30)}" for _ in range(12)) for topic in "ab" * 300]
    corpus = {"text": [f"{topic}{index}" for index in range(30) for topic in "ab"]}  # No co-occurrences.
    tokens = fs_spark.tokenize({"text": unlabeled_texts})
    run = fs_spark.vectorize(corpus, project="word2vec-clusters", dimensions=2, weighting="tf", word_vectors=tokens)
    assert run.to_scipy().indices.tolist() in ([0, 1] * 30, [1, 0] * 30)
    with pytest.raises(fs_spark.UserError, match="other term options"):
        fs_spark.vectorize(corpus, project="word2vec-clusters", word_vectors=tokens, stem=True)
