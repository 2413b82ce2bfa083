"""The time-invariant description of a batch of scenes. Layer 0 is the background; later layers occlude it."""

from typing import NamedTuple

import numpy as np

from evhdr_training.simulator.config import SimulatorConfig
from evhdr_training.simulator.distributions import BatchSampler, BoolArray, FloatArray
from evhdr_training.simulator.rendering import Layer
from evhdr_training.simulator.texture_bank import TextureCounts


class SceneTraits(NamedTuple):
    """The situation of each sequence. Shapes are `(sequences,)` unless stated."""

    time_dilation: FloatArray  # windows per 1/30 s
    is_sparse: BoolArray
    has_still_camera: BoolArray
    has_wide_range: BoolArray
    has_changing_light: BoolArray
    is_light_patch: BoolArray  # (sequences, layers): the layer illuminates the layers behind it and hides nothing


def draw_scene_traits(sampler: BatchSampler, config: SimulatorConfig) -> SceneTraits:
    is_dilated = sampler.draw_bernoulli(config.time_dilation)
    is_sparse = sampler.draw_bernoulli(config.sparse)
    has_changing_light = sampler.draw_bernoulli(config.changing_light)
    is_still = is_sparse | sampler.draw_bernoulli(config.still) | (has_changing_light & sampler.draw_bernoulli(0.6))
    is_light_patch = has_changing_light[:, None] & sampler.draw_bernoulli(0.55, 1 + config.objects)
    is_light_patch[:, 0] = False
    return SceneTraits(
        time_dilation=np.where(is_dilated, sampler.draw_log_uniform(1.5, 30), 1),
        is_sparse=is_sparse,
        has_still_camera=is_still,
        has_wide_range=~is_sparse & sampler.draw_bernoulli(config.wide_range),
        has_changing_light=has_changing_light,
        is_light_patch=is_light_patch,
    )


def draw_layers(sampler: BatchSampler, traits: SceneTraits, counts: TextureCounts, sensor_extent: int) -> FloatArray:
    """Return `Layer` records, `(sequences, layers, 8)`. `sensor_extent` is the sensor's longer side in pixels."""
    layer_count = traits.is_light_patch.shape[1]
    is_present = sampler.draw_uniform(0, 1, layer_count) < sampler.draw_uniform(-0.2, 1, 1)
    is_present[:, -1] |= traits.has_still_camera
    is_present[:, -2:] |= traits.has_changing_light[:, None]
    is_present[:, 0] = True

    radius = np.where(
        sampler.draw_bernoulli(0.15, layer_count),
        sampler.draw_log_uniform(3, 18, layer_count),
        sampler.draw_uniform(18, max(18, 0.6 * sensor_extent), layer_count),
    )
    radius = np.where(traits.is_sparse[:, None], sampler.draw_log_uniform(5, 40, layer_count), radius)

    contrast = np.where(
        sampler.draw_bernoulli(0.15, layer_count),
        sampler.draw_uniform(0.1, 0.7, layer_count),
        sampler.draw_uniform(0.7, 1.4, layer_count),
    )
    # Blank backgrounds teach the network to invent no texture where a still camera has observed none.
    may_be_blank = traits.has_still_camera & ~traits.has_wide_range
    contrast[:, 0] *= ~(traits.is_sparse | (may_be_blank & sampler.draw_bernoulli(0.45)))

    illumination_gain = sampler.draw_uniform(0.5, 2.6, layer_count) * sampler.draw_bernoulli(0.25, layer_count)
    illumination_gain[:, 0] = sampler.draw_uniform(0.6, 2.9)
    penumbra = 1 + 0.3 * radius * sampler.draw_uniform(-1, 1, layer_count).clip(0)
    layers = Layer(
        texture_index=sampler.draw_integers(counts.textures, layer_count),
        outline_index=sampler.draw_integers(counts.outlines, layer_count),
        contrast=contrast,
        radius=radius * is_present,
        illumination_index=counts.textures + sampler.draw_integers(counts.illumination_maps, layer_count),
        illumination_gain=illumination_gain * traits.has_wide_range[:, None],
        illumination_scale=sampler.draw_log_uniform(0.6, 1.5, layer_count),
        penumbra=penumbra * traits.is_light_patch,
    )
    return np.stack(layers, -1)
