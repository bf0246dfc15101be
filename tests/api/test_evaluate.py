import random
import shlex

import pyarrow as pa
import pyarrow.parquet
import pytest
from sklearn.metrics import f1_score

import fs_spark
from fs_spark.cli import main
from tests.support import make_table


def compute_mean_accuracy(run):
    return run.to_pandas().query("method != 'all'")["accuracy"].mean()


@pytest.mark.parametrize("options", [{"weighting": "ltc,nb"}, {"search": "cmim", "pool": 200}])
def test_shuffled_labels_give_chance_accuracy(options, reviews):
    labels = [label for label, _ in reviews]
    random.Random(0).shuffle(labels)
    corpus = make_table(list(zip(labels, (text for _, text in reviews), strict=True)))
    assert compute_mean_accuracy(fs_spark.evaluate(corpus, method="chi", k=150, **options)) == pytest.approx(
        0.5, abs=0.06
    )


def test_selecting_before_the_split_inflates_accuracy_on_random_labels(reviews, tmp_path):
    """A plain list of terms has no record of seen texts, so it can leak the test labels into training."""
    rng = random.Random(0)
    corpus = pa.Table.from_pylist(
        [
            {"label": rng.choice("ab"), "text": text, "split": ("train", "test")[index % 3 == 0]}
            for index, (_, text) in enumerate(reviews)
        ]
    )
    features = fs_spark.select(corpus[1:], method="chi", k=150)
    with pytest.raises(fs_spark.UserError, match="labels of the test documents"):
        fs_spark.train(corpus, features=features, split_col="split")
    (tmp_path / "terms.txt").write_text("\n".join(features.terms()), "utf-8")
    leaked = fs_spark.train(corpus, terms=tmp_path / "terms.txt", split_col="split")
    assert leaked.manifest["findings"]["measures"]["accuracy"] > 0.62


def test_copies_of_a_text_share_a_fold():
    rng = random.Random(0)
    rows = [(rng.choice("ab"), f"common only{index}") for index in range(200)] * 4
    assert compute_mean_accuracy(fs_spark.evaluate(make_table(rows), method="df", k=500)) < 0.65


def test_the_grid_is_complete_and_equal_on_both_engines(topics, spark):
    options = {"method": "chi,df", "k": "5,40", "weighting": "ltc,tf", "classifier": "svm,nb", "folds": 3}
    run = fs_spark.evaluate(topics, **options)
    assert len(run.results) == ((2 * 2 + 1) * 2 * 2 + 1) * 3
    assert fs_spark.evaluate(topics, master="local[2]", partitions=3, **options).results == run.results
    recommended = run.manifest["findings"]["recommended"]
    assert (recommended["method"], recommended["k"]) == ("chi", 40)


@pytest.mark.parametrize("use_default_pipeline", [False, True])
def test_the_recommended_command_trains_the_model_that_was_tested(
    use_default_pipeline, review_table, tmp_path, capsys, monkeypatch
):
    corpus = review_table.append_column("part", pa.array(["train", "train", "test"] * 200))
    pa.parquet.write_table(corpus, tmp_path / "INPUT")
    findings = fs_spark.evaluate(
        corpus,
        split_col="part",
        k="1" if use_default_pipeline else "50,300",
        stopwords="en",
        recipe=use_default_pipeline,
    ).manifest["findings"]
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("fs_spark.cli.command._set_up_process", lambda: None)
    assert main([*shlex.split(findings["facts"]["to train it"])[1:], "--split-col", "part"]) == 0
    assert fs_spark.load("MODEL").manifest["findings"]["per_class"] == findings["per_class"]
    assert (findings["recommended"]["method"] == "recipe") == use_default_pipeline


def test_mislabelled_rows_rank_first_in_mistakes_with_passthrough_columns(topics):
    rows = topics.to_pylist()
    for index, row in enumerate(rows):
        row |= {"number": index, "label": {"a": "b", "b": "c", "c": "a"}[row["label"]] if index < 8 else row["label"]}
    run = fs_spark.evaluate(pa.Table.from_pylist(rows), method="chi", k=40, keep="number,text")
    mistakes = run.mistakes.to_pylist()
    assert run.mistakes.column_names == ["rank", "id", "label", "prediction", "probability", "number", "text"]
    assert [row["rank"] for row in mistakes] == list(range(1, len(mistakes) + 1))
    assert {row["number"] for row in mistakes[:8]} == set(range(8))
    assert len(mistakes) == round(360 * (1 - run.manifest["findings"]["measures"]["accuracy"]))


