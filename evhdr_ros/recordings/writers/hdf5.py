"""Writes the datasets `radiance`, `image` and `t` to one HDF5 file."""

import os
from pathlib import Path

import h5py
import numpy as np

from evhdr_ros.events import SECOND
from evhdr_ros.recordings.output_types import HDF5_FRAMES_FORMAT, OutputType
from evhdr_ros.recordings.writers.base import WritableFrame, Writer

FORMAT_VERSION = 1
TIMES_PER_CHUNK = 512
METADATA_BYTES_PER_FRAME = 64 << 10  # bounds a new chunk of `t`, and the B-tree nodes of three datasets


class Hdf5Writer(Writer):
    """`radiance` (float32) and `image` (uint8) are (frames, height, width); `t` is float64 seconds."""

    output_type = OutputType.HDF5_FRAMES
    max_bytes_per_pixel = 5

    def _create_output(self, staging_path: Path, first_frame: WritableFrame) -> None:
        self._file = self._resources.enter_context(h5py.File(staging_path, "x", driver="sec2"))
        self._file.attrs.update(format=HDF5_FRAMES_FORMAT, version=FORMAT_VERSION)
        shape = first_frame.image.shape
        self._image_datasets = [
            self._file.create_dataset(name, (0, *shape), dtype, maxshape=(None, *shape), chunks=(1, *shape))
            for name, dtype in (("radiance", np.float32), ("image", np.uint8))
        ]
        self._time_dataset = self._file.create_dataset(
            "t", (0,), np.float64, maxshape=(None,), chunks=(TIMES_PER_CHUNK,)
        )
        self._resources.callback(self._release_reserved_space)
        self._write_frame(first_frame)

    def _write_frame(self, frame: WritableFrame) -> None:
        images = frame.radiance, frame.image
        self._reserve_space(sum(image.nbytes for image in images) + METADATA_BYTES_PER_FRAME)
        for dataset, image in zip(self._image_datasets, images, strict=True):
            dataset.resize(self.frame_count + 1, 0)
            dataset.id.write_direct_chunk((self.frame_count, 0, 0), np.asarray(image).data.cast("B"))
        self._time_dataset.resize(self.frame_count + 1, 0)
        self._time_dataset[self.frame_count] = frame.t / SECOND
        self._file.flush()

    def _reserve_space(self, size: int) -> None:
        """Allocate `size` bytes after the data, because a file in which any HDF5 write failed no longer opens."""
        os.posix_fallocate(self._file.id.get_vfd_handle(), self._file.id.get_filesize(), size)

    def _release_reserved_space(self) -> None:
        os.ftruncate(self._file.id.get_vfd_handle(), self._file.id.get_filesize())
