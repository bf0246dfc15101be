import pyarrow as pa
import pytest
from scipy import stats
from sklearn.metrics import f1_score

import fs_spark
from fs_spark.cli import main
from tests.support import ROOT


@pytest.fixture(scope="module")
def models(review_table):
    """A weak baseline and a better candidate, with different tokenizers and overlapping training rows."""
    baseline = fs_spark.train(review_table[250:320], ngrams=1, k=20, simplify=True)
    return {"baseline": baseline, "model": fs_spark.train(review_table[:300])}


def test_differences_match_an_independent_computation_on_texts_that_neither_model_saw(models, review_table):
    run = fs_spark.compare(review_table, **models)
    labels, texts = review_table[320:].to_pydict().values()
    baseline, candidate = (model.predict(texts) for model in models.values())
    rows = {row["metric"]: row for row in run.comparison.to_pylist()}
    assert list(rows["accuracy"]) == ["metric", "baseline", "candidate", "difference", "ci_low", "ci_high", "p_value"]
    assert run.manifest["findings"]["overlap"] == {"documents": 320, "is_known": True}
    for name, average in [("accuracy", "micro"), ("macro_f1", "macro"), ("micro_f1", "micro")]:
        old, new = (f1_score(labels, predictions, average=average) for predictions in (baseline, candidate))
        row = rows[name]
        assert (row["baseline"], row["candidate"], row["difference"]) == pytest.approx((old, new, new - old))
        assert 0 < run.metrics[f"{name}_difference_low"] == row["ci_low"] < row["difference"] < row["ci_high"]
    outcomes = [(new == label) - (old == label) for label, old, new in zip(labels, baseline, candidate, strict=True)]
    assert rows["accuracy"]["p_value"] == pytest.approx(stats.chisquare([outcomes.count(1), outcomes.count(-1)]).pvalue)
    assert "the candidate is significantly better" in repr(run)


def test_the_result_is_identical_on_either_engine(models, review_file, engine):
    run = fs_spark.compare(review_file, partitions=3, **models, **engine)
    assert run.metrics == fs_spark.compare(review_file, partitions=1, **models).metrics


def test_a_worse_candidate_fails_a_requirement(models, review_file, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("fs_spark.cli.command._set_up_process", lambda: None)
    command = [
        "compare",
        str(review_file),
        "--out",
        str(tmp_path / "run"),
        "--require",
        "macro_f1_difference_low>-0.02",
    ]
    weak, strong = (model.path for model in models.values())
    assert main([*command, "--baseline", strong, "--model", weak]) == 3
    assert "macro_f1_difference_low is -0." in capsys.readouterr().err
    assert main([*command, "--baseline", weak, "--model", strong]) == 0
    assert (tmp_path / "run/report.html").exists()


def test_a_model_does_not_differ_from_itself(models, review_table):
    rows = fs_spark.compare(review_table, baseline=models["model"], model=models["model"]).comparison.to_pylist()
    assert {(row["difference"], row["p_value"]) for row in rows} == {(0, 1)}
    assert all(-0.02 < row["ci_low"] < 0 < row["ci_high"] < 0.02 for row in rows)


def test_models_may_differ_in_classes_and_in_being_multi_label(topics):
    table = topics.drop_columns("split")
    tagged = table.set_column(
        0, "label", [[[label, "x"] if label == "a" else [label] for label in table[0].to_pylist()]]
    )
    baseline, candidate = fs_spark.train(table[:200]), fs_spark.train(tagged[:200])
    run = fs_spark.compare(tagged, baseline=baseline, model=candidate)
    assert run.manifest["notes"] == ["--baseline was not trained on these labels, so they count as its errors: x."]
    assert "exact match" in repr(run)
    for prefix, model in [("baseline_", baseline), ("", candidate)]:
        expected = fs_spark.predict(tagged, model=model).metrics
        for name in ("accuracy", "macro_f1_low", "micro_f1_high"):
            assert run.metrics[prefix + name] == expected[name]


def test_unlabelled_rows_are_counted_and_an_old_model_has_an_unknown_overlap():
    old_model = ROOT / "tests/fixtures/format-1/train"
    label = next(iter(fs_spark.load(old_model).classes))
    run = fs_spark.compare({"label": [label, None], "text": ["很好", "很差"]}, baseline=old_model, model=old_model)
    assert (run.manifest["dropped"], run.manifest["findings"]["overlap"]["is_known"]) == ({"no label": 1}, False)


def test_models_that_cannot_be_compared_are_rejected(models, review_table, topics):
    renamed = fs_spark.train(review_table[:50].rename_columns(["label", "title"]), text_col="title")
    two_columns = review_table.append_column("title", pa.array(["标题"] * len(review_table)))
    cases = [
        (review_table, {"baseline": None}, "Name two run directories"),
        (review_table[:330], {}, "fitted on 320 of the 330 labelled documents"),
        (review_table, {"baseline": fs_spark.train(topics)}, r"knows none of the input's labels \(neg, pos\)"),
        (review_table, {"baseline": fs_spark.select(topics)}, "output of select; expected train"),
        (review_table.select(["text"]), {}, "label"),
        (two_columns, {"baseline": renamed}, "trained on the text columns title, and model on text"),
        (two_columns, {"text_col": "title,text"}, "same number, order and weights"),
    ]
    for corpus, options, message in cases:
        with pytest.raises(fs_spark.UserError, match=message):
            fs_spark.compare(corpus, **models | options)
    assert fs_spark.compare(review_table, baseline=renamed, model=models["model"], text_col="text").metrics["accuracy"]
