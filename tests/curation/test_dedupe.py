"""dedupe against a literal definition of shingles and Jaccard similarity."""

import gzip
import itertools
import json
import random
import unicodedata

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import fs_spark
from fs_spark.curation import collisions, matching
from fs_spark.curation.minhash import compute_band_keys
from fs_spark.curation.shingles import TextPairs, compute_similarities
from fs_spark.engine.memory import measure_bytes
from fs_spark.readers.input_splits import FileSplit
from fs_spark.utils import thresholds
from fs_spark.utils.arrays import to_strings

IDEOGRAPHS = [chr(point) for point in range(0x4E00, 0x5A00)]
LATIN = "abcdefghijklmnopqrstuvwxyz    "


def make_text(rng, length, alphabet=IDEOGRAPHS):
    return "".join(rng.choices(alphabet, k=length))


def edit_text(rng, text, edit_count):
    characters = list(text)
    for index in rng.sample(range(len(text)), edit_count):
        characters[index] = rng.choice(text)
    return "".join(characters)


def get_shingles(text):
    text = "".join(filter(str.isalnum, unicodedata.normalize("NFKC", text).lower())) or "".join(text.split())
    return {text[start : start + 5] for start in range(len(text) - 4)} or {text}


def compute_jaccard(left, right):
    overlap = len(left & right)
    return overlap / (len(left) + len(right) - overlap)


def make_table(texts, **columns):
    return pa.table({"id": range(len(texts)), "text": texts, **columns})


def get_kept_ids(run):
    return run.to_arrow("documents")["id"].to_pylist()


def list_duplicates(run):
    return [(int(row["id"]), int(row["kept_id"]), row["similarity"]) for row in run.to_arrow("duplicates").to_pylist()]


def check_against_brute_force(texts, run, threshold=0.8, min_missed_similarity=0.9):
    shingles = list(map(get_shingles, texts))
    kept_ids, duplicates = get_kept_ids(run), list_duplicates(run)
    assert sorted([*kept_ids, *(row[0] for row in duplicates)]) == list(range(len(texts)))
    for removed_id, kept_id, similarity in duplicates:
        assert kept_id in kept_ids
        assert similarity == compute_jaccard(shingles[removed_id], shingles[kept_id]) >= threshold
    kept_pairs = itertools.combinations([shingles[index] for index in kept_ids], 2)
    assert max(itertools.starmap(compute_jaccard, kept_pairs), default=0) < min_missed_similarity


@pytest.fixture(scope="module")
def planted_texts():
    """Chinese and Latin texts of 3 to 900 characters, copies with up to 6% of edits, and a chain of revisions."""
    rng = random.Random(0)
    originals = [make_text(rng, rng.choice([3, 12, 40, 150, 900]), rng.choice([IDEOGRAPHS, LATIN])) for _ in range(200)]
    copies = [edit_text(rng, text, int(rng.uniform(0, 0.06) * len(text))) for text in rng.choices(originals, k=200)]
    stream = make_text(rng, 400)
    texts = originals + copies + [stream[start : start + 100] for start in range(0, 300, 5)]
    return rng.sample(texts, len(texts))


@pytest.mark.parametrize(("threshold", "min_missed_similarity"), [(0.8, 0.85), (0.5, 0.6), (1, 1)])
def test_planted_copies_are_removed_with_their_exact_similarity(planted_texts, threshold, min_missed_similarity):
    run = fs_spark.dedupe(make_table(planted_texts), threshold=threshold)
    check_against_brute_force(planted_texts, run, threshold, min_missed_similarity)


def test_similarities_equal_the_literal_definition():
    rng = random.Random(1)
    texts = ["", " ", "。", "👍", "👍 👎", "好", "好！", "ＡＢＣ def", "abcdef", "e\u0301cole", "école", "𠀀𠀁𠀂𠀃𠀄𠀅"]
    texts += [make_text(rng, length, "ab好 ,") for length in range(60)]
    left_rows, right_rows = np.divmod(np.arange(len(texts) ** 2), len(texts))
    shingles = list(map(get_shingles, texts))
    expected = np.array([compute_jaccard(left, right) for left in shingles for right in shingles])
    for threshold in (0.01, 0.25):
        actual = compute_similarities(to_strings(texts), to_strings(texts), TextPairs(left_rows, right_rows), threshold)
        assert actual.tolist() == np.where(expected >= threshold, expected, 0).tolist()


