"""Unbounded trajectories of the camera and the objects. Time is in windows, and is the last axis of every array."""

import math

import numpy as np

from evhdr_training.simulator.config import SimulatorConfig
from evhdr_training.simulator.distributions import BatchSampler, BoolArray, FloatArray, SmoothSignal
from evhdr_training.simulator.layers import SceneTraits

VELOCITY_BANDS = ((3, 0.3), (12, 0.9), (60, 1.2))  # (time scale in windows, weight)
VELOCITY_AXES = 4  # x, y, rotation, zoom
MAX_VELOCITY = 32  # pixels per window
REFERENCE_EXTENT = 192  # pixels; speeds grow with the sensor's extent relative to this
MIN_MOVING_WINDOWS = 8  # before the first stop


class StopSchedule:
    """Alternating intervals of motion and rest, with abrupt or gradual transitions."""

    def __init__(self, sampler: BatchSampler, config: SimulatorConfig) -> None:
        self._has_stops = sampler.draw_bernoulli(config.stops, 1)
        self._moving_duration = sampler.draw_uniform(MIN_MOVING_WINDOWS, 60, 1)
        self._period = self._moving_duration + sampler.draw_log_uniform(4, config.longest_stop, 1)
        self._ramp_duration = np.where(sampler.draw_bernoulli(0.4, 1), 0.08, sampler.draw_uniform(2, 8, 1))

    def compute_speed_factor(self, times: FloatArray) -> FloatArray:
        """Return the fraction of full speed, `(sequences, len(times))`."""
        time_since_start = times % self._period
        time_until_stop = self._moving_duration - time_since_start
        is_first_interval = times < self._period
        time_from_rest = np.where(is_first_interval, time_until_stop, np.minimum(time_since_start, time_until_stop))
        return np.where(self._has_stops, (time_from_rest / self._ramp_duration).clip(0, 1), 1)


class VelocityModel:
    """The velocity of each layer, as a function of time."""

    def __init__(self, sampler: BatchSampler, config: SimulatorConfig, traits: SceneTraits, sensor_extent: int) -> None:
        layer_count = traits.is_light_patch.shape[1]
        dilation = traits.time_dilation[:, None, None, None]
        self._is_still = traits.has_still_camera[:, None, None, None]
        self._stops = StopSchedule(sampler, config)
        self._speed = _draw_speed(sampler, config, dilation) * (sensor_extent / REFERENCE_EXTENT) ** 0.3
        self._speed_modulation = SmoothSignal(sampler, 40, 1, 1)
        self._modulation_depth = np.where(sampler.draw_bernoulli(0.2, 1, 1, 1), 1.4, 0.45)

        axis_weights = np.ones((sampler.sequence_count, 1, VELOCITY_AXES, 1))
        axis_weights[sampler.draw_bernoulli(0.1), :, 1:] = 0.03  # a linear slider
        self._bands = [
            (
                SmoothSignal(sampler, time_scale * dilation, layer_count, VELOCITY_AXES),
                (weight * sampler.draw_uniform(0.1, 1, 1, 1, 1) * axis_weights).astype(np.float32),
            )
            for time_scale, weight in VELOCITY_BANDS
        ]

        object_speed = sampler.draw_uniform(0, 1, layer_count, 1, 1) * sampler.draw_bernoulli(0.5, layer_count, 1, 1)
        self._object_speed = np.where(self._is_still, 1, object_speed)
        self._object_speed[traits.has_changing_light & sampler.draw_bernoulli(0.65)] = 0
        self._object_speed[:, 0] = 0
        self._objects_stop = sampler.draw_bernoulli(0.6, 1, 1, 1)
        self._parallax = sampler.draw_uniform(1, 1.6, layer_count, 1, 1)
        self._parallax[:, 0] = 1

        # Half of the sequences open with ordinary camera motion, so that slow and still ones have an image to keep.
        has_opening = sampler.draw_bernoulli(0.5, 1, 1, 1) & ~traits.is_sparse[:, None, None, None]
        self._opening_duration = has_opening * sampler.draw_uniform(6, 24, 1, 1, 1)
        self._opening_speed = sampler.draw_log_uniform(1, 4, 1, 1, 1).clip(config.slowest, config.fastest)

    def compute_velocity(self, times: FloatArray) -> FloatArray:
        """Return pixels per window, `(sequences, layers, VELOCITY_AXES, len(times))`."""
        modulation = self._modulation_depth * self._speed_modulation.evaluate_at(times)
        speed = np.minimum(self._speed * np.exp(np.minimum(modulation, 1)), 24)
        opening_factor = ((self._opening_duration - times) / 3).clip(0, 1)
        speed = np.maximum(speed, opening_factor * self._opening_speed)
        stop_factor = self._stops.compute_speed_factor(times)[:, None, None]
        direction = np.sum([signal.evaluate_at(times) * weight for signal, weight in self._bands], 0)
        camera = direction[:, :1] * speed * np.where(self._is_still, opening_factor, stop_factor)
        objects = direction * (speed * self._object_speed * np.where(self._objects_stop, stop_factor, 1))
        return (camera * self._parallax + objects).clip(-MAX_VELOCITY, MAX_VELOCITY)


