"""Word vectors: read from a word2vec or GloVe file, or learned by skip-gram with negative sampling."""

import codecs
import io
import itertools
import math
import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fs_spark.native import inlined, kernel, to_signed
from fs_spark.storage.decoding import detect_encoding
from fs_spark.text.normalization import normalize_text
from fs_spark.utils.arrays import F32, F64, I64, U8, U32, F32Matrix, FloatArray, RaggedArray, take_rows, to_offsets
from fs_spark.utils.errors import UserError, truncate_text
from fs_spark.vectorization.matrices import normalize_rows
from fs_spark.vectorization.training_set import TrainingSet

VECTOR_SIZE = 100
_MAX_WINDOW = 5
_NEGATIVE_COUNT = 5
_SUBSAMPLING_THRESHOLD = 1e-3  # A word above about this relative frequency is subsampled.
_NOISE_POWER, _NOISE_TABLE_SIZE = 0.75, 1 << 22
_INITIAL_RATE, _FINAL_RATE = 0.025, 0.0001
_TOKEN_BUDGET, _MIN_EPOCHS, _MAX_EPOCHS = 5_000_000, 3, 20
_HEADER = re.compile(rb"(\d+)\s+(\d+)")
_CONTROL_BYTE = re.compile(rb"[\x00-\x08]")
_HEAD_BYTES, _ENCODING_SAMPLE_WORDS = 4_096, 5_000  # read to detect the format and the encoding
_MAX_DIMENSIONS = 100_000
_Vectors = dict[bytes, NDArray[Any]]  # Words stay bytes, since word2vec can truncate one inside a character.
WordVectors = Mapping[str, NDArray[Any]]  # by term key
_SAMPLE_DOCUMENTS = 20_000


class _Layers(NamedTuple):
    words: F32Matrix
    contexts: F32Matrix
    gradient: F32


