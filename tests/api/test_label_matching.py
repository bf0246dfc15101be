"""A label that is spelled differently from the model's class gives the metrics of the class's spelling."""

import pyarrow as pa
import pytest

import fs_spark


def replace_labels(table, convert):
    labels = [convert(row, label) for row, label in enumerate(table["label"].to_pylist())]
    return table.set_column(0, "label", pa.array(labels))


def vary_spelling(row, label):
    return [label, label.upper(), f"{label}."][row % 3]


@pytest.fixture(scope="module")
def splits(topics):
    table = topics.drop_columns("split")
    return table[:200], table[200:]


@pytest.fixture(scope="module")
def model(splits):
    return fs_spark.train(splits[0], ngrams=1, k=9)


@pytest.mark.parametrize("convert", [vary_spelling, lambda _, label: label.upper()])
def test_predict_matches_labels_to_classes(convert, model, splits):
    expected = fs_spark.predict(splits[1], model=model)
    actual = fs_spark.predict(replace_labels(splits[1], convert), model=model)
    assert actual.metrics == expected.metrics
    assert actual.predictions.equals(expected.predictions)
    assert not actual.manifest["notes"]


def test_compare_matches_labels_and_the_baselines_classes(model, splits):
    training, test = splits
    expected = fs_spark.compare(test, baseline=fs_spark.train(training, ngrams=1), model=model)
    baseline = fs_spark.train(replace_labels(training, lambda _, label: label.upper()), ngrams=1)
    actual = fs_spark.compare(replace_labels(test, vary_spelling), baseline=baseline, model=model)
    assert actual.metrics == pytest.approx(expected.metrics)
    assert not actual.manifest["notes"]


def test_several_labels_of_a_document_are_matched(splits):
    training, test = (replace_labels(part, lambda _, label: [label, "z"]) for part in splits)
    model = fs_spark.train(training, ngrams=1)
    varied = replace_labels(splits[1], lambda _, label: [label, "Z", label.upper()])
    assert fs_spark.predict(varied, model=model).metrics == fs_spark.predict(test, model=model).metrics


def test_label_case_keep_matches_exactly(model, splits):
    run = fs_spark.predict(replace_labels(splits[1], vary_spelling), model=model, label_case="keep")
    assert run.metrics["classes"] == 9


def test_a_label_that_matches_two_classes_is_rejected(splits):
    training, test = (replace_labels(part, lambda _, label: label.replace("b", "A")) for part in splits)
    model = fs_spark.train(training, ngrams=1, label_case="keep")
    assert fs_spark.predict(test, model=model).metrics["classes"] == 3
    with pytest.raises(fs_spark.UserError, match=r'"a" matches 2 classes.*label_case="keep"'):
        fs_spark.predict(test, model=model, label_case="lower")


def test_two_spellings_of_an_unknown_label_are_rejected(model, splits):
    test = replace_labels(splits[1], lambda row, label: {0: "new", 1: "New"}.get(row, label))
    with pytest.raises(fs_spark.UserError, match='"New" and "new"'):
        fs_spark.predict(test, model=model)
    with pytest.raises(fs_spark.UserError, match='"New" and "new"'):
        fs_spark.compare(test, baseline=model, model=model)


def test_train_rejects_another_spelling_in_its_test_rows(topics):
    table = replace_labels(topics, lambda row, label: label.upper() if row == 0 else label)
    with pytest.raises(fs_spark.UserError, match='label_case="lower"'):
        fs_spark.train(table, split_col="split")


def test_libsvm_gives_no_index_to_another_spelling_of_a_class(model, splits):
    test = replace_labels(splits[1], lambda _, label: label.replace("a", "A"))
    with pytest.raises(fs_spark.UserError, match='"A" and "a"'):
        fs_spark.vectorize(test, features=model, libsvm=True)
    run = fs_spark.vectorize(test, features=model, libsvm=True, label_case="lower")
    assert run.manifest["findings"]["class_order"] == ["a", "b", "c"]
