"""The counts of every fold's training documents, from one pass over the corpus."""

from collections.abc import Iterator, Sequence

from fs_spark.counting.corpus import TokenizedCorpus
from fs_spark.counting.count_block import CountBlock, PendingCounts, add_blocks, order_sum_names
from fs_spark.counting.document_block import DocumentBlock
from fs_spark.engine import Dataset


def iter_training_counts(
    corpus: TokenizedCorpus, test_folds: Sequence[int], sums: Sequence[str]
) -> Iterator[Dataset[CountBlock]]:
    """Yield, for each tested fold, the count shards of all other folds. Each fold is counted once."""
    shard_count = corpus.shard_count
    sum_names = order_sum_names(sums)
    all_folds = [0, *test_folds]

    def partition_block(block: DocumentBlock) -> Iterator[tuple[int, list[PendingCounts]]]:
        counts = (CountBlock.from_block(block.select_split(held_out=True, fold=fold), sum_names) for fold in all_folds)
        for shard, parts in enumerate(zip(*(fold.split_into_shards(shard_count) for fold in counts), strict=True)):
            yield shard, [PendingCounts([part]) for part in parts]

    partitions = corpus.blocks.flat_map(partition_block)
    merged = partitions.reduce_by_key(lambda left, right: list(map(PendingCounts.merge, left, right)), shard_count)
    shards = merged.map(lambda folds: [pending.compute_total() for pending in folds]).persist()
    for fold in test_folds:
        yield shards.map(lambda folds, fold=fold: add_blocks([*folds[:fold], *folds[fold + 1 :]]))  # type: ignore[misc]
    shards.unpersist()
