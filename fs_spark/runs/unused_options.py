"""Notes about explicit options that have no effect in combination with the other options."""

from collections.abc import Iterator, Mapping
from typing import Any

from fs_spark.feature_selection.search.options import SearchOptions
from fs_spark.scores import SCORES
from fs_spark.utils.options import format_flag


def iter_unused_option_notes(
    explicit: Mapping[str, Any], settings: Mapping[str, Any], multi_label: bool
) -> Iterator[str]:
    """Yield notes about the unused options in `explicit`. `settings` has all options, as the manifest records them."""
    for names, is_unused, reason in _iter_rules(settings, multi_label):
        if is_unused and (flags := [format_flag(name) for name in names if name in explicit]):
            yield f"{' and '.join(flags)} had no effect: {reason}."


def _iter_rules(settings: Mapping[str, Any], multi_label: bool) -> Iterator[tuple[list[str], bool, str]]:
    """Yield (option names, whether they are unused, reason)."""
    search = SearchOptions(settings.get("search"))
    is_wrapper = (search.search and search.algorithm.is_wrapper) or settings.get("project") == "lsa-ga"
    is_genetic = search.search in ("ga", "coevolution") or settings.get("project") == "lsa-ga"
    is_spark_source = settings["table"] or settings["format"]
    yield ["pool"], not search.search, "there is no --search"
    yield ["evaluations", "seconds", "judge"], not is_wrapper, "only wrapper searches, such as ga, use a classifier"
    yield ["weighting"], settings.get("project") == "topics", "topics are fitted on raw counts"
    yield ["damping"], settings.get("algorithm") != "tcfs", "it is for --algorithm tcfs"
    yield ["rounds"], settings.get("algorithm") not in ("tcfs", "ensemble"), "it is for --algorithm tcfs or ensemble"
    yield ["temperature"], search.search != "anneal", "it is for --search anneal"
    yield ["crossover", "mutation"], not is_genetic, "only genetic searches use crossover and mutation"
    if "absence_weight" in settings:
        uses_weight = any("absence_weight" in SCORES[method].options for method in settings["method"])
        yield ["absence_weight"], not uses_weight, "it is for --method ig-dist"
    yield ["source_option"], not is_spark_source, "it is for a Spark source, named by --format or --table"
    if settings.get("aggregate") in ("weighted", "mean"):
        scores = [SCORES[method] for method in settings["method"]]
        is_per_class = any(score.per_class or (multi_label and score.one_vs_rest) for score in scores)
        yield ["aggregate"], not is_per_class, "the method gives a term one score for all classes"
    if "project" not in settings:  # Skip the import for a job that fits no model.
        return
    from fs_spark.models.classifiers import CLASSIFIERS, ClassifierOptions

    classifiers = settings.get("classifier", ())
    components = {settings["project"], *([classifiers] if isinstance(classifiers, str) else classifiers)}
    if settings.get("recipe"):
        components.add(ClassifierOptions().classifier)
    for option in ("cost", "class_weight", "channels", "word_vectors"):
        consumers = [name for name, classifier in CLASSIFIERS.items() if option in classifier.options]
        if option == "word_vectors":
            consumers.append("word2vec-clusters")
        yield [option], components.isdisjoint(consumers), f"it is for {', '.join(consumers)}"
