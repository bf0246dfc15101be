"""A reported metric is from texts that no fitted artifact has seen."""

import random
import re
import unicodedata

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pytest

import fs_spark
from fs_spark.counting import seen_texts
from fs_spark.counting.block_builder import hash_documents
from fs_spark.counting.seen_texts import SeenTexts
from fs_spark.text.settings import TermOptions, TermSettings
from tests.support import ROOT, run_command

MAX_CHANCE_ACCURACY = 0.57  # three standard errors above 0.5, on 500 documents
SELECTION = {"method": "chi", "k": 500}
SPLIT = {"split_col": "split", "ngrams": 1}


def compute_hashes(*texts, **options):
    return hash_documents(pa.array(texts, pa.large_string()), TermSettings(TermOptions(**options))).tolist()


@pytest.fixture(scope="module")
def corpus():
    """1,500 texts of rare words, with random labels, which any leak lets a model memorize."""
    rng = random.Random(0)
    vocabulary = [f"w{index}x" for index in range(12_000)]
    return pa.table(
        {
            "label": [rng.choice("ab") for _ in range(1_500)],
            "text": [" ".join(rng.sample(vocabulary, 30)) for _ in range(1_500)],
            "split": ["test" if index % 3 == 0 else "train" for index in range(1_500)],
        }
    )


def add_copies(corpus, change_text):
    """Appends a changed copy of each row. Both get a random split."""
    copies = corpus.set_column(1, "text", [list(map(change_text, corpus["text"].to_pylist()))])
    rng = random.Random(1)
    splits = [rng.choice(["train", "test"]) for _ in range(2 * len(corpus))]
    return pa.concat_tables([corpus, copies]).set_column(2, "split", [splits])


def select_split(corpus, split):
    return corpus.filter(pc.field("split") == split)


def assert_at_chance(run, is_measured=True):
    findings = run.manifest["findings"]
    assert ("measures" in findings) == is_measured
    assert findings.get("measures", {}).get("accuracy", 0) < MAX_CHANCE_ACCURACY
    assert findings.get("measures", {}).get("auc", 0) < MAX_CHANCE_ACCURACY + 0.02
    assert all(float(value) < 100 * MAX_CHANCE_ACCURACY for value in re.findall(r"accuracy\D*([\d.]+)%", repr(run)))


def test_the_readme_quick_start_prints_no_accuracy_above_chance(corpus, tmp_path):
    pa.csv.write_csv(corpus, tmp_path / "reviews.csv")
    script = re.search(r"```sh\n(.*?)```", (ROOT / "README.md").read_text("utf-8"), re.S)[1]
    results = {line.split()[1]: run_command(*line.split()[1:], cwd=tmp_path) for line in script.splitlines()}
    assert [result.returncode for result in results.values()] == [0] * len(results)
    for job in ("train", "predict"):
        accuracies = [float(value) / 100 for value in re.findall(r"accuracy ([\d.]+)%", results[job].stdout)]
        assert accuracies == [pytest.approx(0.5, abs=0.07)]
    assert "1,500 of the 1,500" in results["predict"].stdout


@pytest.mark.parametrize(
    "options",
    [
        {},
        SELECTION | {"ngrams": 1},
        {"k": 100, "search": "cmim", "pool": 300},
        {"classifier": "nb", "k": 300},
        {"project": "discriminant", "k": 300},
        {"precision": "a=0.3", "ngrams": 1},
    ],
    ids=str,
)
def test_the_estimate_without_a_split_is_at_chance(options, corpus):
    run = fs_spark.train(corpus, **options)
    assert_at_chance(run)


def test_the_estimate_from_a_sample_is_at_chance(corpus, engine, monkeypatch):
    monkeypatch.setattr("fs_spark.training.folds.MIN_SAMPLE_TEXTS", 900)
    monkeypatch.setattr("fs_spark.training.folds._MAX_SAMPLE_TEXTS", 900)
    expected = fs_spark.train(corpus, k=2_000)
    monkeypatch.setattr("fs_spark.utils.thresholds.MIN_SKETCHED_BYTES", 0)
    run = fs_spark.train(corpus, k=2_000, partitions=3, **engine)
    assert_at_chance(run)
    assert run.manifest["findings"]["estimate"] == {"training_documents": 600}
    assert run.manifest["findings"]["measures"] == pytest.approx(expected.manifest["findings"]["measures"])


