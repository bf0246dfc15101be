"""Filter scores. Each is a pure function of a `Contingency`, and higher is better."""

from fs_spark.scores import association, frequency, information, refined
from fs_spark.scores.registry import SCORES, Score

__all__ = ["SCORES", "Score", "association", "frequency", "information", "refined"]
