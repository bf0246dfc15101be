"""Trains fastText on rjieba tokens from a process pool. With a `split` column, prints the test accuracy."""

import os
import tempfile

import fasttext
from common import get_path_arguments
from training import join_tokens, print_accuracy, read_splits

if __name__ == "__main__":
    corpus, output_path = get_path_arguments()
    training_rows, test_rows = read_splits(corpus, join_tokens)
    with tempfile.NamedTemporaryFile("w") as file:
        file.writelines(f"__label__{label} {text}\n" for label, text in training_rows)
        file.flush()
        settings = {"wordNgrams": 2, "epoch": 10, "dim": 32, "lr": 1.0, "thread": os.cpu_count(), "verbose": 0}
        model = fasttext.train_supervised(file.name, **settings)
    model.save_model(str(output_path))
    if test_rows:
        predictions = model.predict([text for _, text in test_rows])[0]
        print_accuracy([labels[0].removeprefix("__label__") for labels in predictions], test_rows)
