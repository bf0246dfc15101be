"""A main dictionary and user entries, combined exactly as jieba does, and their compiled form."""

import functools
import importlib.util
import io
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fs_spark.native import cache
from fs_spark.text import normalization, pos_model
from fs_spark.text.lexicon import Lexicon, build_lexicon
from fs_spark.text.normalization import Normalization
from fs_spark.utils.errors import UserError


@dataclass(frozen=True)
class Dictionary:
    main: str | None  # the file's contents; None for jieba's own
    user: str
    mode: Normalization  # entries are normalized like the text, so that "T恤" still matches

    @functools.cached_property
    def _digest(self) -> str:
        """A hash of the entries and the code. jieba's release is pinned, so its dictionary is identified by size."""
        main = str(find_bundled_dictionary().stat().st_size) if self.main is None else self.main
        code = map(cache.read_source, (__name__, Lexicon.__module__, pos_model.__name__, normalization.__name__))
        return cache.compute_digest(main, self.user, self.mode.name, *code)

    @functools.cached_property
    def _loaded_entries(self) -> dict[str, cache.Arrays]:
        """The compiled forms stay in memory while this object does, even if the cache evicts them."""
        return {}

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_loaded_entries"}

    def load_lexicon(self) -> Lexicon:
        return Lexicon(*self._load_entry(f"dictionary-{self._digest}", self._compile_lexicon))

    def load_pos_model(self) -> pos_model.PosModel:
        return pos_model.PosModel(*self._load_entry(f"tags-{self._digest}", self._compile_pos_model))

    def _load_entry(self, name: str, build: Callable[[], cache.Arrays]) -> cache.Arrays:
        """Also restore an evicted entry to the cache, since only cached entries are broadcast to the executors."""
        if name in self._loaded_entries:
            return cache.get_or_load(name, lambda: self._loaded_entries[name])
        return self._loaded_entries.setdefault(name, cache.get_or_build(name, build))

    def _build_tokenizer(self) -> tuple[Any, set[str]]:
        """Return a private `jieba.Tokenizer` with these entries, and the words that its HMM must not produce."""
        jieba = import_jieba()
        tokenizer = jieba.Tokenizer()
        tokenizer.FREQ, tokenizer.total = tokenizer.gen_pfdict(io.BytesIO(self._read_main_text().encode()))
        tokenizer.initialized = True
        forced_splits = set()
        for word, frequency, _ in self._parse_user_entries():
            is_deleted = frequency is not None and int(frequency) == 0
            # Frequency 0 would make jieba change a set that all its tokenizers share.
            tokenizer.add_word(word, 1 if is_deleted else frequency)
            if is_deleted:
                tokenizer.FREQ[word] = 0
                tokenizer.total -= 1
                forced_splits.add(word)
        if tokenizer.total <= 0 or min(tokenizer.FREQ.values()) < 0:
            raise UserError("--dictionary needs words with positive frequencies, and none below zero.")
        return tokenizer, forced_splits

    def _read_main_text(self) -> str:
        content = find_bundled_dictionary().read_text("utf-8") if self.main is None else self.main
        return normalization.normalize_text(content, self.mode)

    def _parse_user_entries(self) -> list[tuple[str, str | None, str | None]]:
        """Return each line's word, frequency and tag."""
        lines = map(str.strip, normalization.normalize_text(self.user, self.mode).split("\n"))
        return [import_jieba().re_userdict.match(line).groups() for line in lines if line]

    def _compile_lexicon(self) -> cache.Arrays:
        cache.log.info("Compiling the dictionary. Later runs with the same dictionary skip this.")
        tokenizer, forced_splits = self._build_tokenizer()
        return build_lexicon(tokenizer.FREQ, tokenizer.total, forced_splits)

    def _compile_pos_model(self) -> cache.Arrays:
        entries = (line.split() for line in self._read_main_text().split("\n") if line.strip())
        tags = {word: fields[1] if len(fields) > 1 else "x" for word, *fields in entries}
        tags |= {word: tag.strip() for word, _, tag in self._parse_user_entries() if tag}
        return pos_model.build_pos_model(self.load_lexicon(), tags, import_jieba("jieba.posseg"))


def import_jieba(module: str = "jieba") -> Any:
    with warnings.catch_warnings(action="ignore"):  # jieba has invalid escapes and imports pkg_resources
        return importlib.import_module(module)


@functools.cache
def find_bundled_dictionary() -> Path:
    spec = importlib.util.find_spec("jieba")
    if spec is None or spec.origin is None:
        raise ModuleNotFoundError("No module named 'jieba'")
    return Path(spec.origin).with_name("dict.txt")
