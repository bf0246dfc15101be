"""Rejects the combinations of pyspark, Python and Java on which Spark cannot run."""

import importlib.util
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pyspark
from pyspark.find_spark_home import _find_spark_home

from fs_spark.utils.errors import UserError

_FIRST_HADOOP_FOR_JAVA_23 = (3, 4, 3)  # Earlier clients call Subject.getSubject, which fails from Java 23.


def validate_python(needs_sql: bool) -> None:
    """Raise UserError if the installed pyspark cannot run a job on this Python."""
    if not _is_spark_3():
        return
    problem = f"pyspark {pyspark.__version__} cannot run this job on Python {sys.version_info[0]}.{sys.version_info[1]}"
    if sys.version_info[:2] >= (3, 14):
        raise UserError(f"{problem}, where it cannot pickle functions. Use Python 3.11, or pyspark 4.")
    if needs_sql and not importlib.util.find_spec("distutils"):  # Python 3.12 removed it, and setuptools has a copy.
        raise UserError(f"{problem}, which has no distutils. Install setuptools, or use Python 3.11 or pyspark 4.")


def validate_java() -> str:
    """Return the output of `java -version`. Raise UserError if Spark does not support that Java."""
    supported_versions, description = _get_java_versions()
    java_home = os.environ.get("JAVA_HOME")
    java = shutil.which("java", path=str(Path(java_home, "bin")) if java_home else None)
    problem = f"there is no java in {f'JAVA_HOME ({java_home})' if java_home else 'PATH'}"
    if java:
        output = subprocess.run([java, "-version"], capture_output=True, text=True, check=False).stderr
        version = re.search(r'version "(?:1\.)?(\d+)', output)
        if version and int(version[1]) in supported_versions:
            return output
        problem = f"{java} is Java {version[1]}" if version else f"{java} does not run"
    raise UserError(
        f"Spark {pyspark.__version__} needs Java {description}, and {problem}. Install one and set JAVA_HOME; "
        "local files need no Java if you omit --master."
    )


def _get_java_versions() -> tuple[range, str]:
    if _is_spark_3():  # It also starts on later Java versions, but its Arrow fails there.
        return range(8, 18), "8, 11 or 17"
    for jar in Path(_find_spark_home()).glob("jars/hadoop-client-api-*.jar"):
        if tuple(map(int, re.findall(r"\d+", jar.name)[:3])) < _FIRST_HADOOP_FOR_JAVA_23:
            return range(17, 23), "17 or 21"
    return range(17, 1_000), "17 or later"


def _is_spark_3() -> bool:
    return pyspark.__version__.startswith("3.")