@pytest.mark.parametrize("length", [10, 60, 300, 2_000])
def test_bins_agree_with_probability_equal_to_the_similarity(length):
    rng = random.Random(length)
    texts = [make_text(rng, length + 4 + length // 5) for _ in range(300)]
    left, right = [text[: length + 4] for text in texts], [text[-length - 4 :] for text in texts]
    for band_width in (1, 4):
        keys = [compute_band_keys(to_strings(side), np.zeros(300, np.uint64), band_width) for side in (left, right)]
        assert (keys[0] == keys[1])[:, 1:].mean() == pytest.approx((2 / 3) ** band_width, abs=0.02)


def test_the_lowest_id_is_kept_and_equal_ids_keep_the_first_row():
    text = make_text(random.Random(2), 200)
    texts = [text + "甲", text + "乙", text + "丙", "好", "好!"]
    run = fs_spark.dedupe({"id": [10, 9, 11, 5, 5], "text": texts}, id_col="id")
    assert run.to_arrow("documents").to_pydict() == {"id": [9, 5], "text": [texts[1], "好"]}
    assert [row[:2] for row in list_duplicates(run)] == [(5, 5), (10, 9), (11, 9)]


def test_texts_with_different_labels_are_never_merged():
    labels = [["a"], ["b"], ["a"], ["a", "b"], ["b", "a"], [], []]
    table = make_table(["完全相同的一段文字"] * len(labels), label=labels)
    assert [row[:2] for row in list_duplicates(fs_spark.dedupe(table))] == [(2, 0), (4, 3), (6, 5)]
    assert get_kept_ids(fs_spark.dedupe(table, labels=False)) == [0]


def test_a_long_chain_of_revisions_is_thinned_and_not_collapsed():
    stream = make_text(random.Random(3), 2_100)
    texts = [stream[start : start + 100] for start in range(0, 2_000, 4)]
    check_against_brute_force(texts, fs_spark.dedupe(make_table(texts)))


def test_longer_texts_with_the_same_template_do_not_hide_its_copies():
    rng = random.Random(4)
    template = make_text(rng, 100)
    texts = [template + make_text(rng, 30) for _ in range(300)] + [f"{template}{number % 150}" for number in range(200)]
    assert get_kept_ids(fs_spark.dedupe(make_table(texts))) == list(range(301))


def test_equal_texts_are_merged_even_if_the_rounds_end_early(monkeypatch):
    monkeypatch.setattr(matching, "ROUND_COUNT", 2)
    monkeypatch.setattr("fs_spark.curation.near_duplicates.ROUND_COUNT", 2)
    stream = make_text(random.Random(5), 500)
    texts = [stream[start : start + 100] for start in range(0, 400, 4)] * 2
    assert max(get_kept_ids(fs_spark.dedupe(make_table(texts)))) < 100


@pytest.mark.parametrize("max_mask_bits", [0, 1_000])
def test_row_order_and_partitioning_do_not_change_the_result(planted_texts, max_mask_bits, monkeypatch):
    table = make_table(planted_texts)
    expected = fs_spark.dedupe(table, partitions=1)
    monkeypatch.setattr(thresholds, "MAX_BROADCAST_ROW_MASK_BITS", max_mask_bits)
    monkeypatch.setattr(collisions, "_ROW_BITS", 5)  # A block then has at most 32 rows.
    actual = fs_spark.dedupe(table.take(np.arange(len(table))[::-1].copy()), partitions=7)
    assert list_duplicates(actual) == list_duplicates(expected)
    assert get_kept_ids(actual) == get_kept_ids(expected)[::-1]
    assert actual.manifest["findings"] == expected.manifest["findings"]


def test_no_task_receives_most_of_a_template_with_many_copies(monkeypatch):
    rng = random.Random(6)
    template = make_text(rng, 100)
    inbox_sizes = []  # for each shuffle

    def deliver_messages(messages, partition_count, deliver=matching.deliver_messages):
        inboxes = deliver(messages, partition_count)
        inbox_sizes.append(inboxes.map(measure_bytes).collect())
        return inboxes

    for module in ("collisions", "ranking", "matching", "duplicate_table"):
        monkeypatch.setattr(f"fs_spark.curation.{module}.deliver_messages", deliver_messages)
    run = fs_spark.dedupe(make_table([template + make_text(rng, 3) for _ in range(8_000)]), partitions=8)
    assert get_kept_ids(run) == [0]
    assert run.metrics["largest_group"] == 8_000
    assert max(max(sizes) / sum(sizes) for sizes in inbox_sizes) < 0.2


def test_templated_reviews_no_longer_lead_chi(reviews):
    rng = random.Random(7)
    template = "商家承诺返现红包请加客服领取优惠礼券，晒图五星即可参加抽奖活动，名额有限先到先得，订单编号{}"
    rows = [*reviews, *(("pos", template.format(rng.randrange(10_000))) for _ in range(800))]
    table = pa.table(list(map(list, zip(*rows, strict=True))), ["label", "text"])

    def count_template_terms(corpus):
        return sum(term in template for term in fs_spark.select(corpus, method="chi", k=10, dedupe=True).terms())

    assert count_template_terms(table) >= 7
    assert count_template_terms(fs_spark.dedupe(table)) == 0


def test_json_records_are_kept_whole_and_the_run_reports_what_was_removed(tmp_path):
    text = "The <b>quick</b> brown fox jumps over the lazy dog, and then it runs far away"
    records = [{"text": text, "meta": {"tags": [1, 2]}}, {"text": "other", "extra": None}]
    records += [{"text": text.upper()}, {"text": f"{text} now"}]
    (tmp_path / "a.jsonl").write_text("".join(f"{json.dumps(record)}\n" for record in records))
    run = fs_spark.dedupe(tmp_path / "a.jsonl", tmp_path / "run", require="duplicate_share<=0.5")
    [part] = (tmp_path / "run/documents").iterdir()
    assert list(map(json.loads, gzip.decompress(part.read_bytes()).splitlines())) == records[:2]
    assert [row[-7:] for row in run.to_arrow("duplicates")["id"].to_pylist()] == ["jsonl:3", "jsonl:4"]
    assert [run.metrics[name] for name in ("documents", "kept_documents", "duplicates")] == [4, 2, 2]
    assert "The <b>quick</b> brown" in repr(run)
    page = (tmp_path / "run/report.html").read_text("utf-8")
    assert "2 near-duplicates removed" in page
    assert "The &lt;b&gt;quick" in page
    with pytest.raises(fs_spark.RequirementError, match="kept_share"):
        fs_spark.dedupe(tmp_path / "a.jsonl", require="kept_share>=0.9")


def test_a_corpus_without_duplicates_is_kept_whole():
    run = fs_spark.dedupe(make_table(["one text", "another text"]))
    assert get_kept_ids(run) == [0, 1]
    assert run.to_arrow("duplicates").to_pydict() == {"id": [], "kept_id": [], "similarity": []}


def test_a_file_that_returns_fewer_rows_in_a_later_pass_fails_the_job(tmp_path, monkeypatch):
    pq.write_table(make_table(["one text", "another text", "one text"]), tmp_path / "a.parquet")
    read_split, pass_numbers = FileSplit.read, itertools.count()

    def read_fewer_rows_each_time(split):
        return (batch.take(np.arange(next(pass_numbers), len(batch))) for batch in read_split(split))

    monkeypatch.setattr(FileSplit, "read", read_fewer_rows_each_time)
    monkeypatch.setattr(thresholds, "MAX_PERSISTED_ROW_BYTES", 0)
    with pytest.raises(OSError, match="another counted"):
        fs_spark.dedupe(tmp_path / "a.parquet", tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_a_dataframe_gives_the_in_process_result(planted_texts, spark, tmp_path):
    pq.write_table(make_table(planted_texts), tmp_path / "a.parquet")
    actual = fs_spark.dedupe(spark.read.parquet(str(tmp_path / "a.parquet")).repartition(2))
    expected = fs_spark.dedupe(tmp_path / "a.parquet")
    assert list_duplicates(actual) == list_duplicates(expected)
    assert sorted(get_kept_ids(actual)) == get_kept_ids(expected)
