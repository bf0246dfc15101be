"""Tokenizes to Parquet with a process pool and rjieba."""

import multiprocessing
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from common import get_path_arguments, iter_batches, tokenize_text


def write_partition(task: tuple[Path, list[str], list[str]]) -> None:
    partition_path, labels, texts = task
    tokens = pa.array(map(tokenize_text, texts), pa.list_(pa.string()))
    keep_mask = pc.utf8_is_alnum(pc.utf8_slice_codeunits(tokens.values, 0, 1))
    filtered_offsets = pa.concat_arrays([pa.array([0], pa.int32()), pc.cumulative_sum(keep_mask.cast(pa.int32()))])
    terms = pa.ListArray.from_arrays(filtered_offsets.take(tokens.offsets), tokens.values.filter(keep_mask))
    pq.write_table(pa.table({"label": labels, "tokens": terms}), partition_path)


if __name__ == "__main__":
    corpus, output_path = get_path_arguments()
    output_path.mkdir()
    tasks = ((output_path / f"{index:06}.parquet", *batch) for index, batch in enumerate(iter_batches(corpus, 1_000)))
    with multiprocessing.get_context("fork").Pool() as pool:
        list(pool.imap_unordered(write_partition, tasks))
