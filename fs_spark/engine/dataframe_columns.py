"""Adds columns computed by Python UDFs to a DataFrame. Spark can still push a later filter down to the files."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark.sql import Column, functions
from pyspark.sql.pandas.functions import pandas_udf
from pyspark.sql.types import StructType

from fs_spark.engine import connect, spark
from fs_spark.engine.dataframes import is_remote, to_spark_schema, to_transfer_schema
from fs_spark.utils.arrays import combine_chunks, to_arrow, to_lists
from fs_spark.utils.errors import make_column_conflict_error

_TEMP_COLUMN = "fs_spark_added"
_ENTRY_SCHEMA = pa.schema({"indices": pa.list_(pa.int32()), "values": pa.list_(pa.float64())})


def get_column(name: str) -> Column:
    """Return the column `name`, quoted so that Spark does not parse a dot as a nested field."""
    return functions.col(f"`{name.replace('`', '``')}`")


def list_nested_paths(fields: Any, prefix: str = "") -> list[str]:
    """List the dotted paths of the fields inside the structs of `fields`."""
    paths = []
    for field in fields:
        if isinstance(field.dataType, StructType):
            paths += [f"{prefix}{field.name}.{name}" for name in field.dataType.names]
            paths += list_nested_paths(field.dataType, f"{prefix}{field.name}.")
    return paths


def concat_text_columns(frame: Any, names: Sequence[str]) -> Column:
    columns = [get_column(name) if name in frame.columns else functions.col(name) for name in names]
    return columns[0] if len(columns) == 1 else functions.concat_ws("\n", *columns)


def apply_udf(session: Any, source: Column | str, compute: Callable[[pa.Array], pa.Table], schema: pa.Schema) -> Column:
    """Return a struct column of `schema`, by applying `compute` to each batch of `source`."""
    return create_udf(session, compute, schema)(source)  # type: ignore[no-any-return]


def create_udf(session: Any, compute: Callable[[pa.Array], pa.Table], schema: pa.Schema) -> Any:
    """Return a UDF that maps one column to structs of `schema`, by applying `compute` to each batch."""
    if is_remote(session):
        compute = connect.attach_cache(session, compute)
    else:
        compute = spark.attach_cache(session.sparkContext, compute)
    transfer_schema = to_transfer_schema(schema)

    def compute_structs(values: pa.Array) -> pa.Array:
        columns = [combine_chunks(column) for column in compute(values).cast(transfer_schema)]
        return pa.StructArray.from_arrays(columns, transfer_schema.names)

    if hasattr(functions, "arrow_udf"):
        return functions.arrow_udf(compute_structs, to_spark_schema(schema))
    return pandas_udf(lambda values: compute(values).cast(transfer_schema).to_pandas(), to_spark_schema(schema))  # type: ignore[call-overload]


def add_columns(frame: Any, source: Column, compute: Callable[[pa.Array], pa.Table], schema: pa.Schema) -> Any:
    validate_new_columns(frame, schema.names)
    extended = frame.withColumn(_TEMP_COLUMN, apply_udf(frame.sparkSession, source, compute, schema))
    return extended.select("*", f"{_TEMP_COLUMN}.*").drop(_TEMP_COLUMN)


def add_sparse_vectors(frame: Any, source: Column, name: str, width: int, vectorize: Callable[[pa.Array], Any]) -> Any:
    """Add a column of Spark ML vectors. `vectorize` returns a SciPy matrix with sorted indices."""
    from pyspark.ml.linalg import VectorUDT

    def compute_entries(values: pa.Array) -> pa.Table:
        matrix = vectorize(values)
        offsets = matrix.indptr.astype(np.int64)
        arrays = {"indices": matrix.indices.astype(np.int32), "values": matrix.data}
        return pa.table({field: to_lists(offsets, to_arrow(array)) for field, array in arrays.items()})

    validate_new_columns(frame, [name])
    entries = apply_udf(frame.sparkSession, source, compute_entries, _ENTRY_SCHEMA)
    header = [functions.lit(0).alias("type"), functions.lit(width).alias("size")]
    vector = functions.struct(*header, *(entries[field].alias(field) for field in _ENTRY_SCHEMA.names))
    # Spark has no cast to a vector, and rejects one from an Arrow UDF over a scan, but it parses one from JSON.
    vector_json = functions.to_json(functions.struct(vector.alias("vector")))
    parsed = functions.from_json(vector_json, StructType().add("vector", VectorUDT()))
    # With the size in the metadata, later stages need not read a row to find it.
    return frame.select("*", parsed["vector"].alias(name, metadata={"ml_attr": {"num_attrs": width}}))


def validate_new_columns(frame: Any, names: Sequence[str]) -> None:
    if conflicts := [name for name in names if name.lower() in map(str.lower, frame.columns)]:
        raise make_column_conflict_error(conflicts)
