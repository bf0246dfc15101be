import random

import numpy as np
import pyarrow as pa
import pytest
from sklearn.metrics import mutual_info_score
from sklearn.metrics.pairwise import cosine_similarity

import fs_spark
from fs_spark.feature_selection.search import optimizers, wrappers
from fs_spark.feature_selection.search.coevolution import ClassEntries, evolve_masks
from fs_spark.feature_selection.search.pool import Hyperparameters
from fs_spark.feature_selection.search.registry import SEARCHES
from fs_spark.vectorization.matrices import make_sparse
from tests.support import make_table

WRAPPERS = ["ga", "anneal", "pso", "ica", "harmony", "rfe", "rough-set"]


def make_signal_corpus(copy_count):
    """Four signal terms partition the positive documents, and the top two have `copy_count` copies each."""
    rng = random.Random(0)
    rows = []
    for signal in [None] * 400 + [0] * 110 + [1] * 105 + [2] * 95 + [3] * 90:
        words = [] if signal is None else [f"signal{signal}x{copy}" for copy in range(1 + copy_count * (signal < 2))]
        noise = [f"noise{number}" for number in range(12) if rng.random() < 0.15]
        rows.append(("neg" if signal is None else "pos", " ".join(words + noise)))
    return make_table(rows)


def get_signal_names(run):
    return sorted(term.partition("x")[0] for term in run.terms())


@pytest.mark.parametrize("search", SEARCHES)
def test_every_search_recovers_the_informative_terms(search):
    signal_names = get_signal_names(
        fs_spark.select(make_signal_corpus(copy_count=0), method="chi", k=4, search=search, pool=12, evaluations=200)
    )
    assert signal_names == ["signal0", "signal1", "signal2", "signal3"]


@pytest.mark.parametrize(
    "search", [name for name in SEARCHES if name not in ("harmony", "neighbourhood", "coevolution")]
)
def test_copies_are_skipped(search):
    corpus = make_signal_corpus(copy_count=2)
    assert len(set(get_signal_names(fs_spark.select(corpus, method="chi", k=4)))) == 2
    # ICA can stall in a local optimum until a random restart leaves it: 600 evaluations fail for about 1 seed in 8.
    evaluations = 3_000 if search == "ica" else 600
    run = fs_spark.select(corpus, method="chi", k=4, search=search, pool=12, evaluations=evaluations)
    assert get_signal_names(run) == ["signal0", "signal1", "signal2", "signal3"]


@pytest.mark.parametrize("search", ["harmony", "neighbourhood", "coevolution"])
def test_search_skips_terms_that_the_filter_ranks_too_high(search):
    """The df filter ranks the noise terms first, so a no-op search selects only noise."""
    rng = random.Random(0)

    def draw_noise_terms():
        return [f"noise{number}" for number in range(4) if rng.random() < 0.7]

    corpus = make_table([(label, " ".join([label, *draw_noise_terms()])) for label in ["good", "bad"] * 100])
    assert all(term.startswith("noise") for term in fs_spark.select(corpus, method="df", k=2).terms())
    selected_terms = fs_spark.select(corpus, method="df", k=2, search=search, pool=6, evaluations=60).terms()
    assert {"good", "bad"} & set(selected_terms)


@pytest.mark.parametrize("search", ["mrmr", "jmi", "cmim"])
def test_information_searches_equal_a_literal_greedy_loop(search, topics):
    pool = fs_spark.select(topics, method="chi", k=25).terms()
    presence = {term: np.array([term in text.split() for text in topics["text"].to_pylist()], int) for term in pool}
    labels = topics["label"].to_pylist()

    def compute_relevance(term):
        return mutual_info_score(presence[term], labels)

    def compute_joint_relevance(term, selected_term):
        return mutual_info_score(2 * presence[term] + presence[selected_term], labels)

    def compute_criterion(term):
        if search == "mrmr":
            redundancies = [mutual_info_score(presence[term], presence[selected]) for selected in expected]
            return compute_relevance(term) - np.mean(redundancies)
        if search == "jmi":
            return sum(compute_joint_relevance(term, selected) for selected in expected)
        gains = [compute_joint_relevance(term, selected) - compute_relevance(selected) for selected in expected]
        return min(compute_relevance(term), *gains)

    expected = [max(pool, key=compute_relevance)]
    while len(expected) < 6:
        candidates = [term for term in pool if term not in expected]
        expected.append(max(candidates, key=lambda term: round(compute_criterion(term), 10)))
    assert fs_spark.select(topics, method="chi", k=6, pool=25, search=search, partitions=3).terms() == expected