@pytest.mark.parametrize("job", [fs_spark.train, fs_spark.evaluate])
def test_test_texts_seen_in_training_are_excluded_from_metrics(job):
    rng = random.Random(0)
    rows = [{"label": rng.choice("ab"), "text": f"common only{index}"} for index in range(300)]
    split_rows = [row | {"split": "train"} for row in rows[:200] * 3] + [row | {"split": "test"} for row in rows]
    findings = job(pa.Table.from_pylist(split_rows), split_col="split", ngrams=1).manifest["findings"]
    assert (findings["overlap"]["documents"], findings["measures"]["accuracy"] < 0.65) == (200, True)
    assert "on 100 documents" in findings["facts"]["tested"]


@pytest.mark.parametrize("job", [fs_spark.train, fs_spark.evaluate])
def test_a_continuous_target_is_rejected(job, topics):
    with pytest.raises(fs_spark.UserError, match="continuous"):
        job({"text": topics["text"], "label": [index % 40 / 10 for index in range(360)]})


def test_methods_share_one_vocabulary_and_results_report_the_actual_k(review_table):
    run = fs_spark.evaluate(review_table, method="chi,mi", k="50,20000,50000", folds=2, recipe=False)
    results = run.to_pandas()
    vocabulary_size = results.query("method == 'all'")["features"].max()
    sizes = results.query("method != 'all'").groupby(["method", "k"])["features"].agg(["max", "count"])
    assert sizes.to_dict("index") == {
        (method, k): {"max": k, "count": 2} for method in ("chi", "mi") for k in (50, vocabulary_size)
    }
    assert f" {vocabulary_size:,} " in repr(run)
    assert "20,000" not in repr(run)


def test_the_recommended_command_for_mi_includes_min_df(review_table):
    run = fs_spark.evaluate(review_table, method="mi", k=50, folds=2, recipe=False)
    assert "--min-df 2" in run.manifest["findings"]["facts"]["to train it"]


def test_a_setting_has_one_macro_f1_even_with_rare_classes(topics):
    rare_rows = [{"label": f"rare{index}", "text": f"a1 a2 r{index} s{copy}"} for index in range(3) for copy in "xy"]
    corpus = pa.Table.from_pylist([*topics.drop_columns("split").to_pylist(), *rare_rows])
    run = fs_spark.evaluate(corpus, method="chi", k=40, recipe=False)
    findings = run.manifest["findings"]
    predictions = dict(zip(*run.mistakes.select(["id", "prediction"]).to_pydict().values(), strict=True))
    labels = corpus["label"].to_pylist()
    expected = f1_score(
        labels, [predictions.get(str(row), label) for row, label in enumerate(labels, 1)], average="macro"
    )
    assert (findings["measures"]["macro_f1"], findings["recommended"]["macro_f1"]) == pytest.approx((expected,) * 2)
    assert any(row[3] == "40" and row[4].startswith(f"{expected:.1%} [") for row in findings["grids"][0]["rows"])


@pytest.mark.parametrize("job", [fs_spark.train, fs_spark.evaluate])
def test_dev_and_test_metrics_are_reported_separately(job, topics):
    """The test rows' labels are rotated, so a metric that pools them with the dev rows' is neither high nor low."""
    rows = topics.to_pylist()
    for index, row in enumerate(rows):
        row["split"] = ("test", "dev", "dev", "train", "train", "train")[index % 6]
        if row["split"] == "test":
            row["label"] = {"a": "b", "b": "c", "c": "a"}[row["label"]]
    findings = job(pa.Table.from_pylist(rows), split_col="split", method="chi", k=40).manifest["findings"]
    dev_metrics = findings["dev_measures"] if job is fs_spark.train else findings["recommended"]
    assert findings["measures"]["accuracy"] < 0.1 < 0.9 < dev_metrics["macro_f1"]
    assert "on 60 documents" in findings["facts"]["tested"]
