"""The host and device voxelizers, against a compute_reference_grid NumPy computation."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from evhdr_ros.backends.cuda.voxelizer import DeviceVoxelizer
from evhdr_ros.events import BINS, SECOND
from evhdr_ros.events.host_voxelizer import HostVoxelizer
from evhdr_ros.events.voxel_grid import SensorRegion
from evhdr_ros.events.windowing import Window
from support import create_random_events


def create_host_voxelizer(region, shape):
    return HostVoxelizer(region), np.full((*shape, BINS), np.nan, np.float32)


def create_device_voxelizer(region, shape):
    grid = torch.full((*shape, BINS), torch.nan, device="cuda" if torch.cuda.is_available() else "cpu")
    return DeviceVoxelizer(region, grid), grid


VOXELIZER_FACTORIES = [create_host_voxelizer, create_device_voxelizer]


def create_window(events):
    return Window(SECOND, 2 * SECOND, (events[:100], events[100:]), None)


def to_numpy(grid):
    return torch.as_tensor(grid).cpu().numpy()


def voxelize_events(events, region, shape=None, create_voxelizer=create_host_voxelizer):
    voxelizer, grid = create_voxelizer(region, shape or region.shape)
    voxelizer.fill_grid(grid, create_window(events))
    return to_numpy(grid), voxelizer.event_counts


def compute_reference_grid(events, height=48, width=64):
    grid, window_fractions = np.zeros((height, width, BINS)), (events.t - SECOND) / SECOND
    for bin_index in range(BINS):
        np.add.at(
            grid[..., bin_index],
            (events.y, events.x),
            (2.0 * events.p - 1) * np.maximum(0, 1 - abs(4 * window_fractions - bin_index)),
        )
    return grid


@pytest.mark.parametrize(("width", "height"), [(64, 48), (45, 33), (5, 3), (1, 1)])
@pytest.mark.parametrize("create_voxelizer", VOXELIZER_FACTORIES)
def test_grid_matches_reference_with_reflected_padding(width, height, create_voxelizer):
    events = create_random_events(500, width, height, seconds=1)
    expected = np.pad(
        compute_reference_grid(events, height, width), [(0, 64 - height), (0, 64 - width), (0, 0)], "reflect"
    )
    np.testing.assert_allclose(
        voxelize_events(events, SensorRegion(0, 0, width, height), (64, 64), create_voxelizer)[0], expected, atol=1e-4
    )


@pytest.mark.parametrize("create_voxelizer", VOXELIZER_FACTORIES)
def test_binned_crop_is_mean_of_its_pixels(create_voxelizer):
    events = create_random_events(5000, seconds=1)
    expected = compute_reference_grid(events)[4:34, 10:55].reshape(10, 3, 15, 3, BINS).mean((1, 3))
    np.testing.assert_allclose(
        voxelize_events(events, SensorRegion(10, 4, 45, 30, 3), create_voxelizer=create_voxelizer)[0],
        expected,
        atol=1e-5,
    )


@pytest.mark.parametrize("create_voxelizer", VOXELIZER_FACTORIES)
def test_grid_is_cleared_between_windows_and_blocked_pixels_are_only_counted(create_voxelizer):
    voxelizer, grid = create_voxelizer(SensorRegion(0, 0, 64, 48), (48, 64))
    blocked = np.random.default_rng(0).random((48, 64)) < 0.3
    voxelizer.set_blocked_pixels(blocked)
    for seed, event_count in enumerate((200, 300, 1_100_000, 140_000, 0, 200, 16_384, 200)):
        events = create_random_events(event_count, seconds=1, seed=seed)
        voxelizer.fill_grid(grid, create_window(events))
        np.testing.assert_allclose(to_numpy(grid), compute_reference_grid(events) * ~blocked[..., None], atol=1e-3)
        np.testing.assert_allclose(voxelizer.get_signed_counts(grid), to_numpy(grid).sum(2), atol=1e-3)
        counts = np.bincount(events.y * 64 + events.x, minlength=48 * 64).reshape(48, 64)
        np.testing.assert_array_equal(voxelizer.event_counts, counts.clip(max=127) + 128 * blocked)


@pytest.mark.parametrize("create_voxelizer", VOXELIZER_FACTORIES)
def test_partial_voxel_grid_is_reused_only_for_same_window(create_voxelizer):
    events, region = create_random_events(900, seconds=1), SensorRegion(0, 0, 64, 48)
    voxelizer, grid = create_voxelizer(region, (64, 64))
    complete_window = create_window(events)
    expected, expected_counts = voxelize_events(events, region, (64, 64))
    partial_window = replace(complete_window, batches=complete_window.batches[:1])
    unrelated_windows = (
        replace(partial_window, end=3 * SECOND),
        replace(partial_window, batches=(events[:50],)),
        replace(complete_window, batches=complete_window.batches * 2),
    )
    for accumulated_windows in (
        [partial_window],
        [partial_window, complete_window],
        *([window] for window in unrelated_windows),
        [],
    ):
        for window in accumulated_windows:
            voxelizer.accumulate_window(grid, window)
        voxelizer.fill_grid(grid, complete_window)
        np.testing.assert_array_equal(to_numpy(grid), expected)
        np.testing.assert_array_equal(voxelizer.event_counts, expected_counts)


def test_grid_is_independent_of_event_order():
    events, region = create_random_events(50_000, seconds=1), SensorRegion(0, 0, 63, 48, 3)
    np.testing.assert_array_equal(
        voxelize_events(events, region)[0],
        voxelize_events(events[np.arange(50_000)[::-1]], region, create_voxelizer=create_device_voxelizer)[0],
    )