@pytest.mark.parametrize("search", ["cmim", "cluster-ig", "ga"])
def test_a_seed_fixes_the_result_on_both_engines(search, topics, spark, monkeypatch):
    monkeypatch.setattr("fs_spark.utils.thresholds.TERM_PAIRS_PER_SHARD", 500)
    options = {"method": "chi", "k": 6, "pool": 30, "search": search, "evaluations": 90, "seed": 3}
    assert (
        fs_spark.select(topics, master="local[2]", partitions=3, **options).features
        == fs_spark.select(topics, **options).features
    )


@pytest.mark.parametrize("search", WRAPPERS)
def test_wrapper_stays_within_budget_and_never_scores_below_the_filter(search, topics):
    run = fs_spark.select(topics, method="chi", k=6, search=search, evaluations=75, judge="nb")
    evaluation_counts, best_fitness = zip(*run.manifest["findings"]["search"][f"chi+{search}"], strict=True)
    assert (evaluation_counts[0], evaluation_counts[-1] <= 75, list(best_fitness)) == (1, True, sorted(best_fitness))
    assert fs_spark.train(topics, features=run).terms() == run.terms()


def test_interrupted_search_returns_its_best_subset(topics, monkeypatch):
    evaluate_subsets = wrappers._evaluate_subsets
    calls = []

    def interrupt_third_call(*arguments):
        calls.append(1)
        if len(calls) == 3:
            raise KeyboardInterrupt
        return evaluate_subsets(*arguments)

    expected = fs_spark.select(topics, method="chi", k=6, search="ga", evaluations=61).terms()
    monkeypatch.setattr(wrappers, "_evaluate_subsets", interrupt_third_call)
    run = fs_spark.select(topics, method="chi", k=6, search="ga", seconds=1_000)
    assert (run.terms(), "interrupted after 61" in repr(run)) == (expected, True)


def test_oversized_pool_is_rejected_before_the_input_is_opened():
    with pytest.raises(fs_spark.UserError, match=r"A pool of [\d,]+ would"):
        fs_spark.select("no such file", search="mrmr", pool=5_000_000)


@pytest.mark.parametrize("search", ["cmim", "jmi", "mrmr"])
def test_greedy_search_history_is_recorded_with_the_filter_history(search):
    rows = [("a", "x twin")] * 6 + [("a", "y")] * 4 + [("b", "p"), ("b", "q"), ("b", "r"), ("b", "s")] * 3
    corpus = pa.table({"label": [label for label, _ in rows], "text": [text for _, text in rows]})
    findings = fs_spark.select(corpus, method="ig", k=2, search=search).manifest["findings"]
    search_history = findings["search"][f"ig+{search}"]
    filter_history = findings["search"]["ig"]
    assert search_history[0] == filter_history[0]
    assert search_history[1][1] > filter_history[1][1]
    assert findings["features"] == {f"ig+{search}": 2}


def test_coevolution_fitness_is_the_mean_cosine_with_the_other_masked_documents():
    rng = np.random.default_rng(0)
    dense = rng.random((6, 9)) * (rng.random((6, 9)) < 0.6)
    entries = ClassEntries.from_matrix(make_sparse(dense))
    mask, representatives = rng.random((2, len(entries.terms))) < 0.7

    def apply_mask(bits):
        rows = np.zeros_like(dense)
        rows[entries.documents, entries.terms] = entries.weights * bits
        return rows

    cosines = cosine_similarity(apply_mask(mask), apply_mask(representatives))
    expected = (cosines.sum(axis=1) - cosines.diagonal()) / 5
    assert entries.compute_fitness(mask[np.newaxis], representatives)[0] == pytest.approx(expected)
    best_mask = evolve_masks(entries, Hyperparameters(0.8, 1, 0), rng)
    full_mask = np.ones_like(mask)
    assert (
        entries.compute_fitness(best_mask[np.newaxis], best_mask).mean()
        > entries.compute_fitness(full_mask[np.newaxis], full_mask).mean()
    )


def test_crossover_rate_mutation_rate_and_temperature_take_effect():
    def collect_generations(optimizer, rates):
        steps = optimizer(optimizers.SubsetSpace(40, 5, np.random.default_rng(0), rates))
        generations = [next(steps)]
        for step in range(6):  # Every generation is worse than the last.
            generations.append(steps.send(np.full(len(generations[-1]), -0.01 * step)))
        return [{frozenset(subset.tolist()) for subset in generation} for generation in generations]

    genetic_runs = [
        collect_generations(optimizers.run_genetic_algorithm, Hyperparameters(*rates, 1))
        for rates in ((0, 1e-9), (1, 1e-9), (0, 2))
    ]
    assert [generations[-1] <= generations[0] for generations in genetic_runs] == [True, False, False]
    last_generations = [
        collect_generations(optimizers.run_annealing, Hyperparameters(0, 1, temperature))[-1]
        for temperature in (1e-9, 1)
    ]
    assert [min(len(subset & set(range(5))) for subset in generation) == 4 for generation in last_generations] == [
        True,
        False,
    ]
