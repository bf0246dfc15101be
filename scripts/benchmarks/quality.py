"""Measures the quality of results on Parquet corpora with `label`, `text` and `split` columns."""

import argparse
import re
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.parquet as pq

import fs_spark
from fs_spark.clustering.algorithms import ALGORITHMS
from fs_spark.feature_selection.search.registry import SEARCHES
from fs_spark.models.classifiers import CLASSIFIERS
from fs_spark.vectorization.projections import PROJECTIONS

Cells = Iterator[tuple[str, str]]  # one corpus's table column, as (row label, formatted value)


def measure_accuracy(corpus: Any, **options: Any) -> str:
    """Train with `options`, and format the accuracy on all test rows and the training time."""
    start_time = time.perf_counter()
    run = fs_spark.train(corpus, split_col="split", **options)
    seconds = time.perf_counter() - start_time
    # `findings.measures` excludes the test texts seen in training, but the baseline is tested on all of them.
    predictions = fs_spark.predict(corpus, model=run, where="split=test").predictions
    accuracy = statistics.fmean(row["prediction"] == row["label"] for row in predictions.to_pylist())
    return f"{100 * accuracy:.2f} ({seconds:.1f} s)"


def evaluate_default_pipeline(corpus: Path) -> Cells:
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.pipeline import make_pipeline
    from sklearn.svm import LinearSVC

    train, test = (pq.read_table(corpus, filters=[("split", "=", split)]).to_pydict() for split in ("train", "test"))
    baseline = make_pipeline(TfidfVectorizer(analyzer=list, sublinear_tf=True), LinearSVC()).fit(
        fs_spark.cut(train["text"]), train["label"]
    )
    yield "TF-IDF + LinearSVC, all words", f"{100 * baseline.score(fs_spark.cut(test['text']), test['label']):.2f}"
    char_vectorizer = TfidfVectorizer(analyzer="char", ngram_range=(1, 3), min_df=2, sublinear_tf=True)
    char_baseline = make_pipeline(char_vectorizer, LinearSVC()).fit(train["text"], train["label"])
    yield "TF-IDF + LinearSVC, character 1-3-grams", f"{100 * char_baseline.score(test['text'], test['label']):.2f}"
    yield "train", measure_accuracy(corpus)


def evaluate_calibration(corpus: Path) -> Cells:
    for name in ("svm", "logistic", "nb"):
        metrics = fs_spark.train(corpus, split_col="split", classifier=name).manifest["findings"]["measures"]
        yield name, f"{metrics['calibration_error']:.3f}"


def evaluate_imbalance_and_label_noise(corpus: Path) -> Cells:
    """`corpus` must have the classes `neg` and `pos`."""
    table = pq.read_table(corpus)
    rng = np.random.default_rng(0)
    is_negative = np.array(table["label"]) == "neg"
    negative_sample_rate = (~is_negative).sum() / 19 / is_negative.sum()
    imbalanced_table = table.filter(~is_negative | (rng.random(len(table)) < negative_sample_rate))
    run = fs_spark.train(imbalanced_table, split_col="split", precision="neg=0.9")
    class_metrics = run.manifest["findings"]["per_class"]["neg"]
    yield (
        "test precision and recall at neg=0.9, with 5% neg",
        f"{class_metrics['precision']:.3f}, {class_metrics['recall']:.3f}",
    )
    is_flipped = rng.random(len(table)) < 0.03
    noisy_corpus = {
        "text": table["text"],
        "label": np.where(is_negative != is_flipped, "neg", "pos"),
        "changed": is_flipped,
    }
    top_mistake_is_flipped = fs_spark.evaluate(noisy_corpus, keep="changed").mistakes["changed"][: is_flipped.sum()]
    yield "share of changed labels among as many top mistakes", f"{np.mean(top_mistake_is_flipped):.3f}"


def evaluate_classifiers(corpus: Path) -> Cells:
    yield from ((name, measure_accuracy(corpus, classifier=name)) for name in CLASSIFIERS)
    yield "textcnn, two channels", measure_accuracy(corpus, classifier="textcnn", channels=2)


def evaluate_projections(corpus: Path) -> Cells:
    yield "none", measure_accuracy(corpus, ngrams=1, k=5_000, weighting="ltc")
    yield from ((name, measure_accuracy(corpus, project=name, evaluations=150)) for name in PROJECTIONS)
    yield "word2vec-clusters, -k 5000", measure_accuracy(corpus, project="word2vec-clusters", k=5_000)
    tokenized_corpus = fs_spark.tokenize(corpus)
    yield (
        "word2vec-clusters, test texts too",
        measure_accuracy(corpus, project="word2vec-clusters", word_vectors=tokenized_corpus),
    )


def evaluate_searches(corpus: Path) -> Cells:
    options = {"ngrams": 1, "k": 50, "aggregate": "max", "weighting": "ltc"}
    yield from ((name or "none", measure_accuracy(corpus, search=name, **options)) for name in (None, *SEARCHES))
    yield "ga --crossover 0.5 --mutation 2", measure_accuracy(corpus, search="ga", crossover=0.5, mutation=2, **options)
    yield "anneal --temperature 0.01", measure_accuracy(corpus, search="anneal", temperature=0.01, **options)


