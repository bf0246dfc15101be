"""`spark-submit jobs/keywords_of_documents.py` takes the arguments of `fs-spark keywords`."""

import sys

from fs_spark.cli import main

if __name__ == "__main__":
    sys.exit(main(["keywords", *sys.argv[1:]]))
