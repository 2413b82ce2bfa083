"""Reads the small files that accompany a recording: frame times and pixel masks. Either may be a pipe."""

import json
import logging
from pathlib import Path

import numpy as np

from evhdr_ros.recordings import masks
from evhdr_ros.recordings.file_errors import InvalidDataError, wrap_file_errors
from evhdr_ros.recordings.frame_times import parse_frame_times

MAX_FILE_SIZE = 160 << 20  # bytes; a float64 mask of the largest sensor has 128 MiB
MAX_TEXT_SIZE = 32 << 20

log = logging.getLogger(__name__)


def read_frame_times(path: Path) -> list[int]:
    """Return the ascending times of a frame-times file, in nanoseconds. Raises `RecordingError`."""
    with wrap_file_errors(path):
        return parse_frame_times(_decode_text(_read_content(path), "text"))


def read_mask(path: Path) -> masks.Mask:
    """Return the pixels to drop, as a boolean (height, width) image or as (N, 2) coordinates with x first.

    The file's content selects its format. Raises `RecordingError` if it is invalid or ambiguous, or masks every pixel.
    """
    mask: masks.Mask
    with wrap_file_errors(path):
        content = _read_content(path)
        if content.startswith(masks.NPY_SIGNATURE):
            mask = masks.parse_array_mask(content)
        elif masks.IMAGE_SIGNATURE_PATTERN.match(content):
            mask = masks.parse_image_mask(content)
        else:
            mask = masks.parse_text_mask(_decode_text(content, "text, .npy, PNG, JPEG, BMP, TIFF, GIF or PNM"))
        if mask.dtype == np.bool_ and mask.all():
            raise InvalidDataError("it masks every pixel; the pixels to keep must be zero, black or transparent")
    pixel_count = np.count_nonzero(mask) if mask.dtype == np.bool_ else len(mask)
    log.log(logging.INFO if pixel_count else logging.WARNING, "%s: masks %d pixels", path, pixel_count)
    return mask


def _read_content(path: Path) -> bytes:
    with path.open("rb") as file:
        content = file.read(MAX_FILE_SIZE + 1)
    if len(content) > MAX_FILE_SIZE:
        raise InvalidDataError(f"the file exceeds the limit of {MAX_FILE_SIZE >> 20} MiB")
    return content


def _decode_text(content: bytes, supported_formats: str) -> str:
    if len(content) > MAX_TEXT_SIZE:
        raise InvalidDataError(f"the file exceeds the limit of {MAX_TEXT_SIZE >> 20} MiB for text")
    text = content.decode(json.detect_encoding(content), "replace")
    if "\0" in text:
        raise InvalidDataError(f"unsupported binary format; expected {supported_formats}")
    return text
