import fs_spark
from fs_spark.storage import Storage
from tests.support import format_delimited


def test_input_and_output_on_s3(bucket, reviews, review_table):
    bucket.put_object(Key="in/第 1 部分.csv", Body=format_delimited([("label", "text"), *reviews]).encode("gb18030"))
    bucket.put_object(Key="in/none.txt", Body=b"")
    run = fs_spark.select(
        "s3://key:secret@corpus/in/*.csv?region=us-east-1",
        "s3://corpus/run?region=us-east-1",
        partitions=3,
        stopwords="s3://key:secret@corpus/in/none.txt?region=us-east-1",
    )
    assert (run.manifest["engine"], run.features) == ("in process", fs_spark.select(review_table).features)
    assert "secret" not in str(run.manifest) + repr(run) + bucket.Object("run/terms.json").get()["Body"].read().decode()

    fs_spark.tokenize(review_table, "s3://corpus/run?region=us-east-1", overwrite=True)
    assert len(fs_spark.load("s3://corpus/run?region=us-east-1").tokens) == 600
    keys = {s3_object.key for s3_object in bucket.objects.all() if not s3_object.key.endswith("/")}
    assert (
        {key.partition("/")[0] for key in keys},
        "run/_SUCCESS" in keys,
        any("features" in key for key in keys),
    ) == ({"in", "run"}, True, False)


def test_virtual_host_addressing_is_passed_to_the_s3_file_system(monkeypatch):
    constructor_calls = []
    monkeypatch.setattr("pyarrow.fs.S3FileSystem", lambda **settings: constructor_calls.append(settings))
    address = "s3://key:se%2Fcret@corpus/in?force_virtual_addressing=true&endpoint_override=store.invalid"
    assert Storage().locate(address).store is None
    assert constructor_calls == [
        {
            "force_virtual_addressing": True,
            "access_key": "key",
            "secret_key": "se/cret",
            "endpoint_override": "store.invalid",
        }
    ]


def test_a_uri_keeps_its_bucket_and_host_and_only_credentials_are_redacted(monkeypatch):
    from fs_spark.storage import redact_uri
    from fs_spark.storage.object_stores import ObjectStorePath

    requested_uris = []
    monkeypatch.setattr(
        "pyarrow.fs.FileSystem", type("Store", (), {"from_uri": lambda uri: (requested_uris.append(uri), "")})
    )
    path = ObjectStorePath.from_string("s3://reviews-prod/reviews?region=x")
    assert (path.path, requested_uris.copy(), path.store) == ("s3://reviews-prod/reviews", [], None)
    assert requested_uris == ["s3://reviews-prod/?region=x"]
    assert redact_uri("hdfs://nn:8020/user/me@REALM/in") == "hdfs://nn:8020/user/me@REALM/in"
    assert redact_uri("s3://key:se/cret@bucket/in") == "s3://bucket/in"
