"""Finds and decodes the images and videos that textures are cropped from."""

import re
import zlib
from collections.abc import Sequence
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from evhdr_ros.recordings.file_errors import RecordingError, wrap_file_errors
from evhdr_training.errors import TrainingError

HDR_SUFFIXES = (".hdr", ".exr")
IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".webp", ".tif", ".tiff", ".bmp", *HDR_SUFFIXES)
VIDEO_SUFFIXES = (".mp4", ".mov", ".mkv", ".avi", ".webm")
LOG_ENCODING = re.compile(r"\.log(\d+)\.")  # NAME.logN.* holds N stops of log radiance
FRAMES_PER_VIDEO = 8
MAX_SHORT_SIDE = 1024  # pixels; larger images are downscaled
HELD_OUT_MODULUS = 10  # one file in this many is reserved for validation
HDR_SAMPLING_WEIGHT = 10  # relative to a photograph, because HDR images are scarce

Image = NDArray[np.float32]


class SceneImages(NamedTuple):
    """The grayscale images of one file, and whether their values are linear radiance."""

    images: list[Image]
    is_linear: bool


def find_scene_files(directory: Path) -> list[Path]:
    """Return the images and videos under `directory`, sorted."""
    suffixes = IMAGE_SUFFIXES + VIDEO_SUFFIXES
    paths = sorted(directory.rglob("*")) if directory.is_dir() else []
    return [path for path in paths if path.suffix.lower() in suffixes and not path.name.startswith(".")]


def select_scene_files(directories: Sequence[Path], held_out: bool) -> list[Path]:
    """Return the training or validation split, with each file repeated by its sampling weight.

    Raises `TrainingError` if a directory contains no scene file.
    """
    paths: list[Path] = []
    for directory in directories:
        if not (directory_paths := find_scene_files(directory)):
            raise TrainingError(f"{directory}: no images or videos ({' '.join(IMAGE_SUFFIXES + VIDEO_SUFFIXES)})")
        paths += directory_paths
    split = [path for path in paths if (zlib.crc32(path.name.encode()) % HELD_OUT_MODULUS == 0) == held_out]
    if not split and not held_out:
        split = paths
    return [path for path in split for _ in range(HDR_SAMPLING_WEIGHT if _is_hdr_file(path) else 1)]


@lru_cache(maxsize=256)
def read_scene_file(path: Path) -> SceneImages:
    """Decode an image, or evenly spaced frames of a video. Raises `TrainingError` if the file is unreadable."""
    uses_ffmpeg = path.suffix.lower() in (*VIDEO_SUFFIXES, ".exr")
    try:
        with wrap_file_errors(path):
            frames = _decode_with_ffmpeg(path) if uses_ffmpeg else _decode_with_opencv(path)
    except RecordingError as error:  # a worker process cannot pickle this type
        raise TrainingError(str(error)) from error
    if not frames:
        raise TrainingError(f"{path}: cannot decode an image from this file")
    is_linear = frames[0].dtype.kind == "f"
    if is_linear:
        frames = [np.nan_to_num(frame, posinf=0).clip(0) for frame in frames]
    else:
        frames = [frame / np.float32(np.iinfo(frame.dtype).max) for frame in frames]
    if encoding := LOG_ENCODING.search(path.name):
        frames, is_linear = [2 ** (frame * int(encoding[1])) for frame in frames], True
    scale = min(1, MAX_SHORT_SIDE / min(frames[0].shape))
    resized = [cv2.resize(frame, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA) for frame in frames]
    return SceneImages([np.asarray(image, np.float32) for image in resized], is_linear)


def _is_hdr_file(path: Path) -> bool:
    return path.suffix.lower() in HDR_SUFFIXES or LOG_ENCODING.search(path.name) is not None


def _decode_with_opencv(path: Path) -> list[NDArray]:
    image = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_GRAYSCALE | cv2.IMREAD_ANYDEPTH)
    return [] if image is None else [image]


def _decode_with_ffmpeg(path: Path) -> list[NDArray]:
    import av  # training on still images does not need it

    images = []
    with path.open("rb") as file, av.open(file, "r") as container:
        if not container.streams.video:
            return []
        frame_step = max(container.streams.video[0].frames // FRAMES_PER_VIDEO, 1)
        for frame in islice(container.decode(video=0), 0, frame_step * FRAMES_PER_VIDEO, frame_step):
            image: NDArray = frame.to_ndarray(format=frame.format.name if "f32" in frame.format.name else "gray")
            images.append(image[..., :3].mean(2, np.float32) if image.ndim == 3 else image)
    return images
