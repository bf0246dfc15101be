"""jieba's accurate mode: the most probable path through the dictionary's words, then Viterbi on the remaining runs.

The order of float additions and the tie-breaking rules match jieba's, so the tokens are identical.
"""

import numpy as np

from fs_spark.native import inlined, kernel, prefetch, to_signed
from fs_spark.text.best_path import CR, PathSearch, find_words, get_code, is_word
from fs_spark.text.characters import LOOKAHEAD, Characters
from fs_spark.text.double_array import NO_NODE
from fs_spark.text.lexicon import FIRST_HAN, Lexicon, find_node
from fs_spark.text.normalization import IDEOGRAPH
from fs_spark.text.spans import Segmentation
from fs_spark.utils.arrays import U8, U32

_STATE_COUNT = 4
BEGIN, MIDDLE, END, SINGLE = range(_STATE_COUNT)
DOT, PERCENT = b".%"
_MAX_WINDOW = 2_048  # In characters. Small work arrays do not evict the dictionary from the CPU cache.
_CHUNK = 64  # Text that needs no dictionary lookup is skipped in chunks of this many characters.


class JiebaSegmenter:
    """Keeps its work arrays between calls, since a window touches only their start. Not thread-safe."""

    def __init__(self, lexicon: Lexicon, hmm: bool, join_symbols: bool) -> None:
        """`join_symbols` searches all of a text, so that "..." is one token, as in jieba."""
        self._lexicon = lexicon
        self._hmm = hmm
        self._join_symbols = join_symbols
        self._path = PathSearch.allocate(2 * _MAX_WINDOW)

    def segment_text(self, text: Characters, word_ends: U8 | None) -> Segmentation:
        """With `word_ends`, tokens end only where it is 1, and text that can have no dictionary word is skipped."""
        size = int(text.offsets[-1])
        scan_all = word_ends is None or self._join_symbols
        word_ends = np.ones(size, np.uint8) if word_ends is None else word_ends
        ends, words = word_ends.copy(), np.empty(size, np.uint32)
        searched_count = _segment(text, self._lexicon, self._hmm, scan_all, word_ends, self._path, 0, ends, words)
        if searched_count < 0:
            resume_offset, path = ~searched_count, PathSearch.allocate(size)
            searched_count = _segment(
                text, self._lexicon, self._hmm, scan_all, word_ends, path, resume_offset, ends, words
            )
        # If most of the text was skipped, it is faster to hash every token than to look for its node first.
        return Segmentation(ends, words if 2 * searched_count > size else None)


@kernel
def _segment(
    text: Characters,
    lexicon: Lexicon,
    hmm: int,
    scan_all: int,
    word_ends: U8,
    path: PathSearch,
    offset: int,
    ends: U8,
    words: U32,
) -> int:
    """Segment from `offset`. Return the number of characters searched, or ~offset to resume with a larger `path`."""
    end, searched_count = offset, 0
    while end < len(ends):
        skipped_start = end
        start, end = _find_window(text, lexicon, scan_all, end, len(ends))
        if end - start + LOOKAHEAD > len(path.route):
            return ~skipped_start
        words[skipped_start:end] = 0
        points, allowed_ends, window_ends = text.points[start:], word_ends[start:end], ends[start:end]
        bound_count = find_words(points, text.kinds[start:], lexicon, allowed_ends, path, window_ends, words[start:])
        runs = path.positions[:bound_count]
        if hmm:
            _split_runs(points, path, runs, lexicon, scan_all, window_ends)
        elif scan_all:
            join_alphanumerics(points, runs, window_ends)
        for index in range(len(window_ends)):
            window_ends[index] &= allowed_ends[index]
        searched_count += end - start
    return searched_count


@inlined
def _find_window(text: Characters, lexicon: Lexicon, scan_all: int, offset: int, size: int) -> tuple[int, int]:
    """Return the bounds of the next jieba blocks that may contain a dictionary word other than a plain Latin one."""
    start = offset
    while start < size and not scan_all and not _needs_dictionary(text, lexicon, start, size):
        start += _CHUNK
    if start >= size:
        return size, size
    end = start + _CHUNK
    while end < min(size, start + _MAX_WINDOW) and (scan_all or _needs_dictionary(text, lexicon, end, size)):
        end += _CHUNK
    end = min(end, size)
    while start > offset and get_code(lexicon, text.points[start - 1]) != NO_NODE:
        start -= 1
    while get_code(lexicon, text.points[end - 1]) != NO_NODE or text.points[end - 1] == CR:
        end += 1
    return start, end


@inlined
def _needs_dictionary(text: Characters, lexicon: Lexicon, start: int, size: int) -> bool:
    kinds, points = text.kinds[start : min(start + _CHUNK, size)], text.points[start : min(start + _CHUNK, size)]
    kind_union = np.uint8(0)
    for index in range(len(kinds)):
        kind_union |= kinds[index]
    if kind_union & IDEOGRAPH:
        return True
    has_symbol = False
    for symbol in lexicon.latin_symbols:
        for index in range(len(points)):
            has_symbol |= points[index] == symbol
    return has_symbol


