"""Trains multicore LIBLINEAR's SVM on TF-IDF of rjieba's word 1-2-grams, which a process pool hashes."""

import multiprocessing
import os
from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.sparse
from common import get_path_arguments, tokenize_text
from liblinear import liblinearutil
from sklearn.feature_extraction.text import HashingVectorizer, TfidfTransformer
from training import Row, print_accuracy, read_splits

HASHER = HashingVectorizer(
    tokenizer=tokenize_text, token_pattern=None, lowercase=False, ngram_range=(1, 2), alternate_sign=False, norm=None
)


def count_terms(rows: Sequence[Row]) -> Any:
    batches = [[text for _, text in rows[start : start + 500]] for start in range(0, len(rows), 500)]
    with multiprocessing.get_context("fork").Pool() as pool:
        return scipy.sparse.vstack(pool.map(HASHER.transform, batches, 1), format="csr")


if __name__ == "__main__":
    corpus, output_path = get_path_arguments()
    training_rows, test_rows = read_splits(corpus, None)
    classes, y = np.unique([label for label, _ in training_rows], return_inverse=True)
    counts = count_terms(training_rows)
    weighting = TfidfTransformer(sublinear_tf=True).fit(counts)
    vectors = scipy.sparse.csr_matrix(weighting.transform(counts, copy=False))
    model = liblinearutil.train(y.astype(float), vectors, f"-s 1 -m {os.cpu_count()} -q")
    liblinearutil.save_model(str(output_path), model)
    if test_rows:
        test_vectors = scipy.sparse.csr_matrix(weighting.transform(count_terms(test_rows)))
        print_accuracy(classes[np.array(liblinearutil.predict([], test_vectors, model, "-q")[0], int)], test_rows)
