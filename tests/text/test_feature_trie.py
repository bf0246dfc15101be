import numpy as np
import pytest

from fs_spark.text.feature_trie import build_trie, match_ngrams
from fs_spark.text.spans import NgramSource, allocate_spans
from fs_spark.utils.arrays import to_offsets


@pytest.mark.parametrize("seed", range(20))
def test_the_trie_finds_what_a_dictionary_of_windows_finds(seed):
    rng = np.random.default_rng(seed)
    alphabet = np.array([0, 1, 2, 7, 300, 0x4E00, 0x1F600], np.uint32)
    terms = sorted({tuple(rng.choice(alphabet[:-1], rng.integers(1, 6)).tolist()) for _ in range(seed**2)})
    lengths = np.array(list(map(len, terms)), np.int64)
    term_symbols = np.array([symbol for term in terms for symbol in term], np.uint32)
    trie = build_trie(term_symbols, to_offsets(lengths)[:-1], lengths, np.arange(len(terms)))
    offsets = to_offsets(rng.integers(0, 40, 10))
    symbols = rng.choice(alphabet, offsets[-1])
    is_usable = (rng.random(offsets[-1]) < 0.9).view(np.uint8)
    source = NgramSource(symbols, is_usable, offsets, 1 + seed % 2, 2 + seed % 3)

    spans = allocate_spans(source.max_count, offsets)
    features = match_ngrams(trie, source, spans)
    for row in range(10):
        expected = [
            (terms.index(window), start, start + length)
            for length in range(source.min_length, source.max_length + 1)
            for start in range(offsets[row], offsets[row + 1] - length + 1)
            if (window := tuple(symbols[start : start + length].tolist())) in terms
            and is_usable[start : start + length].all()
        ]
        hits = slice(*features.offsets[row : row + 2])
        assert list(zip(features.values[hits], spans.starts[hits], spans.ends[hits], strict=True)) == expected
