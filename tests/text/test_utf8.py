import itertools
import random

from fs_spark.utils.arrays import pack_bytes
from fs_spark.utils.utf8 import is_valid_utf8

BOUNDARY_BYTES = bytes.fromhex("00 7f 80 8f 90 9f a0 bf c0 c1 c2 df e0 e1 ec ed ef f0 f1 f4 f5 ff")


def is_decodable(cell):
    return cell.decode(errors="ignore").encode() == cell


def test_validation_equals_python_on_sequences_of_boundary_bytes():
    cells = [bytes(cell) for length in range(3) for cell in itertools.product(BOUNDARY_BYTES, repeat=length)]
    cells += map(bytes, itertools.product(BOUNDARY_BYTES[11:], BOUNDARY_BYTES[1:9], b"\x7f\x80\xbf\xc2"))
    cells += map(bytes, itertools.product(BOUNDARY_BYTES[16:], BOUNDARY_BYTES[1:9], b"\x7f\x80", b"\x7f\x80"))
    padding = "中a".encode() * 40  # long enough for the SIMD loop
    for cell in cells:
        for content in (cell, padding + cell, cell + padding, padding + cell + padding):
            assert is_valid_utf8(pack_bytes([content]).to_arrow()) == is_decodable(content), cell


def test_a_character_that_spans_two_cells_is_invalid():
    rng = random.Random(0)
    content = "aé中😀".encode() * 3
    for _ in range(300):
        bounds = sorted(rng.choices(range(len(content) + 1), k=3))
        cells = [content[start:end] for start, end in itertools.pairwise([0, *bounds, len(content)])]
        texts = pack_bytes(cells).to_arrow()
        assert is_valid_utf8(texts) == all(map(is_decodable, cells))
        assert is_valid_utf8(texts[1:3]) == all(map(is_decodable, cells[1:3]))
