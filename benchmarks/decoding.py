"""Measures EVT3 decoding and voxelization on one core, beside PyPI's `evt3`, which only decodes.

Real cameras' words are split into the packets and windows that a stream of each event rate would have. If there is a
GPU, the voxel grid is in its memory, as in the pipeline. Results are millions of events per second.
"""

import argparse
import os
import tempfile
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise, product
from pathlib import Path
from typing import Any

import evt3
import numpy as np
import torch
from numpy.typing import NDArray

from common import (
    FPS,
    Size,
    add_rates_option,
    add_sizes_option,
    format_size,
    generate_moving_events,
    get_shared_path,
    measure_median_seconds,
    print_table_header,
    print_table_row,
)
from evhdr_ros.backends.cuda.voxelizer import DeviceVoxelizer
from evhdr_ros.codecs.evt3 import TIME_HIGH, Evt3Decoder
from evhdr_ros.codecs.evt3_encoder import encode_evt3
from evhdr_ros.events import BINS, SECOND, Events
from evhdr_ros.events.host_voxelizer import HostVoxelizer
from evhdr_ros.events.voxel_grid import SensorRegion, Voxelizer
from evhdr_ros.messages import event_messages
from evhdr_ros.messages.decoder import MessageDecoder
from evhdr_ros.network import get_padded_size
from evhdr_ros.pipeline import Settings
from evhdr_ros.pipeline.event_windower import EventWindower
from evhdr_ros.recordings import open_recording
from evhdr_ros.recordings.readers.bag import BagRecording
from support import PACKET, create_packet

Words = NDArray[np.uint16]

RECORDINGS = {(640, 480): "evt3_vga", (1280, 720): "evt3_720p_trigger"}
MAX_RECORDED_RATE = 10  # M events/s; a faster camera sends a different mix of word types
MIN_EVENT_COUNT = 2_000_000
MIN_WINDOW_COUNT = 3
PAYLOAD_BITS = 12  # of an EVT3 word; the rest is its type


def generate_synthetic_words(size: Size, event_rate: float) -> Words:
    window_count = max(round(FPS * MIN_EVENT_COUNT / event_rate), MIN_WINDOW_COUNT)
    return encode_evt3(generate_moving_events(size, event_rate, window_count))


def load_recorded_words(name: str) -> Words:
    """Return a bag's words, repeated with continuous timestamps to about MIN_EVENT_COUNT events."""
    with open_recording(get_shared_path(f"recordings/{name}")) as bag:
        assert isinstance(bag, BagRecording)
        packets: list[Any] = [event_messages.parse_message(message.data, PACKET) for message in bag.read_messages()]
        words = np.concatenate([np.frombuffer(event_packet.payload, "<u2") for event_packet in packets])
    time_indices = np.flatnonzero(words >> PAYLOAD_BITS == TIME_HIGH)
    words = words[time_indices[0] : time_indices[-1]]
    time_indices = time_indices[:-1] - time_indices[0]
    time_span = int(words[time_indices[-1]]) - int(words[0]) + 1
    repeat_count = round(MIN_EVENT_COUNT / len(Evt3Decoder().decode(words)[0]))
    repeats = np.tile(words, (repeat_count, 1))
    times = repeats[:, time_indices] + time_span * np.arange(repeat_count)[:, None]
    repeats[:, time_indices] = TIME_HIGH << PAYLOAD_BITS | times % (1 << PAYLOAD_BITS)
    return repeats.ravel()


def decode_messages(messages: Sequence[bytes]) -> Iterator[Events]:
    decoder = MessageDecoder(PACKET)
    return (decoder.decode(message).events for message in messages)


def create_voxelizer(size: Size) -> tuple[Voxelizer, Any]:
    """Return a voxelizer and its grid, on the GPU if there is one."""
    width, height = size
    region = SensorRegion(0, 0, width, height)
    grid = np.zeros((*get_padded_size(height, width), BINS), np.float32)
    if not torch.cuda.is_available():
        return HostVoxelizer(region), grid
    device_grid = torch.as_tensor(grid).cuda()
    return DeviceVoxelizer(region, device_grid), device_grid


def voxelize_messages(messages: Sequence[bytes], settings: Settings, voxelizer: Voxelizer, grid: Any) -> None:
    windower = EventWindower(voxelizer.region.width, voxelizer.region.height, settings, externally_triggered=False)
    for events in decode_messages(messages):
        for window in windower.push_events(events):
            voxelizer.fill_grid(grid, window)
    for window in windower.flush_windows():
        voxelizer.fill_grid(grid, window)
    _ = voxelizer.event_counts  # waits for the GPU


def measure_event_rates(size: Size, event_rate: float, words: Words, duration_s: float) -> list[float]:
    """Return M events/s of `evt3` on a file and on packets, of our decoder, and of our decoder with the voxelizer."""
    width, height = size
    timestamps = Evt3Decoder().decode(words)[0].t
    stream_seconds = len(timestamps) / event_rate
    packets_per_second = 100 if event_rate < 10e6 else 1000
    boundaries = np.linspace(0, len(words), round(stream_seconds * packets_per_second) + 1).astype(int)
    payloads = [words[start:stop].tobytes() for start, stop in pairwise(boundaries)]
    messages = [create_packet(payload, "evt3", 0, seq, 0, width, height) for seq, payload in enumerate(payloads)]
    assert sum(map(len, decode_messages(messages))) == len(timestamps)
    # Scaling fps gives each window the event count of `event_rate`, whatever rate the words were recorded at.
    settings = Settings(fps=FPS * stream_seconds * SECOND / int(timestamps[-1] - timestamps[0]))
    voxelizer, grid = create_voxelizer(size)
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "events.raw")
        path.write_bytes(f"% evt 3.0\n% format EVT3;height={height};width={width}\n% end\n".encode() + words.tobytes())
        functions: list[Callable[[], object]] = [
            lambda: evt3.decode_file(str(path)),
            lambda: deque(map(evt3.Decoder(width, height).feed, payloads), maxlen=0),
            lambda: deque(decode_messages(messages), maxlen=0),
            lambda: voxelize_messages(messages, settings, voxelizer, grid),
        ]
        return [len(timestamps) / measure_median_seconds(function, duration_s) / 1e6 for function in functions]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_sizes_option(parser)
    add_rates_option(parser)
    parser.add_argument("--seconds", type=float, default=0.4, help="duration of each measurement")
    arguments = parser.parse_args()

    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    grid_location = "GPU" if torch.cuda.is_available() else "host"
    result_names = "`evt3`, file", "`evt3`, packets", "evhdr, decoding", f"evhdr, to {grid_location} voxel grids"
    print_table_header("words", "sensor", "stream, M events/s", *result_names)
    for source, size, rate in product(("synthetic", "recorded"), arguments.sizes, arguments.rates):
        if source == "synthetic":
            words = generate_synthetic_words(size, rate * 1e6)
        elif size in RECORDINGS and rate <= MAX_RECORDED_RATE:
            words = load_recorded_words(RECORDINGS[size])
        else:
            continue
        event_rates = measure_event_rates(size, rate * 1e6, words, arguments.seconds)
        print_table_row(source, format_size(size), rate, *event_rates)


if __name__ == "__main__":
    main()
