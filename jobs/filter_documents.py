"""`spark-submit jobs/filter_documents.py` takes the arguments of `fs-spark filter`."""

import sys

from fs_spark.cli import main

if __name__ == "__main__":
    sys.exit(main(["filter", *sys.argv[1:]]))
