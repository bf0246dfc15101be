"""`spark-submit jobs/cluster_documents.py` takes the arguments of `fs-spark cluster`."""

import sys

from fs_spark.cli import main

if __name__ == "__main__":
    sys.exit(main(["cluster", *sys.argv[1:]]))
