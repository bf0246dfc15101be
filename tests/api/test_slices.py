import pyarrow as pa
import pytest

import fs_spark
from fs_spark.ml.sklearn import TextClassifier

SHOPS = ["north", "south", "north", "North", None]


@pytest.fixture(scope="module")
def corpus(review_table):
    shops = pa.array(SHOPS * (len(review_table) // len(SHOPS)))
    return review_table.append_column("shop", shops).append_column("split", pa.array(["train"] * 300 + ["test"] * 300))


@pytest.fixture(scope="module")
def model(corpus):
    return fs_spark.train(corpus, split_col="split", slice_by="shop", k=500)


@pytest.mark.parametrize("job", [fs_spark.predict, fs_spark.compare])
def test_a_slice_has_the_metrics_of_its_unseen_rows(job, corpus, model):
    options = {"model": model} | ({"baseline": fs_spark.train(corpus[:60])} if job is fs_spark.compare else {})
    run = job(corpus, slice_by="shop", **options)
    rows = run.slices.to_pylist()
    assert [(row["slice"], row["documents"]) for row in rows] == [("north", 180), ("", 60), ("south", 60)]
    for row in rows:
        expected = job(corpus[300:], where=f"shop={row.pop('slice')}", **options).metrics
        assert row == {name: expected[name] for name in row}
    assert run.metrics == job(corpus, **options).metrics
    assert "(blank)" in repr(run)


def test_train_slices_the_test_split(corpus, model):
    predictions = fs_spark.predict(corpus, model=model, slice_by="shop")
    assert model.slices == predictions.slices
    assert "shop" not in predictions.predictions.column_names


def test_train_slices_its_estimate_identically_on_either_engine(corpus, engine):
    run = fs_spark.train(corpus, slice_by="shop", k=500, partitions=3, **engine)
    rows = run.slices.to_pylist()
    assert [row["documents"] for row in rows] == [360, 120, 120]
    assert sum(row["documents"] * row["accuracy"] for row in rows) == pytest.approx(600 * run.metrics["accuracy"])
    assert run.slices == fs_spark.train(corpus, slice_by="shop", k=500, partitions=1).slices


def test_the_label_column_can_be_sliced(corpus, model):
    run = fs_spark.predict(corpus, model=model, slice_by="label")
    recalls = {label: row["recall"] for label, row in run.manifest["findings"]["per_class"].items()}
    assert {row["slice"]: row["accuracy"] for row in run.slices.to_pylist()} == recalls


@pytest.mark.parametrize("partitions", [1, 4])
def test_too_many_values_are_rejected_in_one_batch_or_in_total(partitions, model):
    table = {"text": ["好"] * 1_200, "label": ["pos"] * 1_200, "user": list(range(1_200))}
    with pytest.raises(fs_spark.UserError, match="1,200 distinct values; expected at most 1,000"):
        fs_spark.predict(table, model=model, slice_by="user", partitions=partitions)


def test_slices_need_metrics(corpus, model):
    with pytest.raises(fs_spark.UserError, match="an input with labels"):
        fs_spark.predict(corpus.select(["text", "shop"]), model=model, slice_by="shop")
    with pytest.raises(fs_spark.UserError, match='no column named "city"'):
        fs_spark.predict(corpus, model=model, slice_by="city")
    with pytest.raises(fs_spark.UserError, match="reports no metrics"):
        TextClassifier(options={"slice_by": "label"}).fit(["好", "差"], ["pos", "neg"])
    run = fs_spark.predict(corpus[:310], model=model, slice_by="shop")
    assert (len(run.slices), "slices is empty" in repr(run)) == (0, True)