def _train_skip_gram(documents: RaggedArray, seed: int) -> F32Matrix:
    """Return a row for each word id. Every id up to the maximum must occur."""
    rng = np.random.default_rng(seed)
    counts = np.bincount(documents.values)
    threshold_ratios = _SUBSAMPLING_THRESHOLD / (counts / counts.sum())
    keep_probabilities = np.sqrt(threshold_ratios) + threshold_ratios
    words = (rng.random((len(counts), VECTOR_SIZE), np.float32) - 0.5) * np.float32(2 / VECTOR_SIZE)
    layers = _Layers(words, np.zeros_like(words), np.zeros(VECTOR_SIZE, np.float32))
    epoch_count = int(np.clip(_TOKEN_BUDGET // counts.sum(), _MIN_EPOCHS, _MAX_EPOCHS))
    noise_weights = counts**_NOISE_POWER
    noise_counts = rng.multinomial(_NOISE_TABLE_SIZE, noise_weights / noise_weights.sum())
    noise = np.repeat(np.arange(len(counts), dtype=np.uint32), noise_counts)
    rng.shuffle(noise)
    learning_rates = np.linspace(_INITIAL_RATE, _FINAL_RATE, epoch_count * (len(documents.offsets) - 1))
    for epoch_rates in learning_rates.reshape(epoch_count, -1):
        keep_mask = rng.random(len(documents.values)) < keep_probabilities[documents.values]
        subsampled = RaggedArray(documents.values[keep_mask], to_offsets(keep_mask)[documents.offsets])
        windows = rng.integers(1, _MAX_WINDOW + 1, len(subsampled.values), np.uint8)
        _run_epoch(subsampled, windows, noise, int(rng.integers(_NOISE_TABLE_SIZE)), epoch_rates, layers)
    return words


@kernel
def _run_epoch(documents: RaggedArray, windows: U8, noise: U32, noise_index: int, rates: F64, layers: _Layers) -> int:
    """Train each word in a window to distinguish the center word from the next _NEGATIVE_COUNT words of `noise`."""
    for row in range(len(rates)):
        start, end = documents.offsets[row], documents.offsets[row + 1]
        for position in range(start, end):
            center = documents.values[position]
            window = to_signed(windows[position])
            for neighbor in range(max(start, position - window), min(end, position + window + 1)):
                if neighbor == position:
                    continue
                word = layers.words[documents.values[neighbor]]
                _update_pair(word, layers.contexts[center], 1.0, rates[row], layers.gradient)
                for _ in range(_NEGATIVE_COUNT):
                    noise_index = (noise_index + 1) & (_NOISE_TABLE_SIZE - 1)
                    if noise[noise_index] != center:
                        _update_pair(word, layers.contexts[noise[noise_index]], 0.0, rates[row], layers.gradient)
                for axis in range(VECTOR_SIZE):
                    word[axis] += layers.gradient[axis]
                    layers.gradient[axis] = 0
    return 0


@inlined
def _update_pair(word: F32, context: F32, label: float, rate: float, gradient: F32) -> None:
    """Take one SGD step of logistic regression. Four partial sums let the CPU pipeline the additions."""
    a = b = c = d = np.float32(0)
    for axis in range(0, VECTOR_SIZE, 4):
        a += word[axis] * context[axis]
        b += word[axis + 1] * context[axis + 1]
        c += word[axis + 2] * context[axis + 2]
        d += word[axis + 3] * context[axis + 3]
    step_size = np.float32(rate * (label - 1 / (1 + math.exp(-np.float64(a + b + c + d)))))
    for axis in range(VECTOR_SIZE):
        gradient[axis] += step_size * context[axis]
        context[axis] += step_size * word[axis]


def read_word_vectors(path: str) -> WordVectors:
    """Read a word2vec or GloVe file. Text or binary is detected from the content, since file names are unreliable."""
    try:
        with io.BufferedReader(pa.input_stream(path), _HEAD_BYTES) as file, np.errstate(over="ignore"):
            vectors = _read_binary(file) if _CONTROL_BYTE.search(file.peek()) else _read_text(file)
        if not (vectors and all(len(vector) and np.isfinite(vector).all() for vector in vectors.values())):
            raise ValueError("each word needs a vector of finite numbers")
    except ValueError as error:
        raise UserError(f"{path} is not in word2vec's or GloVe's format: {truncate_text(str(error))}") from None
    encoding = detect_encoding(list(itertools.islice(vectors, _ENCODING_SAMPLE_WORDS)), path, "Save it as UTF-8.")
    # Files list frequent words first. If two words normalize to the same key, the more frequent one is kept.
    rarest_first = reversed(vectors.items())
    return {f"w{normalize_text(word.decode(encoding, 'replace'))}": vector for word, vector in rarest_first}


def _read_binary(file: io.BufferedReader) -> _Vectors:
    """Read word2vec's binary format: a header, then each word, a space and the word's float32 values."""
    header = _HEADER.fullmatch(file.readline(_HEAD_BYTES).strip())
    if not header or int(header[2]) > _MAX_DIMENSIONS:
        raise ValueError("it does not start with the numbers of words and dimensions")
    word_count, vector_bytes = int(header[1]), 4 * int(header[2])
    vectors = _Vectors()
    for index in range(word_count):
        word = b"".join(itertools.takewhile(bool, iter(lambda: file.read(1), b" ")))
        data = file.read(vector_bytes)
        if len(data) < max(vector_bytes, 1):
            raise ValueError(f"it has {index:,} of its {word_count:,} words")
        vectors.setdefault(word.lstrip(b"\n"), np.frombuffer(data, "<f4"))
    return vectors


def _read_text(file: Iterable[bytes]) -> _Vectors:
    """Read a text format. GloVe's has no header, and some of its words contain spaces."""
    lines = filter(None, (line.removeprefix(codecs.BOM_UTF8).strip() for line in file))
    first_line = next(lines, b"")
    header = _HEADER.fullmatch(first_line)
    width = int(header[2]) if header else len(first_line.split()) - 1
    vectors = _Vectors()
    word_count = 0
    for word_count, line in enumerate(lines if header else itertools.chain([first_line], lines), 1):
        word, *numbers = line.split() if header else line.rsplit(None, width) or [b""]
        if len(numbers) != width:
            raise ValueError(f"word {word_count:,} does not have {width} numbers")
        vectors.setdefault(word, np.array(numbers, np.float32))
    if header and word_count != int(header[1]):
        raise ValueError(f"it has {word_count:,} of its {int(header[1]):,} words")
    return vectors


def learn_word_vectors(documents: RaggedArray, keys: pa.Array, seed: int) -> WordVectors:
    """Return a skip-gram vector for each of `keys` that occurs in `documents`."""
    if not len(documents.values):
        raise UserError("There are no words to learn vectors from.")
    used_ids, dense_ids = np.unique(documents.values, return_inverse=True)
    vectors = _train_skip_gram(RaggedArray(dense_ids.astype(np.uint32), documents.offsets), seed)
    return dict(zip(take_rows(keys, used_ids).to_pylist(), vectors, strict=True))


def embed_words(training_set: TrainingSet) -> tuple[FloatArray, NDArray[np.bool_]]:
    """Return the (terms, dimensions) word vectors, and a mask of the terms that have a vector."""
    keys = training_set.keys.to_pylist()
    vectors_by_key = training_set.context.word_vectors
    if vectors_by_key is None:
        block = training_set.sample_documents(_SAMPLE_DOCUMENTS, "Word2Vec")
        assert block.sequences
        vectors_by_key = learn_word_vectors(block.sequences, training_set.keys, training_set.context.seed)
    has_vector = np.array([key in vectors_by_key for key in keys])
    if not has_vector.any():
        raise UserError("--word-vectors has none of the selected terms.")
    rows = np.array([vectors_by_key[key] for key in itertools.compress(keys, has_vector)], float)
    vectors = np.zeros((len(keys), rows.shape[1]))
    vectors[has_vector] = rows
    return vectors, has_vector


def cluster_words(training_set: TrainingSet, cluster_count: int) -> I64:
    """Return each term's cluster index. A word with no vector gets a cluster of its own."""
    from sklearn.cluster import KMeans

    vectors, has_vector = embed_words(training_set)
    context = training_set.context
    if missing_count := np.count_nonzero(~has_vector):
        context.add_note(f"{missing_count:,} of the {len(vectors):,} words have no vector, and were not merged.")
    cluster_count = min(cluster_count, len(np.unique(vectors[has_vector], axis=0)))
    estimator = KMeans(cluster_count, n_init=1, random_state=context.seed)
    cluster_indices = cluster_count + np.cumsum(~has_vector) - 1
    cluster_indices[has_vector] = estimator.fit_predict(normalize_rows(vectors[has_vector]))
    return cluster_indices
