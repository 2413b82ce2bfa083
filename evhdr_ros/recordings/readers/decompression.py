"""Decompression of the blocks in bags and AEDAT4 files."""

import bz2

import lz4.frame
import zstandard

from evhdr_ros.recordings.file_errors import InvalidDataError, describe_error


def decompress_block(block: bytes, method: str) -> bytes:
    """Decompress `block` by `method`: `none`, `lz4`, `zstd` or `bz2`. Raises `InvalidDataError` on invalid data."""
    try:
        if method == "none":
            return block
        if method == "lz4":
            return lz4.frame.decompress(block)
        if method == "zstd":
            return zstandard.ZstdDecompressor().decompressobj().decompress(block)
        if method == "bz2":
            return bz2.decompress(block)
    except (RuntimeError, OSError, ValueError, zstandard.ZstdError) as error:
        raise InvalidDataError(f"damaged {method} block: {describe_error(error)}") from error
    raise InvalidDataError(f"the compression {method[:20]!r} is not supported")
