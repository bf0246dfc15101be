"""Optimizers over subsets of exactly k terms. Each starts from the filter's top k, which are terms 0 to k - 1.

A generation's size never depends on the number of cores, so a seed fixes the result on any engine.
"""

import dataclasses
import itertools
import math
from collections.abc import Generator, Sequence

import numpy as np

from fs_spark.feature_selection.search.pool import Hyperparameters
from fs_spark.utils.arrays import I64, FloatArray

_POPULATION_SIZE = 30
_NEIGHBOR_COUNT, _COOLING_RATE = 10, 0.95  # annealing
_INERTIA, _ACCELERATION, _MAX_VELOCITY = 0.7, 2, 4  # particle swarm
_EMPIRE_COUNT, _REVOLUTION_RATE, _COLONY_WEIGHT = 3, 0.1, 0.1  # imperialist competition
_MEMORY_SIZE, _MEMORY_RATE, _PITCH_RATE, _BANDWIDTH = 10, 0.9, 0.3, 0.05  # harmony search
Optimizer = Generator[Sequence[I64], FloatArray, None]  # It yields subsets, and receives their fitness.


@dataclasses.dataclass(frozen=True)
class SubsetSpace:
    size: int
    k: int
    rng: np.random.Generator
    rates: Hyperparameters

    def take_top_k(self, priority: FloatArray) -> I64:
        return np.argsort(-priority, kind="stable")[: self.k]

    def draw_position(self) -> FloatArray:
        """Draw a priority in [0, 1] for each term, biased toward the filter's order."""
        return np.linspace(1, 0, self.size) * 0.5 + self.rng.random(self.size) * 0.5

    def draw_population(self) -> FloatArray:
        return np.array([np.linspace(1, 0, self.size), *(self.draw_position() for _ in range(_POPULATION_SIZE - 1))])

    def swap_terms(self, subset: I64, swap_count: int) -> I64:
        unselected = np.setdiff1d(np.arange(self.size), subset)
        count = min(swap_count, self.k, len(unselected))
        mutated = subset.copy()
        mutated[self.rng.choice(self.k, count, replace=False)] = self.rng.choice(unselected, count, replace=False)
        return mutated

    def draw_by_roulette(self, fitness: FloatArray, count: int) -> I64:
        weights = fitness - fitness.min() + 1e-9
        return self.rng.choice(len(fitness), count, p=weights / weights.sum())


def run_genetic_algorithm(space: SubsetSpace) -> Optimizer:
    population = [space.take_top_k(position) for position in space.draw_population()]
    while True:
        fitness = yield population
        children = [population[fitness.argmax()]]
        for first_parent, second_parent in space.draw_by_roulette(fitness, 2 * _POPULATION_SIZE - 2).reshape(-1, 2):
            child = population[first_parent]
            if space.rng.random() < space.rates.crossover:
                # Keep the terms that both parents have, and draw the rest from either.
                parent_counts = np.bincount(np.concatenate([child, population[second_parent]]), minlength=space.size)
                child = space.take_top_k(parent_counts + space.rng.random(space.size))
            children.append(space.swap_terms(child, space.rng.poisson(space.rates.mutation)))
        population = children


def run_annealing(space: SubsetSpace) -> Optimizer:
    """Evaluate several neighbors per step, and apply the Metropolis criterion to the best."""
    current = np.arange(space.k)
    (current_fitness,) = yield [current]
    for step in itertools.count():
        neighbors = [space.swap_terms(current, 1) for _ in range(_NEIGHBOR_COUNT)]
        fitness = yield neighbors
        temperature = max(space.rates.temperature * _COOLING_RATE**step, 1e-12)
        if space.rng.random() < math.exp(min(0, (fitness.max() - current_fitness) / temperature)):
            current, current_fitness = neighbors[fitness.argmax()], fitness.max()


