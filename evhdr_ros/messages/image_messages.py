"""Serialized sensor_msgs/Image. rclpy's own class would copy the pixels twice more."""

import re
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from evhdr_ros.events.batch import StreamError
from evhdr_ros.messages.cdr import UINT8, UINT32, CdrReader, CdrWriter

ENCODINGS = {np.dtype(np.float32): "32FC1", np.dtype(np.uint8): "mono8"}  # of the images that are written


class PixelLayout(NamedTuple):
    dtype: str
    channel_count: int  # stored for each pixel
    selected_channels: int | slice


def parse_image(data: bytes | memoryview, ros1: bool = False) -> tuple[int, NDArray]:
    """Return an Image message's stamp in nanoseconds, and a view of its pixels.

    The shape is (height, width), or (height, width, 3) in the stored channel order. Alpha is dropped, YUV gives its
    luma, and Bayer its mosaic. Raises `StreamError` for an unknown encoding or inconsistent sizes.
    """
    reader = CdrReader(data, ros1)
    stamp_ns, _, height, width = reader.read_preamble()
    encoding, is_big_endian, row_size = reader.read_string(), reader.read_bytes(1)[0], reader.read_struct(UINT32)[0]
    layout, content = _parse_encoding(encoding), reader.read_byte_sequence()
    dtype = np.dtype(layout.dtype).newbyteorder(">" if is_big_endian else "<")
    pixel_size = layout.channel_count * dtype.itemsize
    if row_size < width * pixel_size or len(content) < height * row_size:
        raise StreamError(f"a {width}x{height} {encoding} image cannot have step {row_size} and {len(content)} bytes")
    strides = row_size, pixel_size, dtype.itemsize
    pixels = np.ndarray((height, width, layout.channel_count), dtype, content, strides=strides)
    return stamp_ns, pixels[..., layout.selected_channels]


def allocate_image_message(
    stamp_ns: int, frame_id: str, shape: tuple[int, ...], dtype: DTypeLike
) -> tuple[NDArray[np.uint8], NDArray]:
    """Return a CDR message, and a view of its uninitialized (height, width) pixels. `dtype` is in `ENCODINGS`."""
    (height, width), dtype = shape, np.dtype(dtype)
    writer, data_size = CdrWriter(stamp_ns, frame_id, height, width), height * width * dtype.itemsize
    writer.write_string(ENCODINGS[dtype])
    writer.write_struct(UINT8, False, alignment=1)  # is_bigendian
    writer.write_struct(UINT32, width * dtype.itemsize)
    header = writer.finish_with_sequence(data_size)
    message = np.empty(len(header) + data_size, np.uint8)
    message.data[: len(header)] = header
    return message, np.ndarray(shape, dtype, message, len(header))


def serialize_image(stamp_ns: int, frame_id: str, pixels: NDArray) -> NDArray[np.uint8]:
    """Return the CDR message of (height, width) `pixels`, whose dtype is in `ENCODINGS`."""
    message, output = allocate_image_message(stamp_ns, frame_id, pixels.shape, pixels.dtype)
    output[:] = pixels
    return message


def _parse_encoding(encoding: str) -> PixelLayout:
    """Covers the names in sensor_msgs/image_encodings.hpp, except OpenCV types of 2 or over 4 channels."""
    if encoding in ("yuv422", "uyvy"):
        return PixelLayout("u1", 2, 1)
    if encoding in ("yuv422_yuy2", "yuyv"):
        return PixelLayout("u1", 2, 0)
    if encoding in ("nv12", "nv21", "nv24"):  # the luma plane comes first
        return PixelLayout("u1", 1, 0)
    if match := re.fullmatch(r"(?:mono|bayer_[rgb]{4}|(rgba?|bgra?))(8|16)", encoding):
        dtype, channel_count = f"u{int(match[2]) // 8}", len(match[1]) if match[1] else 1
    elif match := re.fullmatch(r"(8[US]|16[USF]|32[SF]|64F)C([134]?)", encoding):
        dtype_kind = {"U": "u", "S": "i", "F": "f"}[match[1][-1]]
        dtype, channel_count = f"{dtype_kind}{int(match[1][:-1]) // 8}", int(match[2] or 1)
    else:
        raise StreamError(f"the image encoding {encoding[:20]!r} is not supported")
    return PixelLayout(dtype, channel_count, 0 if channel_count == 1 else slice(3))
