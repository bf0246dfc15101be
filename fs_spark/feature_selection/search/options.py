"""The search options. The searches import the classifiers, so they load only when one is requested."""

import dataclasses
import math
from typing import TYPE_CHECKING

from fs_spark.feature_selection.search.pool import DEFAULT_EVALUATIONS, Budget, Hyperparameters
from fs_spark.utils.options import Options, choice_parser, float_parser, int_parser, option, parse_proportion

if TYPE_CHECKING:
    from fs_spark.feature_selection.search.registry import Search


def _parse_search_name(value: object) -> str:
    from fs_spark.feature_selection.search.registry import SEARCHES

    return choice_parser(SEARCHES)(value)


def _parse_classifier(value: object) -> str:
    from fs_spark.models.classifiers import CLASSIFIERS

    return choice_parser([name for name, classifier in CLASSIFIERS.items() if not classifier.needs_sequences])(value)


@dataclasses.dataclass(frozen=True)
class SearchOptions(Options):
    title = "search"

    search: str | None = option(
        None, "search the filter's best terms for a better subset; see `fs-spark methods`", _parse_search_name, "NAME"
    )
    pool: int | None = option(None, "how many of the filter's best to search (default: from k)", int_parser(2), "N")
    evaluations: int | None = option(
        None, f"a wrapper's budget (default: {DEFAULT_EVALUATIONS:,}, unless --seconds is given)", int_parser(1), "N"
    )
    seconds: float | None = option(None, "a wrapper's time limit; results then vary by machine", float_parser(0), "S")
    judge: str = option("svm", "the classifier that a wrapper cross-validates for macro-F1", _parse_classifier, "NAME")
    crossover: float = option(0.8, "for the genetic searches: the crossover probability", parse_proportion, "P")
    mutation: float = option(1.0, "for the genetic searches: mean mutations per child", float_parser(0, 1_000), "N")
    temperature: float = option(0.001, "for anneal: the initial temperature, in macro-F1", float_parser(0, 1), "T")

    @property
    def algorithm(self) -> "Search":
        from fs_spark.feature_selection.search.registry import SEARCHES

        return SEARCHES[str(self.search)]

    @property
    def budget(self) -> Budget:
        rates = Hyperparameters(self.crossover, self.mutation, self.temperature)
        max_evaluations = self.evaluations or (math.inf if self.seconds else DEFAULT_EVALUATIONS)
        return Budget(max_evaluations, self.seconds, self.judge, rates)

    @property
    def needs_labels(self) -> bool:
        return self.search is not None and self.algorithm.supervised
