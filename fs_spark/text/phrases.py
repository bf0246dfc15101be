"""Phrases for --phrases: word sequences with no function word at either end, and no word without its negation."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fs_spark.native import kernel
from fs_spark.text.spans import Spans, allocate_spans, truncate_spans
from fs_spark.text.word_lists import NEGATORS
from fs_spark.utils.arrays import U8, to_numpy, to_strings

DEFAULT_LENGTH_RANGE = (1, 4)
BREAK, CONTENT, FUNCTION, NEGATOR, COMPLEMENT = range(5)

# Only closed word classes: published stop lists contain informative words such as 好, 小 and "problem".
_FUNCTION_WORDS = """
的 地 得 了 着 过 之 所 似的 的话 而已 罢了 吗 呢 吧 啊 呀 啦 哦 嘛 哈 嗯 噢 哎 唉 咯 喔 么 哇 呗 诶
哟 等 等等 我 你 您 他 她 它 我们 你们 他们 她们 它们 咱们 大家 自己 人家 别人 本人 这 那 此 其 该 各 每
某 这个 那个 这些 那些 这种 那种 这样 那样 这么 那么 这里 那里 这儿 那儿 这次 那次 这是 那是 这家 如此 其他
其它 其中 什么 怎么 怎样 怎么样 为什么 哪 哪里 哪个 谁 啥 多少 是 有 在 要 会 能 可 可以 可能 应该 让 给 把
被 将 从 向 往 对 对于 关于 跟 和 与 同 及 以及 或 或者 比 为 为了 以 于 由 到 按 当 连 而 而且 并 并且
但 但是 可是 不过 只是 然而 却 因为 所以 因此 如果 要是 虽然 即使 就算 然后 于是 还是 就是 也是 都是 还有 另外
况且 只要 只有 只能 都 也 就 还 又 再 才 只 已 已经 曾 曾经 正在 一直 总 总是 全 全是 很 太 挺 真 真是
真的 更 最 蛮 好像 非常 特别 十分 比较 相当 有点 有些 稍微 实在 确实 简直 居然 竟然 根本 完全 其实 反正 一定
绝对 一点 一下 一个 一些 一种 一次 一 个 些 点 种 次 几 几个 上 下 里 中 后 前 时 时候 来 去 说 觉得 感觉
结果 最后 本来 有时 一股 总体 还会 两个 三个
a an the this that these those some any each every such i me my we us our you your he him his she her it its they them
their who whom whose which what when where why how there here am is are was were be been being do does did have has
had having will would shall should can could may might must i'm i've i'd i'll it's that's there's you're we're they're
he's she's of to in on at by for with from as into onto about over under up down out off than through during before
after between and or but if because so while though although then also very too quite rather really just only even
still more most much s
"""
_COMPOUND_NEGATORS = (
    "不(?:太|够|会|能|要|再|算|可|用|怎么|咋|很|可能)|没(?:法|什么|啥|那么)|无法|毫无|从不|从未|并不|并非|绝不"
)
_COMPLEMENTS = "不了 不到 不起 不出 不上 不下 不住 不掉"  # These can end a phrase (用不了), but not start one.


def classify_words(words: pa.Array) -> U8:
    role_masks = {
        NEGATOR: pc.match_substring_regex(words, f"^(?:{NEGATORS}|{_COMPOUND_NEGATORS})$"),
        FUNCTION: pc.is_in(words, to_strings(_FUNCTION_WORDS.split())),
        COMPLEMENT: pc.is_in(words, to_strings(_COMPLEMENTS.split())),
    }
    return np.select(list(map(to_numpy, role_masks.values())), list(role_masks), CONTENT).astype(np.uint8)


def find_phrases(tokens: Spans, roles: U8, min_length: int, max_length: int) -> Spans:
    """Return the phrases as character spans, so that each keeps its original spacing."""
    phrases = allocate_spans(len(roles) * (max_length - min_length + 1), tokens.offsets)
    return truncate_spans(phrases, _find_phrases(tokens, roles, min_length, max_length, phrases))


@kernel
def _find_phrases(tokens: Spans, roles: U8, min_length: int, max_length: int, phrases: Spans) -> int:
    count = 0
    for row in range(len(tokens.offsets) - 1):
        is_negated, end = False, tokens.offsets[row + 1]
        for first in range(tokens.offsets[row], end):
            if not is_negated and (roles[first] == CONTENT or roles[first] == NEGATOR):
                for last in range(first, min(first + max_length, end)):
                    if roles[last] == BREAK:
                        break
                    phrases.starts[count], phrases.ends[count] = tokens.starts[first], tokens.ends[last]
                    count += (roles[last] == CONTENT or roles[last] == COMPLEMENT) and last - first + 1 >= min_length
            # A negation extends across function words to the next content word, as in 不是很新鲜.
            is_negated = roles[first] == NEGATOR or (is_negated and roles[first] == FUNCTION)
        phrases.offsets[row + 1] = count
    return count
