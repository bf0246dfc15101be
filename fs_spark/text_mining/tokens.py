"""The `tokens` table: each document's terms in text order."""

import numpy as np
import pyarrow as pa

from fs_spark.counting.corpus import TextCorpus
from fs_spark.counting.document_block import DocumentBlock
from fs_spark.documents.stats import CorpusStats
from fs_spark.engine import Dataset
from fs_spark.readers.passthrough_columns import make_output_table
from fs_spark.text.term_keys import get_terms
from fs_spark.utils.arrays import to_arrow, to_lists, to_strings


def build_token_tables(texts: TextCorpus) -> Dataset[tuple[pa.Table, CorpusStats]]:
    has_label_lists = bool(texts.has_label_lists)
    return texts.tokenize_corpus(with_sequences=True).blocks.map(
        lambda block: (_to_table(block, has_label_lists), block.stats)
    )


def _to_table(block: DocumentBlock, has_label_lists: bool) -> pa.Table:
    assert block.sequences
    # Parquet also uses dictionary encoding, so a DictionaryArray saves the writer from hashing every token again.
    terms = pa.DictionaryArray.from_arrays(to_arrow(block.sequences.values.view(np.int32)), get_terms(block.keys))
    labels = block.labels.to_arrow(has_label_lists)
    tokens = to_lists(block.sequences.offsets, terms)
    return make_output_table({"id": block.ids or to_strings([]), "label": labels, "tokens": tokens}, block.passthrough)
