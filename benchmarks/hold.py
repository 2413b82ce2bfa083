"""Stops the mug recording abruptly at many times, appends sensor noise, and scores how well `hold` keeps the image.

The score is the correlation of log radiance with the frame at the stop, times the remaining fraction of its contrast.
"""

import argparse
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from common import get_shared_path, print_table_header, print_table_row
from evhdr_ros.backends import Backend
from evhdr_ros.events import MILLISECOND, SECOND, Events
from evhdr_ros.pipeline import Pipeline, Settings
from support import create_random_events, read_all_events

WIDTH, HEIGHT = 240, 180
FIRST_STOP_MS, LAST_STOP_MS = 300, 7100
NOISE_RATES = (0.02, 0.1, 0.5)  # events per pixel per second; the stops use them in round-robin order
NOISE_BATCH_SECONDS = 10


def generate_batches(events: Events, stop_ns: int, noise_rate: float, noise_seconds: int) -> Iterator[Events]:
    """Yield the `events` before `stop_ns`, and then uniform noise."""
    yield events[events.t < stop_ns]
    event_count = round(WIDTH * HEIGHT * noise_rate * NOISE_BATCH_SECONDS)
    for second in range(0, noise_seconds, NOISE_BATCH_SECONDS):
        start_ns = stop_ns + second * SECOND
        yield create_random_events(event_count, WIDTH, HEIGHT, NOISE_BATCH_SECONDS, start_ns, seed=second + stop_ns)


def compute_retention_score(reference: NDArray[np.float32], log_image: NDArray[np.float32]) -> float:
    correlation = np.corrcoef(reference.ravel(), log_image.ravel())[0, 1]
    return float(correlation * min(log_image.std() / reference.std(), 1))


def measure_min_score(events: Events, backend: Backend, stop_ns: int, noise_rate: float, noise_seconds: int) -> float:
    """Return the lowest score among one frame per second of noise."""
    frame_times = [stop_ns + second * SECOND for second in range(noise_seconds + 1)]
    pipeline = Pipeline(WIDTH, HEIGHT, frame_times=frame_times, backend=backend)
    frames = pipeline.run(generate_batches(events, stop_ns, noise_rate, noise_seconds))
    reference = next(frames).log_image
    return min(compute_retention_score(reference, frame.log_image) for frame in frames)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=600, help="sensor time of noise after each stop")
    parser.add_argument("--stops", type=int, default=15, help="number of stop times")
    arguments = parser.parse_args()

    events = read_all_events(get_shared_path("recordings/mug.h5"))
    backend = Settings().open_backend()
    stops_ns = [round(stop_ms) * MILLISECOND for stop_ms in np.linspace(FIRST_STOP_MS, LAST_STOP_MS, arguments.stops)]
    print_table_header("noise, events per pixel per second", "lowest score")
    for offset, noise_rate in enumerate(NOISE_RATES[: arguments.stops]):
        scores = [
            measure_min_score(events, backend, stop_ns, noise_rate, arguments.seconds)
            for stop_ns in stops_ns[offset :: len(NOISE_RATES)]
        ]
        print_table_row(noise_rate, f"{min(scores):.4f}")


if __name__ == "__main__":
    main()
