"""Predicts with a saved fastText model and rjieba in a process pool. The third argument is the model path."""

import multiprocessing
import sys

import fasttext
import pyarrow as pa
import pyarrow.parquet as pq
from common import get_path_arguments, iter_batches
from training import join_tokens

model = fasttext.load_model(sys.argv[3])


def predict_batch(texts: list[str]) -> list[tuple[str, float]]:
    labels, probabilities = model.predict(list(map(join_tokens, texts)))
    return [
        (label[0].removeprefix("__label__"), float(probability[0]))
        for label, probability in zip(labels, probabilities, strict=True)
    ]


if __name__ == "__main__":
    corpus, output_path = get_path_arguments()
    with multiprocessing.get_context("fork").Pool() as pool:
        rows = [
            row
            for batch_rows in pool.imap(predict_batch, (texts for _, texts in iter_batches(corpus)))
            for row in batch_rows
        ]
    pq.write_table(pa.table(list(map(list, zip(*rows, strict=True))), ["prediction", "probability"]), output_path)