def _draw_speed(sampler: BatchSampler, config: SimulatorConfig, dilation: FloatArray) -> FloatArray:
    """Return each sequence's typical speed in pixels per window, `(sequences, 1, 1, 1)`."""
    slowest, fastest, shape = config.slowest, config.fastest, (1, 1, 1)
    quantile = sampler.draw_uniform(0, 1, *shape)
    speed = sampler.draw_log_uniform(slowest, fastest, *shape)
    speed = np.where(quantile < config.very_slow, sampler.draw_log_uniform(slowest / 8, slowest, *shape), speed)
    speed = np.where(1 - quantile < config.very_fast, sampler.draw_log_uniform(fastest, 2 * fastest, *shape), speed)
    # High frame rates are used on fast scenes.
    undilated_speed = sampler.draw_log_uniform(max(slowest, fastest / 9), 2.3 * fastest, *shape)
    return np.where(dilation > 1, undilated_speed / dilation, speed)


class MotionModel:
    """Integrates the velocities into affine maps from sensor coordinates to each layer's texture coordinates."""

    def __init__(self, sampler: BatchSampler, config: SimulatorConfig, traits: SceneTraits, sensor_extent: int) -> None:
        layer_count = traits.is_light_patch.shape[1]
        self._velocity = VelocityModel(sampler, config, traits, sensor_extent)
        self._position: FloatArray = np.zeros((sampler.sequence_count, layer_count, VELOCITY_AXES, 1))
        self._initial_angle = sampler.draw_uniform(0, math.tau, layer_count, 1) * sampler.draw_bernoulli(0.5, 1, 1)
        self._rotation_gain = 0.8 / sensor_extent * sampler.draw_uniform(0, 1, 1, 1) ** 2
        self._zoom_gain = sampler.draw_uniform(0, 1.2 / sensor_extent, 1, 1)
        is_magnified = sampler.draw_bernoulli(sensor_extent / 1200, 1, 1)
        self._scale = sampler.draw_log_uniform(0.6, 1.35, layer_count, 1) * np.where(is_magnified, 0.5, 1)
        relative_travel = sampler.draw_uniform(0.5, 1.5, layer_count, 1, 1)
        self._travel = sensor_extent * np.where(traits.has_still_camera[:, None, None, None], 0.5, relative_travel)
        self._travel_phase = sampler.draw_uniform(0, math.tau, layer_count, 2, 1)
        self._background_origin = sampler.draw_uniform(0, 1024, 2, 1)

    def detect_fast_start(self) -> BoolArray:
        """Return whether the camera exceeds one pixel per window throughout its first windows, `(sequences,)`."""
        velocity = self._velocity.compute_velocity(np.linspace(0, MIN_MOVING_WINDOWS, 4 * MIN_MOVING_WINDOWS))
        return np.hypot(velocity[:, 0, 0], velocity[:, 0, 1]).min(-1) > 1

    def advance_poses(self, times: FloatArray) -> tuple[FloatArray, ...]:
        """Return the first six fields of `Pose`, each `(sequences, layers, len(times))`.

        `times` must start at the last time of the previous call.
        """
        displacement = self._velocity.compute_velocity(times) * np.diff(times, prepend=times[0])
        position = self._position + displacement.cumsum(-1)
        self._position = position[..., -1:]
        translation, rotation, zoom = position[:, :, :2], position[:, :, 2], position[:, :, 3]
        angle = self._initial_angle + rotation * self._rotation_gain
        scale = self._scale * np.exp(0.3 * np.sin(zoom * self._zoom_gain))
        cosine, sine = np.cos(angle) * scale, np.sin(angle) * scale
        # Objects oscillate, so that they return into view. The background translates without limit.
        object_x, object_y = np.moveaxis(self._travel * np.sin(translation / self._travel + self._travel_phase), 2, 0)
        offset_u, offset_v = cosine * object_x - sine * object_y, sine * object_x + cosine * object_y
        background_offset = translation[:, 0] * self._scale[:, :1] + self._background_origin
        offset_u[:, 0], offset_v[:, 0] = background_offset[:, 0], background_offset[:, 1]
        return cosine, -sine, offset_u, sine, cosine, offset_v
