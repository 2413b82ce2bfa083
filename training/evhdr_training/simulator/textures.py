"""Generates the simulator's images: log-radiance textures, illumination maps and object outlines."""

from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from evhdr_training.simulator.scene_files import Image, read_scene_file

TEXTURE_SIZE = 512
OUTLINE_SIZE = 128
SHAPE_PROBABILITIES = {"ellipse": 0.2, "box": 0.38, "bar": 0.14, "polygon": 0.12, "text": 0.14, "checkerboard": 0.02}


def generate_texture(generator: Generator, scene_files: Sequence[Path] = ()) -> Image:
    """Return natural-log radiance, `(TEXTURE_SIZE, TEXTURE_SIZE)`, with a median near 0.

    Without `scene_files` it is procedural. Otherwise 70% of textures are crops of those files.
    """
    is_crop = bool(scene_files) and generator.random() < 0.7
    texture = _crop_scene(generator, scene_files) if is_crop else _generate_collage(generator, scene_files)
    texture += _generate_smooth_noise(generator, 4) * generator.uniform(0, 0.25)
    if generator.random() < 0.15:
        texture += _generate_shadows(generator, 5, max_sharpness=30) * generator.uniform(0.3, 1.5)
    texture = _apply_lens_blur(np.clip(texture - np.median(texture), -20, 20), generator.uniform(0.35, 0.9))
    return np.ascontiguousarray(np.rot90(texture, int(generator.integers(4))))


