"""--where selects the same rows by path, by --table and from a DataFrame as the equivalent Spark SQL predicate."""

import os
import random
from typing import NamedTuple

import pytest

import fs_spark
from fs_spark.engine.catalog import override_settings
from fs_spark.readers.conditions import build_sql_filters, parse_conditions

SEEDS = range(int(os.environ.get("FS_SPARK_TEST_SEED_COUNT", "3")))
ROW_COUNT = 16
FILTERS_PER_TABLE = 40
SPARK_JOBS_PER_TABLE = 2
COLUMN_NAMES = [
    "review body",
    "is-spam",
    "a.b",
    "类别",
    "back`quote",
    "Select",
    "50%",
    "it's",
    "c0",
    "(x)",
    "a/b",
    "c1",
]
OPERATORS = ["=", "=", "!=", "<", "<=", ">", ">="]


class Domain(NamedTuple):
    sql_type: str
    values: list[str]
    extra_bounds: list[str]
    can_partition: bool = True


DOMAINS = [
    Domain("string", ["", " ", "Apple", "apple", "pear ", "it's", "a/b=c", "好评", "null", "50%"], ["PEAR", "b"]),
    Domain("int", ["-3", "0", "1", "7", "10", "1000"], ["2.5", "07", "1e3", "7.0"]),
    Domain("bigint", ["-9223372036854775808", "9007199254740993", "9007199254740992", "1"], ["0"]),
    Domain("double", ["-0.5", "0.1", "1.0", "2", "1e20", "1e-7"], ["1", "0"]),
    Domain("decimal(6,2)", ["-1.50", "0", "2.25", "10"], ["-1.5", "10.0"]),
    Domain("boolean", ["true", "false"], ["TRUE"]),
    Domain("date", ["1970-01-01", "2024-02-29", "2024-03-01", "9999-12-31"], ["2024-01-01"]),
    # A directory name has no time zone, so a timestamp partition has no meaning outside the session that wrote it.
    Domain(
        "timestamp",
        ["2024-03-01 00:30:00+08:00", "2024-03-01 00:00:00Z", "2024-02-29 23:59:59.999999Z", "9999-12-31 23:00:00Z"],
        ["2024-03-01", "2024-02-29", "2024-03-01 00:00", "2024-02-29T19:00:00-05:00"],
        can_partition=False,
    ),
    Domain("timestamp_ntz", ["2024-03-01 00:30:00", "2024-02-29 23:00:00.5"], ["2024-03-01", "2024-03-01 00:00"]),
]


def quote_name(name):
    return "`" + name.replace("`", "``") + "`"


def quote_string(value):
    return "NULL" if value is None else f"CAST(X'{value.encode().hex()}' AS STRING)"


def draw_condition(rng, name, domain):
    """Return an operator, a value, and the predicate that docs/inputs.md says they mean, for a session in UTC."""
    operator = rng.choice(OPERATORS)
    value = rng.choice(["", *domain.values, *domain.extra_bounds]).strip()
    if not value or domain.sql_type == "boolean" or (value[0].isdigit() and domain.sql_type == "string"):
        operator = rng.choice(["=", "!="])
    column = quote_name(name)
    literal = quote_string(value)
    if domain.sql_type == "string" or not value:
        left, right = f"nullif(lower(trim(CAST({column} AS STRING))), '')", f"nullif(lower({literal}), '')"
    elif domain.sql_type in ("int", "bigint", "decimal(6,2)"):
        left, right = column, f"CAST({literal} AS DECIMAL(30, 4))"
    elif domain.sql_type.startswith("timestamp") and ":" not in value:
        left, right = f"CAST({column} AS DATE)", f"CAST({literal} AS DATE)"
    else:
        left, right = column, f"CAST({literal} AS {domain.sql_type})"
    sql_operator = {"=": "IS NOT DISTINCT FROM", "!=": "IS DISTINCT FROM"}.get(operator, operator)
    return operator, value, f"({left} {sql_operator} {right})"


