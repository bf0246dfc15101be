"""The compiled tokenizer as a function of a batch of texts."""

import functools
from typing import Any

import pyarrow as pa

from fs_spark.api import translate_errors
from fs_spark.storage import translate_read_errors
from fs_spark.storage.decoding import decode_word_list
from fs_spark.storage.local import LocalPath
from fs_spark.text.analyzer import Analyzer, AnalyzerPool, preload_tables
from fs_spark.text.settings import TermOptions, TermSettings
from fs_spark.utils.options import validate_option_names
from fs_spark.vectorization.vectorizer import to_text_array

_DEFAULTS = TermOptions()


class BatchTokenizer:
    @translate_errors
    def __init__(self, raw: bool = False, **options: Any) -> None:
        if options:
            validate_option_names(options, [TermOptions], "cut")
        term_options = TermOptions.parse(options) if options else _DEFAULTS
        self._analyzers = _get_analyzers(term_options, raw, tuple(map(_try_read_bytes, term_options.list_files())))

    def tokenize(self, texts: Any) -> pa.Array:
        return self._analyzers.call_with_analyzer(Analyzer.tokenize, *to_text_array(texts))


@translate_errors
def cut(texts: Any, raw: bool = False, **options: Any) -> list[list[str]]:
    """Return each text's terms: with `raw`, exactly `jieba.lcut`. `options` are the jobs' term options."""
    return list(BatchTokenizer(raw, **options).tokenize(texts).to_pylist())


@functools.lru_cache(maxsize=8)
def _get_analyzers(options: TermOptions, raw: bool, contents: tuple[bytes | None, ...]) -> AnalyzerPool[Analyzer]:
    """`contents` is part of the cache key, so that an edited list takes effect."""
    settings = TermSettings.from_options(options, _read_list, raw)
    preload_tables(settings)
    return AnalyzerPool(settings, Analyzer)


def _try_read_bytes(path: str) -> bytes | None:
    try:
        return LocalPath.from_string(path).read()
    except OSError:  # `path` is a language code, or `TermSettings.from_options` reports the error.
        return None


def _read_list(path: str) -> str:
    with translate_read_errors(path):
        return decode_word_list(LocalPath.from_string(path).read(), path)
