"""`spark-submit jobs/dedupe_corpus.py` takes the arguments of `fs-spark dedupe`."""

import sys

from fs_spark.cli import main

if __name__ == "__main__":
    sys.exit(main(["dedupe", *sys.argv[1:]]))
