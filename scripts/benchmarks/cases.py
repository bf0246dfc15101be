"""The benchmark cases. Each lists the fs-spark commands and peer commands to compare."""

import functools
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import corpus_variants
from near_duplicates import write_planted_copies

from fs_spark.scores import SCORES
from fs_spark.utils.options import format_flag

BENCHMARK_DIRECTORY = Path(__file__).parent
SPARK_SUBMIT = ["spark-submit", "--master", "local[*]", "--driver-memory", "4g"]
JOB_SCRIPTS = {path.stem.partition("_")[0]: path for path in (BENCHMARK_DIRECTORY.parents[1] / "jobs").glob("*.py")}


class Benchmark(NamedTuple):
    name: str
    command: Sequence[str]
    is_peer: bool = False
    # These two setup steps are not timed.
    prepare_corpus: Callable[[Path, Path], Path] = lambda corpus, temp_directory: corpus
    trainer: "Benchmark | None" = None  # writes {model} from a sample of the corpus


def make_cli_benchmark(job: str, *options: str, name: str = "fs-spark") -> Benchmark:
    return Benchmark(name, ["fs-spark", job, "{corpus}", "--out", "{out}", *options])


def make_submit_benchmark(job: str, *options: str) -> Benchmark:
    return Benchmark(
        "fs-spark, spark-submit", [*SPARK_SUBMIT, str(JOB_SCRIPTS[job]), "{corpus}", "--out", "{out}", *options]
    )


def make_python_benchmark(job: str, *options: str) -> Benchmark:
    return Benchmark(
        "fs-spark, Python",
        [sys.executable, str(BENCHMARK_DIRECTORY / "python_api.py"), job, "paths", "{corpus}", "{out}", *options],
    )


def make_session_benchmark(name: str, job: str, mode: str, *options: str) -> Benchmark:
    return Benchmark(
        name, [*SPARK_SUBMIT, str(BENCHMARK_DIRECTORY / "python_api.py"), job, mode, "{corpus}", "{out}", *options]
    )


def make_peer(name: str, script: str, *options: str) -> Benchmark:
    launcher = SPARK_SUBMIT if "spark" in script or "mllib" in script else [sys.executable]
    return Benchmark(
        name,
        [*launcher, str(BENCHMARK_DIRECTORY / "peers" / f"{script}.py"), "{corpus}", "{out}", *options],
        is_peer=True,
    )


def apply_corpus_variant(prepare_corpus: Callable[[Path, Path], Path], *benchmarks: Benchmark) -> list[Benchmark]:
    return [benchmark._replace(prepare_corpus=prepare_corpus) for benchmark in benchmarks]


def make_cluster_benchmark(name: str, *options: str, job: str = "select") -> Benchmark:
    launcher = ["spark-submit", "--master", "{master}", "--driver-memory", "1g", "--executor-memory", "2g"]
    return Benchmark(name, [*launcher, str(JOB_SCRIPTS[job]), "{corpus}", "--out", "{out}", *options])


def make_local_case(job: str, options: Mapping[str, object], *peers: Benchmark) -> list[Benchmark]:
    return [
        make_cli_benchmark(job, *_format_flags(options)),
        make_python_benchmark(job, *_format_keywords(options)),
        *peers,
    ]


def make_spark_case(job: str, options: Mapping[str, object], *peers: Benchmark) -> list[Benchmark]:
    return [make_submit_benchmark(job, *_format_flags(options)), *peers]


def _format_flags(options: Mapping[str, object]) -> list[str]:
    return [argument for name, value in options.items() for argument in (format_flag(name), str(value))]


def _format_keywords(options: Mapping[str, object]) -> list[str]:
    return [f"{name}={value}" for name, value in options.items()]


POOL_SELECT_PEER = make_peer("process pool + rjieba", "select_pool")
SKLEARN_SELECT_PEER = make_peer("scikit-learn + rjieba", "select_sklearn", "chi")
FASTTEXT_TRAIN_PEER = make_peer("fastText + rjieba", "train_fasttext")
TRAIN_PEERS = [
    FASTTEXT_TRAIN_PEER,
    make_peer("Vowpal Wabbit + rjieba", "train_vowpal_wabbit"),
    make_peer("multicore LIBLINEAR + rjieba", "train_liblinear"),
]
DEDUPE_PEERS = [
    make_peer("process pool + rensa", "dedupe_rensa"),
    make_peer("gaoya", "dedupe_gaoya"),
    make_peer("numpy + rensa, unverified", "dedupe_rensa_numpy"),
]
DEFAULT_JOBS: dict[str, list[str]] = {
    **{job: [] for job in ("select", "count", "tokenize", "discover", "keywords", "vectorize", "train", "evaluate")},
    "cluster": ["--clusters", "9"],
}
ONE_PASS_METHODS = ",".join(name for name, score in SCORES.items() if not score.document_statistic)
CLUSTER_OPTIONS = {"clusters": 9}
LSA_OPTIONS = {"method": "df", "k": 20_000, "project": "lsa"}


