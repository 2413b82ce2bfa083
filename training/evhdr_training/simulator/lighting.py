"""The illumination of each layer over time: drift, flicker, and light sources that switch or fade."""

import math

import numpy as np

from evhdr_training.simulator.config import SimulatorConfig
from evhdr_training.simulator.distributions import BatchSampler, FloatArray, SmoothSignal
from evhdr_training.simulator.layers import SceneTraits

MIN_RESOLVED_PERIOD = 1.5  # windows; the target omits faster flicker, which the output frame rate would alias


class LightingModel:
    """Natural-log illumination. Time is in windows."""

    def __init__(self, sampler: BatchSampler, config: SimulatorConfig, traits: SceneTraits) -> None:
        layer_count = traits.is_light_patch.shape[1]
        dilation = traits.time_dilation[:, None, None]
        self._is_surface = ~traits.is_light_patch[..., None]
        self._base_level = (
            sampler.draw_normal(layer_count, 1) * np.where(traits.has_wide_range, 1.4, 0.5)[:, None, None]
        )
        self._base_level[:, 0] *= 0.3

        self._drift = SmoothSignal(sampler, 2 * dilation, 1)
        has_drift = sampler.draw_bernoulli(config.changing_light / 2, 1, 1)
        self._drift_amplitude = has_drift * sampler.draw_uniform(0, 0.12, 1, 1)

        is_mains = sampler.draw_bernoulli(0.7, 1, 1)
        period = np.where(is_mains, sampler.draw_uniform(0.24, 0.62, 1, 1), sampler.draw_log_uniform(0.3, 4, 1, 1))
        self._flicker_period = period * dilation
        self._flicker_phase = sampler.draw_uniform(0, math.tau, 1, 1)
        ambient = sampler.draw_log_uniform(0.05, 0.45, 1, 1) * sampler.draw_uniform(0.5, 1, layer_count, 1)
        lamps = sampler.draw_bernoulli(0.4, layer_count, 1) * sampler.draw_uniform(0.2, 1.2, layer_count, 1)
        lamps[:, 0] = 0
        source_quantile = sampler.draw_uniform(0, 1, 1, 1)  # the two ranges overlap, so some scenes have both sources
        amplitude = ambient * self._is_surface * (source_quantile < 0.57) + lamps * (source_quantile > 0.52)
        self._flicker_amplitude = amplitude * sampler.draw_bernoulli(config.flicker, 1, 1)

        self._switching = SmoothSignal(sampler, sampler.draw_log_uniform(4, 90, layer_count, 1), layer_count)
        self._switching_sharpness = sampler.draw_log_uniform(0.6, 80, layer_count, 1)
        starts_at_zero = sampler.draw_bernoulli(0.75, layer_count, 1)
        self._switching_offset = starts_at_zero * self._compute_switch_state(np.zeros(1))
        switching_amplitude = sampler.draw_uniform(0.25, 1.9, layer_count, 1) * traits.has_changing_light[:, None, None]
        self._local_amplitude = switching_amplitude * (sampler.draw_bernoulli(0.6, layer_count, 1) | ~self._is_surface)
        self._local_amplitude[:, 0] = 0
        self._global_amplitude = 0.6 * switching_amplitude[:, :1] * sampler.draw_bernoulli(0.15, 1, 1)

    def compute_illumination(self, times: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the illumination for the sensor and for the target, each `(sequences, layers, len(times))`."""
        switch_state = self._compute_switch_state(times) - self._switching_offset
        # The background's switch state drives the room light, which reaches every surface.
        room_light = self._global_amplitude * switch_state[:, :1]
        surface_level = self._base_level + self._drift_amplitude * self._drift.evaluate_at(times) + room_light
        level = surface_level * self._is_surface + self._local_amplitude * switch_state
        flicker = self._flicker_amplitude * np.sin(math.tau * times / self._flicker_period + self._flicker_phase)
        return level + flicker, level + flicker * (self._flicker_period > MIN_RESOLVED_PERIOD)

    def _compute_switch_state(self, times: FloatArray) -> FloatArray:
        return np.tanh(self._switching_sharpness * self._switching.evaluate_at(times))
