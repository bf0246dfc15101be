"""Removes near-duplicates with Spark MLlib's MinHashLSH, whose join verifies candidates exactly.

MinHashLSH has no bands: any equal hash makes a candidate. Two tables find 99% of the pairs with a similarity of 0.9.
"""

from common import get_path_arguments
from pyspark.ml.feature import HashingTF, MinHashLSH
from pyspark.sql import functions as f
from spark_common import get_session

corpus, output_path = get_path_arguments()
documents = get_session().read.parquet(str(corpus)).withColumn("row", f.monotonically_increasing_id())
normalized = f.regexp_replace(f.lower("text"), r"[^\p{L}\p{N}]+", "")
# The lookahead captures overlapping 5-grams, or else all of a shorter text.
shingles = f.regexp_extract_all(normalized, f.lit("(?=(.{5}|^.{0,4}$))"))
hasher = HashingTF(inputCol="shingles", outputCol="vector", numFeatures=1 << 30, binary=True)
vectors = hasher.transform(documents.select("row", "label", shingles.alias("shingles"))).drop("shingles")
model = MinHashLSH(inputCol="vector", outputCol="hashes", numHashTables=2, seed=0).fit(vectors)
hashed = model.transform(vectors).persist()
pairs = model.approxSimilarityJoin(hashed, hashed, 0.2).where("datasetA.row > datasetB.row")
duplicates = pairs.where("datasetA.label = datasetB.label").select("datasetA.row")
documents.join(duplicates, "row", "left_anti").drop("row").write.parquet(str(output_path))
