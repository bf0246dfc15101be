"""`spark-submit jobs/count_terms.py` takes the arguments of `fs-spark count`."""

import sys

from fs_spark.cli import main

if __name__ == "__main__":
    sys.exit(main(["count", *sys.argv[1:]]))
