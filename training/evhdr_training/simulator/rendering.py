"""The radiance of a layered scene at one pixel. See `primitives` for the rules of this source."""

from typing import NamedTuple

from evhdr_ros.jit.decorators import inlined
from evhdr_training.simulator.primitives import (
    Buffer,
    Value,
    absolute,
    exp,
    floor,
    is_any,
    load_value,
    maximum,
    minimum,
    select_where,
    to_int64,
)
from evhdr_training.simulator.textures import OUTLINE_SIZE, TEXTURE_SIZE


class Layer(NamedTuple):
    """The appearance of one layer."""

    texture_index: Value
    outline_index: Value
    contrast: Value  # gain of the log texture
    radius: Value  # texture pixels; 0 if the layer is absent
    illumination_index: Value
    illumination_gain: Value
    illumination_scale: Value
    penumbra: Value  # edge width of a light patch, in texture pixels; 0 for an opaque layer


class Pose(NamedTuple):
    """One layer at one time: the affine map from sensor (x, y) to texture (u, v), and its log illumination."""

    du_dx: Value
    du_dy: Value
    offset_u: Value
    dv_dx: Value
    dv_dy: Value
    offset_v: Value
    illumination: Value
    target_illumination: Value


@inlined
def load_record(buffer: Buffer, record_index: Value) -> Value:
    """Return eight consecutive values as a tuple."""
    offset = record_index * 8
    return (
        load_value(buffer, offset),
        load_value(buffer, offset + 1),
        load_value(buffer, offset + 2),
        load_value(buffer, offset + 3),
        load_value(buffer, offset + 4),
        load_value(buffer, offset + 5),
        load_value(buffer, offset + 6),
        load_value(buffer, offset + 7),
    )


@inlined
def clip_value(value: Value, low: Value, high: Value) -> Value:
    return minimum(maximum(value, low), high)


@inlined
def sample_bilinear(images: Buffer, image_index: Value, size: Value, u: Value, v: Value) -> Value:
    """Interpolate one of a stack of square images. Coordinates are clamped to the image."""
    u, v = clip_value(u, 0.0, size - 1.001), clip_value(v, 0.0, size - 1.001)
    column, row = floor(u), floor(v)
    offset = to_int64(image_index) * (size * size) + to_int64(row * size + column)
    top_left, top_right = load_value(images, offset), load_value(images, offset + 1)
    bottom_left, bottom_right = load_value(images, offset + size), load_value(images, offset + size + 1)
    top = top_left + (u - column) * (top_right - top_left)
    bottom = bottom_left + (u - column) * (bottom_right - bottom_left)
    return top + (v - row) * (bottom - top)


@inlined
def sample_mirrored(textures: Buffer, texture_index: Value, u: Value, v: Value) -> Value:
    """Interpolate a texture that tiles the plane by reflection."""
    period = 2.0 * (TEXTURE_SIZE - 1)
    u = absolute(u - period * floor(u * (1 / period) + 0.5))
    v = absolute(v - period * floor(v * (1 / period) + 0.5))
    return sample_bilinear(textures, texture_index, TEXTURE_SIZE, u, v)


@inlined
def compute_coverage(outlines: Buffer, layer: Value, u: Value, v: Value) -> Value:
    """Return the antialiased fraction of the pixel that an object centered on (0, 0) covers."""
    coverage = u * 0.0
    is_within_bounds = maximum(absolute(u), absolute(v)) < layer.radius
    if is_any(is_within_bounds):
        center = OUTLINE_SIZE / 2
        zoom = center / layer.radius
        distance = sample_bilinear(outlines, layer.outline_index, OUTLINE_SIZE, u * zoom + center, v * zoom + center)
        edge_slope = 0.8 / (zoom * maximum(layer.penumbra, 1.0))
        coverage = select_where(is_within_bounds, clip_value(0.5 + edge_slope * distance, 0.0, 1.0), 0.0)
    return coverage


@inlined
def render_radiance(scene: Value, time_index: Value, x: Value, y: Value, is_target: Value) -> Value:
    """Composite the layers front to back at (x, y) pixels from the sensor's center, and return linear radiance."""
    textures, outlines, layers, poses, first_layer_index, first_pose_index, layer_count = scene
    radiance = x * 0.0
    transmittance = radiance + 1.0
    for depth in range(layer_count):
        layer_index = layer_count - 1 - depth
        layer = Layer(*load_record(layers, first_layer_index + layer_index))
        if layer.radius > 0:
            pose = Pose(*load_record(poses, first_pose_index + time_index * layer_count + layer_index))
            illumination = select_where(is_target, pose.target_illumination, pose.illumination)
            u = pose.du_dx * x + pose.du_dy * y + pose.offset_u
            v = pose.dv_dx * x + pose.dv_dy * y + pose.offset_v
            coverage = x * 0.0 + 1.0
            if layer_index > 0:
                coverage = compute_coverage(outlines, layer, u, v)
            if is_any(coverage * transmittance > 0):
                if layer.penumbra > 0:
                    transmittance *= exp(coverage * illumination)
                else:
                    u, v = u + TEXTURE_SIZE / 2, v + TEXTURE_SIZE / 2
                    log_radiance = illumination + layer.contrast * sample_mirrored(textures, layer.texture_index, u, v)
                    if layer.illumination_gain > 0:
                        scale = layer.illumination_scale
                        shading = sample_mirrored(textures, layer.illumination_index, u * scale, v * scale)
                        log_radiance += layer.illumination_gain * shading
                    radiance += transmittance * coverage * exp(log_radiance)
                    transmittance *= 1 - coverage
    return radiance
