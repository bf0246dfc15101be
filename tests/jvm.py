"""Options for the tests' JVMs, which are short-lived and spend most of their CPU time loading classes.

`python -m tests.jvm` creates a class data sharing archive that halves that time. The tests also run without it.
"""

import os
import sys
import tempfile
from pathlib import Path

C1_ONLY = "-XX:TieredStopAtLevel=1"  # The optimizing JIT compiler costs more CPU time than it saves.
CLASS_ARCHIVE = Path(sys.prefix, "spark-classes.jsa")
DAEMON_MODULE = "tests.worker_daemon"
SESSION_SETTINGS = {
    "spark.ui.enabled": "false",
    "spark.ui.showConsoleProgress": "false",
    "spark.sql.shuffle.partitions": "2",
    "spark.python.daemon.module": DAEMON_MODULE,
}


def get_jvm_options():
    options = f"{C1_ONLY} -XX:+UnlockDiagnosticVMOptions -XX:-BytecodeVerificationRemote"
    if CLASS_ARCHIVE.exists():
        # A JVM with another class path ignores the archive, and would log that to standard output.
        options += f" -XX:SharedArchiveFile={CLASS_ARCHIVE} -Xlog:disable"
    return options


def get_spark_env():
    """Return the variables for Spark's drivers and executors, except a JVM that fs-spark launches itself.

    fs-spark has its own class archive for such a JVM, which accepts only one.
    """
    options = get_jvm_options()
    properties = ("spark.executor.defaultJavaOptions", "spark.yarn.am.extraJavaOptions")
    definitions = " ".join(f'"-D{name}={options}"' for name in properties)
    return {"SPARK_SUBMIT_OPTS": f"{options} {definitions}"}


def create_class_archive():
    """Run an RDD job and SQL queries in a JVM that archives its loaded classes when it exits."""
    from pyspark.sql import SparkSession

    os.environ["SPARK_SUBMIT_OPTS"] = f"{C1_ONLY} -XX:ArchiveClassesAtExit={CLASS_ARCHIVE} -Xlog:disable"
    os.environ.update(PYSPARK_PYTHON=sys.executable, SPARK_LOCAL_IP="127.0.0.1")
    with tempfile.TemporaryDirectory() as directory:
        # spark-submit starts the UI by default, so its classes belong in the archive.
        settings = SESSION_SETTINGS | {"spark.ui.enabled": "true", "spark.ui.port": "0", "spark.log.level": "OFF"}
        settings["spark.sql.warehouse.dir"] = directory
        session = SparkSession.builder.master("local[1]").config(map=settings).getOrCreate()
        gateway = session.sparkContext._gateway
        session.sparkContext.parallelize([(0, 0)]).reduceByKey(max).collect()
        session.range(1).write.saveAsTable("numbers")
        session.sql("SELECT id, count(*) FROM numbers GROUP BY id").collect()
        session.stop()
        gateway.shutdown()
        gateway.proc.stdin.close()
        gateway.proc.wait()


if __name__ == "__main__" and not CLASS_ARCHIVE.exists():
    create_class_archive()
