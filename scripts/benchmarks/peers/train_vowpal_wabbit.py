"""Trains Vowpal Wabbit on rjieba's word 1-2-grams, in its default single pass."""

import tempfile

import vowpalwabbit
from common import get_path_arguments
from training import join_tokens, print_accuracy, read_splits


def to_features(text: str) -> str:
    return join_tokens(text).replace(":", ";").replace("|", "/")  # These two have a meaning in the input format.


if __name__ == "__main__":
    corpus, output_path = get_path_arguments()
    training_rows, test_rows = read_splits(corpus, to_features)
    classes = sorted({label for label, _ in training_rows})
    class_numbers = {label: number for number, label in enumerate(classes, 1)}
    with tempfile.NamedTemporaryFile("w") as file:
        file.writelines(f"{class_numbers[label]} | {text}\n" for label, text in training_rows)
        file.flush()
        settings = f"--oaa {len(classes)} --ngram 2 -b 24 --loss_function logistic --quiet"
        vowpalwabbit.Workspace(arg_list=[*settings.split(), "-d", file.name, "-f", str(output_path)]).finish()
    if test_rows:
        model = vowpalwabbit.Workspace(arg_list=["--quiet", "-t", "-i", str(output_path)])
        print_accuracy([classes[model.predict(f"| {text}") - 1] for _, text in test_rows], test_rows)
