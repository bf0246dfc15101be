"""Message passing between partitions. `Dataset` has no join, so a partition also sends its own state to itself."""

import operator
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from fs_spark.engine import Dataset
from fs_spark.utils.arrays import U32
from fs_spark.utils.grouping import group_indices

M = TypeVar("M")
Inbox = list[Any]  # a partition's messages, in no fixed order
Outbox = Iterator[tuple[int, Any]]  # (destination partition, message)


def deliver_messages(messages: Dataset[tuple[int, Any]], partition_count: int) -> Dataset[Inbox]:
    """Return one inbox for each partition that has a message, in partition order."""
    return messages.map_partitions(_bundle_messages).reduce_by_key(operator.add, partition_count)


def _bundle_messages(messages: Iterable[tuple[int, Any]]) -> Iterable[tuple[int, Inbox]]:
    """Send one list to each destination, since each merge of a shuffle costs time proportional to the inbox."""
    bundles = defaultdict[int, Inbox](list)
    for destination, message in messages:
        bundles[destination].append(message)
    return bundles.items()


def select_messages(inbox: Iterable[Any], message_type: type[M]) -> list[M]:
    return [message for message in inbox if isinstance(message, message_type)]


def group_by_destination(destinations: NDArray[Any], partition_count: int) -> Iterator[tuple[int, U32]]:
    """Yield each partition that occurs in `destinations`, with its indices in ascending order."""
    indices, offsets = group_indices(destinations.astype(np.uint32), partition_count)
    for partition in np.flatnonzero(np.diff(offsets)).tolist():
        yield partition, indices[offsets[partition] : offsets[partition + 1]]
