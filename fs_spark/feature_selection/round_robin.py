"""Round-robin selection: cycle through the classes in label order, and select each one's best unselected term.

Each pass fetches only the head of every ranking. If a class exhausts its head, the next pass skips the selected
terms, and the cycle resumes at that class.

Classes of equal size give the same score to a term that they lack, so their rankings have a long common tail. They
therefore share a queue, which has each term's minimum score among them. A class's own queue has only its scores above
that minimum, and its ranking is the merge of the two queues.
"""

import contextlib
import dataclasses
import functools
from collections import deque
from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fs_spark.counting.contingency import sum_term_totals
from fs_spark.counting.count_block import CountBlock
from fs_spark.documents.stats import CorpusStats
from fs_spark.engine import Dataset
from fs_spark.engine.dataset import Broadcast
from fs_spark.feature_selection.options import SelectionOptions
from fs_spark.feature_selection.ranking import TIE_BREAKS, Ranking
from fs_spark.feature_selection.top_k import Limits, Statistics, TopKAccumulator, TopKCandidates, iter_scores
from fs_spark.text.term_keys import make_keys
from fs_spark.utils import thresholds
from fs_spark.utils.arrays import I64, filter_rows, find_indices, take_rows, to_arrow, to_numpy, to_offsets
from fs_spark.utils.grouping import dictionary_encode, group_indices

_SHARED_SUFFIX = " shared"  # In `TopKCandidates`, a method's shared queues are under its name with this suffix.
_INITIAL_DEPTH = 2  # A queue first has this many times its share of k,
_DEPTH_GROWTH = 4  # and this many times more in each later pass.


def select_round_robin(
    shards: Dataset[CountBlock], options: SelectionOptions, limits: Limits, statistics: Statistics
) -> TopKCandidates:
    """Return each method's selected terms as its candidates, in the order of selection."""
    cycles = {method: _Cycle(limits[method]) for method in options.method}
    pending = dict(cycles)
    passes: list[TopKCandidates] = []
    selected_keys = None
    while pending:
        find_queues = functools.partial(
            _find_queues,
            options=dataclasses.replace(options, method=tuple(pending)),
            limits={method: cycle.remaining_count for method, cycle in pending.items()},
            depth=_INITIAL_DEPTH * _DEPTH_GROWTH ** len(passes),
            selected_keys=selected_keys,
            statistics=statistics,
        )
        queues = shards.map(find_queues).reduce(TopKCandidates.merge)
        for method in list(pending):
            if pending[method].select_terms(_Queues(queues, method, options.threshold)):
                del pending[method]
        passes.append(dataclasses.replace(queues, candidates={}))
        if pending:
            selected_keys = shards.engine.broadcast({name: make_keys(cycles[name].selected) for name in pending})
    selected = {method: cycle.selected for method, cycle in cycles.items()}
    return dataclasses.replace(passes[0], limits=limits, candidates=selected)


def _assign_shared_queues(stats: CorpusStats) -> I64:
    """Return the index of each class's shared queue. If the classes are few, each is alone in its queue."""
    if len(stats.classes) < thresholds.MIN_CLASSES_FOR_SHARED_QUEUES:
        return np.arange(len(stats.classes))
    return np.unique([size for _, size in sorted(stats.classes.items())], return_inverse=True)[1]


def _choose_queue_length(k: int | None, queue_count: int, depth: int) -> int:
    max_length = thresholds.MAX_ROUND_ROBIN_CANDIDATES // queue_count + 1
    if k is None:
        return max_length
    share = k // queue_count + 8
    return min(k, depth * share, max(max_length, _INITIAL_DEPTH * share))


def _find_queues(
    block: CountBlock,
    options: SelectionOptions,
    limits: Limits,
    depth: int,
    selected_keys: Broadcast[Mapping[str, pa.Array]] | None,
    statistics: Statistics,
) -> TopKCandidates:
    df = sum_term_totals(block)
    queue_ids = _assign_shared_queues(block.stats)
    class_count = len(queue_ids)
    shared_count = int(queue_ids.max()) + 1
    class_order, offsets = group_indices(queue_ids.astype(np.uint32), shared_count)
    accumulators = {}
    masks = {}
    for method in options.method:
        ranking = Ranking.from_method(method, options, block.stats)
        masks[method] = ranking.is_eligible(df)
        if selected_keys:
            masks[method] &= find_indices(block.keys, selected_keys.value[method]) < 0
        for name, queue_count in ((method, class_count), (method + _SHARED_SUFFIX, shared_count)):
            length = _choose_queue_length(limits[method], queue_count, depth)
            accumulators[name] = TopKAccumulator(ranking, queue_count, length, block.keys, df)
    for method, terms, scores in iter_scores(block, options, df, masks, statistics):
        if shared_count == class_count:
            shared_scores = scores[class_order]
        else:
            shared_scores = np.minimum.reduceat(scores[class_order], offsets[:-1])
            accumulators[method].add_scores(terms, np.where(scores <= shared_scores[queue_ids], -np.inf, scores))
        accumulators[method + _SHARED_SUFFIX].add_scores(terms, shared_scores)
    return TopKCandidates.from_accumulators(block, options, df, accumulators)