def draw_filter(rng, columns):
    """Return --where values and their predicate. Repeated = on one column means any of the values."""
    where = []
    predicates = []
    for name in rng.sample(list(columns), rng.choice([1, 1, 2])):
        equalities = []
        for _ in range(rng.choice([1, 1, 2])):
            operator, value, predicate = draw_condition(rng, name, columns[name])
            where.append(f"{rng.choice([name, name.upper()])}{operator}{value}")
            (equalities if operator == "=" else predicates).append(predicate)
        if equalities:
            predicates.append(f"({' OR '.join(equalities)})")
    return where, " AND ".join(predicates)


def create_table(spark, rng, name, path):
    columns = dict(zip(rng.sample(COLUMN_NAMES, len(DOMAINS)), DOMAINS, strict=True))
    rows = []
    for index in range(ROW_COUNT):
        cells = [
            f"CAST({quote_string(rng.choice([None, *domain.values]))} AS {domain.sql_type})"
            for domain in columns.values()
        ]
        rows.append(f"('row{index}', {', '.join(cells)})")
    frame = spark.sql(f"VALUES {', '.join(rows)}").toDF("text", *columns).coalesce(1)
    partition_columns = rng.sample([column for column in columns if columns[column].can_partition], rng.randint(1, 2))
    with override_settings(spark, {"spark.sql.parquet.outputTimestampType": rng.choice(["INT96", "TIMESTAMP_MICROS"])}):
        frame.write.partitionBy(*partition_columns).saveAsTable(name, path=str(path))
    return columns, partition_columns


def read_texts(source, **options):
    try:
        run = fs_spark.tokenize(source, text_col="text", labels=False, **options)
    except fs_spark.UserError as error:
        if "no documents" in str(error):
            return []
        raise
    return sorted(tokens[0] for tokens in run.tokens["tokens"].to_pylist())


@pytest.mark.parametrize("seed", SEEDS)
def test_every_input_kind_selects_the_same_rows_as_spark_sql(seed, spark, tmp_path):
    rng = random.Random(seed)
    name = f"drawn_{seed}"
    path = tmp_path / "table"
    with override_settings(spark, {"spark.sql.session.timeZone": "UTC"}):
        columns, partition_columns = create_table(spark, rng, name, path)
        table = spark.table(name)
        filters = [draw_filter(rng, columns) for _ in range(FILTERS_PER_TABLE)]
        results = table.selectExpr("text", *(predicate for _, predicate in filters)).collect()
    expected_rows = [sorted(row[0] for row in results if row[index]) for index in range(1, len(filters) + 1)]
    assert any(0 < len(expected) < ROW_COUNT for expected in expected_rows)

    for (where, _), expected in zip(filters, expected_rows, strict=True):
        assert read_texts(path, where=where) == expected, (where, partition_columns)

    # A Spark job for each filter would be slow, so one query checks that no pushed-down filter loses a row.
    column_types = {column.upper(): sql_type for column, sql_type in table.dtypes} | dict(table.dtypes)
    pushed_filters = []
    for where, _ in filters:
        conditions = parse_conditions([condition.upper() for condition in where])
        pushed_filters.append(
            " AND ".join(f"({sql})" for sql in ["true", *build_sql_filters(conditions, column_types)])
        )
    results = table.selectExpr("text", *pushed_filters).collect()
    for index, expected in enumerate(expected_rows, 1):
        assert {row[0] for row in results if row[index]} >= set(expected), filters[index - 1][0]

    # The first case has a timestamp column, since only that type depends on the session's time zone.
    timestamp_name = next(column for column in columns if columns[column].sql_type == "timestamp")
    nonempty_cases = [(where, rows) for (where, _), rows in zip(filters, expected_rows, strict=True) if rows]
    nonempty_cases.sort(key=lambda case: not case[0][0].upper().startswith(timestamp_name.upper()))
    time_zone = rng.choice(["Asia/Shanghai", "America/Los_Angeles"])
    with override_settings(spark, {"spark.sql.session.timeZone": time_zone}):
        for where, expected in [nonempty_cases[0], *rng.sample(nonempty_cases, SPARK_JOBS_PER_TABLE - 1)]:
            assert read_texts(None, table=name, where=where) == expected, (where, partition_columns)
            assert read_texts(spark.table(name), where=where) == expected, (where, partition_columns)
    spark.sql(f"DROP TABLE {name}")