def run_particle_swarm(space: SubsetSpace) -> Optimizer:
    shape = (_POPULATION_SIZE, space.size)
    velocity, personal_best = np.zeros(shape), np.zeros(shape)
    best_fitness = np.full(_POPULATION_SIZE, -np.inf)
    subsets = [space.take_top_k(position) for position in space.draw_population()]
    while True:
        fitness = yield subsets
        bits = np.zeros(shape)
        np.put_along_axis(bits, np.array(subsets), 1, axis=1)
        personal_best[fitness > best_fitness] = bits[fitness > best_fitness]
        best_fitness = np.maximum(best_fitness, fitness)
        cognitive = space.rng.random(shape) * (personal_best - bits)
        social = space.rng.random(shape) * (personal_best[best_fitness.argmax()] - bits)
        velocity = np.clip(_INERTIA * velocity + _ACCELERATION * (cognitive + social), -_MAX_VELOCITY, _MAX_VELOCITY)
        # Logistic noise is the sigmoid draw. Without the bias toward `bits`, the k terms would be redrawn at random.
        priorities = velocity + 2 * _MAX_VELOCITY * bits + space.rng.logistic(size=shape)
        subsets = [space.take_top_k(priority) for priority in priorities]


def run_imperialist_competition(space: SubsetSpace) -> Optimizer:
    """The imperialist competitive algorithm. In its terms, a country is a position and an empire is a subpopulation."""
    rng = space.rng
    countries = space.draw_population()
    fitness = yield [space.take_top_k(country) for country in countries]
    empire_ids = np.argsort(np.argsort(-fitness, kind="stable")) % _EMPIRE_COUNT
    while True:
        empires = np.unique(empire_ids)
        members = [np.flatnonzero(empire_ids == empire) for empire in empires]
        imperialists = [group[fitness[group].argmax()] for group in members]
        for imperialist, group in zip(imperialists, members, strict=True):
            for colony in group[group != imperialist]:
                moved = countries[colony] + 2 * rng.random(space.size) * (countries[imperialist] - countries[colony])
                countries[colony] = space.draw_position() if rng.random() < _REVOLUTION_RATE else np.clip(moved, 0, 1)
        if len(empires) > 1:
            power = fitness[imperialists] + _COLONY_WEIGHT * np.array([fitness[group].mean() for group in members])
            weakest = members[power.argmin()]
            empire_ids[weakest[fitness[weakest].argmin()]] = empires[space.draw_by_roulette(power, 1)[0]]
        fitness = yield [space.take_top_k(country) for country in countries]


def run_harmony_search(space: SubsetSpace, second_order: I64) -> Optimizer:
    """Tune two thresholds: one on the filter's ranking, and one on the ranking `second_order`."""
    rng = space.rng
    filter_priority = np.linspace(1, 0, space.size)
    second_priority = np.empty(space.size)
    second_priority[second_order] = filter_priority
    scale = space.k / space.size  # A threshold beyond the kth term would change nothing.

    def to_subset(harmony: FloatArray) -> I64:
        thresholds = 1 - scale * harmony
        priority = np.where(second_priority > thresholds[1], 4 + second_priority, filter_priority + second_priority)
        return space.take_top_k(np.where(filter_priority > thresholds[0], 8 + filter_priority, priority))

    shape = (_MEMORY_SIZE, 2)
    memory = rng.random(shape)
    memory_fitness = yield [to_subset(harmony) for harmony in memory]
    while True:
        recalled = memory[rng.integers(_MEMORY_SIZE, size=shape), [0, 1]]
        recalled += rng.uniform(-_BANDWIDTH, _BANDWIDTH, shape) * (rng.random(shape) < _PITCH_RATE)
        candidates = np.where(rng.random(shape) < _MEMORY_RATE, recalled.clip(0, 1), rng.random(shape))
        candidate_fitness = yield [to_subset(harmony) for harmony in candidates]
        fitness = np.concatenate([memory_fitness, candidate_fitness])
        survivors = np.argsort(-fitness, kind="stable")[:_MEMORY_SIZE]
        memory, memory_fitness = np.concatenate([memory, candidates])[survivors], fitness[survivors]
