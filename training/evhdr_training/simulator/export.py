"""Writes simulated sequences: a recording with HDR reference frames, or the clips that validate the backends."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np
import torch
from numpy.typing import NDArray

from evhdr_ros.events import SECOND
from evhdr_training.simulator.config import SimulatorConfig
from evhdr_training.simulator.scene_simulator import SceneSimulator
from evhdr_training.simulator.sensor import SensorParameters
from evhdr_training.simulator.sensor_simulator import BatchShape
from evhdr_training.simulator.texture_bank import TextureBank

FPS = 30
EVENT_DTYPES = {"ts": np.float64, "xs": np.uint16, "ys": np.uint16, "ps": np.uint8}
TYPICAL_SENSOR = SensorParameters(
    threshold=0.25,
    mismatch=0.06,
    jitter=0.04,
    refractory_time=0.005,
    time_constant=0.01,
    dark_current=0.002,
    noise_rate=0.003,
    leak_rate=0.002,
    hot_pixel_fraction=5e-5,
)
STEADY_MOTION = SimulatorConfig(
    stops=0,
    sparse=0,
    still=0,
    wide_range=1,
    changing_light=0,
    flicker=0,
    slowest=1.5,
    fastest=2.5,
    very_slow=0,
    very_fast=0,
    time_dilation=0,
)


def write_recording(
    simulator: SceneSimulator, window_count: int, path: Path, report_progress: Callable[[float], None] = lambda _: None
) -> None:
    """Write one CPU sequence at `FPS` in the event_utils HDF5 layout, with float32 linear radiance as its images.

    `report_progress` receives the completed fraction after each window.
    """
    parameters = simulator.sensor_parameters
    with h5py.File(path, "w") as file:
        file.attrs["contrast_threshold"] = float(parameters.threshold[0] * parameters.event_weight[0])
        columns = [
            file.create_dataset(f"events/{name}", (0,), dtype, maxshape=(None,), chunks=(1 << 16,))
            for name, dtype in EVENT_DTYPES.items()
        ]
        for window_index in range(window_count):
            start_ns, end_ns = (round(boundary * SECOND / FPS) for boundary in (window_index, window_index + 1))
            events, windows = simulator.simulate_events(start_ns, end_ns - start_ns)
            for column, values in zip(columns, (events.t / SECOND, events.x, events.y, events.p), strict=True):
                column.resize(len(column) + len(events), 0)
                column[len(column) - len(events) :] = values
            image = file.create_dataset(f"images/image{window_index:09d}", data=windows.targets[0, 0].exp().numpy())
            image.attrs["timestamp"] = end_ns / SECOND
            file.attrs["sensor_resolution"] = image.shape
            report_progress((window_index + 1) / window_count)


def write_validation_clips(path: Path) -> None:
    """Write the int8 calibration and validation clips. They are procedural, so they contain no third-party image."""
    calibration_config = SimulatorConfig(stops=0.2, slowest=1, very_slow=0, time_dilation=0)
    calibration = SceneSimulator(TextureBank(24), calibration_config, BatchShape(12, 64, 64), [0])
    check_config = replace(STEADY_MOTION, wide_range=0, slowest=2, fastest=3)
    check = SceneSimulator(TextureBank(4, held_out=True), check_config, BatchShape(1, 96, 128), [1], TYPICAL_SENSOR)
    with path.open("wb") as file:
        np.savez_compressed(file, calibration=_quantize_clips(calibration, 16), check=_quantize_clips(check, 25))


def _quantize_clips(simulator: SceneSimulator, window_count: int) -> NDArray[np.int8]:
    """Return `(sequences, windows, height, width, BINS)`."""
    from evhdr_ros.backends.validation import COUNTS_PER_UNIT

    voxels = simulator.simulate_windows(window_count).voxels.permute(1, 0, 3, 4, 2)
    return (voxels * COUNTS_PER_UNIT).round().clamp(-127, 127).to(torch.int8).numpy()
