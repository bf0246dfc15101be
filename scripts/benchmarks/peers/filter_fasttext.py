"""Filters gzipped JSON Lines shard for shard, with a saved fastText model and rjieba in a process pool.

The third to fifth arguments are the model path, the class to keep and its minimum probability.
"""

import gzip
import itertools
import json
import multiprocessing
import sys
from pathlib import Path

import fasttext
from common import get_path_arguments
from training import join_tokens

corpus, output_directory = get_path_arguments()
model = fasttext.load_model(sys.argv[3])
target_label = f"__label__{sys.argv[4]}"
threshold = float(sys.argv[5])


def filter_shard(shard: Path) -> int:
    """Return the number of kept records. Their bytes are copied, at the gzip level that fs-spark uses."""
    kept_count = 0
    with gzip.open(shard) as source, gzip.open(output_directory / shard.name, "wb", compresslevel=1) as output:
        while lines := list(itertools.islice(source, 500)):
            texts = [join_tokens(json.loads(line)["text"]) for line in lines]
            for line, labels, probabilities in zip(
                lines, *model.predict(texts, k=-1, threshold=threshold), strict=True
            ):
                if target_label in labels:
                    probability = probabilities[labels.index(target_label)]
                    output.write(b'%s,"probability":%r}\n' % (line.rstrip()[:-1], float(probability)))
                    kept_count += 1
    return kept_count


if __name__ == "__main__":
    output_directory.mkdir()
    with multiprocessing.get_context("fork").Pool() as pool:
        print(f"kept {sum(pool.imap_unordered(filter_shard, sorted(corpus.iterdir()))):,}")
