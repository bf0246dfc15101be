"""Groups, comparisons, phrases and examples."""

import math
import random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy.stats import chi2_contingency

import fs_spark
from fs_spark.cli import main
from tests.support import get_scores, make_table, write_file


def add_shop_column(topics, multi_label=False):
    rng = random.Random(0)
    rows = [row | {"shop": rng.choice(["North", "North", "north", "south", "东"])} for row in topics.to_pylist()]
    for row in rows if multi_label else ():
        row["label"] = sorted({row["label"], rng.choice("abc")})
    return pa.Table.from_pylist(rows)


def get_group_features(run, group):
    return [row for row in run.features.to_pylist() if row.pop("group") == group]


@pytest.mark.parametrize("max_pairs", [10, 10**6])
@pytest.mark.parametrize(
    ("multi_label", "options"),
    [(False, {}), (True, {"method": "chi,df"}), (False, {"method": "chi", "per_class": True, "fdr": 0.1})],
)
def test_group_by_equals_where_for_each_group(multi_label, options, max_pairs, topics, monkeypatch):
    monkeypatch.setattr("fs_spark.utils.thresholds.MAX_GROUP_PAIRS_PER_TASK", max_pairs)
    corpus = add_shop_column(topics, multi_label)
    run = fs_spark.select(corpus, group_by="shop", partitions=3, **options)
    from_counts = fs_spark.select(fs_spark.count(corpus, group_by="shop"), group_by="shop", **options)
    for shop in ("North", "south", "东"):
        expected = fs_spark.select(corpus, where={"shop": shop}, **options)
        assert (
            get_group_features(run, shop)
            == get_group_features(from_counts, shop)
            == expected.features.to_pylist()
            != []
        )
        assert run.terms(group=shop) == expected.terms()
    assert run.manifest["classes"] == fs_spark.select(corpus, **options).manifest["classes"]


def test_grouped_counts_support_ungrouped_selection(topics):
    corpus = add_shop_column(topics, multi_label=True)
    counts = fs_spark.count(corpus, group_by="shop")
    assert set(counts.counts["group"].to_pylist()) == {"North", "south", "东"}
    assert fs_spark.select(counts, method="chi").features == fs_spark.select(corpus, method="chi").features
    with pytest.raises(fs_spark.UserError, match="not counted by shop"):
        fs_spark.select(fs_spark.count(corpus), group_by="shop")


def test_groups_and_examples_are_the_same_on_every_engine_and_partitioning(topics, engine):
    options = {"group_by": "shop", "method": "chi", "k": 6, "examples": 2}
    expected = fs_spark.select(add_shop_column(topics), **options)
    actual = fs_spark.select(add_shop_column(topics), **options, partitions=3, **engine)
    assert (actual.features, actual.examples) == (expected.features, expected.examples)
    assert len(expected.examples) == 3 * 6 * 2


def test_single_class_group_is_skipped_with_a_note():
    corpus = {"text": ["x", "y"] * 4, "label": [*"ababaaaa"], "shop": [*"11112222"]}
    run = fs_spark.select(corpus, group_by="shop")
    assert set(run.features["group"].to_pylist()) == {"1"}
    assert "have no features: 2" in run.manifest["notes"][0]


def test_injected_term_ranks_high_against_saved_counts(reviews, tmp_path, monkeypatch, capsys):
    rng = random.Random(0)
    texts = [text for _, text in reviews]
    for day in range(3):
        fs_spark.count(make_table(rng.choices(reviews, k=2_000)), tmp_path / f"day-{day}")
    input_texts = [text + "，漏电" * (index < 10) for index, text in enumerate(rng.choices(texts, k=1_000))]
    write_file(tmp_path, "today.txt", "\n".join(input_texts))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("fs_spark.cli.command._set_up_process", lambda: None)
    assert main(["select", "today.txt", "--against", "day-*", "--examples", "1", "--out", "new"]) == 0
    run = fs_spark.load("new")
    (row,) = (row for row in run.features.to_pylist()[:3] if row["term"] == "漏电")
    assert (row["change"], row["rate"], row["reference_rate"]) == ("new", 0.01, 0)
    g_test = chi2_contingency([[10, 990], [0, 6_000]], correction=False, lambda_="log-likelihood")
    assert (row["score"], row["p_value"]) == pytest.approx((g_test.statistic, g_test.pvalue))
    assert {"rising", "falling"} <= set(run.features["change"].to_pylist())
    assert any("漏电" in text for text in run.examples["text"].to_pylist())


@pytest.mark.parametrize("group_by", [None, "shop"])
def test_comparison_ignores_labels_for_corpus_and_counts_references(group_by, topics):
    corpus = add_shop_column(topics, multi_label=True)
    relabeled = corpus.set_column(0, "label", [["input"] * 100 + ["reference"] * 260])
    expected = fs_spark.select(relabeled, method="llr", per_class=True, group_by=group_by).features
    for reference in (corpus[100:], fs_spark.count(corpus[100:], group_by="shop")):
        actual = fs_spark.select(corpus[:100], against=reference, group_by=group_by).features
        assert actual.select(expected.column_names) == expected


@pytest.fixture
def daily_files(topics, tmp_path):
    pq.write_table(topics[:100], tmp_path / "today.parquet")
    pq.write_table(topics[100:], tmp_path / "earlier.parquet")
    return tmp_path / "today.parquet", tmp_path / "earlier.parquet"