def test_the_estimate_is_near_the_accuracy_on_new_texts(reviews, review_table):
    model = fs_spark.train(review_table[:400])
    actual = np.mean(np.array(model.predict(review_table["text"][400:])) == [label for label, _ in reviews[400:]])
    assert model.manifest["findings"]["measures"]["accuracy"] == pytest.approx(actual, abs=0.07)


def test_probabilities_are_not_confident_on_random_labels(corpus):
    training, test = select_split(corpus, "train"), select_split(corpus, "test")
    for options in (SELECTION | {"ngrams": 1}, {"features": fs_spark.select(training, **SELECTION)}):
        assert fs_spark.train(training, **options).predict_proba(test["text"]).max(axis=1).mean() < 0.58


@pytest.mark.parametrize(
    "change_text", [lambda text: text + " ", lambda text: text.upper() + "！"], ids=["space", "case"]
)
def test_changed_copies_do_not_lift_any_metric(change_text, corpus):
    doubled = add_copies(corpus, change_text)
    assert_at_chance(fs_spark.train(doubled, **SPLIT))
    assert_at_chance(fs_spark.train(doubled, ngrams=1))
    for options in ({"split_col": "split"}, {"folds": 2}):
        run = fs_spark.evaluate(doubled, method="df", k=20_000, recipe=False, **options)
        assert_at_chance(run)
        assert run.to_pandas()["accuracy"].max() < MAX_CHANCE_ACCURACY
    model = fs_spark.train(doubled, where="split=train", ngrams=1)
    assert_at_chance(fs_spark.predict(doubled, model=model, where="split=test"))


def test_predict_measures_only_the_unseen_texts_and_predicts_all(corpus, engine):
    model = fs_spark.train(corpus, where="split=train", ngrams=1, **engine)
    run = fs_spark.predict(corpus, model=model, **engine)
    assert_at_chance(run)
    assert (run.manifest["findings"]["overlap"]["documents"], len(run.predictions)) == (1_000, 1_500)
    assert "on 500 documents" in repr(run)


def test_a_test_split_of_only_seen_texts_gives_no_metric(corpus):
    doubled = pa.concat_tables([corpus.set_column(2, "split", [[split] * len(corpus)]) for split in ("train", "test")])
    assert_at_chance(fs_spark.train(doubled, **SPLIT), is_measured=False)
    with pytest.raises(fs_spark.UserError, match="none can be tested"):
        fs_spark.evaluate(doubled, split_col="split")


LEAKY_ROUTES = {
    "all rows": lambda corpus, **engine: fs_spark.select(corpus, **SELECTION, **engine),
    "dedupe": lambda corpus: fs_spark.select(pa.concat_tables([corpus, corpus[:9]]), dedupe=True, **SELECTION),
    "one row fewer": lambda corpus: fs_spark.select(corpus[1:], **SELECTION),
    "test rows": lambda corpus: fs_spark.select(corpus, where="split=test", **SELECTION),
    "search": lambda corpus: fs_spark.select(corpus, method="df", search="cmim", k=50, pool=200),
    "against": lambda corpus: fs_spark.select(
        corpus.filter(pc.field("label") == "a"), against=corpus.filter(pc.field("label") == "b")
    ),
    "counts": lambda corpus, **engine: fs_spark.select(
        [fs_spark.count(select_split(corpus, split), **engine) for split in ("train", "test")], **SELECTION, **engine
    ),
    "grouped counts": lambda corpus: fs_spark.select(fs_spark.count(corpus, group_by="split"), **SELECTION),
    "vectorize": lambda corpus: fs_spark.vectorize(corpus, **SELECTION),
    "select, then vectorize": lambda corpus: fs_spark.vectorize(corpus[:9], features=fs_spark.select(corpus, k=500)),
    "train": lambda corpus: fs_spark.train(corpus, ngrams=1, **SELECTION),
    "select, then train": lambda corpus: fs_spark.train(
        corpus, where="split=train", features=fs_spark.select(corpus, **SELECTION)
    ),
}


