"""Helpers, and oracles that share no code with the product."""

import csv
import ctypes
import functools
import importlib.util
import io
import os
import subprocess
import sys
import sysconfig
import unicodedata
from pathlib import Path

import jieba
import pyarrow as pa
import pytest
from hypothesis import strategies as st

import fs_spark
from tests.jvm import get_spark_env

ROOT = Path(__file__).parents[1]
BIN = Path(sysconfig.get_path("scripts"))
ON_WINDOWS = sys.platform == "win32"
UNDER_WINE = ON_WINDOWS and hasattr(ctypes.cdll.ntdll, "wine_get_version")

TEXT_FRAGMENTS = [
    *"的一是不了在人有我他中华共和国研究生命起源龘鿕鿖㐀",
    "南京市长江大桥",
    "T恤",
    "C++",
    "卡拉OK",
    "3.14",
    "50%",
    "a.b",
    "1.",
    "--",
    "_#&",
]
TEXT_FRAGMENTS += [*"aZ09.%+ \t\r\n\0，。！１Ａé😀𠀀\u200b\u3000\x1c\x85", "\r\n"]
mixed_text = st.lists(
    st.sampled_from(TEXT_FRAGMENTS)
    | st.characters(codec="utf-8")
    | st.characters(min_codepoint=0x4E00, max_codepoint=0x9FFF)
).map("".join)


def posix_only(reason):
    return pytest.mark.skipif(ON_WINDOWS, reason=reason)


def get_package_file(package, name):
    return Path(importlib.util.find_spec(package).origin).parent / name


def make_table(rows):
    return pa.table({"label": [label for label, _ in rows], "text": [text for _, text in rows]})


def format_delimited(rows, delimiter=",", **dialect):
    buffer = io.StringIO()
    csv.writer(buffer, delimiter=delimiter, **dialect).writerows(rows)
    return buffer.getvalue()


def write_file(directory, name, content):
    (directory / name).parent.mkdir(parents=True, exist_ok=True)
    (directory / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return directory / name


def read_documents(source, **options):
    """Return (label, space-separated terms) for each document of `source`."""
    return [(row["label"], " ".join(row["tokens"])) for row in fs_spark.tokenize(source, **options).tokens.to_pylist()]


def get_scores(run, method, label=None):
    return {
        row["term"]: row["score"]
        for row in run.features.to_pylist()
        if (row["method"], row["label"]) == (method, label)
    }


def normalize_text(text):
    narrow_characters = (
        unicodedata.normalize("NFKC", character)
        if unicodedata.decomposition(character).startswith("<wide>")
        else character
        for character in text
    )
    return "".join(
        character.lower() for character in "".join(narrow_characters) if unicodedata.category(character) != "Cf"
    )


def make_jieba(dictionary=None):
    tokenizer = jieba.Tokenizer()
    dictionary = get_package_file("jieba", "dict.txt").read_text("utf-8") if dictionary is None else dictionary
    tokenizer.FREQ, tokenizer.total = tokenizer.gen_pfdict(io.BytesIO(dictionary.encode()))
    tokenizer.initialized = True
    return tokenizer


get_default_jieba = functools.cache(make_jieba)


@functools.cache
def _get_lowercase_jieba():
    return make_jieba(get_package_file("jieba", "dict.txt").read_text("utf-8").lower())


def tokenize_with_jieba(text):
    """Tokenize `text` with jieba. VIP卡, which occurs in the reviews, is pre-split: jieba returns v and ip卡."""
    return [
        word
        for word in _get_lowercase_jieba().lcut(normalize_text(text).replace("vip卡", "vip 卡"))
        if any(character.isalnum() for character in word)
    ]


def run_command(*arguments, program="fs-spark", env=None, **keywords):
    """Run `program` from this virtual environment by absolute path, without activating the environment."""
    command = [sys.executable if program == "python" else str(BIN / program), *map(str, arguments)]
    return subprocess.run(
        command, capture_output=True, text=True, env=os.environ | (env or {}), timeout=300, check=False, **keywords
    )


def run_spark_submit(script, *arguments, spark=("--master", "local[2]"), env=None):
    interpreters = {"PYSPARK_PYTHON": sys.executable, "PYSPARK_DRIVER_PYTHON": sys.executable}
    return run_command(
        *spark,
        ROOT / "jobs" / script,
        *arguments,
        program="spark-submit",
        env=get_spark_env() | interpreters | (env or {}),
    )
