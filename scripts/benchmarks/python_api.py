"""Runs a job through the Python API: `python_api.py JOB paths|frame|estimator|shuffle CORPUS OUT [NAME=VALUE ...]`."""

import sys
from pathlib import Path
from typing import Any

import fs_spark

job, mode, corpus, output_directory, *option_arguments = sys.argv[1:]
options = dict(argument.split("=") for argument in option_arguments)
source: Any = corpus
if mode != "paths":
    from pyspark.sql import SparkSession

    spark = SparkSession.builder.config("spark.ui.enabled", False).getOrCreate()
    source = corpus if mode == "shuffle" else spark.read.parquet(corpus)

if mode == "estimator":
    from fs_spark.ml.spark import TermSelector

    TermSelector(k=1000).fit(source)
else:
    print(getattr(fs_spark, job)(source, output_directory, **options))

if mode == "shuffle":
    sys.path.append(str(Path(__file__).with_name("peers")))
    from spark_common import report_shuffle

    report_shuffle(spark.sparkContext)
