"""The codecs of fixed-size words, by the name that a file header or an EventPacket gives."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from evhdr_ros.codecs.aedat2 import DVS640_LAYOUT, Aedat2Decoder
from evhdr_ros.codecs.dat import DatDecoder
from evhdr_ros.codecs.evt2 import Evt2Decoder, Evt21Decoder
from evhdr_ros.codecs.evt3 import Evt3Decoder
from evhdr_ros.codecs.evt4 import Evt4Decoder
from evhdr_ros.codecs.libcaer import decode_libcaer, decode_libcaer_cmp
from evhdr_ros.codecs.mono import decode_mono
from evhdr_ros.events.batch import Events, Triggers


class StreamDecoder(Protocol):
    """Decodes consecutive blocks of one stream's words, and keeps the state between them."""

    def decode(self, words: NDArray) -> tuple[Events, Triggers]: ...


class StreamCodec(NamedTuple):
    """An encoding of files."""

    create_decoder: Callable[[], StreamDecoder]
    word_dtype: type[np.integer]


class PacketCodec(NamedTuple):
    """An encoding of EventPacket without state between packets."""

    decode: Callable[[NDArray, int], Events]  # takes the words and `time_base`
    word_dtype: type[np.integer]


STREAM_CODECS = {
    "EVT2": StreamCodec(Evt2Decoder, np.uint32),
    "EVT21": StreamCodec(Evt21Decoder, np.uint64),
    "EVT21 legacy": StreamCodec(partial(Evt21Decoder, legacy_order=True), np.uint64),
    "EVT3": StreamCodec(partial(Evt3Decoder, require_time_low=False), np.uint16),
    "EVT4": StreamCodec(Evt4Decoder, np.uint32),
    "DAT": StreamCodec(DatDecoder, np.int64),
    "AEDAT2 DAVIS": StreamCodec(Aedat2Decoder, np.int64),
    "AEDAT2 DVS640": StreamCodec(partial(Aedat2Decoder, DVS640_LAYOUT), np.int64),
}
PACKET_CODECS = {
    "libcaer_cmp": PacketCodec(decode_libcaer_cmp, np.uint16),
    "libcaer": PacketCodec(decode_libcaer, np.int64),
    "mono": PacketCodec(decode_mono, np.int64),
}
