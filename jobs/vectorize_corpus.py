"""`spark-submit jobs/vectorize_corpus.py` takes the arguments of `fs-spark vectorize`."""

import sys

from fs_spark.cli import main

if __name__ == "__main__":
    sys.exit(main(["vectorize", *sys.argv[1:]]))
