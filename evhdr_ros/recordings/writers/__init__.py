"""Writes frames to files, in the format that the output's name selects."""

import re
from collections.abc import Callable
from pathlib import Path

from evhdr_ros.recordings.output_guard import OutputError
from evhdr_ros.recordings.writers.base import WriteOptions, Writer

__all__ = ["FORMATS", "WriteOptions", "Writer", "open_writer"]

FORMATS = ("h5", "mp4", "png", "png16", "exr", "bag", "mcap")
FORMAT_ALIASES = {"hdf5": "h5", "": "png"}


def open_writer(path: Path, options: WriteOptions, output_format: str | None = None) -> Writer:
    """Return a writer for `path`, which creates nothing before the first frame.

    `output_format` is one of `FORMATS`; by default the name of `path` selects it. Raises `OutputError` if the format is
    unknown, `options` do not apply to it, or the overwrite rule refuses `path`.
    """
    if output_format and FORMAT_ALIASES.get(output_format, output_format) not in FORMATS:
        raise OutputError(path, f"--format must be one of {', '.join(FORMATS)}; got {output_format!r}")
    directory_suffix = re.search(r"[._](png16|exr|bag)$", path.name.lower())
    output_format = output_format or (directory_suffix[1] if directory_suffix else path.suffix.lower()[1:])
    output_format = FORMAT_ALIASES.get(output_format, output_format)
    if output_format not in FORMATS:
        raise OutputError(path, f"unknown output format; end the name in .{', .'.join(FORMATS)}, or give --format")
    if output_format != "mp4" and (options.side_by_side or options.slow_motion != 1):
        raise OutputError(path, "--slow-motion and --side-by-side need an .mp4")
    return _import_writer_class(output_format)(path, options)


def _import_writer_class(output_format: str) -> Callable[[Path, WriteOptions], Writer]:
    """Import only the libraries that `output_format` needs."""
    if output_format == "h5":
        from evhdr_ros.recordings.writers.hdf5 import Hdf5Writer

        return Hdf5Writer
    if output_format == "mp4":
        from evhdr_ros.recordings.writers.video import VideoWriter

        return VideoWriter
    if output_format in ("bag", "mcap"):
        from evhdr_ros.recordings.writers.bag import BagWriter, McapWriter

        return BagWriter if output_format == "bag" else McapWriter
    from evhdr_ros.recordings.writers.image_sequence import ExrWriter, Png16Writer, PngWriter

    return {"png": PngWriter, "png16": Png16Writer, "exr": ExrWriter}[output_format]
