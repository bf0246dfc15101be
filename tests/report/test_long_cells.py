import pyarrow as pa

from fs_spark.report.plain_tables import read_head


def test_a_page_holds_only_the_ends_of_long_cells():
    short_texts = [None, "", "短", "文" * 1_500, "文" * 2_000]
    batch = pa.table({"text": [*short_texts, f"首{'文' * 100_000}尾"]})
    head = read_head(iter([batch] * 3), 12)
    assert head["text"].to_pylist() == [*short_texts, f"首{'文' * 999}…{'文' * 999}尾"] * 2
