"""`spark-submit jobs/compare_models.py` takes the arguments of `fs-spark compare`."""

import sys

from fs_spark.cli import main

if __name__ == "__main__":
    sys.exit(main(["compare", *sys.argv[1:]]))
