"""Decodes and encodes single images through FFmpeg."""

import io
import struct
import zlib

import av
import numpy as np
from numpy.typing import NDArray

from evhdr_ros.recordings.output_types import PNG_SOFTWARE_CHUNK

# The codec and the pixel format for each dtype.
ENCODINGS = {"uint8": ("png", "gray"), "uint16": ("png", "gray16be"), "float32": ("exr", "grayf32le")}
CODEC_OPTIONS = {"png": {"compression_level": "1", "pred": "up"}, "exr": {"compression": "zip16"}}
PNG_HEADER_SIZE = 33  # the signature and the IHDR chunk


def decode_video_frame(content: bytes) -> av.VideoFrame:
    """Decode an image file's `content` in its own pixel format. Raises `av.FFmpegError` if it is not an image."""
    with av.open(io.BytesIO(content), "r") as container:
        return next(container.decode(video=0))


def decode_image(content: bytes) -> NDArray[np.unsignedinteger]:
    """Decode an image file's `content` to grayscale (height, width): uint16 above 8 bits per sample, else uint8."""
    frame = decode_video_frame(content)
    is_high_bit_depth = frame.format.components[0].bits > 8
    return np.array(frame.to_ndarray(format="gray16le" if is_high_bit_depth else "gray"))


def encode_image(image: NDArray) -> bytes:
    """Encode a grayscale (height, width) image: uint8 and uint16 as PNG, float32 as OpenEXR.

    A PNG names evhdr in a `Software` text chunk, by which `OutputGuard` recognizes it.
    """
    codec, pixel_format = ENCODINGS[image.dtype.name]
    encoder = av.VideoCodecContext.create(codec, "w")
    assert isinstance(encoder, av.VideoCodecContext)
    encoder.height, encoder.width = image.shape
    encoder.pix_fmt = pixel_format
    encoder.thread_count = 1
    encoder.options = dict(CODEC_OPTIONS[codec])
    packets = encoder.encode(av.VideoFrame.from_ndarray(image, format=pixel_format)) + encoder.encode(None)
    content = b"".join(map(bytes, packets))
    return _insert_png_chunk(content, PNG_SOFTWARE_CHUNK) if codec == "png" else content


def _insert_png_chunk(png: bytes, type_and_data: bytes) -> bytes:
    length = struct.pack(">I", len(type_and_data) - 4)
    checksum = struct.pack(">I", zlib.crc32(type_and_data))
    return b"".join((png[:PNG_HEADER_SIZE], length, type_and_data, checksum, png[PNG_HEADER_SIZE:]))
