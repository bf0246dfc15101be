"""A term key identifies a term across tasks and runs: the initial of its kind ("word" or "char"), then its text."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fs_spark.text.term_table import CHARACTERS_PREFIX
from fs_spark.utils.arrays import TEXT, BoolArray, Utf8Buffers, combine_chunks, take_rows, to_scalar, to_strings


def make_keys(table: pa.Table) -> pa.Array:
    """Build the key of each row from the `term` and `kind` columns."""
    prefixes = pc.utf8_slice_codeunits(table["kind"].cast(TEXT), 0, 1)
    return combine_chunks(pc.binary_join_element_wise(prefixes, table["term"].cast(TEXT), to_scalar("")))


def get_terms(keys: pa.Array) -> pa.Array:
    return pc.binary_replace_slice(keys, 0, 1, "")


def get_kinds(keys: pa.Array) -> pa.Array:
    return take_rows(to_strings(["word", "char"]), is_char_ngram(keys).view(np.uint8))


def is_char_ngram(keys: pa.Array) -> BoolArray:
    data, offsets = Utf8Buffers.from_arrow(combine_chunks(keys))
    return np.equal(data.take(offsets[:-1]), CHARACTERS_PREFIX)
