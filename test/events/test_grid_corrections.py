"""On arrays and on tensors, which a GPU's grid is."""

import numpy as np
import pytest
import torch

from evhdr_ros.events import SECOND
from evhdr_ros.events.grid_corrections import compute_clipped_counts, subtract_flicker
from evhdr_ros.events.voxel_grid import SensorRegion
from evhdr_ros.events.windowing import Window
from support import create_random_events

pytestmark = pytest.mark.parametrize("convert", [np.array, torch.tensor])
REGION = SensorRegion(0, 0, 96, 64)
WINDOW = Window(SECOND, 2 * SECOND, (create_random_events(4 * 96 * 64, 96, 64),), None)
FLICKER = np.float32([1, -0.5, 0.25, -1, 0.5])


def test_uniform_flicker_is_subtracted_and_structure_remains(convert):
    structure = np.zeros((64, 96, 5), np.float32)
    structure[10:20, 30:40] = 3
    grid = convert(structure + FLICKER)
    assert subtract_flicker(grid, WINDOW, REGION) == 0.25
    np.testing.assert_array_equal(grid, structure)


def test_lasting_change_and_local_flicker_are_not_subtracted(convert):
    local_flicker = np.zeros((64, 96, 5), np.float32)
    local_flicker[:20, :30] = FLICKER
    for values in (np.full((64, 96, 5), 0.75, np.float32), local_flicker):
        grid = convert(values)
        assert subtract_flicker(grid, WINDOW, REGION) == 0
        np.testing.assert_array_equal(grid, values)


def test_clipped_counts_are_the_excess_of_each_bin(convert):
    values, expected = np.zeros((64, 96, 5), np.float32), np.zeros((60, 90), np.float32)
    values[3, 4] = 10
    assert compute_clipped_counts(convert(values), values.sum(2)[:60, :90].copy()) is None
    values[59, 89, 1], values[0, 7, :2] = 40, -20
    expected[59, 89], expected[0, 7] = 24, -8
    np.testing.assert_array_equal(compute_clipped_counts(convert(values), values.sum(2)[:60, :90].copy()), expected)
