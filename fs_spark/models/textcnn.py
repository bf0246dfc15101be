"""TextCNN (Kim 2014): embeddings, convolutions of three widths, max pooling over positions, and a softmax."""

import importlib
import threading
from collections.abc import Mapping
from typing import Any

import numpy as np

from fs_spark.counting.document_block import DocumentBlock
from fs_spark.models.training_data import TrainingData
from fs_spark.utils.arrays import I64, FloatArray, RaggedArray
from fs_spark.utils.errors import UserError
from fs_spark.vectorization.matrices import Vectors
from fs_spark.vectorization.training_set import Parameters
from fs_spark.vectorization.word_vectors import embed_words

MAX_TERMS = 200  # per document
_FILTER_WIDTHS = (3, 4, 5)
_FILTER_COUNT = 100  # per width
_EMBEDDING_SIZE = 100
_DROPOUT_RATE = 0.5
_LEARNING_RATE = 0.002
_BATCH_SIZE = 50
_MIN_EPOCHS, _MIN_STEPS = 4, 60
_FIT_LOCK = threading.Lock()  # torch's random state is global


def fit_textcnn(data: TrainingData) -> Parameters:
    torch = _import_torch()
    assert data.block is not None
    sequences = data.block.sequences
    assert sequences
    rng = np.random.default_rng(data.seed)
    arrays = _init_parameters(data, rng)
    tensors = {name: torch.tensor(array).float().requires_grad_(name != "fixed") for name, array in arrays.items()}
    optimizer = torch.optim.Adam([tensor for tensor in tensors.values() if tensor.requires_grad], lr=_LEARNING_RATE)
    targets = torch.tensor(data.classes)
    class_weights = torch.tensor(data.class_weights, dtype=torch.float32)
    batches = _make_batches(sequences)
    with _FIT_LOCK, torch.random.fork_rng():
        torch.manual_seed(data.seed)
        for _ in range(max(_MIN_EPOCHS, _MIN_STEPS // len(batches))):
            for index in rng.permutation(len(batches)):
                optimizer.zero_grad()
                logits = _compute_logits(tensors, sequences, batches[index], training=True)
                torch.nn.functional.cross_entropy(logits, targets[batches[index]], class_weights).backward()
                optimizer.step()
    return {name: tensor.detach().numpy() for name, tensor in tensors.items()}


def compute_textcnn_scores(parameters: Parameters, _: Vectors, block: DocumentBlock | None) -> FloatArray:
    torch = _import_torch()
    assert block is not None
    assert block.sequences
    tensors = {name: torch.tensor(array) for name, array in parameters.items()}
    probabilities = np.zeros((len(block), len(parameters["output_bias"])))
    with torch.no_grad():
        for rows in _make_batches(block.sequences):
            probabilities[rows] = _compute_logits(tensors, block.sequences, rows, training=False).softmax(1).numpy()
    return probabilities


def _import_torch() -> Any:
    try:
        return importlib.import_module("torch")
    except ImportError:
        raise UserError('textcnn needs torch. In the fs-spark checkout, run: pip install ".[textcnn]"') from None


def _init_parameters(data: TrainingData, rng: np.random.Generator) -> dict[str, FloatArray]:
    assert data.training_set
    embedding = rng.normal(0, 0.1, (data.vectors.local.shape[1], _EMBEDDING_SIZE))
    if data.channels == 2 or data.training_set.context.word_vectors:
        vectors, has_vector = embed_words(data.training_set)
        rescaled = vectors / vectors[has_vector].std() * 0.3
        embedding = np.where(has_vector[:, np.newaxis], rescaled, rng.normal(0, 0.1, vectors.shape))
    embedding = np.vstack([np.zeros(embedding.shape[1]), embedding])  # Row 0 is padding.
    arrays = {"embedding": embedding}
    if data.channels == 2:
        arrays["fixed"] = embedding  # The second channel is not trained.
    depth = embedding.shape[1] * data.channels
    for width in _FILTER_WIDTHS:
        arrays[f"filters{width}"] = rng.normal(0, (depth * width) ** -0.5, (_FILTER_COUNT, depth, width))
        arrays[f"bias{width}"] = np.zeros(_FILTER_COUNT)
    output = rng.normal(0, 0.01, (_FILTER_COUNT * len(_FILTER_WIDTHS), data.class_count))
    return arrays | {"output": output, "output_bias": np.zeros(data.class_count)}


def _make_batches(sequences: RaggedArray) -> list[I64]:
    """Batch documents of similar length together, to minimize padding."""
    order = np.argsort(np.minimum(np.diff(sequences.offsets), MAX_TERMS), kind="stable")
    return [order[start : start + _BATCH_SIZE] for start in range(0, len(order), _BATCH_SIZE)]


def _compute_logits(tensors: Mapping[str, Any], sequences: RaggedArray, rows: I64, training: bool) -> Any:
    torch = _import_torch()
    functional = torch.nn.functional
    lengths = np.minimum(np.diff(sequences.offsets)[rows], MAX_TERMS)
    # Every document ends in a window of only padding, so its result does not depend on the others in its batch.
    padded = np.zeros((len(rows), lengths.max() + max(_FILTER_WIDTHS)), np.int64)
    for index, (row, length) in enumerate(zip(rows, lengths, strict=True)):
        start = sequences.offsets[row]
        padded[index, :length] = sequences.values[start : start + length] + 1
    embeddings = [tensors[name] for name in ("embedding", "fixed") if name in tensors]
    channels = [functional.embedding(torch.from_numpy(padded), embedding, padding_idx=0) for embedding in embeddings]
    embedded = torch.cat(channels, 2).transpose(1, 2)
    pooled = [
        functional.conv1d(embedded, tensors[f"filters{width}"], tensors[f"bias{width}"]).max(2).values.relu()
        for width in _FILTER_WIDTHS
    ]
    features = functional.dropout(torch.cat(pooled, 1), _DROPOUT_RATE, training)
    return features @ tensors["output"] + tensors["output_bias"]
