"""Times the stages of the pipeline on synthetic EVT3 packets."""

import math
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from evhdr_ros.backends import validation
from evhdr_ros.codecs.evt3_encoder import encode_evt3
from evhdr_ros.config.schema import SettingError
from evhdr_ros.config.settings import PipelineSettings
from evhdr_ros.events import SECOND, Events
from evhdr_ros.messages.decoder import MessageDecoder
from evhdr_ros.messages.event_messages import PACKET_TYPES, EventPacket, serialize_message
from evhdr_ros.pipeline.event_windower import EventWindower
from evhdr_ros.pipeline.reconstructor import FrameOptions, Reconstructor, StepResult
from evhdr_ros.pipeline.settings import open_configured_backend

WARM_UP_FRAME_COUNT = 3
MAX_EVT3_SIDE = 2048
MAX_EVENTS_PER_FRAME = 10_000_000
BACKGROUND_WEIGHT = 0.01  # of a pixel without events in the validation clip
# The keys of `ms_per_frame` in `evhdr bench --json`.
STAGES = ("decode", "cut", "voxelise", "network", "radiance and image", "filters and exposure")


def generate_synthetic_windows(width: int, height: int, event_rate: float, fps: float) -> Iterator[Events]:
    """Yield the events of consecutive windows without end, at `event_rate` events per second.

    They follow the spatial distribution of the validation clip, so they cluster as a real sensor's do.
    """
    rng = np.random.default_rng(0)
    period_us = round(1e6 / fps)
    event_count = max(round(event_rate / fps), 1)
    pixel_count = width * height
    for window_index, grid in enumerate(validation.generate_oscillating_grids(height, width)):
        weights = np.abs(grid).sum(2, np.float64).ravel() + BACKGROUND_WEIGHT
        pixel_event_counts = rng.multinomial(event_count, weights / weights.sum())
        pixel_indices = rng.permutation(np.repeat(np.arange(pixel_count), pixel_event_counts))
        times_us = window_index * period_us + np.arange(event_count) * period_us // event_count
        # A sensor reads out the events of one microsecond in row-major order.
        times_us, pixel_indices = np.divmod(np.sort(times_us * pixel_count + pixel_indices), pixel_count)
        polarities = grid.sum(2).ravel()[pixel_indices] >= 0
        yield Events.of(1000 * times_us, pixel_indices % width, pixel_indices // width, polarities)


def time_stages(
    width: int, height: int, event_rate: float, settings: PipelineSettings, duration_seconds: float
) -> tuple[str, dict[str, float]]:
    """Return the backend's description, and the median milliseconds per frame of each of `STAGES`.

    Raises `SettingError` for a sensor or an `event_rate` (events per second) above the limits.
    """
    if max(width, height) > MAX_EVT3_SIDE or event_rate / settings.fps > MAX_EVENTS_PER_FRAME:
        raise SettingError(
            f"bench supports sides up to {MAX_EVT3_SIDE} (EVT3's limit) and {MAX_EVENTS_PER_FRAME} events per frame; "
            f"got {width}x{height} and {event_rate / settings.fps:.0f}"
        )
    windower = EventWindower(width, height, settings, externally_triggered=False)
    decoder = MessageDecoder(PACKET_TYPES[0])
    timer = StageTimer()
    deadline = math.inf
    with Reconstructor((width, height), settings, open_configured_backend(settings)) as reconstructor:
        for seq, events in enumerate(generate_synthetic_windows(width, height, event_rate, settings.fps)):
            payload = encode_evt3(events).data.cast("B")
            packet = EventPacket(SECOND + int(events.t[0]), "", width, height, seq, 0, "evt3", payload)
            serialized_packet = serialize_message(packet)
            with timer.time_stage("decode"):
                message = decoder.decode(serialized_packet)
            with timer.time_stage("cut"):
                windows = list(windower.push_events(message.events))
            for window in windows:
                timer.record_step(reconstructor.process_window(window, FrameOptions(settings)))
            if seq == WARM_UP_FRAME_COUNT:
                timer = StageTimer()
                deadline = time.monotonic() + duration_seconds
            if seq > 2 * WARM_UP_FRAME_COUNT and time.monotonic() > deadline:
                break
        return reconstructor.backend_description, timer.get_median_milliseconds()


class StageTimer:
    """Collects the duration of every execution of each of `STAGES`."""

    def __init__(self) -> None:
        self._seconds: dict[str, list[float]] = defaultdict(list)

    @contextmanager
    def time_stage(self, stage: str) -> Iterator[None]:
        """Record the duration of the block under `stage`."""
        start_time = time.perf_counter()
        yield
        self._seconds[stage].append(time.perf_counter() - start_time)

    def record_step(self, result: StepResult) -> None:
        """Record the durations in `result`, and time the lazily computed images of its frames."""
        stage_seconds = result.stage_seconds
        self._seconds["voxelise"].append(stage_seconds["voxelization"])
        self._seconds["network"].append(stage_seconds["inference"])
        self._seconds["filters and exposure"].append(stage_seconds["filters"] + stage_seconds["tone_mapping"])
        for frame in result.frames:
            with self.time_stage("radiance and image"):
                _ = frame.radiance, frame.image

    def get_median_milliseconds(self) -> dict[str, float]:
        """Return the median duration of each stage; 0 for one that never ran."""
        return {stage: 1000 * float(np.median(self._seconds[stage] or 0)) for stage in STAGES}
