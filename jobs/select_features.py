"""`spark-submit jobs/select_features.py` takes the arguments of `fs-spark select`."""

import sys

from fs_spark.cli import main

if __name__ == "__main__":
    sys.exit(main(["select", *sys.argv[1:]]))