def test_input_and_reference_sharing_a_file_are_rejected(daily_files, tmp_path):
    today, earlier = daily_files
    counts = fs_spark.count([today, earlier])
    for source, reference in [(today, counts), (counts, today), (today, tmp_path / "*.parquet")]:
        with pytest.raises(fs_spark.UserError, match="has some of the same documents"):
            fs_spark.select(source, against=reference)


def test_where_needs_counts_that_were_filtered_on_that_column(daily_files):
    today, earlier = daily_files
    with pytest.raises(fs_spark.UserError, match='where="label=a" cannot filter the counts'):
        fs_spark.select(today, against=fs_spark.count(earlier), where="label=a")
    from_counts = fs_spark.select(today, against=fs_spark.count(earlier, where="label=a"), where="label=a")
    assert from_counts.features == fs_spark.select(today, against=earlier, where="label=a").features
    assert len(fs_spark.select(today, against=fs_spark.count(today, where="label=b"), where="label=a").features)


def test_dedupe_ignores_the_case_of_group_names():
    corpus = {"shop": ["north"] * 2 + ["North"] * 2 + ["south"] * 2, "label": list("ab") * 3, "text": list("xy") * 3}
    manifest = fs_spark.select(corpus, group_by="shop", dedupe=True, min_df=1).manifest
    assert (manifest["dropped"], list(manifest["findings"]["groups"])) == ({"duplicate": 2}, ["North", "south"])


def test_social_passages_show_placeholders_and_keep_their_case():
    corpus = make_table([("a", "Refund to Li@example.com 👨‍👩‍👧"), ("b", "Thanks, call 13800138000")] * 2)
    expected = {"Refund to <email> 👨‍👩‍👧", "Thanks, call <phone>"}
    assert set(fs_spark.select(corpus, social=True, examples=1).examples["text"].to_pylist()) == expected
    assert set(fs_spark.cluster(corpus, clusters=2, social=True, examples=1).examples["text"].to_pylist()) == expected


def test_english_passage_ends_at_a_period():
    corpus = make_table([("a", "It came. The 3.5 inch screen broke. My card is 4111."), ("b", "fine")] * 2)
    passages = {row["term"]: row["text"] for row in fs_spark.select(corpus, examples=1).examples.to_pylist()}
    assert passages["screen"] == "The 3.5 inch screen broke."


def test_comparing_counts_with_themselves_is_rejected(topics):
    counts = fs_spark.count(topics)
    with pytest.raises(fs_spark.UserError, match="twice"):
        fs_spark.select(counts, against=counts)


def test_log_odds_with_a_prior_equals_its_formula():
    corpus = make_table([("a", "x z")] * 30 + [("a", "z")] * 70 + [("b", "x z")] * 10 + [("b", "z")] * 290)
    a, c, b, d = 30 + 50, 70 + 450, 10 + 50, 290 + 450
    expected = (math.log(a / c) - math.log(b / d)) / math.sqrt(1 / a + 1 / b + 1 / c + 1 / d)
    assert get_scores(fs_spark.select(corpus, method="log-odds"), "log-odds") == pytest.approx({"x": expected, "z": 0})


def test_per_class_terms_are_positively_associated_unless_two_sided():
    corpus = make_table([("pos", "good x"), ("neg", "bad x")] * 3)
    one_sided_run, two_sided_run = (
        fs_spark.select(corpus, method="chi", per_class=True, two_sided=two_sided) for two_sided in (False, True)
    )
    assert (one_sided_run.terms("chi", "neg"), one_sided_run.terms("chi", "pos")) == (["bad"], ["good"])
    assert two_sided_run.terms("chi", "neg") == ["bad", "good", "x"]


def test_phrases_keep_negation_and_never_start_or_end_with_a_function_word():
    chinese, english = fs_spark.cut(["这个苹果不是很新鲜的，都烂了", "It is not very good at all"], phrases=True)
    assert set(chinese) == {"苹果", "苹果不是很新鲜", "不是很新鲜", "烂"}
    assert set(english) == {"not very good", "all"}


def test_overlapping_phrases_are_dropped_and_k_terms_remain():
    rows = [("neg", "是假货，包装破损"), ("neg", "假货的质量，物流慢"), ("pos", "正品")] * 4
    run = fs_spark.select(make_table(rows), phrases=True, method="chi", per_class=True, k=4)
    terms = run.terms(label="neg")
    assert (terms[0], len(terms)) == ("假货", 4)
    assert not any(left in right for left in terms for right in terms if left != right)
    assert fs_spark.train(make_table(rows), features=run).predict(["是假货"]) == ["neg"]


def test_examples_are_distinct_verbatim_passages_of_their_class(review_table, tmp_path):
    run = fs_spark.select(review_table, method="chi", per_class=True, k=10, examples=3)
    rows = review_table.to_pylist()
    examples = run.examples.to_pylist()
    assert len({(row["label"], row["term"], row["text"]) for row in examples}) == len(examples) == 60
    for example in examples:
        source = rows[int(example["id"]) - 1]
        assert (source["label"], example["text"] in source["text"]) == (example["label"], True)
        assert example["term"] in example["text"].lower()
        assert len(example["text"]) < 200


def test_spreadsheet_output_path_is_rejected(topics, tmp_path):
    with pytest.raises(fs_spark.UserError, match="show DIR --xlsx"):
        fs_spark.select(topics, tmp_path / "terms.xlsx")