def make_sklearn_peer(*arguments: str) -> Benchmark:
    return make_peer("scikit-learn + rjieba", "jobs_sklearn", *arguments)


def make_mllib_peer(*arguments: str) -> Benchmark:
    return make_peer("MLlib + rjieba", "jobs_mllib", *arguments)


def make_spark_sql_peer(job: str) -> Benchmark:
    return make_peer("Spark SQL + rjieba", "jobs_spark_sql", job)


def make_pool_peer(script: str, *options: str) -> Benchmark:
    return make_peer("process pool + rjieba", script, *options)


def make_predict_case(benchmarks: list[Benchmark], peer: Benchmark, peer_trainer: Benchmark) -> list[Benchmark]:
    return [
        *(benchmark._replace(trainer=make_cli_benchmark("train")) for benchmark in benchmarks),
        peer._replace(trainer=peer_trainer),
    ]


# For each case: the job, its options, the fastest local peer and the fastest Spark peer.
JOBS: dict[str, tuple[str, Mapping[str, object], Benchmark, Benchmark]] = {
    "select": ("select", {}, POOL_SELECT_PEER, make_spark_sql_peer("select")),
    "count": ("count", {}, make_pool_peer("select_pool", "count"), make_spark_sql_peer("count")),
    "tokenize": ("tokenize", {}, make_pool_peer("tokenize_pool"), make_spark_sql_peer("tokenize")),
    "discover": ("discover", {}, make_pool_peer("discover_pool"), make_spark_sql_peer("discover")),
    "keywords": ("keywords", {}, make_sklearn_peer("keywords"), make_spark_sql_peer("keywords")),
    "vectorize": ("vectorize", {}, make_sklearn_peer("vectorize"), make_mllib_peer("vectorize")),
    "lsa": ("vectorize", LSA_OPTIONS, make_sklearn_peer("lsa"), make_mllib_peer("lsa")),
    "train": ("train", {}, FASTTEXT_TRAIN_PEER, make_mllib_peer("train")),
    "evaluate": ("evaluate", {}, make_sklearn_peer("evaluate"), make_mllib_peer("evaluate")),
    "cluster": ("cluster", CLUSTER_OPTIONS, make_sklearn_peer("cluster"), make_mllib_peer("cluster")),
}
CASES = {
    **{case: make_local_case(job, options, peer) for case, (job, options, peer, _) in JOBS.items()},
    **{f"{case}-spark": make_spark_case(job, options, peer) for case, (job, options, _, peer) in JOBS.items()},
    "predict": make_predict_case(
        make_local_case("predict", {"model": "{model}"}),
        make_peer(FASTTEXT_TRAIN_PEER.name, "predict_fasttext", "{model}"),
        FASTTEXT_TRAIN_PEER,
    ),
    "predict-spark": make_predict_case(
        make_spark_case("predict", {"model": "{model}"}),
        make_mllib_peer("predict", "{model}"),
        make_mllib_peer("train"),
    ),
    "filter": apply_corpus_variant(
        corpus_variants.write_gzip_shards,
        *make_predict_case(
            make_local_case("filter", {"model": "{model}", "target_class": "{label}", "threshold": 0.5}),
            make_peer(FASTTEXT_TRAIN_PEER.name, "filter_fasttext", "{model}", "{label}", "0.5"),
            FASTTEXT_TRAIN_PEER,
        ),
    ),
    "dedupe": apply_corpus_variant(write_planted_copies, *make_local_case("dedupe", {}, *DEDUPE_PEERS)),
    "dedupe-spark": apply_corpus_variant(
        write_planted_copies, *make_spark_case("dedupe", {}, make_peer("MLlib MinHashLSH", "dedupe_mllib"))
    ),
    "dedupe-growth": [
        make_cli_benchmark("dedupe", name=f"dedupe, {fraction:.0%}")._replace(
            prepare_corpus=functools.partial(write_planted_copies, fraction=fraction)
        )
        for fraction in (0.1, 1)
    ],
    "train-peers": [make_cli_benchmark("train"), *TRAIN_PEERS],
    "train-tested": [make_cli_benchmark("train", "--split-col", "split"), *TRAIN_PEERS],
    "train-sklearn": [make_cli_benchmark("train"), make_sklearn_peer("train_on_ngrams")],
    "distributed": [make_submit_benchmark("train", "--distributed"), make_mllib_peer("train")],
    "defaults": [make_cli_benchmark(job, *options, name=job) for job, options in DEFAULT_JOBS.items()],
    "growth": [
        make_cli_benchmark(job, *options, name=f"{job}, {fraction:.0%}")._replace(
            prepare_corpus=functools.partial(corpus_variants.write_growing_vocabulary, fraction=fraction)
        )
        for job, options in DEFAULT_JOBS.items()
        for fraction in (0.1, 1)
    ],
    "defaults-cluster": [make_cluster_benchmark(job, *options, job=job) for job, options in DEFAULT_JOBS.items()],
    "sessions": [
        make_cli_benchmark("select", "--master", "local[*]", name="fs-spark, --master"),
        make_session_benchmark("fs-spark, DataFrame", "select", "frame"),
        make_spark_sql_peer("select"),
    ],
    "connect": [
        make_cli_benchmark("select", "--remote", "{remote}", name="fs-spark, --remote"),
        Benchmark(
            "Spark SQL + rjieba",
            [
                "env",
                "SPARK_REMOTE={remote}",
                sys.executable,
                str(BENCHMARK_DIRECTORY / "peers/jobs_spark_sql.py"),
                "{corpus}",
                "{out}",
                "select",
            ],
            is_peer=True,
        ),
    ],
    "formats": [
        make_cli_benchmark("select", name="Parquet"),
        *apply_corpus_variant(corpus_variants.write_csv, make_cli_benchmark("select", name="CSV")),
        *apply_corpus_variant(corpus_variants.write_json_lines, make_cli_benchmark("select", name="JSON Lines")),
    ],
    "one-row-group": apply_corpus_variant(
        corpus_variants.write_single_row_group, make_cli_benchmark("select"), POOL_SELECT_PEER
    ),
    "small-files": apply_corpus_variant(
        corpus_variants.write_small_text_files, make_cli_benchmark("select"), SKLEARN_SELECT_PEER
    ),
    "small-tables": apply_corpus_variant(
        corpus_variants.write_small_csv_files, make_cli_benchmark("select"), POOL_SELECT_PEER
    ),
    "long-articles": apply_corpus_variant(
        corpus_variants.write_long_articles, make_cli_benchmark("select"), POOL_SELECT_PEER
    ),
    "headlines": apply_corpus_variant(corpus_variants.write_headlines, make_cli_benchmark("select"), POOL_SELECT_PEER),
    "500-classes": apply_corpus_variant(
        corpus_variants.write_many_classes, make_cli_benchmark("select"), POOL_SELECT_PEER
    ),
    "english": [
        make_cli_benchmark("select"),
        make_cli_benchmark("select", "--tokenizer", "words", name="fs-spark, --tokenizer words"),
        make_peer("polars", "select_polars"),
    ],
    "pos": [make_cli_benchmark("select", "--pos", "n,v"), make_peer("process pool + rjieba.tag", "select_pool", "pos")],
    "ngrams": [
        make_cli_benchmark("select", "--ngrams", "1-2", "--char-ngrams", "1-3"),
        make_peer("scikit-learn + rjieba", "select_sklearn", "ngrams"),
    ],
    "methods": [
        make_cli_benchmark("select", "--method", "chi", name="chi"),
        make_cli_benchmark("select", "--method", ONE_PASS_METHODS, name="all one-pass methods"),
        make_cli_benchmark("count", name="count"),
        *apply_corpus_variant(
            corpus_variants.write_counts,
            make_cli_benchmark("select", "--method", ONE_PASS_METHODS, name="all, from saved counts"),
        ),
    ],
    "groups": apply_corpus_variant(
        corpus_variants.write_group_columns,
        make_cli_benchmark("select", name="plain"),
        make_cli_benchmark("select", "--group-by", "ten", name="10 groups"),
        make_cli_benchmark("select", "--group-by", "thousand", name="1,000 groups"),
        make_cli_benchmark("select", "--examples", "3", name="--examples 3"),
    ),
    "ig": [
        make_cli_benchmark("select", "--method", "ig", "--tokenizer", "whitespace"),
        make_peer("mutual_info_classif", "select_sklearn", "ig"),
    ],
    "estimator": [make_session_benchmark("fs-spark, TermSelector", "select", "estimator"), make_mllib_peer("select")],
    "mllib-ranking": [make_mllib_peer("ranking")],
    "shuffle": [
        make_session_benchmark("fs-spark", "select", "shuffle"),
        make_peer("reduceByKey on records", "select_spark_records"),
    ],
    "sentiment": [
        make_cli_benchmark("train", "--split-col", "split"),
        make_submit_benchmark("train", "--split-col", "split"),
        make_submit_benchmark("train", "--split-col", "split", "--distributed")._replace(
            name="fs-spark, over the blocks"
        ),
    ],
    "mrmr": [
        make_cli_benchmark("select", *_format_flags({"method": "chi", "search": "mrmr", "k": 500, "pool": 5_000})),
        make_peer("mrmr_selection", "jobs_sklearn", "mrmr"),
    ],
    "rfe": [
        make_cli_benchmark("select", *_format_flags({"method": "chi", "search": "rfe", "k": 50})),
        make_sklearn_peer("rfe"),
    ],
    "scale": [
        make_cluster_benchmark("the corpus"),
        *apply_corpus_variant(corpus_variants.link_ten_copies, make_cluster_benchmark("ten times the corpus")),
    ],
    "vocabulary": [
        make_cluster_benchmark("word 1-3-grams, character 1-4-grams", "--ngrams", "1-3", "--char-ngrams", "1-4"),
        *apply_corpus_variant(
            corpus_variants.write_million_terms,
            make_cluster_benchmark("1,000 classes, a million terms", "--tokenizer", "whitespace"),
        ),
    ],
}
