"""The default options of train, which depend on the explicit ones."""

from collections.abc import Mapping
from typing import Any

from fs_spark.feature_selection.ngram_selection import MAX_DEFAULT_K
from fs_spark.feature_selection.options import ERROR_RATES, SelectionOptions
from fs_spark.feature_selection.term_lists import get_term_list_defaults
from fs_spark.models.classifiers import CLASSIFIERS, ClassifierOptions
from fs_spark.scores import SCORES
from fs_spark.training.vectorizer_trainer import get_projection_defaults

_OTHER_CUTOFFS = ("share", "threshold", "per_class", *ERROR_RATES)


def get_training_defaults(options: Mapping[str, Any]) -> dict[str, Any]:
    """Return those of train's jointly tuned defaults that are compatible with the explicit `options`."""
    uses_many_features = _uses_many_features(options)
    score = SCORES[SelectionOptions.parse({"method": options.get("method") or "chi"}).method[0]]
    defaults: dict[str, Any] = {"method": "chi"}
    if uses_many_features and not _has_any(options, "ngrams", "char_ngrams", "pos", "tag_terms", "phrases", "terms"):
        defaults |= {"ngrams": "1-2", "char_ngrams": "1-3", "keep_punctuation": True}
    if not _has_any(options, "search", *_OTHER_CUTOFFS):
        defaults["k"] = MAX_DEFAULT_K if has_scaled_k(options) else 5_000
    if score.per_class and not _has_any(options, "aggregate", "per_class", "terms", *ERROR_RATES):
        # Round-robin selection uses cc, which is chi restricted to the terms positively associated with a class.
        defaults |= {"aggregate": "round-robin", "method": "cc" if uses_many_features else "chi"}
    return defaults | get_projection_defaults(options) | get_term_list_defaults(options)


def has_scaled_k(options: Mapping[str, Any]) -> bool:
    """Return whether the explicit `options` leave k to the corpus's size, with `MAX_DEFAULT_K` as its maximum."""
    return _uses_many_features(options) and not _has_any(options, "k", "terms", *_OTHER_CUTOFFS)


def _uses_many_features(options: Mapping[str, Any]) -> bool:
    classifier = CLASSIFIERS[ClassifierOptions.parse(options).classifier]
    return classifier.handles_many_features and not _has_any(options, "project", "search")


def _has_any(options: Mapping[str, Any], *names: str) -> bool:
    return any(options.get(name) is not None for name in names)
