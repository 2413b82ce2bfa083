"""The interface of every reader, and its handling of sensor size, progress and truncation."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from evhdr_ros.events import SECOND, Events, Triggers, check_sensor_size
from evhdr_ros.recordings.file_errors import RecordingError, TruncatedFileError, wrap_file_errors
from evhdr_ros.recordings.sensor_size import CoordinateExtent, Size

BATCH_LENGTH = 1 << 18  # events or words that a reader decodes at a time
STANDARD_INPUT = Path("-")
MAX_LISTED_TOPICS = 10

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ReadOptions:
    """Overrides of what a reader would detect."""

    topic: str | None = None  # selects among several event topics, cameras, streams or tables
    size: Size | None = None  # width and height
    time_unit: str | None = None  # of a text or array file: s, ms, us or ns
    columns: str | None = None  # the order of a text file's or a table's columns, such as "x,y,p,t"


class Chunk(NamedTuple):
    """What a reader decodes at a time."""

    events: Events
    progress: float  # the fraction of the file read, from 0 to 1
    triggers: Triggers | None = None


class ReferenceFrame(NamedTuple):
    """An image that was recorded with the events."""

    t: int  # nanoseconds in the events' clock
    image: NDArray  # (height, width) or (height, width, channels), in the stored dtype


def is_pipe(path: Path) -> bool:
    """Return whether `path` is `-`, a named pipe or a device, which can be read only once."""
    return path == STANDARD_INPUT or (path.exists() and not path.is_file() and not path.is_dir())


class Recording(ABC):
    """An open recording, and a context manager that closes it.

    `events`, `triggers`, `frames` and `read_chunks` each read from the start, and raise `RecordingError` on bad data.
    A truncated file yields its intact part, logs a warning and sets `truncated`. A subclass implements `open` and
    `_read_chunks`, and `_read_frames` with `_count_frames` if its format has images.
    """

    format: str  # the name that `evhdr info` prints

    def __init__(self, path: Path, options: ReadOptions) -> None:
        self.path, self.options = path, options
        self.progress = 0.0  # of the latest pass over the events, from 0 to 1
        self.truncated = False
        self.resources = ExitStack()
        self._size: Size | None = None

    @property
    def size(self) -> Size:
        """The sensor's width and height. If the file does not declare them, the first access reads all events."""
        if self._size is None:
            if is_pipe(self.path):
                raise RecordingError(self.path, "the stream's header has no sensor size; give --size")
            extent = CoordinateExtent()
            for events in self.events():
                extent.add_events(events)
            return self.infer_size(extent)
        return self._size

    @property
    def size_is_known(self) -> bool:
        """Whether `size` is available without reading the events."""
        return self._size is not None

    def declare_size(self, width: int, height: int) -> None:
        """Set the size that the file declares, unless `options.size` overrides it."""
        width, height = self.options.size or (int(width), int(height))
        check_sensor_size(width, height)
        self._size = width, height

    def infer_size(self, extent: CoordinateExtent) -> Size:
        """Set and return the size, given the `extent` of all events."""
        size = self._select_size(extent)
        with wrap_file_errors(self.path):
            self.declare_size(*size)
        return size

    def events(self) -> Iterator[Events]:
        """Yield non-empty batches of events, with timestamps in nanoseconds."""
        return (chunk.events for chunk in self.read_chunks() if len(chunk.events))

    def triggers(self) -> Triggers:
        """Return all edges of the external trigger input."""
        batches = [chunk.triggers for chunk in self.read_chunks() if chunk.triggers and len(chunk.triggers.t)]
        return Triggers(*map(np.concatenate, zip(Triggers.get_empty(), *batches, strict=True)))

    def frames(self) -> Iterator[ReferenceFrame]:
        """Yield the recorded images of the selected camera."""
        with wrap_file_errors(self.path), suppress(TruncatedFileError):  # `read_chunks` reports truncation
            yield from self._read_frames()

    def count_frames(self) -> int:
        """Return the number of recorded images, without decoding them."""
        with wrap_file_errors(self.path):
            return self._count_frames()

    def read_chunks(self) -> Iterator[Chunk]:
        """Yield events and triggers together, and update `progress`."""
        last_time_ns = event_count = 0
        with wrap_file_errors(self.path):
            try:
                for chunk in self._read_chunks():
                    if len(chunk.events):
                        last_time_ns = int(chunk.events.t[-1])
                        event_count += len(chunk.events)
                    self.progress = chunk.progress
                    yield chunk
            except TruncatedFileError as error:
                if not event_count:
                    raise RecordingError(self.path, f"truncated before the first event ({error})") from error
                if not self.truncated:
                    message = "%s: truncated after %d events, at %.6f s (%s)"
                    log.warning(message, self.path, event_count, last_time_ns / SECOND, error)
                self.truncated = True
            if not event_count:
                raise RecordingError(self.path, "the recording holds no events")

    def close(self) -> None:
        self.resources.close()

    def __enter__(self) -> "Recording":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @abstractmethod
    def open(self) -> None:
        """Read the header, set `format`, and call `declare_size` if the file declares one."""

    @abstractmethod
    def _read_chunks(self) -> Iterator[Chunk]:
        """Yield the file's chunks in order; raise `TruncatedFileError` after the last intact one."""

    def _read_frames(self) -> Iterator[ReferenceFrame]:
        return iter(())

    def _count_frames(self) -> int:
        return 0

    def _select_size(self, extent: CoordinateExtent) -> Size:
        size = extent.infer_size()
        log.info("%s: inferred a sensor of %dx%d; --size overrides it", self.path, *size)
        return size

    def _select_topic(self, names: Collection[str], description: str) -> str:
        """Return the one of `names` that `options.topic` equals, or else names a part of, as `left` does `a/left`."""
        requested = (self.options.topic or "").strip("/")
        matches = [name for name in names if requested and name.strip("/") == requested]
        matches = matches or [name for name in names if not requested or f"/{requested}/" in f"/{name}/"]
        if len(matches) != 1:
            choices = ", ".join(sorted(names)[:MAX_LISTED_TOPICS])
            raise RecordingError(self.path, f"choose {description} with --topic: {choices}")
        return matches[0]
