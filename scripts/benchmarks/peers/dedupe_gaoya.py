"""Removes near-duplicates with gaoya, which shingles on all cores in Rust. It verifies by estimated similarity."""

from common import get_path_arguments
from dedupe_common import (
    BAND_COUNT,
    BAND_WIDTH,
    SHINGLE_LENGTH,
    THRESHOLD,
    iter_record_batches,
    normalize_texts,
    write_kept_rows,
)
from gaoya.minhash import MinHashStringIndex

corpus, output_path = get_path_arguments()
ngram_range = (SHINGLE_LENGTH, SHINGLE_LENGTH)
index = MinHashStringIndex(32, THRESHOLD, BAND_COUNT, BAND_WIDTH, None, "char", False, ngram_range, "smallvec")
labels: list[str] = []
is_kept: list[bool] = []
for batch in iter_record_batches(corpus):
    texts = normalize_texts(batch["text"]).to_pylist()
    rows = list(range(len(labels), len(labels) + len(texts)))
    labels += batch["label"].to_pylist()
    index.par_bulk_insert_docs(rows, texts)
    for row, matches in zip(rows, index.par_bulk_query(texts), strict=True):
        is_kept.append(not any(match < row and is_kept[match] and labels[match] == labels[row] for match in matches))
write_kept_rows(corpus, output_path, is_kept)
