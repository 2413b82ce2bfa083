"""Runs every kernel once, so that the first packet does not wait for Numba."""

from dataclasses import replace

import numpy as np

from evhdr_ros.backends import Backend
from evhdr_ros.codecs.registry import PACKET_CODECS
from evhdr_ros.events import MILLISECOND, SECOND, Events
from evhdr_ros.messages import event_messages
from evhdr_ros.messages.decoder import MessageDecoder
from evhdr_ros.network import STRIDE
from evhdr_ros.pipeline.pipeline import Pipeline
from evhdr_ros.pipeline.settings import Settings


def warm_up_kernels(backend: Backend) -> None:
    """Compile or load the kernels of every decoder, and those that a pipeline on `backend` uses."""
    for encoding in ("evt3", *PACKET_CODECS):
        packet = event_messages.EventPacket(0, "", STRIDE, STRIDE, 0, 0, encoding, memoryview(bytes(8)))
        MessageDecoder(event_messages.PACKET_TYPES[0]).decode(event_messages.serialize_message(packet))
    for event_count in (1, 2):  # NumPy flags one record as contiguous and two as strided, and Numba compiles both
        array = event_messages.EventArray(0, "", STRIDE, STRIDE, Events.of(*np.zeros((4, event_count), int)))
        event_messages.parse_message(event_messages.serialize_message(array), event_messages.ARRAY_TYPES[0])
    pixels = np.arange(STRIDE**2)
    times_ns = pixels * MILLISECOND // 2 + pixels // 100 * 2 * MILLISECOND
    dense_events = Events.of(times_ns, pixels % STRIDE, pixels // STRIDE, pixels % 2)
    sparse_events = Events.of(times_ns[-1] + np.arange(1, 30) * 100 * MILLISECOND, *np.zeros((3, 29), int))
    # Events of one polarity are integrated, and the others go through the network.
    brightening_times_ns = sparse_events.t[-1] + np.arange(len(pixels))
    brightening = Events.of(brightening_times_ns, pixels % STRIDE, pixels // STRIDE, np.ones_like(pixels))
    batches = [dense_events, sparse_events, brightening, replace(sparse_events, t=sparse_events.t + 3 * SECOND)]
    pipeline = Pipeline(STRIDE, STRIDE, Settings(fps=3), backend=backend.get_warm_up_backend())
    for frame in pipeline.run(batches):
        frame.image, frame.radiance  # noqa: B018
