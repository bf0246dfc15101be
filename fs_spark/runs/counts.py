"""Write counts as Parquet tables, and read several `count` runs back as one dataset."""

import dataclasses
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fs_spark.counting.contingency import sum_term_totals
from fs_spark.counting.count_block import FIRST_CLASS, SURPLUS, UNLABELLED, CountBlock, TermClassSums, order_sum_names
from fs_spark.counting.groups import add_group_column, split_by_group
from fs_spark.counting.passes import UnmergedCounts
from fs_spark.counting.seen_texts import SeenTexts
from fs_spark.documents.cells import normalize_name
from fs_spark.documents.groups import SURPLUS_LABEL, join_group_label, split_group_label, split_stats_by_group
from fs_spark.documents.stats import GROUP_SEPARATOR, CorpusStats
from fs_spark.engine import Dataset, Engine
from fs_spark.runs.count_overlap import read_counted_inputs
from fs_spark.runs.directory import RunDirectory, RunFile
from fs_spark.runs.seen_texts import read_seen_texts, write_seen_texts
from fs_spark.runs.writer import RunWriter
from fs_spark.storage import MemoryFile
from fs_spark.text.term_keys import get_kinds, get_terms, make_keys
from fs_spark.utils import thresholds
from fs_spark.utils.arrays import TEXT, find_indices, take_rows, to_arrow, to_numpy, to_scalar, to_strings
from fs_spark.utils.errors import UserError
from fs_spark.utils.grouping import dictionary_encode, hash_strings


def to_table(block: CountBlock, surplus: bool) -> pa.Table:
    """Return the rows of the `counts` or `surplus` table in term order. Unlabelled documents have a null label."""
    rows = np.flatnonzero((block.pairs.columns == SURPLUS) == surplus)
    terms, columns = block.pairs.terms[rows], block.pairs.columns[rows]
    labels = pa.concat_arrays([pa.nulls(FIRST_CLASS, TEXT), to_strings(block.classes)])
    table = {"term": take_rows(get_terms(block.keys), terms), "kind": take_rows(get_kinds(block.keys), terms)}
    table["label"] = take_rows(labels, columns)
    return pa.table(table | {name: to_arrow(block.pairs.sums[rows, index]) for index, name in enumerate(block.sums)})


def from_table(table: pa.Table, sums: tuple[str, ...], surplus: bool, has_groups: bool) -> CountBlock:
    """Rebuild a block from its table. `stats` is empty, because the manifest stores it."""
    terms, keys = dictionary_encode(make_keys(table))
    labels = table["label"].cast(TEXT)
    if has_groups:
        labels = to_scalar(SURPLUS_LABEL) if surplus else pc.coalesce(labels, to_scalar(""))
        labels = pc.binary_join_element_wise(table["group"].cast(TEXT), labels, to_scalar(GROUP_SEPARATOR))
    classes = pc.unique(labels.drop_null())
    indices = find_indices(labels, classes)
    columns = np.where(indices < 0, SURPLUS if surplus else UNLABELLED, indices + FIRST_CLASS).astype(np.uint32)
    values = np.stack([to_numpy(table[name]) for name in sums], axis=1)
    return CountBlock(keys, classes.to_pylist(), sums, TermClassSums(terms, columns, values), CorpusStats())


@dataclasses.dataclass(frozen=True)
class CountTotals:
    stats: CorpusStats
    vocabulary_size: int
    checksum: int  # of the terms and their counts, in any order
    seen_texts: SeenTexts

    def __add__(self, other: "CountTotals") -> "CountTotals":
        """Shards have disjoint terms, but each has the statistics of the whole corpus."""
        checksum = (self.checksum + other.checksum) % 2**64
        return CountTotals(
            self.stats, self.vocabulary_size + other.vocabulary_size, checksum, self.seen_texts + other.seen_texts
        )


def write_counts(shards: Dataset[CountBlock], writer: RunWriter, has_groups: bool) -> CountTotals:
    totals = writer.write_parts("counts", shards.map(lambda shard: _build_part(shard, has_groups, surplus=False)))
    if totals.stats.multi_labelled:
        writer.write_parts("surplus", shards.map(lambda shard: _build_part(shard, has_groups, surplus=True)))
    write_seen_texts(writer, totals.seen_texts)
    return totals


