"""Part-of-speech tokenization, identical to `jieba.posseg`: the best path, then its own HMM on the remaining runs."""

import math
from typing import NamedTuple

import numpy as np

from fs_spark.native import inlined, kernel, to_signed
from fs_spark.text.best_path import LENGTH_BITS, PathSearch, find_words, is_word
from fs_spark.text.characters import Characters
from fs_spark.text.jieba_tokenizer import DOT, find_script_end, is_alphanumeric, is_digit, join_alphanumerics
from fs_spark.text.lexicon import FIRST_HAN, Lexicon
from fs_spark.text.pos_model import BEGIN, END, MIDDLE, MODEL_TAGS, SINGLE, STATE_COUNT, PosModel
from fs_spark.text.spans import Segmentation, Spans, truncate_spans
from fs_spark.text.term_table import CHAR_NGRAM, TermTable
from fs_spark.utils.arrays import F64, U8, U16, U32, F64Matrix, RaggedArray, U8Matrix, grow_array

MAX_RUN_LENGTH = 4_096  # A longer run of unknown ideographs is decoded in chunks, which bounds the HMM's memory.
_MIN_LOG_PROBABILITY = -3.14e100  # jieba's log probability for a character that a state never emitted


class TaggedTokens(NamedTuple):
    """A `Segmentation` with every field, as a kernel's argument."""

    ends: U8
    words: U32
    tags: U16


class _DefaultTags(NamedTuple):
    number: int
    foreign: int
    other: int


class _Trellis(NamedTuple):
    scores: F64Matrix  # by step parity, then state
    finals: U8Matrix  # by step parity: the reachable states that end a word, in ascending order
    emissions: F64
    trace: U8Matrix  # by step, then state: the previous state
    all_states: U32


class Tagger:
    """Decodes each distinct run once, because the HMM has 256 states and most runs repeat. Not thread-safe."""

    def __init__(self, lexicon: Lexicon, model: PosModel, hmm: bool) -> None:
        self.tag_names = model.get_tag_names()
        self._lexicon = lexicon._replace(codes=model.codes)
        self._model = model
        self._hmm = hmm
        self._defaults = _DefaultTags(*map(self.tag_names.index, ("m", "eng", "x")))
        self._runs = TermTable()
        self._run_states = np.empty(0, np.uint8)
        self._trellis = _Trellis(
            np.empty((2, STATE_COUNT)),
            np.empty((2, STATE_COUNT), np.uint8),
            np.full(STATE_COUNT, _MIN_LOG_PROBABILITY),
            np.empty((MAX_RUN_LENGTH, STATE_COUNT), np.uint8),
            np.arange(STATE_COUNT, dtype=np.uint32),
        )

    def tag_text(self, text: Characters, word_ends: U8 | None) -> Segmentation:
        """Segment `text` and tag its tokens. With `word_ends`, tokens end only where it is 1."""
        size = int(text.offsets[-1])
        word_ends = np.ones(size, np.uint8) if word_ends is None else word_ends
        tagged = TaggedTokens(np.empty(size, np.uint8), np.zeros(size, np.uint32), np.empty(size, np.uint16))
        unknown = Spans(np.empty(size, np.uint32), np.empty(size, np.uint32), text.offsets)
        path = PathSearch.allocate(size)
        tags = self._model.word_tags
        span_count = _tag_known(text, self._lexicon, tags, self._defaults, self._hmm, word_ends, path, tagged, unknown)
        unknown = truncate_spans(unknown, span_count)

        decoded_count = len(self._runs)
        run_ids = self._runs.intern_spans(CHAR_NGRAM, text.points, unknown)
        runs = self._runs.get_symbols()
        self._run_states = grow_array(self._run_states, int(runs.offsets[-1]))
        _decode_runs(runs, decoded_count, self._model, self._trellis, self._run_states)
        _tag_unknown(unknown, run_ids, runs, self._run_states, tagged)
        _join_foreign_words(word_ends, self._defaults.foreign, tagged)
        return Segmentation(*tagged)