def generate_illumination_map(generator: Generator) -> Image:
    """Return log illumination of about unit variance, `(TEXTURE_SIZE, TEXTURE_SIZE)`, with hard or soft boundaries."""
    pattern_quantile, cell_count = generator.random(), int(generator.integers(4, 18))
    image = np.zeros((TEXTURE_SIZE, TEXTURE_SIZE), np.float32)
    if pattern_quantile < 0.35:
        for _ in range(generator.integers(1, 5)):
            image += _generate_shadows(generator, cell_count // 2 + 2, max_sharpness=60)
    elif pattern_quantile < 0.7:  # walls and windows
        for _ in range(generator.integers(4, 40)):
            center, sides = generator.uniform(0, TEXTURE_SIZE, 2), np.exp(generator.uniform(3.3, 6.5, 2))
            corners = cv2.boxPoints((center.tolist(), sides.tolist(), _draw_angle(generator))).astype(np.int32)
            image += cv2.fillConvexPoly(np.zeros_like(image), corners, (generator.normal(),))
    else:
        image += _generate_voronoi_cells(generator, cell_count**2)
    image = (image - image.mean()) / (image.std() + 1e-3)
    image += _generate_smooth_noise(generator, 5) * generator.uniform(0, 0.2)
    return _apply_lens_blur(image.clip(-2.2, 2.2), generator.uniform(0.5, 0.9))


def generate_outline(generator: Generator) -> Image:
    """Return the signed distance in pixels to an object's edge, `(OUTLINE_SIZE, OUTLINE_SIZE)`; positive inside."""
    oversampling = 4
    size = oversampling * OUTLINE_SIZE
    mask = np.zeros((size, size), np.uint8)
    if generator.random() < 0.5:
        corners = generator.integers(size // 16, size - size // 16, (generator.integers(3, 9), 2), np.int32)
        cv2.fillConvexPoly(mask, cv2.convexHull(corners), (1,))
    else:
        radius = np.hypot(*(np.indices(mask.shape) / (size / 2) - 1))
        edge_radius = 0.6 + 0.25 * _generate_smooth_noise(generator, int(generator.integers(3, 9)), size)
        mask[radius < np.minimum(edge_radius, 0.95)] = 1
    inside, outside = (cv2.distanceTransform(region, cv2.DIST_L2, 5) for region in (mask, 1 - mask))
    return _resize_square(np.clip(inside - outside, -99, 99) / oversampling, OUTLINE_SIZE, cv2.INTER_AREA)


def _generate_smooth_noise(generator: Generator, cell_count: int, size: int = TEXTURE_SIZE) -> Image:
    return _resize_square(generator.standard_normal((cell_count, cell_count), np.float32), size, cv2.INTER_CUBIC)


def _generate_shadows(generator: Generator, cell_count: int, max_sharpness: float) -> Image:
    return np.tanh(_generate_smooth_noise(generator, cell_count) * generator.uniform(2, max_sharpness))


def _generate_voronoi_cells(generator: Generator, site_count: int) -> Image:
    """Each cell is constant, at the value of a smooth field at its site plus noise."""
    sites = tuple(generator.integers(TEXTURE_SIZE, size=(2, site_count)))
    mask = np.ones((TEXTURE_SIZE, TEXTURE_SIZE), np.uint8)
    mask[sites] = 0
    _, label_image = cv2.distanceTransformWithLabels(mask, cv2.DIST_L2, 5, labelType=cv2.DIST_LABEL_PIXEL)
    labels = np.asarray(label_image, np.intp)
    field = _generate_smooth_noise(generator, int(generator.integers(3, 7)))
    levels = np.zeros(labels.max() + 1, np.float32)
    levels[labels[sites]] = field[sites] + generator.normal(0, generator.uniform(0.1, 0.7), site_count)
    return levels[labels]


def _crop_scene(generator: Generator, scene_files: Sequence[Path]) -> Image:
    images, is_linear = read_scene_file(scene_files[int(generator.integers(len(scene_files)))])
    image = images[generator.integers(len(images))]
    short_side = min(image.shape)
    crop_size = int(short_side * generator.uniform(0.5, 1)) if short_side > TEXTURE_SIZE else short_side
    top, left = (generator.integers(length - crop_size + 1) for length in image.shape)
    output_size = min(crop_size, int(generator.uniform(260, TEXTURE_SIZE)))
    crop = _resize_square(image[top : top + crop_size, left : left + crop_size], output_size, cv2.INTER_AREA)
    if is_linear:
        crop = crop + np.float32(1e-3 * np.median(crop) + 1e-9)
    else:  # the camera's gamma and black level are unknown
        crop = crop ** np.float32(generator.uniform(1.2, 2.4)) + np.float32(10 ** generator.uniform(-2.3, -1.3))
    return np.pad(np.log(crop), (0, TEXTURE_SIZE - output_size), "symmetric")


def _generate_collage(generator: Generator, scene_files: Sequence[Path]) -> Image:
    """Overlapping flat, shaded or textured shapes, rasterized at twice the size for antialiasing."""
    labels = np.zeros((2 * TEXTURE_SIZE, 2 * TEXTURE_SIZE), np.uint8)
    for shape_index in range(int(np.exp(generator.uniform(np.log(25), np.log(900))))):
        _rasterize_shape(generator, labels, shape_index % 255 + 1)
    collage = generator.normal(0, generator.uniform(0.4, 1.1), 256).astype(np.float32)[labels]
    if scene_files:
        detail = 0.6 * _crop_scene(generator, scene_files)
    else:
        octaves = [_generate_smooth_noise(generator, cells) * generator.uniform(0, 0.4) for cells in (12, 32, 80, 200)]
        detail = np.sum(octaves, 0)
    for fill in (detail, 0.3 * _generate_smooth_noise(generator, 8)):
        gains = generator.random(256, np.float32) * (generator.random(256) < generator.uniform(0, 0.6))
        collage += _resize_square(fill, len(labels), cv2.INTER_LINEAR) * gains[labels]
    return np.log(_resize_square(np.exp(collage), TEXTURE_SIZE, cv2.INTER_AREA))


def _rasterize_shape(generator: Generator, labels: NDArray[np.uint8], label: int) -> None:
    radius = 10 * (1 - 0.995 * generator.random()) ** -0.75
    x, y = generator.integers(len(labels), size=2).tolist()
    angle, color = _draw_angle(generator), (label,)
    match generator.choice(list(SHAPE_PROBABILITIES), p=list(SHAPE_PROBABILITIES.values())):
        case "ellipse":
            axes = int(radius), int(radius * generator.uniform(0.3, 1))
            cv2.ellipse(labels, (x, y), axes, angle, 0, 360, color, -1)
        case "box":
            sides = 3 * radius, radius * generator.uniform(0.5, 3)
            cv2.fillConvexPoly(labels, cv2.boxPoints(((x, y), sides, angle)).astype(np.int32), color)
        case "bar":
            sides = 12 * radius, generator.uniform(2, 14)
            cv2.fillConvexPoly(labels, cv2.boxPoints(((x, y), sides, angle)).astype(np.int32), color)
        case "polygon":
            corners = generator.normal((x, y), radius, (generator.integers(3, 7), 2))
            cv2.fillPoly(labels, [corners.astype(np.int32)], color)
        case "text":
            # OpenCV may antialias text, which would blend labels, so the text goes through a mask.
            text_mask, font_scale = np.zeros_like(labels), min(radius / 14, 4)
            text = "".join(map(chr, generator.integers(48, 122, generator.integers(2, 12))))
            thickness = int(1 + font_scale * generator.uniform(1, 3))
            cv2.putText(text_mask, text, (x, y), int(generator.integers(8)), font_scale, (255,), thickness)
            labels[text_mask > 127] = label
        case "checkerboard":
            cell_size = int(generator.integers(10, 60))
            region = labels[y : y + 7 * cell_size, x : x + 7 * cell_size]
            region[:] = np.where((np.indices(region.shape) // cell_size).sum(0) % 2, label, (label + 97) % 256)


def _draw_angle(generator: Generator) -> float:
    """Return degrees; half of the angles are 0."""
    return float(generator.uniform(0, 180) * generator.integers(2))


def _resize_square(image: NDArray, size: int, interpolation: int) -> Image:
    return np.asarray(cv2.resize(image, (size, size), interpolation=interpolation), np.float32)


def _apply_lens_blur(log_image: NDArray, sigma: float) -> Image:
    return np.log(cv2.GaussianBlur(np.exp(log_image), (0, 0), sigma), dtype=np.float32)
