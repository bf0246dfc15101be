"""`fs_spark.score`, a score function for scikit-learn."""

from typing import Any

from fs_spark.api import translate_errors
from fs_spark.feature_selection.matrix_scores import score_columns
from fs_spark.feature_selection.options import SelectionOptions
from fs_spark.utils.arrays import FloatArray


@translate_errors
def score(matrix: Any, y: Any = None, method: str = "chi", aggregate: str = "max") -> FloatArray:
    """Score each column of a document-term count matrix, as `SelectKBest` requires. An empty column scores 0.

    `y` has a label for each row, or is an indicator matrix. `aggregate` is max, weighted or mean.
    """
    return score_columns(matrix, y, SelectionOptions.parse({"method": method, "aggregate": aggregate}))
