"""`spark-submit jobs/tokenize_corpus.py` takes the arguments of `fs-spark tokenize`."""

import sys

from fs_spark.cli import main

if __name__ == "__main__":
    sys.exit(main(["tokenize", *sys.argv[1:]]))