@pytest.mark.parametrize("route", LEAKY_ROUTES)
def test_features_that_saw_the_test_labels_give_no_metric(route, corpus):
    features = LEAKY_ROUTES[route](corpus)
    with pytest.raises(fs_spark.UserError, match="labels of the test documents"):
        fs_spark.train(corpus, features=features, split_col="split")
    model = fs_spark.train(corpus, features=features, where="split=train")
    assert_at_chance(model, is_measured=route == "test rows")
    assert_at_chance(fs_spark.predict(corpus, model=model, where="split=test"), is_measured=False)


@pytest.mark.parametrize("route", ["all rows", "counts"])
def test_the_record_survives_a_shuffle_on_spark(route, corpus, spark):
    features = LEAKY_ROUTES[route](corpus, master="local[2]", partitions=3)
    model = fs_spark.train(corpus[:50], features=features)
    assert fs_spark.predict(corpus, model=model).manifest["findings"]["overlap"]["documents"] == len(corpus)


def test_features_that_saw_the_training_labels_cannot_set_a_threshold(corpus):
    with pytest.raises(fs_spark.UserError, match="precision cannot be measured"):
        fs_spark.train(corpus, features=fs_spark.select(corpus, **SELECTION), precision="a=0.7")


@pytest.mark.parametrize("selection", [SELECTION | {"where": "split=train"}, {"method": "df", "k": 500}], ids=str)
def test_features_that_saw_no_test_label_are_accepted(selection, corpus):
    run = fs_spark.train(corpus, features=fs_spark.select(corpus, **selection), split_col="split")
    assert_at_chance(run)
    assert "on 500 documents" in repr(run)


def test_a_few_test_texts_that_the_features_saw_are_left_untested(corpus):
    seen_rows = pa.concat_tables([select_split(corpus, "train"), select_split(corpus, "test")[:40]])
    run = fs_spark.train(corpus, features=fs_spark.select(seen_rows, **SELECTION), split_col="split")
    assert ("on 460 documents" in repr(run), run.manifest["findings"]["overlap"]["documents"]) == (True, 40)


@pytest.mark.parametrize("version", [1, 2])
def test_runs_without_a_record_say_that_the_overlap_is_unknown(version, review_table):
    fixtures = ROOT / f"tests/fixtures/format-{version}"
    labels = [{"pos": "好评", "neg": "差评"}[label] for label in review_table["label"].to_pylist()]
    corpus = pa.table({"label": labels, "text": review_table["text"], "split": ["train", "test"] * 300})
    derived = fs_spark.vectorize(corpus, features=fixtures / "select")
    for run in (
        fs_spark.predict(corpus, model=fixtures / "train"),
        fs_spark.train(corpus, features=derived, split_col="split"),
        fs_spark.train(corpus, features=fs_spark.select(fixtures / "count", method="chi"), split_col="split"),
    ):
        findings = run.manifest["findings"]
        assert (findings["overlap"]["is_known"], "accuracy" in findings["measures"]) == (False, True)
        assert "unknown" in findings["facts"]["overlap"]


def test_copies_hash_alike_and_other_texts_do_not():
    copies = [
        "Café 2012，很好",
        " café2012 很好！",
        "ＣＡＦÉ　２０１２。很\u200b好\r\n",
        unicodedata.normalize("NFD", "café_2012很好"),
    ]
    others = ["cafe 2012 很好", "café 2013 很好", "café 2012 好很", "👍", "😡", ""]
    assert len(set(compute_hashes(*copies))) == 1
    assert len(set(compute_hashes(copies[0], *others))) == 1 + len(others)
    assert len(set(compute_hashes("<p>質量</p>", "质量", strip_markup=True, simplify=True))) == 1


