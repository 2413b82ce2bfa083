"""Static cameras. test/training/test_trials.py has the situations that need a simulated scene."""

import math
from itertools import islice

import numpy as np
import pytest

from evhdr_ros.backends import validation
from evhdr_ros.events import MILLISECOND, SECOND, Events
from evhdr_ros.events.grid_corrections import MAX_VOXEL
from evhdr_ros.network.elementwise import MAX_COUNT
from support import (
    create_moving_square,
    create_random_events,
    get_shared_path,
    merge_in_order,
    read_all_events,
    read_mug_events,
    shift_events,
)


def compute_retention(later, earlier):
    """The correlation of two frames' log radiance, times the fraction of the contrast that remains."""
    first, second = earlier.log_image.ravel(), later.log_image.ravel()
    return np.corrcoef(first, second)[0, 1] * min(second.std() / first.std(), 1)


def create_light_step(start, count, columns, rows):
    """`count` ON events, or OFF events if it is negative, at each pixel of a rectangle within a few microseconds."""
    ordinals, y, x = (axis.ravel() for axis in np.meshgrid(range(abs(count)), rows, columns, indexing="ij"))
    return Events.of(start + 1000 * ordinals, x, y, np.full_like(x, count))


def test_noise_leaves_a_blank_scene_blank(reconstruct):
    for frame in reconstruct(create_random_events(round(64 * 48 * 0.5 * 10), seconds=10)):
        assert np.ptp(frame.image) == 0


@pytest.mark.parametrize(("stop_time", "noise_rate"), [(1.0, 0.5), (3.71, 0.1), (6.5, 0.5), (6.5, 0)])
def test_image_is_retained_after_an_abrupt_stop(reconstruct, stop_time, noise_rate):
    """benchmarks/hold.py has the ten-minute case."""
    events, end = read_mug_events(), round(stop_time * SECOND)
    events = events[(events.t >= end - SECOND) & (events.t < end)]
    noise = create_random_events(round(240 * 180 * noise_rate * 30), 240, 180, seconds=30, start=end)
    frames = reconstruct([events, noise], (240, 180), frame_times=[end + second * SECOND for second in range(31)])
    assert min(compute_retention(frame, frames[0]) for frame in frames) >= 0.95


@pytest.mark.parametrize(("speed", "max_shading"), [(40, 0.25), (3, 2.75)])
def test_small_object_appears_in_a_static_noisy_scene(reconstruct, speed, max_shading):
    """The network shades the background, which it has never seen, by under `max_shading` contrast thresholds."""
    seconds = 60 / speed
    square = create_moving_square(seconds, side=6, speed=speed, corner=(100, 90))
    noise = create_random_events(round(240 * 180 * 0.5 * seconds), 240, 180, seconds)
    log_image = reconstruct(merge_in_order(square, noise), (240, 180))[-1].log_image
    assert log_image[91:95, 161:165].mean() - np.median(log_image[80:106, 150:176]) > 2
    assert np.ptp(log_image[:24]) < max_shading


def test_image_is_retained_after_a_gradual_stop_and_a_long_gap(reconstruct):
    generator, batches = np.random.default_rng(0), []
    for index, grid in enumerate(islice(validation.generate_oscillating_grids(48, 64), 60)):
        signed_counts = grid.sum(2)
        y, x = np.nonzero(generator.random(signed_counts.shape) < np.abs(signed_counts) * 0.9**index)
        batches.append(Events.of(SECOND + index * SECOND // 30 + np.arange(len(x)) * 1000, x, y, signed_counts[y, x]))
    frames = reconstruct([*batches, shift_events(create_random_events(20), 3600 * SECOND)])
    assert compute_retention(frames[-1], frames[45]) > 0.95


@pytest.mark.parametrize("fps", [5, 30, 1000])
def test_off_events_darken_by_their_count(reconstruct, fps):
    log_radiance = np.log2(
        reconstruct(read_all_events(get_shared_path("inputs/darkening.txt")), (240, 180), fps=fps)[-1].radiance
    )
    assert log_radiance[85:95, 115:125].mean() - np.median(log_radiance) == pytest.approx(
        -6 * 0.25 / math.log(2), abs=0.1
    )


@pytest.mark.parametrize("half_period_ms", [200, 50])
def test_led_of_two_pixels_blinks_in_a_static_scene(reconstruct, half_period_ms):
    edges = range(SECOND, 4 * SECOND, half_period_ms * MILLISECOND)
    steps = [create_light_step(edge, 8 * (-1) ** index, (30, 31), (20,)) for index, edge in enumerate(edges)]
    times = [edge + 40 * MILLISECOND for edge in edges[-9:-1]]
    noise = create_random_events(round(128 * 96 * 0.1 * 3), 128, 96, seconds=3)
    levels = [frame.log_image[20, 30] for frame in reconstruct(merge_in_order(*steps, noise), (128, 96), times)]
    np.testing.assert_allclose(np.abs(np.diff(levels)), 8, atol=3)
    assert np.ptp(levels) < 12


def test_step_beyond_the_voxel_limit_survives_a_network_step(reconstruct):
    """The square keeps the network stepping, and the whole step of light falls into one bin."""
    assert MAX_VOXEL == MAX_COUNT
    light_step = create_light_step(1400 * MILLISECOND, 60, range(40, 60), range(30, 46))
    log_image = reconstruct(merge_in_order(create_moving_square(0.43), light_step))[-1].log_image
    assert log_image[34:42, 44:56].mean() - np.median(log_image) == pytest.approx(60, abs=16)
