"""The file formats of a table that is written shard by shard."""

import zlib
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import pyarrow as pa

from fs_spark.documents.whole_rows import RECORD_COLUMN, to_json_lines
from fs_spark.engine.table_files import group_by_file, serialize_parquet
from fs_spark.utils import thresholds
from fs_spark.utils.arrays import Utf8Buffers, pack_bytes

_GZIP_LEVEL = 1  # Level 6 takes about three times as long, for files that are 10% smaller.
_GZIP_WINDOW_BITS = 16 + zlib.MAX_WBITS
_EMPTY_GZIP = zlib.compress(b"", _GZIP_LEVEL, _GZIP_WINDOW_BITS)


class PartFormat(NamedTuple):
    suffix: str
    last_byte: bytes  # of every file, as `Dataset.write_files` requires
    encode_tables: Callable[[Iterable[pa.Table]], Iterator[bytes | pa.Buffer]]  # yields the content of each file


def _encode_parquet(tables: Iterable[pa.Table]) -> Iterator[pa.Buffer]:
    for group in group_by_file((table, None) for table in tables):
        yield serialize_parquet(pa.concat_tables((table for table, _ in group), promote_options="permissive"))


def _encode_json_lines(tables: Iterable[pa.Table]) -> Iterator[bytes]:
    remaining = iter(tables)
    table = next(remaining, None)
    while table is not None:
        compressor = zlib.compressobj(_GZIP_LEVEL, wbits=_GZIP_WINDOW_BITS)
        content = bytearray()
        while table is not None and len(content) < thresholds.OUTPUT_FILE_BYTES:
            if len(table):
                data, offsets = Utf8Buffers.from_arrow(to_json_lines(table))
                content += compressor.compress(data[offsets[0] : offsets[-1]].data)
            table = next(remaining, None)
        # A gzip member ends with its length. An empty member, which readers skip, makes the last byte constant.
        yield b"".join([content, compressor.flush(), _EMPTY_GZIP])


def decode_json_lines(content: bytes) -> pa.Table:
    """Return the records of a part file as whole rows."""
    lines = zlib.decompress(content, _GZIP_WINDOW_BITS).split(b"\n")[:-1]
    return pa.table({RECORD_COLUMN: pack_bytes(lines).to_arrow()})


PARQUET = PartFormat("parquet", b"1", _encode_parquet)
JSON_LINES = PartFormat("jsonl.gz", b"\0", _encode_json_lines)
PART_FORMATS = {part_format.suffix: part_format for part_format in (PARQUET, JSON_LINES)}
