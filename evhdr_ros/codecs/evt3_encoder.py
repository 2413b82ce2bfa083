"""An EVT3 encoder, which generates sensor streams for benchmarks and tests."""

import numpy as np
from numpy.typing import NDArray

from evhdr_ros.codecs.evt3 import ROW, SINGLE, TIME_HIGH, TIME_LOW, VECTOR_12, VECTOR_BASE
from evhdr_ros.events.batch import Events
from evhdr_ros.jit import kernel


def encode_evt3(events: Events) -> NDArray[np.uint16]:
    """Return EVT3 words. Times are floored to microseconds; nearby events of equal t, y and p become vectors."""
    words = np.empty(4 * len(events), np.uint16)
    return words[: _encode_words(events.t // 1000, events.x.astype(np.int64), events.y, events.p, words)]


@kernel
def _encode_words(ts: NDArray, xs: NDArray, ys: NDArray, ps: NDArray, words: NDArray) -> int:
    count = cursor = 0
    while cursor < len(ts):
        t, x, y, polarity = ts[cursor], xs[cursor], ys[cursor], np.int64(ps[cursor]) << 11
        if cursor == 0 or t >> 12 != ts[cursor - 1] >> 12:
            words[count], count = TIME_HIGH << 12 | t >> 12 & 0xFFF, count + 1
        if cursor == 0 or t != ts[cursor - 1]:
            words[count], count = TIME_LOW << 12 | t & 0xFFF, count + 1
        if cursor == 0 or y != ys[cursor - 1]:
            words[count], count = ROW << 12 | y, count + 1
        bits, cursor = 1, cursor + 1
        while cursor < len(ts) and xs[cursor - 1] < xs[cursor] < x + 12:
            if (ts[cursor], ys[cursor], ps[cursor]) != (t, y, ps[cursor - 1]):
                break
            bits, cursor = bits | 1 << xs[cursor] - x, cursor + 1
        words[count], count = (SINGLE if bits == 1 else VECTOR_BASE) << 12 | polarity | x, count + 1
        if bits != 1:
            words[count], count = VECTOR_12 << 12 | bits, count + 1
    return count
