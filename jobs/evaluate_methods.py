"""`spark-submit jobs/evaluate_methods.py` takes the arguments of `fs-spark evaluate`."""

import sys

from fs_spark.cli import main

if __name__ == "__main__":
    sys.exit(main(["evaluate", *sys.argv[1:]]))
