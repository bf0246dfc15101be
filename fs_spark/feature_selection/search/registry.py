"""The searches by name, and the step from a filter's pool to the features table."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from fs_spark.feature_selection.features_table import renumber_ranks
from fs_spark.feature_selection.search import coevolution, optimizers, redundancy, term_clusters, wrappers
from fs_spark.feature_selection.search.optimizers import Optimizer, SubsetSpace
from fs_spark.feature_selection.search.pool import Budget, Pool
from fs_spark.feature_selection.search.wrappers import SearchProblem
from fs_spark.utils.arrays import take_rows, to_strings
from fs_spark.utils.errors import UserError
from fs_spark.vectorization.training_set import TrainingSet

_MAX_POOL_SIZE = 200_000  # for a search that does not compute all pairs
_POOL_FACTOR = 4  # The default pool size is this many times k, and at least the search's `min_pool_size`.


class Search(NamedTuple):
    name: str
    title: str  # the plain name that pages display
    run: Callable[[Pool], list[int]]
    description: str
    min_pool_size: int = 2_000
    uses_pairs: bool = True
    supervised: bool = True
    reconstructed: bool = True
    is_wrapper: bool = False  # a classifier scores its subsets

    def choose_pool_size(self, k: int, requested_size: int | None) -> int:
        """Return how many of the filter's best terms to search. Reject a size that is too small or too large."""
        size = requested_size or max(_POOL_FACTOR * k, self.min_pool_size)
        if size < k:
            raise UserError(f"--pool {size:,} is smaller than the {k:,} terms requested. Raise it, or lower -k.")
        if self.uses_pairs:
            redundancy.validate_pool_size(size)
        elif size > _MAX_POOL_SIZE:
            hint = f"A --pool of {_MAX_POOL_SIZE:,} would fit."
            raise UserError(f"A pool of {size:,} terms is too large for {self.name}. {hint}")
        return size

    def select(self, candidates: pa.Table, training_set: TrainingSet, k: int, budget: Budget) -> tuple[pa.Table, Pool]:
        """Select `k` of `candidates`, the terms of `training_set`. Ranks are the search's, and scores the filter's."""
        if self.supervised and training_set.size.stats.multi_labelled:
            raise UserError(f"--search {self.name} needs one label a document. Use jaccard or fsfc.")
        pool = Pool(training_set, len(candidates), k, budget)
        selected = self.run(pool) if k < len(candidates) else list(range(len(candidates)))
        if len(selected) < min(k, len(candidates)):
            note = f"{self.name} found only {len(selected):,} terms that differ enough. A larger --pool may hold more."
            training_set.context.add_note(note)
        method = to_strings([f"{candidates['method'][0].as_py()}+{self.name}"] * len(selected))
        features = renumber_ranks(take_rows(candidates, np.array(selected, np.int64)), method=method)
        return features, pool


def _describe(function: Callable[..., object]) -> str:
    """Return the docstring of `function` as a table cell for `fs-spark methods`."""
    text = inspect.getdoc(function) or ""
    return text[:1].lower() + text[1:].removesuffix(".")


def _make_search(name: str, title: str, run: Callable[[Pool], list[int]], **traits: Any) -> Search:
    return Search(name, title, run, _describe(run), **traits)


def _make_wrapper(
    name: str, title: str, make_optimizer: Callable[[SearchProblem], Optimizer], min_pool_size: int = 0
) -> Search:
    run = functools.partial(wrappers.run_wrapper, make_optimizer)
    return Search(name, title, run, _describe(make_optimizer), min_pool_size, uses_pairs=False, is_wrapper=True)


def _make_metaheuristic(
    name: str, title: str, make_optimizer: Callable[[SubsetSpace], Optimizer], description: str
) -> Search:
    search = _make_wrapper(name, title, lambda problem: make_optimizer(problem.make_space()))
    return search._replace(description=description)


_SEARCHES = [
    _make_search("jaccard", "overlap removal", redundancy.select_by_jaccard, supervised=False),
    _make_search("mrmr", "minimum redundancy, maximum relevance", redundancy.select_by_mrmr, reconstructed=False),
    _make_search("jmi", "joint mutual information", redundancy.select_by_jmi, reconstructed=False),
    _make_search("cmim", "conditional mutual information maximization", redundancy.select_by_cmim, reconstructed=False),
    _make_search(
        "cluster-ig", "term clustering with information gain", term_clusters.select_by_cluster_ig, min_pool_size=0
    ),
    _make_search(
        "fisher-cluster",
        "term clustering with the Fisher score",
        term_clusters.select_by_fisher_cluster,
        min_pool_size=0,
    ),
    _make_search("fsfc", "feature clustering", term_clusters.select_by_fsfc, supervised=False),
    _make_search(
        "neighbourhood", "neighbourhood search", term_clusters.select_by_neighborhood, min_pool_size=0, uses_pairs=False
    ),
    _make_search("coevolution", "coevolution", coevolution.select_by_coevolution, min_pool_size=0, uses_pairs=False),
    _make_metaheuristic("ga", "genetic search", optimizers.run_genetic_algorithm, "a genetic algorithm"),
    _make_metaheuristic("anneal", "annealing search", optimizers.run_annealing, "simulated annealing"),
    _make_metaheuristic("pso", "particle swarm optimization", optimizers.run_particle_swarm, "a binary particle swarm"),
    _make_metaheuristic(
        "ica", "imperialist competitive search", optimizers.run_imperialist_competition, "imperialist competition"
    ),
    _make_wrapper("harmony", "harmony search", wrappers.run_harmony_search),
    _make_wrapper("rfe", "recursive feature elimination", wrappers.run_recursive_elimination, min_pool_size=2_000),
    _make_wrapper("rough-set", "rough-set reduction", wrappers.run_rough_set_search),
]
SEARCHES = {search.name: search for search in _SEARCHES}
