"""Extracts ideograph trigrams and runs of consecutive frequent trigrams, for the `discover` peers."""

import re
from collections.abc import Iterator

import rjieba
import stopwordsiso

_find_ideograph_spans = re.compile("[\u4e00-\u9fd5]{3,}").findall
_STOP_WORDS = stopwordsiso.stopwords("zh")


def extract_trigrams(text: str) -> list[str]:
    return [span[offset : offset + 3] for span in _find_ideograph_spans(text) for offset in range(len(span) - 2)]


def iter_linked_runs(text: str, frequent_trigrams: set[str]) -> Iterator[str]:
    for span in _find_ideograph_spans(text):
        is_frequent = bytes([span[offset : offset + 3] in frequent_trigrams for offset in range(len(span) - 2)])
        if 1 in is_frequent:
            yield from (
                span[run.start() : run.end() + 2] for run in re.finditer(b"\1+", is_frequent) if len(run[0]) <= 8
            )


def is_word_candidate(run: str) -> bool:
    words = rjieba.cut(run, False)
    return len(words) > 1 and _STOP_WORDS.isdisjoint([words[0], words[-1]])
