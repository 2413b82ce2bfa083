"""Helpers that tests share."""

import importlib.util
import os
import subprocess
from functools import cache
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest

from evhdr_ros.codecs.evt3_encoder import encode_evt3
from evhdr_ros.codecs.mono import encode_mono
from evhdr_ros.events import MILLISECOND, SECOND, Events
from evhdr_ros.messages import event_messages
from evhdr_ros.recordings import ReadOptions, open_recording

ROOT = Path(__file__).parents[1]
SHARED = ROOT.parent / "shared"
HOST_OFFSET_NS = 1_700_000_000 * SECOND
PACKET, ARRAY = event_messages.PACKET_TYPES[0], event_messages.ARRAY_TYPES[0]


def get_shared_path(name):
    """Return a path among the reference data beside the checkout; skips the test where it is absent."""
    if not (SHARED / name).exists():
        pytest.skip(f"../shared/{name} is absent")
    return SHARED / name


def import_prototype(name):
    """Import a module of the prototype."""
    spec = importlib.util.spec_from_file_location(f"prototype_{name}", get_shared_path(f"prototype/{name}.py"))
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def run_command(*command, check=True, **options):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=600, **options)
    assert not check or result.returncode == 0, result.stderr
    return result


def create_triton_environment():
    """Return an environment in which Triton runs on the GPU if there is one, and otherwise in its interpreter."""
    import torch

    return os.environ | {"TRITON_INTERPRET": "0" if torch.cuda.is_available() else "1"}


def assert_same_events(actual, expected):
    for name in "txyp":
        np.testing.assert_array_equal(getattr(actual, name), getattr(expected, name), err_msg=name)


def create_random_events(count, width=64, height=48, seconds=0.2, start=SECOND, seed=0):
    """Return uniform events at integer microseconds, which every format can store."""
    rng = np.random.default_rng(seed)
    t = start + 1000 * np.sort(rng.integers(0, round(seconds * 1e6), count))
    return Events.of(t, rng.integers(width, size=count), rng.integers(height, size=count), rng.integers(2, size=count))


def merge_in_order(*batches):
    events = Events.concatenate(batches)
    return events[np.argsort(events.t, kind="stable")]


def shift_events(events, nanoseconds):
    return Events.of(events.t + nanoseconds, events.x, events.y, events.p)


def create_moving_square(seconds=0.5, start=SECOND, side=12, speed=40, corner=(4, 14), contrast=4):
    """Return a square of `contrast` thresholds above its background, moving right at `speed` pixels a second."""
    steps, rows, levels = np.meshgrid(
        np.arange(round(seconds * speed)), np.arange(side), np.arange(contrast), indexing="ij"
    )
    t = start + 1000 * np.rint((steps + levels / contrast + rows / side / contrast) / speed * 1e6).astype(int).ravel()
    x, y = corner[0] + steps.ravel(), corner[1] + rows.ravel()
    return merge_in_order(Events.of(t, x + side, y, np.ones_like(t)), Events.of(t, x, y, np.zeros_like(t)))


def read_all_events(path, **options):
    with open_recording(path, ReadOptions(**options)) as recording:
        return Events.concatenate(list(recording.events()))


@cache
def read_mug_events():
    return read_all_events(get_shared_path("recordings/mug.h5"))


def create_packets(events, encoding="mono", width=64, height=48, span=10 * MILLISECOND, host=HOST_OFFSET_NS, seq=0):
    """Return serialized messages, as a driver sends them. `host` is ROS time minus sensor time."""
    boundaries = np.flatnonzero(np.diff(events.t // span)) + 1
    for packet_seq, (start, stop) in enumerate(pairwise([0, *boundaries, len(events)]), seq):
        batch = events[start:stop]
        first = int(batch.t.min())
        if encoding == "array":
            yield event_messages.serialize_message(
                event_messages.EventArray(int(batch.t[-1]), "camera", width, height, batch)
            )
            continue
        words, base = (encode_evt3(batch), 0) if encoding == "evt3" else (encode_mono(batch, first), first)
        yield create_packet(words.tobytes(), encoding, first + host, packet_seq, base, width, height)


def create_packet(payload, encoding, stamp=HOST_OFFSET_NS, seq=0, time_base=0, width=64, height=48):
    return event_messages.serialize_message(
        event_messages.EventPacket(stamp, "camera", width, height, seq, time_base, encoding, memoryview(payload))
    )


def encode_evt3_time(t):
    """Return the time-high and time-low words of `t`."""
    return [0x8000 | t // 1000 >> 12 & 0xFFF, 0x6000 | t // 1000 & 0xFFF]


def pack_words(*values):
    return np.array(values, "<u2").tobytes()