def test_the_stored_hash_function_is_stable():
    assert compute_hashes("很好 Good!", "") == [0x9DE28E42F89DBDBD, 0xFDBDF6AC4FC52E7F]


def test_a_large_record_is_a_bloom_filter_that_misses_nothing(monkeypatch):
    monkeypatch.setattr(seen_texts, "MAX_EXACT_HASHES", 1_000)
    monkeypatch.setattr(seen_texts, "_BLOOM_FILTER_BITS", 1 << 15)
    seen, unseen = np.split(np.random.default_rng(0).integers(2**64, size=25_000, dtype=np.uint64), [5_000])
    parts = [SeenTexts.from_hashes(part) for part in np.split(seen, [300, 900, 1_500])]
    record = sum((shard for part in parts for shard in part.split(3)), SeenTexts())
    record = SeenTexts.from_arrays(record.to_arrays())
    assert (record.bloom_filter.nbytes, len(record.hashes)) == (1 << 12, 0)
    assert record.bloom_filter.tolist() == SeenTexts.from_hashes(seen).bloom_filter.tolist()
    assert record.contains(seen).all()
    assert record.contains(unseen).mean() == pytest.approx(record.false_positive_rate, abs=0.005)


def test_jobs_accept_and_reject_features_by_a_crowded_bloom_filter(corpus, monkeypatch):
    monkeypatch.setattr(seen_texts, "MAX_EXACT_HASHES", 100)
    monkeypatch.setattr(seen_texts, "_BLOOM_FILTER_BITS", 1 << 11)
    run = fs_spark.train(corpus, features=fs_spark.select(corpus, where="split=train", **SELECTION), split_col="split")
    assert "of the unseen texts, at random" in repr(run)
    with pytest.raises(fs_spark.UserError, match="labels of the test documents"):
        fs_spark.train(corpus, features=fs_spark.select(corpus, **SELECTION), split_col="split")


def test_other_text_columns_give_no_metric(corpus):
    corpus = corpus.append_column("title", pa.array(["t"] * len(corpus)))
    features = fs_spark.select(corpus, text_col="title,text", **SELECTION)
    with pytest.raises(fs_spark.UserError, match="other text columns"):
        fs_spark.train(corpus, features=features, split_col="split")
    model = fs_spark.train(corpus, text_col="title,text", where="split=train", ngrams=1)
    for text_col in ("text", "text,title", "title:2,text"):
        assert_at_chance(fs_spark.predict(corpus, model=model, text_col=text_col), is_measured=False)
    renamed = corpus.rename_columns({"title": "headline", "text": "body"})
    assert "on 500 documents" in repr(fs_spark.predict(renamed, model=model, text_col="headline,body"))


@pytest.mark.parametrize(
    ("job", "options"),
    [("train", {}), ("train", {"precision": "neg=0.7"}), ("evaluate", {"method": "chi", "k": 500, "recipe": False})],
)
def test_one_frequent_text_does_not_decide_the_metrics(job, options, review_table):
    copies = pa.table({"label": ["pos"] * 600, "text": ["此用户没有填写评论"] * 600})
    expected, actual = (
        getattr(fs_spark, job)(table, ngrams=1, **options).manifest["findings"]
        for table in (review_table, pa.concat_tables([review_table, copies]))
    )
    assert sum(row["documents"] for row in actual["per_class"].values()) == len(review_table)
    assert actual["measures"]["accuracy"] == pytest.approx(expected["measures"]["accuracy"], abs=0.1)


def test_the_page_of_a_search_shows_its_fitness_as_no_metric(corpus, tmp_path):
    fs_spark.select(corpus[:200], method="chi", search="ga", k=20, pool=60, evaluations=30).to_html(tmp_path / "a.html")
    page = (tmp_path / "a.html").read_text("utf-8")
    assert ("own criterion" in page, re.search(r"macro-F1 \d", page)) == (True, None)
