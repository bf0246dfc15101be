"""A limit on classes x features is checked before any term is scored."""

from unittest import mock

import pytest

import fs_spark
from fs_spark.feature_selection.ranking import Ranking
from fs_spark.utils.errors import UserError

_LIMITS = [
    ("fs_spark.models.fitting._MAX_COEFFICIENTS", {"classifier": "nb"}),
    ("fs_spark.models.fitting._MAX_COEFFICIENTS", {"classifier": "centroid"}),
    ("fs_spark.vectorization.weighting._MAX_CLASS_WEIGHTS", {"weighting": "bns"}),
]


@pytest.mark.parametrize(
    ("job", "limit_name", "options"),
    [(job, *limit) for job in ("train", "evaluate") for limit in _LIMITS] + [("vectorize", *_LIMITS[-1])],
)
def test_too_many_features_are_rejected_before_scoring(job, limit_name, options, topics, monkeypatch):
    monkeypatch.setattr(limit_name, 3 * 95)
    monkeypatch.setattr(Ranking, "compute_scores", mock.Mock(side_effect=AssertionError))
    with pytest.raises(UserError, match="Lower k"):
        getattr(fs_spark, job)(topics.drop_columns("split"), ngrams=1, **options)


def test_a_baseline_above_the_limit_is_rejected_with_an_option_that_resolves_it(topics, monkeypatch):
    monkeypatch.setattr("fs_spark.models.fitting._MAX_COEFFICIENTS", 3 * 95)
    options = {"method": "chi", "k": 10, "classifier": "nb", "folds": 2, "recipe": False}
    with pytest.raises(UserError, match=r"baseline's 96 terms.*Raise min_df"):
        fs_spark.evaluate(topics.drop_columns("split"), **options)
    fs_spark.evaluate(topics.drop_columns("split"), min_df=20, **options)


def test_a_k_above_the_limit_is_accepted_if_the_vocabulary_is_within_it(topics, monkeypatch):
    monkeypatch.setattr("fs_spark.models.fitting._MAX_COEFFICIENTS", 3 * 96)
    assert len(fs_spark.train(topics.drop_columns("split"), ngrams=1, classifier="nb", k=1_000).terms()) == 96
