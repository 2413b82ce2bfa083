"""A batch of unbounded random sequences: layered scenes in motion, each observed by its own sensor."""

from collections.abc import Sequence

import numpy as np

from evhdr_ros.events import BINS, Events
from evhdr_training.simulator.config import SimulatorConfig
from evhdr_training.simulator.distributions import BatchSampler, FloatArray
from evhdr_training.simulator.layers import draw_layers, draw_scene_traits
from evhdr_training.simulator.lighting import LightingModel
from evhdr_training.simulator.motion import MotionModel
from evhdr_training.simulator.sensor import SensorParameters
from evhdr_training.simulator.sensor_parameters import draw_sensor_parameters
from evhdr_training.simulator.sensor_simulator import BatchShape, SensorSimulator, SimulatedWindows
from evhdr_training.simulator.texture_bank import TextureBank


class SceneSimulator:
    """Generates voxel grids and log-radiance targets on the device of `bank`. `seed` determines the output.

    Without `sensor_parameters`, each sequence has a random sensor.
    """

    def __init__(
        self,
        bank: TextureBank,
        config: SimulatorConfig,
        shape: BatchShape,
        seed: Sequence[int],
        sensor_parameters: SensorParameters | None = None,
    ) -> None:
        sampler = BatchSampler(np.random.default_rng(seed), shape.sequence_count)
        sensor_extent = max(shape.height, shape.width)
        traits = draw_scene_traits(sampler, config)
        layers = draw_layers(sampler, traits, bank.counts, sensor_extent)
        self.motion = MotionModel(sampler, config, traits, sensor_extent)
        self._lighting = LightingModel(sampler, config, traits)
        self._substep_count = config.substeps * (BINS - 1)
        parameters = sensor_parameters or draw_sensor_parameters(sampler, traits)
        kernel_seed = int(sampler.generator.integers(1 << 31))
        self._sensors = SensorSimulator(*bank.get_tensors(), layers, parameters, shape, kernel_seed)
        self.sensor_parameters = self._sensors.parameters

    def simulate_windows(self, window_count: int) -> SimulatedWindows:
        """Return the next `window_count` windows. On CUDA, this does not wait for the device."""
        return self._sensors.simulate_windows(self._advance_poses(window_count), window_count)

    def simulate_events(self, start_ns: int, duration_ns: int) -> tuple[Events, SimulatedWindows]:
        """Return the next window and its events. Raises `ValueError` unless there is one sequence, on the CPU."""
        return self._sensors.simulate_events(self._advance_poses(1), start_ns, duration_ns)

    def _advance_poses(self, window_count: int) -> FloatArray:
        times = self._sensors.window_index + np.arange(window_count * self._substep_count + 1) / self._substep_count
        fields = (*self.motion.advance_poses(times), *self._lighting.compute_illumination(times))
        return np.stack(fields, -1).swapaxes(1, 2)
