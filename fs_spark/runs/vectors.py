"""Convert the `vectors` table to a SciPy matrix or LIBSVM text, and learn word vectors from a `tokenize` run."""

import io
from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fs_spark.documents.cells import is_list
from fs_spark.documents.stats import CorpusStats
from fs_spark.runs.directory import RunDirectory
from fs_spark.text.settings import TermSettings
from fs_spark.utils.arrays import TEXT, RaggedArray, combine_chunks, to_numpy, to_offsets, to_scalar, to_strings
from fs_spark.utils.errors import UserError
from fs_spark.utils.grouping import dictionary_encode
from fs_spark.vectorization.matrices import SparseMatrix, make_csr
from fs_spark.vectorization.word_vectors import WordVectors, learn_word_vectors

MAX_TOKENS = 10_000_000


def to_scipy(vectors: pa.Table | pa.RecordBatch, width: int) -> SparseMatrix:
    offsets = to_offsets(to_numpy(pc.list_value_length(vectors["indices"])))
    values, indices = (to_numpy(pc.list_flatten(vectors[name])).copy() for name in ("values", "indices"))
    return make_csr(offsets, indices, values, width)


def format_libsvm(vectors: pa.Table, classes: Sequence[str], width: int) -> pa.Table:
    """Format one line per document. An unlabelled document gets the class -1, or no class if labels are lists."""
    from sklearn.datasets import dump_svmlight_file

    is_multilabel = is_list(vectors["label"].type)
    class_indices = {name: index for index, name in enumerate(classes)}
    labels = vectors["label"].to_pylist()
    targets = [[name in row for name in classes] if is_multilabel else class_indices.get(row, -1) for row in labels]
    buffer = io.BytesIO()
    if len(vectors):
        matrix = to_scipy(vectors, width)
        dump_svmlight_file(matrix, np.array(targets, int), buffer, zero_based=False, multilabel=is_multilabel)
    return pa.table({"line": to_strings(buffer.getvalue().decode().splitlines())})


def get_class_order(stats: CorpusStats, earlier_run: RunDirectory | None) -> list[str]:
    """Keep the class indices of `earlier_run`, so that test data that lacks a class matches the training data."""
    if not earlier_run:
        return sorted(stats.classes)
    stored_classes = earlier_run.manifest["findings"].get("class_order", sorted(earlier_run.stats.classes))
    stored_classes = stored_classes if stats.classes.keys() & stored_classes else []
    return [*stored_classes, *sorted(stats.classes.keys() - set(stored_classes))]


def learn_run_vectors(run: RunDirectory, settings: TermSettings, seed: int, note: Callable[[str], None]) -> WordVectors:
    if difference := run.settings.find_difference(settings):
        raise UserError(f"{run.location.path} was tokenized with other term options than this job's: {difference}.")
    batches = (
        batch
        for name in run.list_parts("tokens")
        for batch in run.get_file(name).read_table(["tokens"]).to_batches(500)
    )
    chunks: list[pa.Array] = []
    token_count = 0
    for batch in batches:
        if token_count >= MAX_TOKENS:
            note(f"Word2Vec learned from the first {sum(map(len, chunks)):,} documents of --word-vectors.")
            break
        chunks.append(batch["tokens"])
        token_count += len(chunks[-1].flatten())
    if not token_count:
        raise UserError(f"{run.location.path} holds no words to learn vectors from.")
    documents = pa.chunked_array(chunks)
    word_ids, words = dictionary_encode(combine_chunks(pc.list_flatten(documents).cast(TEXT)))
    offsets = to_offsets(to_numpy(pc.list_value_length(documents)).astype(np.int64))
    keys = pc.binary_join_element_wise(to_scalar("w"), words, to_scalar(""))
    return learn_word_vectors(RaggedArray(word_ids, offsets), keys, seed)
