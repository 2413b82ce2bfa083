"""Measures the error of each reduced precision against float32.

First on the mug recording: its SSIM, and the RMS error over a long forward and reverse playback. Then the default
backend's RMS error on other cameras, whose scenes are mostly static.
"""

import argparse
import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import count, islice
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from common import get_shared_path, print_table_header, print_table_row
from evhdr_ros.backends import BackendError
from evhdr_ros.events import Events
from evhdr_ros.pipeline import Pipeline, Settings
from evhdr_ros.recordings import open_recording
from evhdr_training.evaluation.scoring import evaluate_recording
from support import read_all_events, shift_events

LogImages = list[NDArray[np.float32]]

MUG_SIZE = 240, 180
REFERENCE_SETTINGS = Settings(precision="float32")
REDUCED_PRECISIONS = (("numba", "int8"), ("triton", "float16"), ("torch", "float16"), ("tensorrt", "float16"))
OTHER_RECORDINGS = ("libcaer_cmp_davis346", "field_evt2.raw", "cradle.aedat4", "evt3_vga")
QUARTER_COUNT = 4


def generate_oscillating_events(events: Events) -> Iterator[Events]:
    """Yield `events` forward, then reversed with inverted polarities, without end, so that the scene is continuous."""
    duration_ns = int(events.t[-1]) + 1000
    reversed_events = Events.of(duration_ns - events.t[::-1], events.x[::-1], events.y[::-1], 1 - events.p[::-1])
    for pass_index in count():
        yield shift_events(reversed_events if pass_index % 2 else events, pass_index * duration_ns)


def reconstruct_oscillation(path: Path, settings: Settings, frame_count: int) -> LogImages:
    frames = Pipeline(*MUG_SIZE, settings).run(generate_oscillating_events(read_all_events(path)))
    return [frame.log_image for frame in islice(frames, frame_count)]


def reconstruct_first_frames(path: Path, settings: Settings, frame_count: int) -> LogImages:
    with open_recording(path) as recording:
        frames = Pipeline(*recording.size, settings).run(recording.events())
        return [frame.log_image for frame in islice(frames, frame_count)]


def format_rms_errors(actual: LogImages, reference: LogImages, part_count: int) -> list[str]:
    """Return the RMS error in stops, without each frame's offset, for each of `part_count` consecutive parts."""
    variances = [np.var(image - reference_image) for image, reference_image in zip(actual, reference, strict=True)]
    stops_per_threshold = REFERENCE_SETTINGS.contrast_threshold / math.log(2)
    parts = np.array_split(np.array(variances), part_count)
    return [f"{math.sqrt(part.mean()) * stops_per_threshold:.3f}" for part in parts]


def format_ssim(path: Path, settings: Settings) -> str:
    with open_recording(path) as recording:
        return f"{evaluate_recording(recording, settings).scores['ssim']:.4f}"


def print_mug_table(frame_count: int) -> None:
    path = get_shared_path("recordings/mug.h5")
    quarter_names = [f"RMS error in stops, quarter {index + 1}" for index in range(QUARTER_COUNT)]
    print_table_header("backend", "precision", "SSIM", *quarter_names)
    reference = reconstruct_oscillation(path, REFERENCE_SETTINGS, frame_count)
    print_table_row("auto", "float32", format_ssim(path, REFERENCE_SETTINGS))
    for backend, precision in REDUCED_PRECISIONS:
        settings = replace(REFERENCE_SETTINGS, backend=backend, precision=precision)
        try:
            log_images = reconstruct_oscillation(path, settings, frame_count)
        except BackendError as error:
            print_table_row(backend, precision, error)
            continue
        errors = format_rms_errors(log_images, reference, QUARTER_COUNT)
        print_table_row(backend, precision, format_ssim(path, settings), *errors)


def print_camera_table(frame_count: int) -> None:
    print_table_header("recording", "RMS error in stops")
    for name in OTHER_RECORDINGS:
        path = get_shared_path(f"recordings/{name}")
        log_images = reconstruct_first_frames(path, Settings(), frame_count)
        reference = reconstruct_first_frames(path, REFERENCE_SETTINGS, frame_count)
        print_table_row(name, *format_rms_errors(log_images, reference, 1))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--frames", type=int, default=2000, help="length of the mug's playback")
    parser.add_argument("--camera-frames", type=int, default=60, help="maximum length for each other camera")
    arguments = parser.parse_args()
    if arguments.frames < QUARTER_COUNT:
        parser.error(f"--frames must be at least {QUARTER_COUNT}, got {arguments.frames}")

    print_mug_table(arguments.frames)
    print_camera_table(arguments.camera_frames)


if __name__ == "__main__":
    main()
