import numpy as np
import pytest

from evhdr_ros.events import SECOND, Events
from evhdr_ros.events.hot_pixels import HotPixelDetector
from support import create_moving_square, create_random_events, merge_in_order

SCENE = merge_in_order(create_moving_square(1, contrast=20), create_random_events(3000, seconds=1))


def create_hot_pixel(x, y, rate):
    return Events.of(SECOND + np.arange(rate) * SECOND // rate, [x] * rate, [y] * rate, [1] * rate)


def create_blinking_pixel(x, y, frequency, events_per_edge):
    edge_indices = np.repeat(np.arange(2 * frequency), events_per_edge)
    times = SECOND + edge_indices * SECOND // (2 * frequency)
    return Events.of(times, [x] * len(times), [y] * len(times), edge_indices % 2)


def detect_hot_pixels(detector, *batches):
    """Feed one second of events in 30 windows, and return the (x, y) of every pixel that was ever classified as hot."""
    events = merge_in_order(*batches)
    window_indices = (events.t - SECOND) * 30 // SECOND
    was_hot = np.zeros((48, 64), np.bool_)
    for window_index in range(30):
        window = events[window_indices == window_index]
        counts = np.bincount(window.y * 64 + window.x, minlength=48 * 64).clip(max=127).astype(np.uint8)
        if detector.add_counts(counts.reshape(48, 64), -(-SECOND // 30)):
            was_hot |= detector.mask
    return {(x, y) for y, x in np.argwhere(was_hot).tolist()}


def test_hot_pixels_are_detected_among_edges_and_noise_and_released():
    rates = {(0, 0): 200, (30, 40): 30, (63, 47): 10_000}
    detector = HotPixelDetector(48, 64)
    hot_events = [create_hot_pixel(x, y, rate) for (x, y), rate in rates.items()]
    assert detect_hot_pixels(detector, SCENE, *hot_events) == rates.keys()
    assert detector.hot_pixel_count == 3
    assert detect_hot_pixels(detector, SCENE) == set()
    assert detector.hot_pixel_count == 0


@pytest.mark.parametrize("frequency", [2, 5, 50, 1000, 5000])
@pytest.mark.parametrize(
    "events_per_edge",
    [
        {(50, 40): 8, (51, 40): 8},
        {(50, 40): 8, (50, 41): 3},
        {(0, 47): 4, (1, 46): 4},
        {(50, 40): 8, (51, 40): 8, (50, 41): 8, (51, 41): 8},
    ],
)
def test_blinking_led_of_two_or_more_pixels_is_kept(frequency, events_per_edge):
    led_events = [create_blinking_pixel(x, y, frequency, count) for (x, y), count in events_per_edge.items()]
    assert detect_hot_pixels(HotPixelDetector(48, 64), SCENE, create_hot_pixel(5, 5, 200), *led_events) == {(5, 5)}


def test_noise_in_one_neighbor_does_not_hide_a_hot_pixel():
    batches = create_hot_pixel(5, 5, 24), create_hot_pixel(6, 5, 8)
    assert detect_hot_pixels(HotPixelDetector(48, 64), *batches) == {(5, 5)}
