import pyarrow as pa

import fs_spark


def test_a_registered_udf_returns_the_prediction_columns(topics, spark):
    model = fs_spark.train(topics, ngrams=1)
    texts = ["a1 a2 n3", "b4 b5", None, "c1 c7 n2"]
    expected = model.predict(pa.table({"text": texts}), probabilities=True).drop_columns("text").to_pylist()
    udf = model.register_udf(spark, "classify", probabilities=True)
    frame = spark.createDataFrame([(text,) for text in texts], "text string")
    rows = spark.sql("SELECT classify(text) AS result FROM {frame}", frame=frame).collect()
    assert [row.result.asDict() for row in rows] == expected
    assert frame.select(udf("text")["prediction"]).first()[0] == expected[0]["prediction"]
