"""train --against: two unlabelled corpora become the two classes of one."""

import dataclasses
import functools

import numpy as np

from fs_spark.counting.corpus import TextCorpus
from fs_spark.documents.batch import DocumentBatch
from fs_spark.documents.labels import Labels
from fs_spark.feature_selection.comparison import INPUT, REFERENCE, validate_both_corpora
from fs_spark.readers.input_splits import InMemorySplit, InputSplit


def label_by_corpus(texts: TextCorpus, reference: TextCorpus) -> TextCorpus:
    input_splits = texts.splits.map(functools.partial(_label_split, label=INPUT))
    reference_splits = reference.splits.map(functools.partial(_label_split, label=REFERENCE))
    return dataclasses.replace(
        texts,
        splits=input_splits.union(reference_splits),
        size_bytes=texts.size_bytes + reference.size_bytes,
        can_reread=texts.can_reread and reference.can_reread,
        validate_classes=validate_both_corpora,
        has_label_lists=False,
        label_type="str",
    )


def _label_split(split: InputSplit, label: str) -> InputSplit:
    def label_batch(documents: DocumentBatch) -> DocumentBatch:
        return dataclasses.replace(documents, labels=Labels.from_indices([label], np.zeros(len(documents))))

    return InMemorySplit(map(label_batch, split.read()))