class _Queues:
    """One pass's queues for one method: first each class's own, and then the shared ones."""

    def __init__(self, top_k: TopKCandidates, method: str, threshold: float | None) -> None:
        shared_ids = _assign_shared_queues(top_k.stats)
        self.class_count = len(shared_ids)
        tables = []
        lengths = []
        self._is_truncated: list[bool] = []
        for name, queue_count in ((method, self.class_count), (method + _SHARED_SUFFIX, shared_ids.max() + 1)):
            table = top_k.candidates[name]
            if threshold is not None:
                table = filter_rows(table, to_numpy(table["score"]) > threshold)
            tables.append(table)
            lengths.append(np.bincount(to_numpy(table["group"]), minlength=queue_count))
            self._is_truncated += (lengths[-1] == top_k.limits[name]).tolist()
        self.table = pa.concat_tables(tables).combine_chunks()
        bounds = to_offsets(np.concatenate(lengths)).tolist()
        self._heads = bounds[:-1]
        self._ends = bounds[1:]
        self._scores = to_numpy(self.table["score"])
        self._term_ids = dictionary_encode(make_keys(self.table))[0].tolist()
        self._is_selected = bytearray(len(self.table))
        self._queues_by_class = [
            [queue for queue in queues if bounds[queue] < bounds[queue + 1] or self._is_truncated[queue]]
            for queues in enumerate((self.class_count + shared_ids).tolist())
        ]

    def pop_best_row(self, class_index: int) -> int | None:
        """Select the class's best unselected term, and return its row. Return None if the class has none left."""
        best_row = None
        max_unfetched_score = None
        for queue in self._queues_by_class[class_index]:
            row, end = self._heads[queue], self._ends[queue]
            while row < end and self._is_selected[self._term_ids[row]]:
                row += 1
            self._heads[queue] = row
            if row < end:
                best_row = row if best_row is None else self._choose_better_row(best_row, row)
            elif self._is_truncated[queue]:
                max_unfetched_score = self._scores[end - 1]
        if max_unfetched_score is not None and (best_row is None or self._scores[best_row] <= max_unfetched_score):
            raise _QueueExhaustedError
        if best_row is not None:
            self._is_selected[self._term_ids[best_row]] = True
        return best_row

    def _choose_better_row(self, left: int, right: int) -> int:
        if self._scores[left] != self._scores[right]:
            return left if self._scores[left] > self._scores[right] else right
        order = pc.sort_indices(take_rows(self.table, np.array([left, right])), TIE_BREAKS)
        return right if order[0].as_py() else left


class _QueueExhaustedError(Exception):
    """A class's best unselected term may be one that this pass did not fetch."""


class _Cycle:
    """One method's selection, across passes."""

    def __init__(self, k: int | None) -> None:
        self.remaining_count = k
        self._tables: list[pa.Table] = []
        self._classes: deque[int] = deque()  # those that may have terms left, starting with the next to select

    @property
    def selected(self) -> pa.Table:
        return pa.concat_tables(self._tables)

    def select_terms(self, queues: _Queues) -> bool:
        """Select until a queue is exhausted. Return whether the selection is complete."""
        if not self._tables:
            self._classes.extend(range(queues.class_count))
        rows: list[int] = []
        classes = []
        with contextlib.suppress(_QueueExhaustedError):
            while self._classes and len(rows) != self.remaining_count:
                row = queues.pop_best_row(self._classes[0])
                class_index = self._classes.popleft()
                if row is not None:
                    rows.append(row)
                    classes.append(class_index)
                    self._classes.append(class_index)
        table = take_rows(queues.table, np.array(rows, np.int64)).drop_columns("group")
        self._tables.append(table.append_column("group", to_arrow(np.array(classes, np.int64))))
        if self.remaining_count is not None:
            self.remaining_count -= len(rows)
        return not self._classes or self.remaining_count == 0
