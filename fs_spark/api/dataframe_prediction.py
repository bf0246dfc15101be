"""A model's predictions in Spark: as new columns of a DataFrame, which may be a stream, or as a SQL function."""

import functools
from collections.abc import Mapping
from typing import Any

from fs_spark.api.text_columns import find_text_columns
from fs_spark.engine.dataframe_columns import add_columns, concat_text_columns, create_udf, list_nested_paths
from fs_spark.models.predictor import Predictor
from fs_spark.readers.inference.column_source import ColumnSource, Sample
from fs_spark.text.analyzer import preload_tables


def add_predictions(
    frame: Any, predictor: Predictor, manifest: Mapping[str, Any], text_col: Any, all_classes: bool, explain: int | None
) -> Any:
    predict = _prepare_prediction(predictor, all_classes, explain)
    # The sample has no cells, since reading rows would start a Spark job.
    source = ColumnSource("The DataFrame", Sample(frame.columns, lambda _: [], paths=list_nested_paths(frame.schema)))
    text = concat_text_columns(frame, find_text_columns(source, manifest, text_col))
    return add_columns(frame, text, predict, predict([]).schema)


def register_prediction_udf(
    session: Any, name: str, predictor: Predictor, all_classes: bool, explain: int | None
) -> Any:
    predict = _prepare_prediction(predictor, all_classes, explain)
    return session.udf.register(name, create_udf(session, predict, predict([]).schema))


def _prepare_prediction(predictor: Predictor, all_classes: bool, explain: int | None) -> Any:
    predictor.validate_options(all_classes, explain)
    preload_tables(predictor.settings)
    return functools.partial(predictor.predict_table, all_classes=all_classes, explain=explain)
