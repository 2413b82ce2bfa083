"""The base class of the writers: the overwrite rule, the free-space check and error reporting."""

import errno
import os
import resource
import shutil
from abc import ABC, abstractmethod
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Protocol

import numpy as np
from numpy.typing import NDArray

from evhdr_ros.recordings.output_guard import OutputError, OutputGuard, OutputType, wrap_write_errors

# The space that stays free for closing a file: a fixed part, and an index entry for every frame.
CLOSING_BYTES = 64 << 10
INDEX_BYTES_PER_FRAME = 256


@dataclass(frozen=True)
class WriteOptions:
    """How a `Writer` treats existing files, and the timing and layout of a video."""

    force: bool = False  # replace an earlier output
    fps: float = 30.0  # nominal frames per second of sensor time
    slow_motion: float = 1.0  # playback time divided by sensor time
    side_by_side: bool = False  # show `events_image` to the left of `image`
    inputs: tuple[Path | str | None, ...] = ()  # the paths that the command reads, which are never replaced


class WritableFrame(Protocol):
    """The attributes of `pipeline.Frame` that writers read. Images are (height, width); `t` is in nanoseconds."""

    @property
    def t(self) -> int: ...
    @property
    def radiance(self) -> NDArray[np.float32]: ...
    @property
    def image(self) -> NDArray[np.uint8]: ...
    @property
    def image16(self) -> NDArray[np.uint16]: ...
    @property
    def events_image(self) -> NDArray[np.uint8] | None: ...


class Writer(ABC):
    """Streams frames of one size to `path`. Use it as a context manager, which finalizes the output.

    The output appears under its name, and replaces an earlier one, once the first frame is written. Writing stops
    before the disk is full, so that the frames so far can be finalized. Every method raises `OutputError`.
    """

    output_type: ClassVar[OutputType]
    max_bytes_per_pixel: ClassVar[int]  # bounds what one frame, and any buffered ones, add to the output

    def __init__(self, path: Path, options: WriteOptions) -> None:
        self.path = path
        self.options = options
        self.frame_count = 0  # frames written
        self.guard = OutputGuard(path, self.output_type, force=options.force, inputs=options.inputs)
        self._resources = ExitStack()
        self._pixel_count = 0

    def write_frame(self, frame: WritableFrame) -> None:
        """Append `frame` to the output."""
        if self.frame_count:
            try:
                with wrap_write_errors(self.path):
                    self._check_free_space(self.path)
                    self._write_frame(frame)
            except OutputError as error:
                raise OutputError(self.path, f"{error.cause}; stopped after {self.frame_count} frames") from error
        else:
            self._pixel_count = frame.image.size
            with self.guard.stage_output() as staging_path:
                self._check_free_space(staging_path.parent)
                self._create_output(staging_path, frame)
        self.frame_count += 1

    def __enter__(self) -> "Writer":
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        # After a failed write, closing usually fails too, and would hide the cause.
        suppressed_types = (Exception,) if error_type else ()
        with suppress(*suppressed_types), wrap_write_errors(self.path):
            self._resources.close()

    def _check_free_space(self, path: Path) -> None:
        """Raise `OSError` unless one more frame and the index fit on the file system of `path`."""
        required_size = self._pixel_count * self.max_bytes_per_pixel
        required_size += CLOSING_BYTES + INDEX_BYTES_PER_FRAME * self.frame_count
        usage = shutil.disk_usage(path)
        if usage.total and usage.free < required_size:  # some FUSE file systems report only zeros
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        size_limit, _ = resource.getrlimit(resource.RLIMIT_FSIZE)
        if size_limit != resource.RLIM_INFINITY and self._get_file_size() + required_size > size_limit:
            raise OSError(errno.EFBIG, os.strerror(errno.EFBIG))

    def _get_file_size(self) -> int:
        """Return the size in bytes of the file that grows with every frame."""
        return self.path.stat().st_size if self.frame_count else 0

    @abstractmethod
    def _create_output(self, staging_path: Path, first_frame: WritableFrame) -> None:
        """Create the output with its first frame at `staging_path`, which is then renamed to `path`."""

    @abstractmethod
    def _write_frame(self, frame: WritableFrame) -> None:
        """Append `frame`, and flush, so that a killed process leaves a readable output."""
