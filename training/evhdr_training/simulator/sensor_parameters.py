"""The distribution of sensors that training sees."""

import numpy as np

from evhdr_training.simulator.distributions import BatchSampler
from evhdr_training.simulator.layers import SceneTraits
from evhdr_training.simulator.sensor import SensorParameters


def draw_sensor_parameters(sampler: BatchSampler, traits: SceneTraits) -> SensorParameters:
    """Return one sensor per sequence. Rates and time constants are drawn for 1/30 s, then scaled by the dilation."""
    uniform, log_uniform, bernoulli = sampler.draw_uniform, sampler.draw_log_uniform, sampler.draw_bernoulli
    dilation = traits.time_dilation
    event_weight = np.where(bernoulli(0.06), 0.25, 1)
    has_noise, is_fast = ~bernoulli(0.08), bernoulli(0.1)
    noise_scale = has_noise / dilation / event_weight
    return SensorParameters(
        threshold=log_uniform(0.09, 0.8),
        imbalance=sampler.draw_normal() * np.where(bernoulli(0.4), 0.24, 0.1) + 0.02,
        mismatch=uniform(0.02, 0.22),
        column_stripe=0.05 * sampler.draw_normal() * bernoulli(0.2),
        jitter=uniform(0, 0.2),
        refractory_time=log_uniform(0.002, 0.2) * dilation * event_weight * ~is_fast,
        resets_reference=bernoulli(0.55),
        time_constant=log_uniform(0.005, 0.35) * dilation * np.where(is_fast, 0.01, 1),
        tail_fraction=uniform(0, 0.3) * bernoulli(0.25),
        tail_time_constant=log_uniform(0.1, 1.5) * dilation,
        dark_current=log_uniform(0.005, 0.2) * np.where(traits.has_wide_range, 0.03, 1),
        noise_rate=np.where(bernoulli(0.08), log_uniform(0.06, 0.35), log_uniform(2e-4, 0.06)) * noise_scale,
        noise_on_fraction=uniform(0.25, 0.8),
        noise_pair_fraction=uniform(-0.5, 1).clip(0),
        leak_rate=log_uniform(1e-4, 0.015) * noise_scale,
        hot_pixel_fraction=log_uniform(5e-5, 2e-3) * bernoulli(0.55) * has_noise,
        hot_pixel_rate=1 / dilation,
        dead_pixel_fraction=log_uniform(1e-4, 3e-3) * bernoulli(0.3),
        event_loss_fraction=uniform(0, 0.2) * bernoulli(0.3),
        window_loss_fraction=0.04 * bernoulli(0.05),
        crosstalk_probability=log_uniform(0.002, 0.06) * bernoulli(0.12),
        readout_period=log_uniform(0.5, 4) * dilation,
        readout_phase=uniform(0, 1),
        event_weight=event_weight,
    )