def evaluate_methods(corpus: Path) -> Cells:
    vocabulary_size = fs_spark.count(corpus, where="split=train").manifest["findings"]["vocabulary"]
    size_labels = {vocabulary_size // 50: "2%", vocabulary_size // 10: "10%", None: "all"}
    for row in fs_spark.evaluate(
        corpus, split_col="split", k=[size for size in size_labels if size], min_df=1, recipe=False
    ).results.to_pylist():
        yield (
            f"{row['method']}, {size_labels[row['k']]} of the terms",
            f"{100 * row['micro_f1']:.1f} / {100 * row['macro_f1']:.1f}",
        )


def evaluate_variants(corpus: Path) -> Cells:
    unigram_options: dict[str, Any] = {"ngrams": 1, "k": 200, "aggregate": "max", "weighting": "ltc"}
    for name in ("ig", "ig-uniform", "ig-dist"):
        yield name, measure_accuracy(corpus, method=name, **unigram_options)
    yield (
        "ig-dist, --absence-weight 0.5",
        measure_accuracy(corpus, method="ig-dist", absence_weight=0.5, **unigram_options),
    )
    yield (
        "ig, share:idf10:none",
        measure_accuracy(corpus, method="ig", **unigram_options | {"weighting": "share:idf10:none"}),
    )
    terms = fs_spark.select(corpus, where="split=train", method="ig", k=200).terms()
    with tempfile.TemporaryDirectory() as temp_directory:
        (terms_file := Path(temp_directory, "terms.txt")).write_text("\n".join(terms), "utf-8")
        yield "--terms, ig's list", measure_accuracy(corpus, terms=terms_file, ngrams=1, weighting="ltc")
        yield "mi", measure_accuracy(corpus, method="mi", **unigram_options)
        yield (
            "mi, --keep-terms ig's list",
            measure_accuracy(corpus, method="mi", keep_terms=terms_file, **unigram_options),
        )
    columns = pq.read_table(corpus).to_pydict()
    columns["text"] = [
        re.sub(r"^((?:\w+ ){8}|[^，。！？]*)", r"<title>\1</title>", text, count=1) for text in columns["text"]
    ]
    yield (
        "ig, opening words in a title tag",
        measure_accuracy(columns, method="ig", strip_markup=True, **unigram_options),
    )
    yield (
        "the same, --tag-weights title=3",
        measure_accuracy(columns, method="ig", tag_weights="title=3", **unigram_options),
    )


def evaluate_keyword_thresholds(corpus: Path) -> Cells:
    """Yield the mean keyword count per document, and the fraction of documents with at least one keyword."""
    for threshold in (0.02, 0.05, 0.1):
        run = fs_spark.keywords(corpus, weighting="share:idf10:none", threshold=threshold)
        document_ids = run.keywords["id"]
        document_count = run.manifest["documents"]
        yield (
            str(threshold),
            f"{len(document_ids) / document_count:.1f}, in {len(document_ids.unique()) / document_count:.0%}",
        )


def evaluate_distances(corpus: Path) -> Cells:
    """Yield the 1-nearest-neighbor test accuracy for each distance."""
    train_vectors = fs_spark.vectorize(corpus, where="split=train")
    test = pq.read_table(corpus, filters=[("split", "=", "test")])
    queries = {"id": list(range(len(test))), "text": test["text"]}
    for distance in ("cosine", "euclidean", "manhattan", 3):
        neighbors = fs_spark.similar(queries, vectors=train_vectors, k=1, distance=distance).neighbours
        is_correct = np.array(test["label"].take(neighbors["query"].cast("int64"))) == np.array(neighbors["label"])
        yield str(distance), f"{100 * is_correct.sum() / len(test):.1f}"


def evaluate_clustering_features(corpus: Path) -> Cells:
    class_count = len(pq.read_table(corpus, columns=["label"])["label"].unique())
    for row in fs_spark.evaluate(corpus, clusters=class_count).results.to_pylist():
        yield f"{row['method']}, {row['share']:.0%}", f"{100 * row['cohesiveness']:.1f} / {100 * row['f_measure']:.1f}"


def evaluate_clustering_algorithms(corpus: Path) -> Cells:
    class_count = len(pq.read_table(corpus, columns=["label"])["label"].unique())
    baseline_options = {"start": "random", "restarts": 1, "stopwords": "none"}
    settings: dict[str, dict[str, Any]] = {
        "one start, no LSA, stop words kept": baseline_options,
        **{name: {"algorithm": name} for name in ALGORITHMS},
    }
    settings["--clusters auto"] = {"clusters": "auto"}
    for name, options in (settings | {f"kmeans after {name}": {"method": name} for name in ("ts", "tc")}).items():
        runs = (fs_spark.cluster(corpus, seed=seed, **{"clusters": class_count} | options) for seed in range(3))
        yield name, f"{100 * statistics.fmean(run.manifest['findings']['measures']['nmi'] for run in runs):.1f}"


TABLES: dict[str, Callable[[Path], Cells]] = {
    "recipe": evaluate_default_pipeline,
    "probabilities": evaluate_calibration,
    "production": evaluate_imbalance_and_label_noise,
    "classifiers": evaluate_classifiers,
    "projections": evaluate_projections,
    "searches": evaluate_searches,
    "methods": evaluate_methods,
    "variants": evaluate_variants,
    "keywords": evaluate_keyword_thresholds,
    "neighbours": evaluate_distances,
    "clusters": evaluate_clustering_algorithms,
    "clusterings": evaluate_clustering_features,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=TABLES)
    parser.add_argument("corpora", type=Path, nargs="+")
    arguments = parser.parse_args()
    columns = [dict(TABLES[arguments.table](corpus)) for corpus in arguments.corpora]
    print(f"| | {' | '.join(corpus.stem for corpus in arguments.corpora)} |\n|---|" + "--:|" * len(columns))
    for name in columns[0]:
        print(f"| {name} | {' | '.join(column[name] for column in columns)} |")


if __name__ == "__main__":
    main()
