"""Counts term-class pairs with `reduceByKey` on one record per document term, as a baseline for shuffle size."""

import operator

from common import get_path_arguments
from spark_common import report_shuffle, tokenize_corpus

documents = tokenize_corpus(get_path_arguments()[0], distinct=True)
documents.rdd.flatMap(lambda row: (((word, row.label), 1) for word in row.words)).reduceByKey(operator.add).count()
report_shuffle(documents.sparkSession.sparkContext)
