"""`spark-submit jobs/similar_documents.py` takes the arguments of `fs-spark similar`."""

import sys

from fs_spark.cli import main

if __name__ == "__main__":
    sys.exit(main(["similar", *sys.argv[1:]]))
