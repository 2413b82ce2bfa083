"""NumPy's `.npy` and `.npz` files, and directories of `.npy` files such as EVREAL's and EVIMO2's."""

import json
import logging
import math
import zipfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import IO

import numpy as np
from numpy.typing import NDArray

from evhdr_ros.recordings.base import ReferenceFrame
from evhdr_ros.recordings.file_errors import InvalidDataError, NotARecordingError, TruncatedFileError
from evhdr_ros.recordings.readers.array_recording import ArrayRecording
from evhdr_ros.recordings.readers.event_arrays import NUMERIC_KINDS, RecordSource, TableSource
from evhdr_ros.recordings.units import convert_to_nanoseconds

IMAGE_TIME_NAMES = "images_ts", "timestamps"  # EVREAL's and event_utils'
INVERTED_CAMERA = "samsung_mono"  # the directory of the EVIMO2 camera whose polarity is inverted
DIRECTORY_FORMATS = {"events_ts": "EVREAL folder", "dataset_events_t": "EVIMO2 directory"}  # both have seconds

log = logging.getLogger(__name__)


class NpyArray:
    """A `.npy` file or archive member that is read in slices and never unpickled.

    `array[start:stop]` selects rows, and `array[:, start:stop]` columns of a two-dimensional array. A slice past the
    end of a truncated file raises `TruncatedFileError`.
    """

    def __init__(self, name: str, open_file: Callable[[], IO[bytes]], file_size: int) -> None:
        self._name, self._open_file, self._file_size = name, open_file, file_size
        self._files: dict[int, IO[bytes]] = {}  # one for each strided run, because archives seek only forward cheaply
        with open_file() as file:
            major_version, _ = np.lib.format.read_magic(file)
            read_header = (
                np.lib.format.read_array_header_1_0 if major_version == 1 else np.lib.format.read_array_header_2_0
            )
            self.shape, self._is_fortran, self.dtype = read_header(file)
            self._data_offset = file.tell()
        if min(self.shape, default=0) < 0:
            raise InvalidDataError(f"{name} has the invalid shape {self.shape}")

    def __getitem__(self, selection: slice | tuple[slice, slice]) -> NDArray:
        if self.dtype.hasobject:
            raise InvalidDataError(f"{self._name} holds pickled objects, which are never loaded")
        if isinstance(selection, tuple):
            return self._read_rows(selection[1], self.shape[::-1], not self._is_fortran).T
        return self._read_rows(selection, self.shape, self._is_fortran)

    def count_intact_rows(self) -> int:
        """Return how many rows of a C-ordered array lie inside the file."""
        row_size = max(self.dtype.itemsize * math.prod(self.shape[1:]), 1)
        return min(self.shape[0], (self._file_size - self._data_offset) // row_size)

    def close(self) -> None:
        for file in self._files.values():
            file.close()

    def _read_rows(self, rows: slice, shape: tuple[int, ...], is_fortran: bool) -> NDArray:
        start, stop, _ = rows.indices(shape[0])
        row_length = math.prod(shape[1:])
        if not is_fortran:
            return self._read_run(0, start * row_length, (stop - start) * row_length).reshape(stop - start, *shape[1:])
        if len(shape) > 2:
            return self._read_run(0, 0, shape[0] * row_length).reshape(shape, order="F")[rows]
        runs = [self._read_run(column, column * shape[0] + start, stop - start) for column in range(row_length)]
        return np.stack(runs).T.reshape(stop - start, *shape[1:])

    def _read_run(self, file_index: int, start: int, count: int) -> NDArray:
        offset, size = self._data_offset + start * self.dtype.itemsize, count * self.dtype.itemsize
        if offset + size <= self._file_size:
            if file_index not in self._files:
                self._files[file_index] = self._open_file()
            self._files[file_index].seek(offset)
            data = self._files[file_index].read(size)
            if len(data) == size:
                return np.frombuffer(data, self.dtype, count)
        raise TruncatedFileError(f"{self._name} is shorter than its shape {self.shape} requires")


class NumpyRecording(ArrayRecording):
    """Events in one structured array, in one table, or in one array for each column."""

    def open(self) -> None:
        self._arrays = self._open_arrays()
        try:
            self._select_source(self._arrays)
        except NotARecordingError as error:
            if any(array.dtype.hasobject for array in self._arrays.values()):
                cause = "the file holds pickled objects, which are never loaded; save numeric arrays"
                raise NotARecordingError(self.path, cause) from error
            raise
        if isinstance(self._source, RecordSource):
            self._layout_unit = "us"  # as tonic, expelliarmus, aedat and Metavision write it
        elif self._source.time_path in DIRECTORY_FORMATS:
            self.format, self._layout_unit = DIRECTORY_FORMATS[self._source.time_path], "s"
        if INVERTED_CAMERA in self.path.resolve().parts and self._is_evimo():
            self._inverts_polarity = True
            log.info("%s: inverting the polarity of EVIMO2's %s camera", self.path, INVERTED_CAMERA)
        images = self._arrays.get("images")
        self._images = images if images and len(images.shape) >= 3 else None
        self._image_times = next((self._arrays[name] for name in IMAGE_TIME_NAMES if name in self._arrays), None)
        if shape := self._read_metadata_shape() or (self._images and self._images.shape[1:3]):
            self.declare_size(shape[1], shape[0])

    def _is_evimo(self) -> bool:
        is_version_1 = isinstance(self._source, TableSource) and self._source.time_path == "events"
        return is_version_1 or self._source.time_path == "dataset_events_t"

    def _open_arrays(self) -> dict[str, NpyArray]:
        arrays = {}
        if self.path.is_dir():
            self.format = "NumPy directory"
            for file in sorted(self.path.glob("[!.]*.npy")):
                arrays[file.stem] = _open_npy_file(file)
        elif _is_archive(self.path):
            self.format = "NumPy archive"
            archive = self.resources.enter_context(zipfile.ZipFile(self.path))
            for member in archive.infolist():
                if member.filename.endswith(".npy") and "/._" not in f"/{member.filename}":
                    array = NpyArray(member.filename, partial(archive.open, member), member.file_size)
                    arrays[member.filename.removesuffix(".npy")] = array
        else:
            self.format = "NumPy array"
            arrays["events"] = _open_npy_file(self.path)
        for array in arrays.values():
            self.resources.callback(array.close)
        return arrays

    def _read_metadata_shape(self) -> list[int] | None:
        """Return the height and width in a directory's `metadata.json`."""
        path = self.path / "metadata.json"
        metadata = json.loads(path.read_bytes()) if path.is_file() else {}
        shape = metadata.get("sensor_resolution") if isinstance(metadata, dict) else None
        if shape and not (
            isinstance(shape, list) and len(shape) >= 2 and all(isinstance(side, int | float) for side in shape)
        ):
            raise InvalidDataError(f"sensor_resolution in metadata.json must be [height, width], got {shape!r}")
        return shape

    def _count_frames(self) -> int:
        if not self._images or not self._image_times or not self._image_times.shape:
            return 0
        return min(self._images.count_intact_rows(), math.prod(self._image_times.shape))

    def _read_frames(self) -> Iterator[ReferenceFrame]:
        frame_count = self._count_frames()
        if frame_count and self._images and self._image_times:
            if self._image_times.dtype.kind not in NUMERIC_KINDS:
                raise InvalidDataError(f"the images' timestamps must be numbers, got {self._image_times.dtype}")
            times_ns = convert_to_nanoseconds(self._image_times[:].reshape(-1)[:frame_count], self._time_unit)
            for frame_index, time_ns in enumerate(times_ns.tolist()):
                yield ReferenceFrame(time_ns, np.squeeze(self._images[frame_index : frame_index + 1]).copy())


def _open_npy_file(path: Path) -> NpyArray:
    return NpyArray(path.name, lambda: path.open("rb"), path.stat().st_size)


def _is_archive(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(2) == b"PK"
