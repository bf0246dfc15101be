"""`spark-submit jobs/discover_words.py` takes the arguments of `fs-spark discover`."""

import sys

from fs_spark.cli import main

if __name__ == "__main__":
    sys.exit(main(["discover", *sys.argv[1:]]))
