"""`spark-submit jobs/predict_labels.py` takes the arguments of `fs-spark predict`."""

import sys

from fs_spark.cli import main

if __name__ == "__main__":
    sys.exit(main(["predict", *sys.argv[1:]]))