def read_counts(
    runs: Sequence[RunDirectory], sums: Sequence[str], engine: Engine, shard_count: int | None, has_groups: bool
) -> UnmergedCounts:
    """Read the counts of `runs`. Without `has_groups`, the groups of a grouped run are summed."""
    sum_names = order_sum_names(sums)
    stats = sum((_read_grouped_stats(run) if has_groups else run.stats for run in runs), CorpusStats())
    parts = [(run, table, name) for run in runs for table in run.manifest["tables"] for name in run.list_parts(table)]
    part_metadata = {(run.location / name).path: (table, run.get_file(name).checksum) for run, table, name in parts}
    key_columns = ["term", "kind", "label", "group"] if has_groups else ["term", "kind", "label"]

    def parse_block(file: tuple[str, bytes | pa.Buffer]) -> CountBlock:
        table_name, checksum = part_metadata[file[0]]
        rows = RunFile(MemoryFile(*file), checksum).read_table([*key_columns, *sum_names])
        return from_table(rows, sum_names, table_name == "surplus", has_groups)

    blocks = engine.read_files([run.location / name for run, _, name in parts]).map(parse_block)
    size_bytes = sum(run.manifest["files"][name] for run, _, name in parts)
    default_shard_count = max(min(engine.core_count, len(parts)), size_bytes // thresholds.STORED_BYTES_PER_SHARD)
    seen_texts = sum(map(read_seen_texts, runs), SeenTexts())
    totals_block = dataclasses.replace(CountBlock.from_stats(stats, sum_names), seen_texts=seen_texts)
    return UnmergedCounts(blocks.union(engine.parallelize([totals_block])), shard_count or default_shard_count)


def get_group_sizes(stats: CorpusStats) -> dict[str, Any]:
    """Return the manifest's document and class counts for each group, which a later merge needs."""
    sizes: dict[str, Any] = {}
    for group, group_stats in split_stats_by_group(stats).items():
        sizes[group] = {"documents": group_stats.documents, "classes": dict(group_stats.classes)}
    names = {group.casefold(): group for group in sizes}
    for group, label in map(split_group_label, stats.classes):
        if not label:
            entry = sizes[names[group.casefold()]]
            entry["unlabelled"] = entry.get("unlabelled", 0) + stats.classes[join_group_label(group, label)]
    return sizes


def _read_grouped_stats(run: RunDirectory) -> CorpusStats:
    classes = Counter[str]()
    for group, sizes in run.manifest["findings"]["groups"].items():
        labels = sizes["classes"] | {"": sizes.get("unlabelled", 0)}
        labels[SURPLUS_LABEL] = sum(labels.values()) - sizes["documents"]
        classes.update({join_group_label(group, label): size for label, size in labels.items() if size})
    return dataclasses.replace(run.stats, classes=classes)


def get_unlabelled_count(run: RunDirectory) -> int:
    return int(run.manifest["findings"]["unlabelled"])


def validate_mergeable(runs: Sequence[RunDirectory], needs_labels: bool, group_by: str | None) -> None:
    for run in runs:
        path = run.location.path
        if difference := runs[0].settings.find_difference(run.settings):
            raise UserError(f"{runs[0].location.path} and {path} were counted with different terms: {difference}.")
        counted_by = run.manifest["settings"].get("group_by")
        if group_by and normalize_name(counted_by or "") != normalize_name(group_by):
            raise UserError(f"{path} was not counted by {group_by}. Count it again with --group-by {group_by}.")
        if needs_labels and (count := get_unlabelled_count(run)):
            raise UserError(f"{path} counts {count:,} documents with no label, so only methods that need none apply.")
    read_counted_inputs(runs)


def _build_part(shard: CountBlock, has_groups: bool, surplus: bool) -> tuple[pa.Table, CountTotals]:
    tables = []
    checksum = 0
    for group, block in split_by_group(shard) if has_groups else [("", shard)]:
        table = to_table(block, surplus)
        tables.append(add_group_column(table, group) if has_groups else table)
        checksum += int(np.sum(hash_strings(block.keys) * sum_term_totals(block, "tf").astype(np.uint64)))
    table = pa.concat_tables(tables or [to_table(shard, surplus)])
    return table, CountTotals(shard.stats, len(shard.keys), checksum % 2**64, shard.seen_texts)
