import sys
from types import SimpleNamespace

import pytest

import fs_spark
from fs_spark.engine import compatibility
from tests.support import posix_only, write_file


@posix_only("this java is a shell script")
@pytest.mark.parametrize(
    ("spark_version", "hadoop_version", "java_version", "expected_versions"),
    [
        ("4.0.1", "3.4.1", 25, "17 or 21"),
        ("4.1.0", "3.4.2", 23, "17 or 21"),
        ("3.5.7", "3.3.4", 21, "8, 11 or 17"),
        ("4.0.1", "3.4.1", 21, None),
        ("4.2.0", "3.4.3", 25, None),
        ("4.3.0", "3.10.0", 25, None),
    ],
)
def test_java_must_suit_spark_and_its_hadoop_client(
    spark_version, hadoop_version, java_version, expected_versions, tmp_path, monkeypatch
):
    write_file(tmp_path, f"jars/hadoop-client-api-{hadoop_version}.jar", "")
    write_file(tmp_path, "bin/java", f"#!/bin/sh\necho 'openjdk version \"{java_version}.0.1\"' >&2\n").chmod(0o755)
    monkeypatch.setenv("JAVA_HOME", str(tmp_path))
    monkeypatch.setenv("SPARK_HOME", str(tmp_path))
    monkeypatch.setattr("pyspark.__version__", spark_version)
    if expected_versions:
        with pytest.raises(fs_spark.UserError, match=f"needs Java {expected_versions}, .* is Java {java_version}"):
            compatibility.validate_java()
    else:
        assert str(java_version) in compatibility.validate_java()


@pytest.mark.parametrize(
    ("python_version", "options", "message"),
    [
        ((3, 14), {"inputs": "rows.csv", "master": "local"}, "3.5.7 .* Python 3.14, where it cannot pickle"),
        ((3, 12), {"table": "reviews"}, "Python 3.12, which has no distutils"),
    ],
)
def test_spark_3_rejects_a_recent_python(python_version, options, message, monkeypatch):
    monkeypatch.setattr("pyspark.__version__", "3.5.7")
    monkeypatch.setattr(compatibility, "sys", SimpleNamespace(version_info=python_version))
    monkeypatch.setitem(sys.modules, "distutils", None)
    with pytest.raises(fs_spark.UserError, match=message):
        fs_spark.select(**options)