@kernel
def _tag_known(
    text: Characters,
    lexicon: Lexicon,
    word_tags: U16,
    defaults: _DefaultTags,
    hmm: int,
    word_ends: U8,
    path: PathSearch,
    tagged: TaggedTokens,
    unknown: Spans,
) -> int:
    """Tag all tokens except the ideograph runs that need the HMM. Store those in `unknown`, and return their count."""
    points = text.points
    runs = path.positions[: find_words(points, text.kinds, lexicon, word_ends, path, tagged.ends, tagged.words)]
    index = 0
    while index < len(tagged.ends):
        end = index + to_signed(path.lengths[index])
        is_foreign = not hmm and end == index + 1 and is_alphanumeric(points[index])
        tagged.tags[end - 1] = defaults.foreign if is_foreign else word_tags[tagged.words[index] >> LENGTH_BITS]
        index = end
    if not hmm:
        join_alphanumerics(points, runs, tagged.ends)
        return 0
    unknown_count = 0
    for run in range(len(runs) // 2):
        start, run_end = to_signed(runs[2 * run]), to_signed(runs[2 * run + 1])
        if is_word(lexicon, path, start, run_end):
            continue
        while start < run_end:
            if points[start] >= FIRST_HAN:
                end = find_script_end(points, start, min(run_end, start + MAX_RUN_LENGTH))
                unknown.starts[unknown_count], unknown.ends[unknown_count] = start, end
                unknown_count += 1
            else:
                end = _tag_ascii(points, start, run_end, defaults, tagged)
            start = end
    return unknown_count


@inlined
def _tag_ascii(points: U32, start: int, limit: int, defaults: _DefaultTags, tagged: TaggedTokens) -> int:
    """Tag one match of [.0-9]+ or [a-zA-Z0-9]+, or the text between two matches. Return its end."""
    tag, end = _get_ascii_tag(points[start], defaults), start + 1
    while end < limit and points[end] < FIRST_HAN:
        if _get_ascii_tag(points[end], defaults) != tag and not (tag == defaults.foreign and is_digit(points[end])):
            break
        tagged.ends[end - 1] = 0
        end += 1
    tagged.tags[end - 1] = tag
    return end


@inlined
def _get_ascii_tag(point: int, defaults: _DefaultTags) -> int:
    if is_digit(point) or point == DOT:
        return defaults.number
    return defaults.foreign if is_alphanumeric(point) else defaults.other


@kernel
def _decode_runs(runs: RaggedArray, first_run: int, model: PosModel, trellis: _Trellis, states: U8) -> int:
    for run in range(first_run, len(runs.offsets) - 1):
        start, end = runs.offsets[run], runs.offsets[run + 1]
        _run_viterbi(runs.values[start:end], model, trellis, states[start:end])
    return 0


@inlined
def _run_viterbi(points: U32, model: PosModel, trellis: _Trellis, states: U8) -> None:
    final_count = 0
    for step in range(len(points)):
        han = points[step] - FIRST_HAN
        for entry in range(model.emission_offsets[han], model.emission_offsets[han + 1]):
            trellis.emissions[model.emitting_states[entry]] = model.emissions[entry]
        allowed = model.allowed_states[model.allowed_offsets[han] : model.allowed_offsets[han + 1]]
        state_count, end_count = _score_states(step, step == 0, allowed, final_count, model, trellis)
        if not state_count:
            state_count, end_count = _score_states(step, step == 0, trellis.all_states, final_count, model, trellis)
        if not state_count:  # No state is reachable. jieba raises an exception here; restart instead.
            state_count, end_count = _score_states(step, True, trellis.all_states, 0, model, trellis)
        final_count = end_count
        for entry in range(model.emission_offsets[han], model.emission_offsets[han + 1]):
            trellis.emissions[model.emitting_states[entry]] = _MIN_LOG_PROBABILITY

    scores, best, state = trellis.scores[(len(points) - 1) & 1], -math.inf, 0
    for candidate in range(STATE_COUNT):
        if scores[candidate] >= best:
            best, state = scores[candidate], candidate
    for step in range(len(points) - 1, -1, -1):
        states[step] = state
        state = to_signed(trellis.trace[step, state])


@inlined
def _score_states(
    step: int, is_first: bool, states: U32, final_count: int, model: PosModel, trellis: _Trellis
) -> tuple[int, int]:
    """Score `states` from the previous step. Return how many are reachable, and how many of those end a word.

    A word can start after any final state, and continues only with its own tag.
    """
    scores, previous = trellis.scores[step & 1], trellis.scores[~step & 1]
    scores[:] = -math.inf
    state_count = end_count = 0
    for state in states:
        role, tag = state // MODEL_TAGS, state % MODEL_TAGS
        emission, transitions = trellis.emissions[state], model.transitions[state]
        best, source = -math.inf, SINGLE * MODEL_TAGS
        if is_first:
            best = model.initial[state] + emission
        elif (role == BEGIN) | (role == SINGLE):
            for final in trellis.finals[~step & 1, :final_count]:
                score = previous[final] + transitions[final] + emission
                if score >= best:
                    best, source = score, to_signed(final)
        else:
            for inner in (BEGIN * MODEL_TAGS + tag, MIDDLE * MODEL_TAGS + tag):
                score = previous[inner] + transitions[inner] + emission
                if score >= best:
                    best, source = score, inner
        scores[state], trellis.trace[step, state], trellis.finals[step & 1, end_count] = best, source, state
        state_count += best > -math.inf
        end_count += (best > -math.inf) & ((role == END) | (role == SINGLE))
    return state_count, end_count


@kernel
def _tag_unknown(unknown: Spans, run_ids: U32, runs: RaggedArray, states: U8, tagged: TaggedTokens) -> int:
    for span in range(len(run_ids)):
        shift = runs.offsets[run_ids[span]] - unknown.starts[span]
        for index in range(to_signed(unknown.starts[span]), to_signed(unknown.ends[span])):
            role, tagged.tags[index] = states[index + shift] // MODEL_TAGS, states[index + shift] % MODEL_TAGS
            tagged.ends[index] = (role == END) | (role == SINGLE)
        tagged.ends[unknown.ends[span] - 1] = 1
    return 0


@kernel
def _join_foreign_words(word_ends: U8, foreign: int, tagged: TaggedTokens) -> int:
    """Join the words that posseg splits, such as "café"."""
    is_joined = False
    for index in range(len(word_ends)):
        if not word_ends[index]:
            is_joined |= tagged.ends[index] != 0
            tagged.ends[index] = 0
        elif is_joined:
            tagged.tags[index], is_joined = foreign, False
    return 0
