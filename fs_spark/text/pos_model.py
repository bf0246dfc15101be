"""The part-of-speech tags of a dictionary's words, and the HMM of `jieba.posseg`, as flat arrays."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from fs_spark.native import kernel
from fs_spark.text import characters
from fs_spark.text.double_array import NO_NODE
from fs_spark.text.lexicon import FIRST_HAN, LAST_HAN, Lexicon, find_node
from fs_spark.utils.arrays import F64, I64, U8, U16, U32, F64Matrix, RaggedArray, to_offsets, to_strings

# A state is a position in a word and one of 64 tags. States are numbered in sorted order, as jieba breaks ties.
BEGIN, END, MIDDLE, SINGLE = range(4)
MODEL_TAGS = 64
STATE_COUNT = 4 * MODEL_TAGS


class PosModel(NamedTuple):
    """Row i of the emissions and of the allowed states is for the code point FIRST_HAN + i."""

    tag_names: U8  # space-separated UTF-8; the HMM's tags come first
    word_tags: U16  # by lexicon node
    codes: U32  # the lexicon's codes, without % and -, which end a block here
    initial: F64
    transitions: F64Matrix  # by state, then previous state; -inf if there is no such transition
    allowed_states: U32  # a character with none may be in any state
    allowed_offsets: I64
    emitting_states: U32
    emissions: F64
    emission_offsets: I64

    def get_tag_names(self) -> list[str]:
        return self.tag_names.tobytes().decode().split()


def build_pos_model(lexicon: Lexicon, word_tags: Mapping[str, str], posseg: Any) -> PosModel:
    """Build the tagger's arrays from the tables of the module `jieba.posseg`."""
    states = sorted(posseg.trans_P)
    state_ids = {state: index for index, state in enumerate(states)}
    tag_names = list(dict.fromkeys([*(tag for _, tag in states), "eng", *word_tags.values()]))
    tag_ids = {name: index for index, name in enumerate(tag_names)}

    node_tags = np.full(len(lexicon.entries), tag_ids["x"], np.uint16)
    node_tags[_find_word_nodes(list(word_tags), lexicon)] = [tag_ids[tag] for tag in word_tags.values()]
    node_tags[NO_NODE] = tag_ids["x"]
    codes = lexicon.codes.copy()
    codes[[ord("%"), ord("-")]] = NO_NODE

    emissions: dict[str, dict[int, float]] = {chr(point): {} for point in range(FIRST_HAN, LAST_HAN + 1)}
    for state, log_probabilities in posseg.emit_P.items():
        for character in log_probabilities.keys() & emissions.keys():
            emissions[character][state_ids[state]] = log_probabilities[character]
    allowed_states = [sorted(state_ids[state] for state in posseg.char_state_tab_P.get(han, ())) for han in emissions]
    return PosModel(
        np.frombuffer(" ".join(tag_names).encode(), np.uint8),
        node_tags,
        codes,
        np.array([posseg.start_P[state] for state in states]),
        np.array([[posseg.trans_P[previous].get(state, -np.inf) for previous in states] for state in states]),
        np.array([state for row in allowed_states for state in row], np.uint32),
        to_offsets(np.array([len(row) for row in allowed_states])),
        np.array([state for row in emissions.values() for state in row], np.uint32),
        np.array([emission for row in emissions.values() for emission in row.values()]),
        to_offsets(np.array([len(row) for row in emissions.values()])),
    )


def _find_word_nodes(words: Sequence[str], lexicon: Lexicon) -> U32:
    text = characters.decode_utf8(to_strings(words))
    nodes = np.empty(len(words), np.uint32)
    codes = lexicon.codes.take(text.points[: text.offsets[-1]], mode="clip")
    _find_nodes(RaggedArray(codes, text.offsets), lexicon, nodes)
    return nodes


@kernel
def _find_nodes(words: RaggedArray, lexicon: Lexicon, nodes: U32) -> int:
    for word in range(len(nodes)):
        nodes[word] = find_node(words.values, words.offsets[word], words.offsets[word + 1] - 1, lexicon)
    return 0
