import shlex

import pyarrow.parquet as pq

import fs_spark
from fs_spark.cli.parser import parse_arguments
from fs_spark.report.run_description import describe_run
from tests.support import ROOT

FIXTURES = ROOT / "tests/fixtures"


def test_settings_list_explicit_options_and_omit_unused_defaults():
    run = fs_spark.select(FIXTURES / "corpus.csv", method="ig-dist", absence_weight=0.5, k=3)
    assert dict(describe_run(run.manifest))["Settings"] == "select --method ig-dist -k 3 --absence-weight 0.5"


def test_a_comparison_lists_both_corpora_with_their_sizes(topics, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for day in (1, 2):
        fs_spark.count(topics[100 * day :][:100], f"day-{day}")
    pq.write_table(topics[:100], "today.parquet")
    run = fs_spark.select("today.parquet", against="day-*")
    assert dict(describe_run(run.manifest))["Data"] == "today.parquet: 100 documents, against day-*: 200 documents"


def test_the_settings_line_reproduces_repeated_and_quoted_options(topics):
    run = fs_spark.select(topics, where=["label!=a", "text!=it's, >1"], require=["documents>=1", "documents<999"])
    command = dict(describe_run(run.manifest))["Settings"]
    assert "--where 'label!=a' --where " in command
    _, options = parse_arguments([*shlex.split(command), "--out", "unused"])
    del options["out"]
    assert fs_spark.select(topics, **options).manifest["settings"] == run.manifest["settings"]