@inlined
def _split_runs(points: U32, path: PathSearch, runs: U32, lexicon: Lexicon, with_ascii: int, ends: U8) -> None:
    codes, trace = path.nodes[0], path.lengths
    for run in range(len(runs) // 2):
        prefetch(lexicon.emissions, _STATE_COUNT * to_signed(codes[runs[2 * run]]))
        prefetch(lexicon.emissions, _STATE_COUNT * to_signed(codes[runs[2 * run] + 1]))
    for run in range(len(runs) // 2):
        start, run_end = to_signed(runs[2 * run]), to_signed(runs[2 * run + 1])
        if is_word(lexicon, path, start, run_end):
            continue  # A dictionary word that the best path split stays split.
        while start < run_end:
            end = find_script_end(points, start, run_end)
            if points[start] >= FIRST_HAN:
                _run_viterbi(codes, start, end, lexicon, trace, ends)
                if len(lexicon.forced_splits):
                    _split_deleted_words(codes, start, end, lexicon, ends)
            elif with_ascii:
                _split_ascii(points, start, end, ends)
            start = end


@inlined
def find_script_end(points: U32, start: int, limit: int) -> int:
    """Return the end of the run of ideographs, or of ASCII, that begins at `start`."""
    is_han, end = points[start] >= FIRST_HAN, start + 1
    while end < limit and (points[end] >= FIRST_HAN) == is_han:
        end += 1
    return end


@inlined
def _run_viterbi(codes: U32, start: int, end: int, lexicon: Lexicon, trace: U32, ends: U8) -> None:
    """Segment with the HMM. A state has two predecessors, so a backpointer is one bit. Ties go to the later of BEMS."""
    trans, emit = lexicon.transitions, lexicon.emissions
    code = codes[start]
    b, m = lexicon.initial[BEGIN] + emit[code, BEGIN], lexicon.initial[MIDDLE] + emit[code, MIDDLE]
    e, s = lexicon.initial[END] + emit[code, END], lexicon.initial[SINGLE] + emit[code, SINGLE]
    for index in range(start + 1, end):
        code = codes[index]
        eb, sb = e + trans[END, BEGIN] + emit[code, BEGIN], s + trans[SINGLE, BEGIN] + emit[code, BEGIN]
        bm, mm = b + trans[BEGIN, MIDDLE] + emit[code, MIDDLE], m + trans[MIDDLE, MIDDLE] + emit[code, MIDDLE]
        be, me = b + trans[BEGIN, END] + emit[code, END], m + trans[MIDDLE, END] + emit[code, END]
        es, ss = e + trans[END, SINGLE] + emit[code, SINGLE], s + trans[SINGLE, SINGLE] + emit[code, SINGLE]
        trace[index] = (sb >= eb) << BEGIN | (mm >= bm) << MIDDLE | (me >= be) << END | (ss >= es) << SINGLE
        b, m, e, s = max(eb, sb), max(bm, mm), max(be, me), max(es, ss)
    state = END + (s >= e)
    for index in range(end - 1, start, -1):
        starts_word = (state == BEGIN) | (state == SINGLE)
        ends[index - 1] = starts_word
        state = END * starts_word + (trace[index] >> state & 1)


@inlined
def _split_deleted_words(codes: U32, start: int, end: int, lexicon: Lexicon, ends: U8) -> None:
    for last in range(start, end):
        if ends[last]:
            if lexicon.forced_splits[find_node(codes, start, last + 1, lexicon)]:
                for index in range(start, last):
                    ends[index] = 1
            start = last + 1


@inlined
def _split_ascii(points: U32, start: int, end: int, ends: U8) -> None:
    r"""Split into the matches of [a-zA-Z0-9]+(\.\d+)?%? and the text between them."""
    while start < end:
        alphanumeric = is_alphanumeric(points[start])
        stop = start + 1
        while stop < end and is_alphanumeric(points[stop]) == alphanumeric:
            stop += 1
        if alphanumeric and stop + 1 < end and points[stop] == DOT and is_digit(points[stop + 1]):
            stop += 2
            while stop < end and is_digit(points[stop]):
                stop += 1
        if alphanumeric and stop < end and points[stop] == PERCENT:
            stop += 1
        for index in range(start, stop - 1):
            ends[index] = 0
        start = stop


@inlined
def join_alphanumerics(points: U32, runs: U32, ends: U8) -> None:
    for run in range(len(runs) // 2):
        for index in range(runs[2 * run], runs[2 * run + 1] - 1):
            ends[index] = not (is_alphanumeric(points[index]) and is_alphanumeric(points[index + 1]))


@inlined
def is_digit(point: int) -> bool:
    return 0x30 <= point <= 0x39


@inlined
def is_alphanumeric(point: int) -> bool:
    return is_digit(point) or 0x61 <= point | 0x20 <= 0x7A
