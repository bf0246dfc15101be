import numpy as np
import pytest
from scipy.special import expit

from fs_spark.utils.arrays import RaggedArray
from fs_spark.vectorization import word_vectors


def test_an_epoch_takes_the_published_gradient_steps():
    rng = np.random.default_rng(0)
    documents = [[0, 1, 2, 1], [], [3, 0]]
    windows = np.array([1, 2, 5, 1, 3, 1], np.uint8)
    noise = rng.integers(4, size=word_vectors._NOISE_TABLE_SIZE, dtype=np.uint32)
    learning_rates = np.array([0.5, 0.3, 0.1])
    words, contexts = rng.normal(0, 0.2, (2, 4, word_vectors.VECTOR_SIZE))
    layers = word_vectors._Layers(words.astype("f4"), contexts.astype("f4"), np.zeros(word_vectors.VECTOR_SIZE, "f4"))
    packed = RaggedArray(np.array([0, 1, 2, 1, 3, 0], np.uint32), np.array([0, 4, 4, 6]))
    word_vectors._run_epoch(packed, windows, noise, len(noise) - 1, learning_rates, layers)

    noise_iterator = iter(noise)
    window_iterator = iter(windows.tolist())
    for document, learning_rate in zip(documents, learning_rates, strict=True):
        for position, center in enumerate(document):
            window = next(window_iterator)
            for word in document[max(position - window, 0) : position] + document[position + 1 : position + window + 1]:
                negatives = [sample for sample in (next(noise_iterator) for _ in range(5)) if sample != center]
                gradient = 0
                for target in [center, *negatives]:
                    error = learning_rate * ((target == center) - expit(words[word] @ contexts[target]))
                    gradient += error * contexts[target]
                    contexts[target] += error * words[word]
                words[word] += gradient
    assert layers.words == pytest.approx(words, abs=1e-5)
    assert layers.contexts == pytest.approx(contexts, abs=1e-5)
