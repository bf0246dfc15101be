"""`spark-submit jobs/train_model.py` takes the arguments of `fs-spark train`."""

import sys

from fs_spark.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
